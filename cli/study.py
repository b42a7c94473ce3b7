"""`bbo run` and `bbo replicate`: all five stages."""

from dataclasses import replace
from pathlib import Path

import click

from bbo_env.cli import common
from bbo_env.errors import (
    GateFailedError,
    InputError,
    ReplyPendingError,
    RunFailedError,
    escape_control_characters,
)
lazy from bbo_env.protocols.folder import RunFolder
lazy from bbo_env.protocols.pipeline import propose_study, run_stages
lazy from bbo_env.protocols.replication import compare_runs
lazy from bbo_env.protocols.report import summarise, write_report
lazy from bbo_env.protocols.runtime.distill_attempts import copy_attempts, has_accepted_text
lazy from bbo_env.protocols.runtime.open_run import open_run
lazy from bbo_env.protocols.runtime.run import ExecutionOptions

_REPLAY_NOTICE = (
    "The model's replies are recorded, not live. The programs, the gate and the objectives really run.\n"
    "To go live, set a key and name a model: bbo run --model anthropic:ID (or gemini:ID, openai:ID)."
)


@click.command()
@click.argument("study", type=common.PATH, required=False)
@click.option("--out", "-o", type=common.PATH, help="The run folder.  [default: runs/ and a generated name]")
@common.model_option
@common.dry_run_option
@common.trust_option
@common.json_option
@common.add_execution_options
def run(
    study: Path | None,
    out: Path | None,
    model: str | None,
    dry_run: bool,
    trust: bool,
    as_json: bool,
    execution_options: ExecutionOptions,
) -> None:
    """Practise, gate, distill, seal, evaluate and report.

    With no STUDY and no model, this replays the recorded replies that ship with the package.
    Run the same command again to resume.
    """
    proposal = propose_study(study, model, trust=trust)
    if dry_run:
        return common.print_dry_run(proposal, execution_options, as_json)
    if proposal.replay:
        click.echo(_REPLAY_NOTICE, err=True)
    with open_run(out, proposal, execution_options) as active_run:
        try:
            run_stages(active_run)
        except GateFailedError:
            common.print_run_results(active_run.run_store, as_json)
            raise
        common.print_run_results(active_run.run_store, as_json)


@click.command()
@click.argument("study", type=common.PATH)
@click.option("--runs", "-k", type=click.IntRange(1, 100), default=3, help="The number of independent runs.")
@click.option(
    "--out", "-o", type=common.PATH, required=True, help="The directory that holds run-1, run-2, ..."
)
@common.model_option
@common.json_option
@common.add_execution_options
def replicate(
    study: Path, runs: int, out: Path, model: str | None, as_json: bool, execution_options: ExecutionOptions
) -> None:
    """Run a study several times, with seeds that count up from its own.

    Candidates are kept. The spending caps apply to each run.
    """
    run_stores = [RunFolder(out / f"run-{index + 1}") for index in range(runs)]
    errors: list[Exception] = []
    for index, run_store in enumerate(run_stores):
        proposal = propose_study(study, model, seed_offset=index)
        if proposal.replay:
            raise InputError(
                "Recorded replies cannot make independent runs. Name a live model, or files:DIR."
            )
        if has_accepted_text(run_store):  # distill.attempts may have been raised for another of the runs
            proposal = replace(
                proposal, design=copy_attempts(RunFolder(run_store.path).manifest.design, proposal.design)
            )
        with open_run(run_store.path, proposal, execution_options) as active_run:
            try:
                run_stages(active_run)
            except (ReplyPendingError, GateFailedError, RunFailedError) as error:
                errors.append(error)
            write_report(run_store, summarise(run_store))
    common.print_result(compare_runs(run_stores), as_json)
    if pending_errors := [error for error in errors if isinstance(error, ReplyPendingError)]:
        raise pending_errors[0]
    if len(errors) == runs:
        raise errors[0]
    for failure in errors:
        if isinstance(failure, RunFailedError):  # the table does not show these
            click.echo(escape_control_characters(str(failure)), err=True)
