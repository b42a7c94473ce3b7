"""Run directories of format 2, written by version 0.4.0 with scripted replies. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
from loopback import Loopback
from plugin_files import add_search_path, write_distribution
from scripted import make_scripted_model, read_json_lines, run_cli

from bbo_env.protocols.folder import RunFolder

FIXTURES_DIRECTORY = Path(__file__).parent / "fixtures"
PLUGIN_SOURCE = """import gymnasium as gym
def make_assay(budget):
    return gym.make("bbo/CandidateList-v0", spec="spec.toml", budget=budget)
"""


@pytest.fixture(params=["format-2", "format-2-plugin"])
def fixture_path(request, working_directory):
    """The stored fixture, after it has been copied to `old` and its plugin installed."""
    entry_points = "[bbo_env.problems]\nassay = assay_plugin:make_assay\n"
    write_distribution("site", "assay", {"assay_plugin.py": PLUGIN_SOURCE}, entry_points)
    shutil.copytree(FIXTURES_DIRECTORY / request.param, "old")
    with add_search_path("site"):
        yield FIXTURES_DIRECTORY / request.param


def read_objective_values(directory):
    return [y for line in read_json_lines(Path(directory, "episodes.jsonl")) for y in line["ys"]]


def test_format_2_run_is_reported_and_verified_without_modification(fixture_path):
    run_store = RunFolder(Path("old"))
    report = run_cli("report", "old").stdout
    assert "harness" in report and "ALTERED" not in report
    is_split = fixture_path.name == "format-2"
    assert ("the test rows of" in report) == is_split == ("ROWS NOT HELD OUT" not in report)
    assert "Stored results" in run_cli("evaluate", "old").stderr
    assert "Verified" in run_cli("verify", "old", "--expect", run_store.read_seal().sha256).stdout
    assert run_store.manifest.format == 2
    assert all(path.read_bytes() == Path("old", path.name).read_bytes() for path in fixture_path.iterdir())


def test_format_2_run_resumes_with_original_row_split(fixture_path):
    for name in ("episodes.jsonl", "ledger.jsonl", "seal.json"):
        Path("old", name).unlink()
    with Loopback(make_scripted_model()) as server:
        run_cli("run", "old/study.toml", "-o", "old")
    assert not server.calls
    assert read_objective_values("old") == pytest.approx(read_objective_values(fixture_path))
    assert json.loads(Path("old/seal.json").read_text())["format"] == 2
    run_cli("verify", "old")


def test_format_2_run_is_found_and_resumed_without_out_option(fixture_path):
    shutil.copytree("old", "runs/study-00000000")
    for name in ("study.toml", "spec.toml", "runs.csv"):
        shutil.copy(Path("old", name), ".")
    for name in ("episodes.jsonl", "ledger.jsonl"):
        Path("runs/study-00000000", name).unlink()
    with Loopback(make_scripted_model()):
        run_cli("run", "study.toml")
    assert read_objective_values("runs/study-00000000") == pytest.approx(read_objective_values(fixture_path))


def test_format_2_run_replays_to_same_values(fixture_path):
    run_cli("run", "--model", "replay:old", "--trust", "-o", "new")
    assert read_objective_values("new") == pytest.approx(read_objective_values(fixture_path))


def test_new_run_uses_format_3(working_directory):
    run_cli("bench", "-prandom", "-n1", "-o", "run")
    assert RunFolder(Path("run")).manifest.format == 3
