"""The runs that ship with the package."""

from pathlib import Path

import pytest
from loopback import Loopback
from scripted import make_scripted_model, read_json_lines, run_cli

from bbo_env.policies import minimize
from bbo_env.policies.seals import RECORDED_DIRECTORY, list_recorded_runs, read_harness

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("name", ["quadratic", "replication", "mixed"])
def test_packaged_run_passes_verification(name):
    assert name in list_recorded_runs()
    assert "Verified" in run_cli("verify", name, "--expect", read_harness(name).sha256).stdout


@pytest.mark.parametrize(("name", "arguments"), [("quadratic", []), ("mixed", ["--model", "replay:mixed"])])
def test_replay_reproduces_recorded_results(name, arguments):
    result = run_cli("run", *arguments, "--out", "run")
    assert "recorded, not live" in result.stderr
    assert Path("run/harness.txt").read_text() == (RECORDED_DIRECTORY / name / "harness.txt").read_text()
    replayed_regrets, recorded_regrets = (
        [
            line["regret"]
            for line in read_json_lines(Path(run_directory, "episodes.jsonl"))
            if line["arm"] in ("llm", "harness")
        ]
        for run_directory in ("run", RECORDED_DIRECTORY / name)
    )
    assert len(replayed_regrets) >= 20
    assert replayed_regrets == pytest.approx(recorded_regrets)


def test_packaged_harness_and_champion_are_usable_by_name():
    assert minimize(lambda x: (x - 1) @ (x - 1), [(-5, 5)] * 4, policy="champion:mixed").fun < 0.1
    Path("spec.toml").write_text('table = "runs.csv"\nminimize = "y"\n[factors]\na = { low = 0, high = 1 }\n')
    assert len(run_cli("suggest", "spec.toml", "-p", "champion:mixed", "-n", 2).stdout.splitlines()) == 3
    assert "needs a model" in run_cli("suggest", "spec.toml", "-p", "harness:mixed", exit_code=2).stderr
    with Loopback(make_scripted_model()) as server:
        run_cli("suggest", "spec.toml", "-p", "harness:mixed", "--model", "openai:loop-1")
    assert read_harness("mixed").text in server.calls[0].system
