"""The freeze protocol on noisy, batched, constrained problems. Scripted replies are not evidence about it."""

import json
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from loopback import Loopback
from scripted import make_code_reply, make_scripted_model, read_json_lines, run_cli, write_study

from bbo_env.policies import make_policy, run_episode
from bbo_env.policies.seals import read_harness
from bbo_env.policies.specialist.champion import DefaultWithExperience, Specialist
from bbo_env.problems import make_problem
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.pipeline import propose_study
from bbo_env.splits import instance_numbers

pytestmark = pytest.mark.usefixtures("working_directory")

LOCAL_SEARCH_PROGRAM = """
import random

def optimize(f, dim, budget, lower, upper):
    batch_size = get_task()["batch_size"]
    center = [(lower[i] + upper[i]) / 2 for i in range(dim)]
    for index in range(budget // batch_size):
        scales = [0.25 * 0.7**index * (upper[i] - lower[i]) for i in range(dim)]
        evaluate_batch([[random.gauss(center[i], scales[i]) for i in range(dim)] for _ in range(batch_size)])
        center = min(history(), key=lambda row: (not row["feasible"], row["y"]))["x"]
"""
SUGGEST_BATCH_PROGRAM = """
def optimize(f, dim, budget, lower, upper):
    batch_size = get_task()["batch_size"]
    for _ in range(budget // batch_size):
        batch = []
        for _ in range(batch_size):
            batch.append(suggest(batch))
        evaluate_batch(batch)
"""
GENERAL_STUDY = """
[practice]
problems = "production:turning"
rounds = 2
instances = 4
[gate]
instances = 12
[evaluate]
instances = 2
policies = ["champion", "random"]
"""
SPECIALIST_STUDY = """
budget = 4
[practice]
goal = "specialist"
problems = "production:reactor"
instances = 6
[gate]
instances = 12
[evaluate]
instances = 2
"""


@pytest.fixture(scope="module")
def specialist_directory(tmp_path_factory):
    """The directory of a finished specialist run that used no model."""
    directory = tmp_path_factory.mktemp("specialist")
    (directory / "study.toml").write_text(SPECIALIST_STUDY)
    run_cli("run", directory / "study.toml", "--out", directory / "run")
    return directory / "run"


def test_general_protocol_runs_from_practice_to_verification():
    with Loopback(make_scripted_model(practice=make_code_reply(LOCAL_SEARCH_PROGRAM))):
        run_cli("run", write_study(GENERAL_STUDY), "--out", "run")
    assert "8 episodes, 8 of them" in run_cli("verify", "run").stdout
    assert read_harness("run").budget == 25

    calls = read_json_lines("run/calls.jsonl")
    assert sum(call["stage"] == "evaluate" for call in calls) == 2 * 2 * 25 // 5
    _, prompt = (call["prompt"] for call in calls if call["stage"] == "practice")
    for expected in ("25 evaluations", "batches of 5", "evaluate_batch(points)", "noisy", "baseline"):
        assert expected in prompt
    [sample] = read_json_lines("run/practice.jsonl")[0]["challenger"]["samples"].values()
    assert all(f"-> {y:.6g}," in prompt for y in sample["ys"])
    assert not any(f"-> {y:.6g}," in prompt for y in sample["true_ys"])
    assert not any(name in call["prompt"] for call in calls for name in ("power_kw", "chatter_ratio"))

    champion = json.loads(Path("run/gate.json").read_text())["champion"]
    [sample], [losses] = champion["samples"].values(), champion["losses"].values()
    assert losses[0] == pytest.approx(sample["regret"])
    assert champion["broken"][0] == fmean(min(slack) < 0 for slack in sample["true_slacks"])


def test_keyless_specialist_runs_from_practice_to_verification(specialist_directory):
    assert "6 episodes, 6 of them" in run_cli("verify", specialist_directory).stdout
    harness = read_harness(str(specialist_directory))
    assert (harness.budget, harness.batch_size) == (4, 4)
    assert 6 * 4 < harness.experience.evaluation_count <= 6 * (4 + 8)


def test_experience_holds_observed_values(specialist_directory):
    task = read_harness(str(specialist_directory)).experience.tasks[0]
    replicates = [y for x, y in zip(task.xs, task.ys, strict=True) if x == task.xs[-1]]
    assert len(set(replicates)) == len(replicates) > 1


def test_program_that_suggests_batches_matches_round_0(specialist_directory):
    experience = read_harness(str(specialist_directory)).experience
    env = make_problem("production:reactor", budget=4)
    expected = run_episode(env, DefaultWithExperience(experience), 3)
    actual = run_episode(env, Specialist(SUGGEST_BATCH_PROGRAM, experience), 3)
    assert actual.error is None and actual.xs == expected.xs


def test_experience_keeps_slacks_of_constraint_on_baseline():
    text = "budget = 5\n[practice]\ngoal = 'specialist'\nproblems = 'production:ab_test'\ninstances = 2"
    run_cli("practice", write_study(text, "files:exchange"), "--out", "run", exit_code=3)
    [request_path] = Path("exchange/requests").iterdir()
    for expected in ("c1 >= 0.997 * baseline", "suggest(pending)", "evaluate_batch(points)"):
        assert expected in request_path.read_text()
    env = make_problem("production:ab_test", budget=5)
    practice_episode = run_episode(env, make_policy("default"), instance_numbers("practice", 0, 1)[0])
    env.reset(seed=3)
    assert env.task.constraints[0].bound != pytest.approx(practice_episode.constraint_bounds[0])
    history = RunFolder(Path("run")).experience.read().to_history(env.task)
    assert history.slack[:5] == pytest.approx(np.array(practice_episode.slacks))


@pytest.mark.parametrize(
    ("text", "budget", "batch_size", "problem_count"),
    [
        ("", 20, None, 4),
        ("[practice]\nproblems = 'production:reactor'", 24, None, 1),
        ("budget = 6\nbatch_size = 2\n[practice]\nproblems = 'production:reactor'", 6, 2, 1),
        ("[practice]\nproblems = 'production'", None, None, 12),
        ("[evaluate]\nproblems = 'bbob:1-3'", 20, None, 3),
    ],
)
def test_study_resolves_suites_and_budgets(text, budget, batch_size, problem_count):
    plan = propose_study(Path(write_study(text)), None).design.plan
    assert (plan.budget, plan.batch_size, len(plan.problems)) == (budget, batch_size, problem_count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[practice]\nproblems = 'multiobjective:truss'", "needs one goal"),
        ("[practice]\ngoal = 'specialist'\nproblems = 'multiobjective:truss'", "needs one goal"),
        ("[evaluate]\nproblems = 'multiobjective:truss'", "needs one goal"),
        ("budget = 10\n[practice]\nproblems = 'production:reactor'", "batch"),
    ],
)
def test_unsupported_study_is_refused_before_any_call(text, message):
    with Loopback(make_scripted_model()) as server:
        assert message in run_cli("run", write_study(text), "--out", "run", exit_code=2).stderr
    assert not server.calls and not server.preflight_calls and not Path("run").exists()
