"""`bbo suggest`: the next experiments to run."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from bbo_env.cli import common
from bbo_env.errors import escape_control_characters
lazy from bbo_env.protocols.campaign.suggest import suggest_next
lazy from bbo_env.tables.spec import parse_pins


@click.command()
@click.argument("spec", type=common.PATH)
@click.option("--policy", "-p", default="default", help="Any policy; harness:SEAL deploys a harness.")
@click.option("--count", "-n", type=click.IntRange(1, 1000), default=1, help="The number of settings.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The policy's seed.")
@click.option(
    "--set", "pins", metavar="NAME=VALUE", multiple=True, help="Pin a factor or column to one value."
)
@click.option("--repeats", is_flag=True, help="Once every setting is tried, replicate the contenders.")
@click.option("--explain", is_flag=True, help="Add predictions, and the probability of feasibility.")
@click.option("--full-rows", is_flag=True, help="Print every column of the table, ready to paste below it.")
@common.model_option
@click.option("--max-dollars", type=click.FloatRange(0), help="Cap on the model's cost; by default 25.")
@common.json_option
def suggest(spec: Path, pins: tuple[str, ...], full_rows: bool, as_json: bool, **options: Any) -> None:
    """Print the next settings to try, as CSV, given a table's rows so far."""
    suggestions = suggest_next(spec, pins=parse_pins(pins), **options)
    for note in suggestions.notes:
        click.echo(escape_control_characters(note), err=True)
    text = (
        json.dumps(suggestions.to_records(full_rows=full_rows), indent=1) + "\n"
        if as_json
        else suggestions.format_csv(full_rows=full_rows)
    )
    click.echo((escape_control_characters(text) if sys.stdout.isatty() else text).encode(), nl=False)
