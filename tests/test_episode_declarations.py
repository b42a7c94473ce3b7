"""The episode loop on declared problems, and its agreement with `Optimizer`."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bbo_env.errors import InputError
from bbo_env.family import FamilyEnv
from bbo_env.policies import Finished, Policy, make_policy, minimize, run_episode
from bbo_env.policies.episode import replay_trajectory
from bbo_env.policies.registry import list_policy_names, requires_model
from bbo_env.problems import make_problem

FEATURES = ("batches", "rules", "constraints", "baseline", "control", "noise", "maximize", "goals", "earlier")
BUDGET = 6
# Ax is omitted: with a rule, it samples the polytope for minutes per episode.
POLICY_SPECS = [
    name for name in list_policy_names() if not (name.endswith(":") or requires_model(name) or name == "ax")
]


def make_declaration(features):
    """Return a declaration with `features`. Its noise depends only on the number of calls of `fn`."""
    call_counter = itertools.count()
    has_control = "control" in features

    def evaluate_truth(setting, batch_index):
        drift = 0.1 * batch_index * has_control
        value = (setting["a"] - 0.3) ** 2 + (setting["b"] - 0.6) ** 2 + 0.1 * setting["n"] + drift
        return {"value": value, "gain": setting["a"] + drift, "cost": 1 + setting["a"] * setting["n"] + drift}

    def evaluate(setting, batch_index):
        noise = 0.01 * ("noise" in features) * np.random.default_rng(next(call_counter)).normal()
        return {name: value + noise for name, value in evaluate_truth(setting, batch_index).items()}

    bounds = {"a": (0, 1), "b": (0, 1), "n": {"low": 1, "high": 3, "step": 1}}
    declaration = {"fn": evaluate, "bounds": bounds, "budget": BUDGET}
    has_baseline = has_control or "baseline" in features
    earlier = [{"a": 0.1, "b": 0.2, "n": 1}, {"a": 0.7, "b": 0.1, "n": 3}]
    keys_by_feature = {
        "batches": {"batch_size": 3},
        "rules": {"rules": ["a + b <= 1"]},
        "constraints": {"constraints": ["cost <= 1.2 * baseline" if has_baseline else "cost <= 2"]},
        "control": {"concurrent_control": True},
        "noise": {"true_fn": evaluate_truth},
        "maximize": {"maximize": "goals" not in features},
        "goals": {"goals": {"value": "min", "gain": "max"}, "reference_point": {"value": 2, "gain": -1}},
        "earlier": {"earlier": [setting | evaluate_truth(setting, 0) for setting in earlier]},
    }
    for feature in features:
        declaration |= keys_by_feature.get(feature, {})
    return declaration | ({"baseline": {"a": 0.4, "b": 0.4, "n": 2}} if has_baseline else {})


def make_env(*features):
    return FamilyEnv(lambda _: make_declaration(features))


def run_minimize(features, policy, seed):
    """Return the points of `minimize` without the controls, for which its budget is increased."""
    declaration = make_declaration(features)
    batch_size = declaration.get("batch_size", 1)
    batch_flags = [True] * ("control" in features) + [False] * batch_size
    is_control = np.array([True] * ("baseline" in declaration) + batch_flags * (BUDGET // batch_size))
    with warnings.catch_warnings(action="ignore"):
        result = minimize(**declaration | {"budget": len(is_control)}, policy=policy, seed=seed)
    return np.array([list(setting.values()) for setting in result.xs])[~is_control]


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.sets(st.sampled_from(FEATURES), min_size=1), st.integers(0, 100))
@example(set(FEATURES), 0)
@example(set(FEATURES) - {"goals", "earlier"}, 1)
def test_optimizer_and_episode_loop_give_default_the_same_points(features, seed):
    trajectory = run_episode(make_env(*features), make_policy("default"), 0, seed)
    np.testing.assert_allclose(trajectory.xs, run_minimize(features, "default", seed), atol=1e-9)


@pytest.mark.parametrize("spec", ["coordinate", "random"])
def test_optimizer_and_episode_loop_give_other_policies_the_same_points(spec):
    trajectory = run_episode(make_env(*FEATURES), make_policy(spec), 0, 2)
    np.testing.assert_allclose(trajectory.xs, run_minimize(FEATURES, spec, 2), atol=1e-9)


@pytest.mark.parametrize("excluded", [("maximize",), ("goals", "batches"), ("goals", "earlier", "control")])
@pytest.mark.parametrize("spec", POLICY_SPECS)
def test_every_built_in_policy_runs_on_declared_problems(spec, excluded):
    try:
        policy = make_policy(spec)
    except InputError as error:
        pytest.skip(str(error))
    features = set(FEATURES) - set(excluded)
    trajectory = run_episode(make_env(*features), policy, 0)
    assert trajectory.error is None
    assert len(trajectory.xs) == BUDGET
    assert all(a + b <= 1 + 1e-9 for a, b, _ in trajectory.xs)
    reads_goals = policy.reads_outcomes or policy.reads_goals
    assert trajectory.scalarized == ("goals" in features and not reads_goals)


class RecordingPolicy(Policy):
    """Returns `point_count` random points per call, at most `call_limit` times, and records its inputs."""

    def __init__(self, point_count, call_limit=100):
        self.point_count = point_count
        self.call_limit = call_limit
        self.reset_count = 0
        self.histories = []

    def reset(self, task, seed):
        super().reset(task, seed)
        self.reset_count += 1

    def act(self, observation):
        if len(self.histories) == self.call_limit:
            raise Finished
        self.histories.append(self.task.history(observation))
        return self.task.space.sample(self.step_rng(observation), self.point_count)

    def counters(self):
        return {"calls": 1}


@pytest.mark.parametrize("stateless", [False, True])
def test_whole_batches_need_no_reset_and_no_imputed_result(stateless):
    policy = RecordingPolicy(3)
    policy.stateless = stateless
    trajectory = run_episode(make_env("batches", "baseline", "noise"), policy, 0)
    assert policy.reset_count == 1
    assert [len(history) for history in policy.histories] == [1, 4]  # the first row is the baseline
    assert policy.histories[1].y[1:].tolist() == trajectory.ys[:3]


def test_counters_of_a_stateless_policy_are_summed_over_resets():
    policy = RecordingPolicy(1)
    policy.stateless = True
    assert run_episode(make_env("batches"), policy, 0).counters == {"calls": BUDGET}


def test_finishing_within_a_batch_evaluates_its_points():
    trajectory = run_episode(make_env("batches"), RecordingPolicy(2, call_limit=1), 0)
    assert trajectory.stopped_early
    assert len(trajectory.xs) == 3
    assert trajectory.xs[0] != trajectory.xs[1] == trajectory.xs[2]


def test_drift_is_subtracted_for_a_policy_that_does_not_model_it():
    policy = RecordingPolicy(1)
    trajectory = run_episode(make_env("control", "noise"), policy, 0)
    drift = 0.1 * np.arange(BUDGET - 1)
    assert policy.reset_count == 1
    np.testing.assert_allclose(policy.histories[-1].y[1:], trajectory.ys[:-1] - drift, atol=0.03)


@pytest.mark.parametrize("excluded", ["goals", "maximize"])
def test_replay_reproduces_a_trajectory(excluded):
    env = make_env(*set(FEATURES) - {excluded})
    trajectory = run_episode(env, make_policy("random"), 4)
    replayed = replay_trajectory(env, 4, trajectory.xs)
    unscored_fields = {"distances", "scalarized"}
    assert replayed.model_dump(exclude=unscored_fields) == trajectory.model_dump(exclude=unscored_fields)
    assert len(trajectory.constraint_bounds) == 1
    with pytest.raises(ValueError, match="batch_size=3"):
        replay_trajectory(env, 4, trajectory.xs[:4])


def test_noisy_episode_is_scored_on_true_values():
    trajectory = run_episode(make_env("noise"), make_policy("random"), 0)
    expected = [(a - 0.3) ** 2 + (b - 0.6) ** 2 + 0.1 * n for a, b, n in trajectory.xs]
    assert trajectory.scored_ys == pytest.approx(expected)
    assert trajectory.best == pytest.approx(min(expected))
    assert trajectory.ys != trajectory.scored_ys


def test_cpu_time_is_neither_stored_nor_compared():
    trajectory = run_episode(make_problem("quadratic", 2, 6, batch_size=2), make_policy("random"), 0)
    assert trajectory.batch_size == 2
    assert "cpu_seconds" not in trajectory.model_dump()
    assert trajectory == trajectory.model_copy(update={"cpu_seconds": 9.0})
    assert trajectory != trajectory.model_copy(update={"best": 9.0})
