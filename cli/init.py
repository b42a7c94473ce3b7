"""`bbo init` and `bbo list`: templates, and the registered names."""

import json
import sys
from importlib.resources import files
from pathlib import Path

import click

from bbo_env.cli import common
from bbo_env.errors import InputError, escape_control_characters
lazy from bbo_env.objectives.suites import list_suite_names
lazy from bbo_env.policies.providers.registry import list_provider_names
lazy from bbo_env.policies.registry import list_policy_names
lazy from bbo_env.policies.seals import list_recorded_runs
lazy from bbo_env.problems import list_problem_names
lazy from bbo_env.tables.campaign import read_campaign
lazy from bbo_env.tables.spec_inference.spec_draft import SpecDraft

_PROMPTS = {
    "maximize": "Which should be as high as possible? (Enter for none)",
    "minimize": "Which should be as low as possible? (Enter for none)",
    "factors": "Which can you set? (as a,b,c)",
}


@click.command()
@click.argument("path", type=common.PATH, required=False)
@click.option("--table", type=common.PATH, help="Draft a spec from this table's columns instead.")
@click.option("--maximize", multiple=True, metavar="COLUMNS", help="The table's columns to maximise.")
@click.option("--minimize", multiple=True, metavar="COLUMNS", help="The columns to minimise.")
@click.option("--factors", multiple=True, metavar="COLUMNS", help="The columns that you can set, as a,b,c.")
def init(path: Path | None, table: Path | None, **choices: tuple[str, ...]) -> None:
    """Write a commented study (study.toml) or table spec (spec.toml).

    At a terminal, --table asks for the columns that you did not choose.
    """
    path = path or Path("spec.toml" if table else "study.toml")
    if path.exists():
        raise InputError(f"{path} exists, and is kept. Give another name: bbo init NAME.toml")
    if table:
        text = _draft_spec(table, path.parent, choices)
    elif any(choices.values()):
        raise InputError("--maximize, --minimize and --factors choose columns, and need --table.")
    else:
        text = (files("bbo_env.cli") / "study.toml").read_text(encoding="utf-8")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    click.echo(path)
    if table:
        try:
            read_campaign(path)
        except InputError as error:
            click.echo(escape_control_characters(f"The draft does not run yet. {error}"), err=True)


def _draft_spec(table: Path, spec_directory: Path, choices: dict[str, tuple[str, ...]]) -> str:
    """Return the text of a spec for `table`. At a terminal, prompt for the keys that `choices` lacks."""
    draft = SpecDraft(table, [option for options in choices.values() for option in options])
    selected_columns = {key: draft.resolve_columns(options) for key, options in choices.items()}
    missing_keys = (
        [] if selected_columns["maximize"] or selected_columns["minimize"] else ["maximize", "minimize"]
    )
    missing_keys += [] if selected_columns["factors"] else ["factors"]
    if missing_keys and _is_interactive():
        click.echo(escape_control_characters(f"The columns are: {', '.join(draft.columns)}"), err=True)
        for key in missing_keys:
            selected_columns[key] = _prompt_for_columns(draft, _PROMPTS[key])
    text = draft.format_spec(spec_directory, **selected_columns)
    for note in draft.notes:
        click.echo(escape_control_characters(note), err=True)
    return text


def _is_interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def _prompt_for_columns(draft: SpecDraft, question: str) -> list[str]:
    while True:
        try:
            return draft.resolve_columns([click.prompt(question, default="", show_default=False, err=True)])
        except InputError as error:
            click.echo(escape_control_characters(str(error)), err=True)


@click.command("list")
@common.json_option
def list_names(as_json: bool) -> None:
    """Show the policies, problems, suites, providers and recorded runs that are installed."""
    names = {
        "policies": [*list_policy_names(), "module:Class"],
        "problems": list_problem_names(),
        "suites": list_suite_names(),
        "providers": [f"{name}:" for name in list_provider_names()],
        "recorded runs": list_recorded_runs(),
    }
    sections = (
        f"{title.capitalize()}\n" + "".join(f"  {name}\n" for name in entries)
        for title, entries in names.items()
    )
    click.echo(json.dumps(names, indent=1) if as_json else "\n".join(sections).rstrip())
