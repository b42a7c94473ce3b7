"""Options and output that several commands share."""

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

lazy from bbo_env.protocols.folder import RunFolder
lazy from bbo_env.protocols.report import summarise, write_report
lazy from bbo_env.protocols.runtime.estimate import estimate_cost
lazy from bbo_env.protocols.runtime.open_run import RunProposal, check_proposal
lazy from bbo_env.protocols.runtime.run import ExecutionOptions

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print calls, cost and power, and spend nothing."
)
model_option = click.option("--model", help="gemini:ID, anthropic:ID, openai:ID, files:DIR or replay:RUN.")
trust_option = click.option("--trust", is_flag=True, help="Run code that someone else's record names.")


def add_execution_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with the flags of `ExecutionOptions`, which it receives as `execution_options`."""

    @click.option("--jobs", "-j", type=click.IntRange(1, 1024), default=1, help="Local processes.")
    @click.option("--cluster", metavar="ADDRESS", help="An existing Dask scheduler.")
    @click.option("--concurrency", type=click.IntRange(1, 1024), help="Model calls in flight, per provider.")
    @click.option("--max-dollars", type=click.FloatRange(0), help="Cap on the whole run's cost.")
    @click.option("--max-tokens", type=click.IntRange(0), help="Cap on the whole run's tokens.")
    @click.option("--max-calls", type=click.IntRange(0), help="Cap on the whole run's model calls.")
    @click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
    @wraps(command)
    def run_with_options(
        jobs: int, cluster: str | None, concurrency: int | None, quiet: bool, **options: Any
    ) -> None:
        caps = {name: options.pop(f"max_{name}") for name in ("dollars", "tokens", "calls")}
        spending_caps = {name: cap for name, cap in caps.items() if cap is not None}
        command(
            execution_options=ExecutionOptions(jobs, cluster, concurrency, spending_caps, quiet), **options
        )

    return run_with_options


def print_result(result: Any, as_json: bool) -> None:
    """Print `result.as_json()` or `result.format_text()`."""
    click.echo(json.dumps(result.as_json(), indent=1) if as_json else result.format_text())


def print_run_results(run_store: RunFolder, as_json: bool) -> None:
    """Print the run's summary, and write its HTML report."""
    summary = summarise(run_store)
    print_result(summary, as_json)
    click.echo(f"\nReport: {write_report(run_store, summary)}", err=True)


def print_dry_run(proposal: RunProposal, execution_options: ExecutionOptions, as_json: bool) -> None:
    """Validate `proposal`, and print its estimated calls, cost and statistical power."""
    problem_factory = check_proposal(proposal)
    operations = execution_options.apply_to(proposal.operations)
    print_result(estimate_cost(proposal.design, operations, problem_factory), as_json)
