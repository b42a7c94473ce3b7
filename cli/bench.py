"""`bbo bench`: a paired benchmark of policies."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bbo_env.cli import common
from bbo_env.errors import RunFailedError
lazy from bbo_env.policies.providers.base import ModelSettings
lazy from bbo_env.problems import expand_problem_specs, split_dimension
lazy from bbo_env.protocols.design.plan import Plan
lazy from bbo_env.protocols.design.planning import create_benchmark_design
lazy from bbo_env.protocols.evaluate import run_evaluation
lazy from bbo_env.protocols.runtime.growth import expand_dimensions, has_user_problems, read_benchmark_plan
lazy from bbo_env.protocols.runtime.open_run import RunProposal, open_run
lazy from bbo_env.protocols.runtime.run import ExecutionOptions


@click.command()
@click.option(
    "--policy",
    "-p",
    "policies",
    multiple=True,
    default=("default", "centre", "random"),
    help="SPEC, or 'LABEL=SPEC[key=value,...]' with TOML values. Repeatable.",
)
@click.option(
    "--problem",
    "-f",
    "problems",
    multiple=True,
    default=("quadratic",),
    help="A problem, a suite or a range such as bbob:1-5. Repeatable.",
)
@click.option("--instances", "-n", type=int, default=30, help="For each problem.")
@click.option(
    "--dim",
    "dims",
    type=int,
    multiple=True,
    default=(8,),
    help="The dimension, if the problem does not fix it. Repeatable.",
)
@click.option("--budget", type=int, help="Evaluations in an episode.  [default: the problem's own, or 20]")
@click.option("--batch-size", type=int, help="Evaluations in a step.  [default: the problem's own, or 1]")
@click.option("--seed", type=int, default=0, help="Selects the set of instances.")
@click.option(
    "--rows",
    type=click.Choice(["development", "all"]),
    default="development",
    help="Of a table. By default its test half is left for a study, if it is large enough to be split.",
)
@click.option("--out", "-o", type=common.PATH, help="The run folder.  [default: runs/ and a generated name]")
@common.model_option
@common.dry_run_option
@common.json_option
@common.add_execution_options
def bench(
    out: Path | None,
    model: str | None,
    dry_run: bool,
    as_json: bool,
    execution_options: ExecutionOptions,
    **options: Any,
) -> None:
    """Compare policies on the same instances, each against the first.

    `bbo list` shows the names. Run the same command again to resume. With the --out of an earlier benchmark,
    only the missing episodes run, and omitted options take that benchmark's values.
    """
    if stored_plan := read_benchmark_plan(out):
        options |= _inherit_options(stored_plan)
    dims = options.pop("dims")
    design = create_benchmark_design(
        options.pop("policies"),
        expand_dimensions(expand_problem_specs(options.pop("problems")), dims),
        ModelSettings(spec=model) if model else None,
        all_rows=options.pop("rows") == "all",
        dim=dims[0],
        **options,
    )
    proposal = RunProposal(design, Path.cwd())
    if dry_run:
        return common.print_dry_run(proposal, execution_options, as_json)
    with open_run(out, proposal, execution_options) as run:
        run_evaluation(run)
        common.print_run_results(run.run_store, as_json)
        if all(episode.error and not episode.xs for episode in run.run_store.episodes):
            raise RunFailedError("Every episode ended in an error before its first evaluation.")


def _inherit_options(plan: Plan) -> dict[str, Any]:
    """Return the value in `plan` of each option that the command line omits."""
    context = click.get_current_context()

    def is_omitted(name: str) -> bool:
        return context.get_parameter_source(name) is ParameterSource.DEFAULT

    stored_options = {
        "policies": [arm.name if arm.name == arm.policy else f"{arm.name}={arm.policy}" for arm in plan.arms],
        "problems": [spec if is_omitted("dims") else split_dimension(spec)[0] for spec in plan.problems],
        "instances": plan.instances,
        "dims": (plan.dim,),
        "budget": plan.budget,
        "batch_size": plan.batch_size,
        "seed": plan.seed,
        "rows": "all" if has_user_problems(plan) and not plan.spare_test_rows else "development",
    }
    return {name: value for name, value in stored_options.items() if is_omitted(name)}
