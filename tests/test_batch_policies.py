"""Programs, the model policy and `exec:` commands on problems with batches, rules, noise and a baseline."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from scripted import make_step_reply

from bbo_env.function import FunctionEnv
from bbo_env.policies import make_policy, run_episode
from bbo_env.policies.external.policy import ExternalPolicy
from bbo_env.policies.llm.rule_description import format_anonymous_rule
from bbo_env.policies.providers.base import Reply
from bbo_env.policies.sandbox.program import Program
from bbo_env.problems import make_problem
from bbo_env.space import Space
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints


def compute_true_yield(setting):
    return setting["acid"] + 2 * setting["water"]


def make_env():
    """Return a maximisation problem whose observed values exceed the true ones by 0.5."""
    return FunctionEnv(
        fn=lambda setting: compute_true_yield(setting) + 0.5,
        true_fn=compute_true_yield,
        bounds={"acid": (0, 10), "water": (0, 10)},
        rules=["acid + water <= 10"],
        baseline={"acid": 1, "water": 1},
        noisy=True,
        maximize=True,
        optimum=20,
        budget=6,
        batch_size=3,
    )


def run_program_body(body):
    lines = ["def optimize(f, dim, budget, lower, upper):", *(f"    {line}" for line in body.splitlines())]
    return run_episode(make_env(), Program("\n".join(lines)), 0)


class PromptRecorder:
    """Answers with `make_reply(system, prompt)`, and records the prompts."""

    def __init__(self, make_reply=make_step_reply):
        self.make_reply = make_reply
        self.prompts = []

    def complete(self, request):
        self.prompts.append(request.prompt)
        return Reply(text=self.make_reply(request.system, request.prompt))


def test_program_receives_observed_values_of_its_batch():
    episode = run_program_body(
        "values = evaluate_batch([[1, 0], [2, 0], [0, 3]])\n"
        "assert [row['y'] for row in history()] == [-3.5] + values\n"
        "evaluate_batch([[-value, 1] for value in values])"
    )
    assert episode.error is None
    assert episode.xs[3:] == [[1.5, 1], [2.5, 1], [6.5, 1]]
    assert episode.regret == pytest.approx(20 - 8.5)


def test_program_reads_task_and_projects_points():
    episode = run_program_body(
        "assert get_task() == {'batch_size': 3, 'noisy': True, 'has_rules': True, 'baseline': [1, 1]}\n"
        "assert project([-1, 2]) == [0, 2] and abs(sum(project([9, 9])) - 10) < 1e-3\n"
        "evaluate_batch([[9, 9], [1, 2], [2, 1]])"
    )
    assert episode.error is None
    assert episode.xs[0] == pytest.approx([5, 5], abs=1e-3)


def test_program_that_returns_within_batch_keeps_its_points():
    episode = run_program_body("f([0, 9])")
    assert episode.xs[0] == [0, 9] and episode.stopped_early
    assert episode.regret == pytest.approx(2)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("evaluate_batch([])", "at least one point"),
        ("evaluate_batch([[1]])", "needs 2 numbers"),
        ("evaluate_batch([[[1, 2], [1, 2]]])", "flat lists"),
        ("evaluate_batch([[1, 2]] * 20_000)", "at most 10,000"),
        ("project([1, float('nan')])", "finite"),
    ],
)
def test_invalid_host_call_fails_episode(body, message):
    episode = run_program_body(body)
    assert message in episode.error and not episode.xs


def test_coordinate_search_in_batches_beats_random_search():
    env = make_problem("quadratic", dim=4, budget=24, batch_size=4)
    regrets = {
        name: np.mean([run_episode(env, make_policy(name), instance).regret for instance in range(3, 83, 4)])
        for name in ("coordinate", "random")
    }
    assert regrets["coordinate"] < regrets["random"]


def test_model_proposes_each_batch_in_one_call():
    provider = PromptRecorder()
    episode = run_episode(make_env(), make_policy("llm", provider), 0)
    assert len(episode.xs) == 6 and len(provider.prompts) == episode.counters["turns"] == 2
    first_prompt, second_prompt = provider.prompts
    for expected in ("batches of 3", "noisy", "x1 + x2 <= 10", "x = [1, 1], y = -3.5", "The baseline"):
        assert expected in first_prompt
    assert f"y = {episode.ys[0]:.6g}" in second_prompt
    assert f"y = {episode.true_ys[0]:.6g}" not in second_prompt
    assert "acid" not in second_prompt and "Only certain settings" not in second_prompt


def test_short_batch_is_rejected_and_replaced_by_random_points():
    provider = PromptRecorder(lambda system, prompt: '{"points": [[1, 2]]}')
    episode = run_episode(make_env(), make_policy("llm", provider), 0)
    assert "the batch needs 3 points, and the reply has 1" in provider.prompts[1]
    assert len(set(map(tuple, episode.xs))) == 6
    assert episode.counters == {"turns": 2, "unusable_answers": 6, "random_steps": 2}


def test_older_seal_deploys_with_packaged_notes():
    provider = PromptRecorder()
    seal_path = Path(__file__).parent / "fixtures" / "format-1" / "seal.json"
    assert "note_batch" not in json.loads(seal_path.read_text())["templates"]
    episode = run_episode(make_env(), make_policy(f"harness:{seal_path}", provider), 0)
    assert len(episode.xs) == 6 and "batches of 3" in provider.prompts[0]


@pytest.mark.parametrize(
    "rule",
    [
        "a - (b - rate) >= 1",
        "a / (b * 2 + 1) < 0.3",
        "(a ** 2) ** 0.5 * rate <= 1",
        "abs(a - b) <= min(a, 2) or kind == 'y'",
        "not (kind in ('x', 'z') and (a > 3 or b > 3))",
        "-(a + b) ** 2 >= -20",
    ],
)
def test_anonymous_rule_is_equivalent(rule):
    rate = {"low": 0.01, "high": 10, "log": True}
    space = Space({"a": (0, 5), "kind": {"values": ["x", "y", "z"]}, "b": (0, 5), "rate": rate})
    points = space.sample(np.random.default_rng(0), 200)
    box = Space([*zip(space.lower, space.upper, strict=True)])  # its factors are named x1, x2, ...
    expected = ParameterConstraints.from_rules(rule, space).is_feasible(points)
    actual = ParameterConstraints.from_rules(format_anonymous_rule(rule, space), box).is_feasible(points)
    assert 0 < expected.sum() < 200 and (actual == expected).all()


def test_exec_request_describes_problem(tmp_path):
    code = (
        "import sys\n"
        "for line in sys.stdin:\n"
        "    open(sys.argv[1], 'a').write(line)\n"
        "    print('{\"points\": [[1, 2], [2, 1], [3, 3]]}', flush=True)"
    )
    log_path = tmp_path / "requests.jsonl"
    command = shlex.join([sys.executable, "-S", "-c", code, str(log_path)])
    episode = run_episode(make_env(), ExternalPolicy(command), 0)
    first_request, _ = map(json.loads, log_path.read_text().splitlines())
    expected = {
        "batch_size": 3,
        "noisy": True,
        "rules": ["acid + water <= 10"],
        "goals": [{"outcome": "value", "direction": "max"}],
        "baseline": [1, 1],
        "y": [-3.5],
    }
    assert {key: first_request[key] for key in expected} == expected
    assert len(episode.xs) == 6
