"""Censored cells, annotation rows, suspect factor values and control characters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from table_files import write_spec

from bbo_env.cli.init import init
from bbo_env.cli.suggest import suggest
from bbo_env.tables.benchmark.env import CandidateListEnv
from bbo_env.tables.campaign import read_campaign
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.reading.versions import get_reader_config

SPEC = 'maximize = "gloss"\nfactors = ["speed"]\n'


@pytest.mark.parametrize(
    ("cell", "constraint", "expected"),
    [
        ("<0.2", "haze < 0.2", "feasible"),
        ("<0.2", "haze <= 0.2", "feasible"),
        ("<0.2", "0 <= haze < 0.2", "feasible"),
        ("<0", "haze < 0", "feasible"),
        (">7", "haze > 7", "feasible"),
        ("≥7", "haze >= 7", "feasible"),
        (">95%", "95 < haze <= 100", "feasible"),
        ("≤0.2", "haze < 0.2", "infeasible"),
        ("<0.4", "haze < 0.2", "infeasible"),
        ("<0.2", "haze >= 0.2", "infeasible"),
        (">7", "haze <= 7", "infeasible"),
        (">7", "haze <= 9", "not measured"),
        ("<0.4", "0.1 <= haze <= 0.5", "not measured"),
    ],
)
def test_censored_cell_is_feasible_only_if_its_whole_interval_is(tmp_path, cell, constraint, expected):
    table = f"speed,gloss,haze\n1,5,{cell}\n2,6,3\n"
    rows = read_campaign(write_spec(tmp_path, table, f'{SPEC}constraints = ["{constraint}"]')).rows
    status = "feasible" if rows.feasible[0] else "not measured" if rows.pending[0] else "infeasible"
    assert status == expected and not rows.failed.any()


def test_censored_replicates_are_feasible_from_reader_version_3(tmp_path):
    table = "speed,gloss,haze\n" + "1,5,<0.1\n" * 3 + "2,6,0.05\n"
    spec = write_spec(tmp_path, table, f'{SPEC}constraints = ["haze < 0.1"]')
    for version, expected in [(2, [False, True]), (3, [True, True])]:
        slack = CandidateListEnv(spec, 1, reader_version=version).candidates.compute_mean_outcomes()[1][1]
        assert (slack >= 0).tolist() == expected


RUNS = "r1,20,5\nr2,30,7\nr3,40,6\n"


@pytest.mark.parametrize(
    "body",
    [
        "Start,10,\nStop,90,\nStep,2,\n" + RUNS,
        "min,10,\nmax,90,\nunit,rpm,\n" + RUNS,
        RUNS + "lower bound,10,\n",
        RUNS + "Mean,30,6\nSD,10,1\nMax,40,7\n",
    ],
)
def test_annotation_rows_are_skipped_with_a_note(tmp_path, body):
    campaign = read_campaign(write_spec(tmp_path, table := f"run,speed,gloss\n{body}", SPEC))
    assert campaign.rows.x[:, 0].tolist() == [20, 30, 40] and "were skipped" in campaign.notes[0]
    assert (
        len(Sheet(Path("runs.csv"), table.encode(), ["speed", "gloss"], reader_config=get_reader_config(2)))
        > 3
    )


@pytest.mark.parametrize("body", ["start,10,4\nhigh,90,3\n" + RUNS, "start,10,\n" + RUNS + "end,90,2\n"])
def test_runs_with_annotation_like_labels_are_kept(tmp_path, body):
    assert len(read_campaign(write_spec(tmp_path, f"run,speed,gloss\n{body}", SPEC)).rows) == 5


def test_pending_row_that_extends_bounds_gets_a_note(tmp_path):
    table = f"run,speed,gloss\nSchritt,2,\n{RUNS}"
    expected = "widen the range of 'speed' beyond 20 to 40 (row 2)"
    assert expected in " ".join(read_campaign(write_spec(tmp_path, table, SPEC)).notes)
    options = ["--table", str(tmp_path / "runs.csv"), "--maximize", "gloss", "--factors", "speed"]
    assert expected in CliRunner().invoke(init, [str(tmp_path / "draft.toml"), *options]).stderr
    declared_spec = 'maximize = "gloss"\n[factors]\nspeed = [0, 50]'
    assert "widen" not in " ".join(read_campaign(write_spec(tmp_path, table, declared_spec)).notes)


COATINGS = "speed,binder,coats,gloss\n20,acrylic,1,5\n30,alkyd,2,7\n40,acrylic,4,6\n"
DECLARED_SPEC = """maximize = "gloss"
[factors]
speed = [10, 50]
binder = { values = ["acrylic", "alkyd"] }
coats = { values = [1, 2, 4] }
"""
INFERRED_SPEC = 'maximize = "gloss"\nfactors = ["speed", "binder", "coats"]'


@pytest.mark.parametrize(
    ("spec", "pins", "expected"),
    [
        (DECLARED_SPEC, {"speed": "400"}, "outside the declared range of 'speed', 10 to 50"),
        (INFERRED_SPEC, {"speed": "45"}, "outside the table's range of 'speed', 20 to 40"),
        (DECLARED_SPEC, {"coats": "5"}, "The nearest is 4"),
        (DECLARED_SPEC, {"binder": "acrilyc"}, "Did you mean 'acrylic'?"),
        (INFERRED_SPEC, {"binder": "alkid"}, "Did you mean 'alkyd'?"),
        (INFERRED_SPEC, {"binder": "epoxy"}, "The known levels are 'acrylic', 'alkyd'"),
        (DECLARED_SPEC, {"speed": "45", "binder": "ALKYD", "coats": "2.0"}, None),
    ],
)
def test_pin_outside_known_values_gets_a_note(tmp_path, spec, pins, expected):
    notes = [
        note for note in read_campaign(write_spec(tmp_path, COATINGS, spec), pins).notes if "--set" in note
    ]
    assert [expected in note for note in notes] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("spec", "level", "level_count", "expected"),
    [
        (INFERRED_SPEC, "acrylic.", 2, "is read as 'acrylic'"),
        (DECLARED_SPEC, "acrylic.", 2, "is read as 'acrylic'"),
        (INFERRED_SPEC, "acrylci", 3, "close to 'acrylic'"),
        (DECLARED_SPEC, "acrylci", 2, "misspelling of 'acrylic'"),
    ],
)
def test_misspelt_level_gets_a_note_with_the_closest_match(tmp_path, spec, level, level_count, expected):
    campaign = read_campaign(write_spec(tmp_path, f"{COATINGS}25,{level},1,4\n", spec))
    assert campaign.space.factors["binder"].width == level_count and expected in " ".join(campaign.notes)


def test_control_characters_are_escaped_on_a_terminal_and_kept_in_a_pipe(tmp_path):
    pty = pytest.importorskip("pty")
    table = "\x1b[2Jspeed,binder,gloss\n20,a\x9b,5\n30,b\x9b,7\n"
    spec = write_spec(tmp_path, table, 'maximize = "gloss"\nfactors = ["\\u001b[2Jspeed", "binder"]')
    arguments = [str(spec), "-p", "random"]
    piped = CliRunner().invoke(suggest, arguments).stdout
    assert piped.startswith("\x1b[2Jspeed,binder\n") and piped.endswith("\x9b\n")
    controller, terminal = pty.openpty()
    subprocess.run([sys.executable, "-m", "bbo_env.cli", "suggest", *arguments], stdout=terminal, check=True)
    displayed = os.read(controller, 4096).decode()
    os.close(terminal)
    os.close(controller)
    assert displayed.startswith(r"\x1b[2Jspeed") and displayed.rstrip().endswith(r"\x9b")
    CliRunner().invoke(init, [str(tmp_path / "draft.toml"), "--table", str(tmp_path / "runs.csv")])
    assert (tmp_path / "draft.toml").read_text(encoding="utf-8").replace("\n", "").isprintable()


def test_large_prior_file_is_read(tmp_path):
    (tmp_path / "prior.py").write_text("#" * 500_000)
    assert len(read_campaign(write_spec(tmp_path, COATINGS, f'prior = "prior.py"\n{SPEC}')).prior) == 500_000
