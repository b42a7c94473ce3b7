"""`bbo init --table` infers factor domains but no column roles, and writes a valid spec."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scripted import run_cli
from table_files import REAL_SPEC_PATHS, REAL_TABLE_DIRECTORY, make_csv, requires_real_tables

from bbo_env.cli.init import init
from bbo_env.tables.campaign import read_campaign
from bbo_env.tables.spec import TableSpec
from bbo_env.tables.write import format_csv

pytestmark = pytest.mark.usefixtures("working_directory")

RUNS = format_csv(
    [
        ["id", "solvent", "temp, C", "wait", "yield", "Impurity"],
        [1, "water", 40, "30 min", "20%", 0.9],
        [2, "WATER", 45, "60 min", "35%", 0.8],
        [3, "water", 60, "30 min", "58%", "#DIV/0!"],
        [4, 'd"mf', 75, "45 min", "66%", 0.3],
        [5, 'd"mf', 90, "45 min", "", ""],
    ]
)


def draft_spec(table, *options):
    """Run `bbo init` on the CSV text `table`, and return the parsed spec and the standard error."""
    Path("runs.csv").write_text(table, encoding="utf-8")
    stderr = run_cli("init", "--table", "runs.csv", *options).stderr
    return tomllib.loads(Path("spec.toml").read_text(encoding="utf-8")), stderr


def test_draft_takes_roles_from_options_and_domains_from_rows():
    spec, stderr = draft_spec(
        RUNS, "--maximize", "YIELD", "--minimize", "impurity", "--factors", "solvent,temp, C,wait"
    )
    assert (spec["maximize"], spec["minimize"]) == ("yield", "Impurity")
    assert (
        stderr
        == "runs.csv: 1 of 5 rows have no result, and widen the range of 'temp, C' beyond 40 to 75 (row 6).\n"
    )
    assert spec["factors"] == {
        "solvent": {"values": ['d"mf', "water"]},
        "temp, C": {"low": 40, "high": 90, "step": 5},
        "wait": {"low": 30, "high": 60, "step": 1},
    }
    assert run_cli("suggest", "spec.toml", "-p", "random").stdout.startswith('solvent,"temp, C",wait\n')
    assert "another name" in run_cli("init", "--table", "runs.csv", exit_code=2).stderr


def test_draft_without_roles_is_rejected_until_completed():
    spec, stderr = draft_spec(RUNS)
    assert spec == {"table": "runs.csv", "factors": {}} and "choose what to improve" in stderr
    for command in [("suggest", "spec.toml"), ("bench", "-f", "table:spec.toml")]:
        assert "choose what to improve" in run_cli(*command, exit_code=2).stderr
    text = Path("spec.toml").read_text().replace('# minimize = "COLUMN"', 'minimize = "Impurity"')
    Path("spec.toml").write_text(text)
    assert "choose the factors" in run_cli("suggest", "spec.toml", exit_code=2).stderr
    Path("spec.toml").write_text(text.replace("# wait", "wait"))
    assert read_campaign(Path("spec.toml")).factor_columns == ["wait"]


def test_init_prompts_for_roles_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys.modules[init.callback.__module__], "_is_interactive", lambda: True)
    Path("runs.csv").write_text(RUNS)
    result = CliRunner().invoke(init, ["--table", "runs.csv"], input="\nimpurty\nimpurity\nwait\n")
    spec = TableSpec.from_file(Path("spec.toml"))
    assert (spec.minimize, list(spec.factors)) == ("Impurity", ["wait"]) and "Did you mean" in result.stderr


def test_invalid_column_choice_writes_no_file():
    Path("runs.csv").write_text(RUNS)
    for options, message in [(["yeild"], "Did you mean 'yield'"), (["wait", "--factors", "wait"], "twice")]:
        assert message in run_cli("init", "--table", "runs.csv", "--maximize", *options, exit_code=2).stderr
    assert not Path("spec.toml").exists()


def test_init_reports_an_undefined_word():
    stderr = draft_spec("a,y\n1,2\n2,n.d.\n", "--minimize", "y", "--factors", "a")[1]
    assert 'words = { "n.d." = 0 }' in stderr


def test_constant_sums_become_rules_despite_rounding():
    rng = np.random.default_rng(0)
    columns = [
        rng.dirichlet(np.ones(3), 30).round(2),
        rng.random((30, 2)),
        (100 * rng.dirichlet([1, 1], 30)).round(),
    ]
    spec, _ = draft_spec(
        make_csv("a,b,c,t,y,p,q", np.hstack(columns)), "--maximize", "y", "--factors", "a,b,t,c,p,q"
    )
    assert spec["rules"] == ["a + b + c == 1", "p + q == 100"]


@pytest.mark.parametrize("pending_count", [0, 20])
def test_draft_of_full_factorial_table_allows_a_suggestion(pending_count):
    grid = [[a, b] for a in range(10, 60, 10) for b in range(2, 12, 2)]
    rows = [
        [*setting, "PENDING" if number < pending_count else number] for number, setting in enumerate(grid)
    ]
    draft_spec(make_csv("a,b,y", rows), "--maximize", "y", "--factors", "a,b")
    setting = list(map(int, run_cli("suggest", "spec.toml", "-p", "random").stdout.split()[1].split(",")))
    assert setting in grid[:pending_count] if pending_count else setting not in grid


@requires_real_tables
@pytest.mark.parametrize("path", REAL_SPEC_PATHS, ids=lambda path: path.stem)
def test_draft_of_real_table_contains_all_rows(path):
    reference_spec = TableSpec.from_file(path)
    names = {name: f"column_{number}" for number, name in enumerate(reference_spec.columns or (), 1)}
    goal, *factors = (names.get(name, name) for name in [reference_spec.objective, *reference_spec.factors])
    table = next((REAL_TABLE_DIRECTORY / path.stem).glob("*.csv"))
    notes = run_cli("init", "--table", table, "--maximize", goal, "--factors", ",".join(factors)).stderr
    assert all("was taken for units" in note for note in notes.splitlines())
    campaign = read_campaign(Path("spec.toml"))
    assert (
        campaign.in_bounds.all() and campaign.related is None and campaign.spec.rules == reference_spec.rules
    )
