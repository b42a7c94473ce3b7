"""The five stages, one command each."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bbo_env.cli import common
lazy from bbo_env.protocols.distill import run_distillation
lazy from bbo_env.protocols.evaluate import run_evaluation
lazy from bbo_env.protocols.gate import run_gate
lazy from bbo_env.protocols.pipeline import propose_child_run, propose_study
lazy from bbo_env.protocols.practice import run_practice
lazy from bbo_env.protocols.runtime.distill_attempts import store_attempts
lazy from bbo_env.protocols.runtime.open_run import open_run
lazy from bbo_env.protocols.runtime.run import ExecutionOptions
lazy from bbo_env.protocols.seal import seal_child_run, seal_run

run_directory_argument = click.argument("run_directory", metavar="FOLDER", type=common.PATH)


@click.command()
@click.argument("source", metavar="[STUDY | FOLDER]", type=common.PATH, required=False)
@click.option("--out", "-o", type=common.PATH, help="The run folder, when starting from a study.")
@common.model_option
@common.trust_option
@common.add_execution_options
def practice(
    source: Path | None, out: Path | None, model: str | None, trust: bool, execution_options: ExecutionOptions
) -> None:
    """Stage 1: the model writes programs. Start from a study, or resume a folder."""
    if source and source.is_dir():
        if out or model:
            raise click.UsageError(
                "A run folder keeps its own model and location. Leave out --model and --out."
            )
        run_directory: Path | None = source
        proposal = None
    else:
        run_directory, proposal = out, propose_study(source, model, trust=trust)
    with open_run(run_directory, proposal, execution_options) as run:
        run_practice(run)
    click.echo(run.run_store.path)


@click.command()
@run_directory_argument
@common.add_execution_options
def gate(run_directory: Path, execution_options: ExecutionOptions) -> None:
    """Stage 2: validate the champion on held-out instances."""
    with open_run(run_directory, None, execution_options, check_models=False) as run:
        click.echo(f"Passed: {run_gate(run).rule}")


@click.command()
@run_directory_argument
@click.option(
    "--attempts", type=click.IntRange(1), help="Raise distill.attempts, if no text is accepted yet."
)
@common.add_execution_options
def distill(run_directory: Path, attempts: int | None, execution_options: ExecutionOptions) -> None:
    """Stage 3: turn the champion into a text, once."""
    with open_run(run_directory, None, execution_options) as run:
        if attempts is not None and not run.study.is_specialist:
            store_attempts(run.run_store, attempts)
        click.echo(run_distillation(replace(run, design=run.run_store.manifest.design)).text)


@click.command()
@click.argument("run_directory", metavar="[FOLDER]", type=common.PATH, required=False)
@click.option("--from", "parent", metavar="SEAL", help="Seal this seal's text again, with the changes below.")
@click.option("--out", "-o", type=common.PATH, help="The new seal's folder.")
@common.model_option
@click.option("--dim", type=int)
@click.option("--budget", type=int)
@click.option("--batch-size", type=int)
@common.trust_option
def seal(
    run_directory: Path | None, parent: str | None, out: Path | None, trust: bool, **options: Any
) -> None:
    """Stage 4: freeze the text and the plan, and print the SHA-256."""
    changes = {name: value for name, value in options.items() if value is not None}
    if parent:
        proposal, parent_seal = propose_child_run(parent, trust=trust, **changes)
        with open_run(out or run_directory, proposal, check_models=False) as run:
            click.echo(seal_child_run(run, parent_seal))
        click.echo(f"Next: bbo evaluate {run.run_store.path}", err=True)
    elif run_directory and not (changes or out):
        with open_run(run_directory, check_models=False) as run:
            click.echo(seal_run(run))
    else:
        raise click.UsageError("Give a run folder alone, or --from SEAL with what is to change.")


@click.command()
@run_directory_argument
@common.json_option
@common.add_execution_options
def evaluate(run_directory: Path, as_json: bool, execution_options: ExecutionOptions) -> None:
    """Stage 5: test the sealed text, and report."""
    with open_run(run_directory, None, execution_options) as run:
        run_evaluation(run)
        common.print_run_results(run.run_store, as_json)
