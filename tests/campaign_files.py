"""Helpers that write a campaign to disk and run `bbo report` on it."""

import json

from click.testing import CliRunner

from bbo_env.cli import main
from bbo_env.tables.write import format_csv


def write_campaign(directory, spec_keys, columns):
    """Write a table from the dict `columns` and a spec from the TOML `spec_keys`. Return the spec's path."""
    table = format_csv([columns, *zip(*columns.values(), strict=True)])
    (directory / "runs.csv").write_text(table, encoding="utf-8")
    (directory / "spec.toml").write_text(f'table = "runs.csv"\n{spec_keys}', encoding="utf-8")
    return directory / "spec.toml"


def run_report(*arguments, exit_code=0):
    """Run `bbo report`, assert its exit code, and return its output, parsed if `--json` is an argument."""
    result = CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output
