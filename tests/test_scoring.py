"""Scoring of constraint violations, held-out rows, and stored results of another package version."""

import json
from pathlib import Path

import numpy as np
import pytest
from loopback import Loopback
from scripted import make_code_reply, make_scripted_model, read_json_lines, run_cli, write_study

from bbo_env.policies.controls import RandomSearch
from bbo_env.problems import make_problem
from bbo_env.protocols import evaluate
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.runtime import open_run

pytestmark = pytest.mark.usefixtures("working_directory")

UPPER_BOUND_PROGRAM = (
    "def optimize(f, dim, budget, lower, upper):\n    for _ in range(budget):\n        f(upper)\n"
)


@pytest.fixture
def bench_command(working_directory):
    """`bbo bench` on a table whose optimum is on a constraint boundary, with a near-optimal baseline row."""
    rows = [f"{dose},{dose},{dose}," for dose in np.arange(200) / 2 if dose != 48] + ["48,48,48,yes"]
    Path("runs.csv").write_text("\n".join(["dose,gain,cost,deployed", *rows]))
    Path("spec.toml").write_text(
        'table = "runs.csv"\nmaximize = "gain"\nconstraints = "cost <= 50"\nbaseline = "deployed"\n'
        'factors = ["dose"]\n'
    )
    Path("high.py").write_text(UPPER_BOUND_PROGRAM)
    return ["bench", "-p", "random", "-p", "program:high.py", "-f", "table:spec.toml", "--budget", 3, "-n", 6]


def test_always_infeasible_policy_never_beats_random_search(bench_command):
    run_cli(*bench_command, "-o", "run")
    episodes = read_json_lines("run/episodes.jsonl")
    assert all(slack < 0 for episode in episodes[1::2] for [slack] in episode["slacks"])
    assert all(episode["best"] <= episode["baseline"] for episode in episodes)
    pairs = zip(episodes[::2], episodes[1::2], strict=True)
    assert all(random["regret"] <= infeasible["regret"] for random, infeasible in pairs)
    run_cli("verify", "run")


def test_format_1_episode_is_verified_with_format_1_scoring(bench_command):
    run_cli(*bench_command, "-o", "run")
    journal = RunFolder(Path("run")).episodes
    format_1_episodes = []
    for episode in journal:
        best = min(
            (y for y, [slack] in zip(episode.ys, episode.slacks, strict=True) if slack >= 0),
            default=episode.baseline,
        )
        scores = {"best": best, "regret": (best - episode.optimum) / episode.scale, "deployed_counts": False}
        format_1_episodes.append(episode.model_copy(update=scores))
    assert any(episode.best > episode.baseline for episode in format_1_episodes)
    journal.path.unlink()
    journal.append(format_1_episodes)
    # Only the hash in the ledger differs.
    assert "does not match" not in run_cli("verify", "run", exit_code=1).stderr


def test_benchmark_excludes_test_rows_by_default(bench_command):
    test_rows = set(make_problem("table:spec.toml", budget=3, split="test").candidates.x[:, 0])
    for run_directory, options in [("half", []), ("all", ["--rows", "all"])]:
        output = run_cli(*bench_command, *options, "-o", run_directory).stdout
        evaluated_rows = {
            x for episode in read_json_lines(f"{run_directory}/episodes.jsonl") for [x] in episode["xs"]
        }
        assert (
            bool(evaluated_rows & test_rows) == (run_directory == "all") == ("development rows" not in output)
        )
        run_cli("verify", run_directory)


def test_gate_fails_champion_with_higher_violation_rate():
    Path("family.py").write_text(
        "def make(seed):\n"
        "    fn = lambda x: (abs(x[0] - 0.3), {'cost': x[0]})\n"
        "    return dict(fn=fn, bounds=[(0, 1)], optimum=0, constraints=['cost <= 0.9'])\n"
    )
    violating_program = UPPER_BOUND_PROGRAM.replace("    for", "    f([0.3])\n    for")
    study = 'budget = 4\n[practice]\nproblems = "family.py:make"\nrounds = 1\n[gate]\ninstances = 8'
    with Loopback(make_scripted_model(practice=make_code_reply(violating_program))):
        assert "broke a limit in 75%" in run_cli("run", write_study(study), "-o", "run", exit_code=4).stderr
    gate = json.loads(Path("run/gate.json").read_text())
    assert gate["champion"]["score"] < gate["limit"]


@pytest.mark.parametrize("is_finished", [True, False])
def test_episodes_of_other_version_are_reused_only_if_reproducible(is_finished, monkeypatch):
    command = ["bench", "-p", "centre", "-p", "random", "-n", 2, "--budget", 2]
    run_cli(*command)
    [run_directory] = Path("runs").iterdir()
    stored_bytes = (run_directory / "episodes.jsonl").read_bytes()
    retained_bytes = stored_bytes if is_finished else b"".join(stored_bytes.splitlines(keepends=True)[:2])
    (run_directory / "episodes.jsonl").write_bytes(retained_bytes)
    for module in (evaluate, open_run):
        monkeypatch.setattr(module, "__version__", "99.0")
    with monkeypatch.context() as patch:
        patch.setattr(RandomSearch, "act", lambda self, observation: self.task.lower)
        assert "gives other results" in run_cli(*command, "-o", run_directory, exit_code=2).stderr
        assert (run_directory / "episodes.jsonl").read_bytes() == retained_bytes
        run_cli(*command)
        assert len(list(Path("runs").iterdir())) == 2
    run_cli(*command, "-o", run_directory)
    assert (run_directory / "episodes.jsonl").read_bytes() == stored_bytes
