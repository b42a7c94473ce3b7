"""Environments with noise, batches, rules, candidates, a baseline, maximisation and several goals."""

import math
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from bbo_env.env import OptimumError
from bbo_env.errors import InputError
from bbo_env.family import FamilyEnv, make_declared_env
from bbo_env.function import FunctionEnv

BOUNDS = {"a": (0, 1), "b": (0, 1)}
BASELINE = {"a": 0.5, "b": 0.5}


def compute_outcomes(setting):
    return {"gain": setting["a"], "load": setting["b"]}


def add_drift(setting, batch_index):
    return {"gain": setting["a"] + 10 * batch_index, "load": setting["b"]}


ONE_GOAL = {"fn": compute_outcomes, "bounds": BOUNDS, "goals": {"gain": "max"}, "budget": 4}
TWO_GOALS = ONE_GOAL | {"goals": {"gain": "max", "load": "min"}, "reference_point": {"gain": 0, "load": 1}}
CONTROLLED = ONE_GOAL | {
    "fn": add_drift,
    "true_fn": add_drift,
    "constraints": ["load <= 1.2 * baseline"],
    "baseline": BASELINE,
    "concurrent_control": True,
    "batch_size": 2,
    "optimum": 1,
}
DECLARATIONS = {
    "two_goals": TWO_GOALS | {"baseline": BASELINE, "batch_size": 2},
    "controlled": CONTROLLED,
    "target": ONE_GOAL | {"goals": {"gain": 0.3}},
    "rules": ONE_GOAL | {"rules": ["a + b <= 1"], "batch_size": 2},
    "candidates": ONE_GOAL | {"candidates": [[index / 5, 0] for index in range(6)]},
    "warm_start": ONE_GOAL | {"earlier": [{"a": 0.1, "b": 0.2, "gain": 0.1}], "prior": lambda s: s["a"]},
}


def run_actions(env, actions):
    """Return the last observation and the sum of the rewards."""
    env.reset(seed=0)
    steps = [env.step(action) for action in actions]
    return steps[-1][0], sum(step[1] for step in steps)


@pytest.mark.parametrize("name", DECLARATIONS)
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_declaration_passes_checker_and_pickles_mid_episode(name):
    env = gym.make("bbo/Function-v0", **DECLARATIONS[name]).unwrapped
    check_env(env)
    env.action_space.seed(0)
    first, second = env.action_space.sample(), env.action_space.sample()
    run_actions(env, [first])
    clone = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(clone.step(second), env.step(second))
    assert clone.score_episode() == env.score_episode()


def test_maximisation_takes_optimum_and_worst_in_user_sign():
    env = FunctionEnv(lambda x: (x[0], {"c": x[0]}), [(0, 5)], 2, "c <= 4", 4, -1, maximize=True)
    env.reset()
    assert [env.step([x])[1] for x in (5, 3)] == [-1, 4]
    assert env.score_episode().regret == 1


def test_value_above_maximum_raises_in_user_sign():
    with pytest.raises(OptimumError, match="value 5 is above the declared optimum 4"):
        run_actions(FunctionEnv(lambda x: x[0], [(0, 5)], optimum=4, maximize=True), [[5]])


def test_noise_affects_rewards_and_selection_but_not_regret():
    true_calls = []

    def compute_truth(x):
        true_calls.append(x)
        return x[0], {"c": x[0]}

    def measure(x):
        return {1: 1.0, 2: 9.0, 3: -5.0}[x[0]], {"c": 2.0}

    env = FunctionEnv(measure, [(0, 5)], 3, ["c >= 1.5"], 1.5, true_fn=compute_truth)
    observation, total_reward = run_actions(env, [[1], [2], [3]])
    assert env.task.noisy and not true_calls
    assert (observation["y"].tolist(), total_reward) == ([1, 9, -5], 5)
    score = env.score_episode()
    assert (score.true_ys, score.true_slacks) == ([1, 2, 3], [[-0.5], [0.5], [1.5]])
    assert (score.best_curve, score.regret, score.selected_regret) == ([None, 2, 2], 0.5, 1.5)


def test_optimum_function_is_called_only_for_scoring():
    calls = []
    env = FunctionEnv(lambda x: x[0], [(0, 1)], optimum=lambda: calls.append(1) or 0.0)
    run_actions(env, [[0.5]])
    assert env.instance.has_optimum and not calls
    assert (env.score_episode().regret, calls) == (0.5, [1])


def test_approximate_optimum_gives_floored_normalised_regret():
    class ApproximateEnv(FamilyEnv):
        checks_optimum, normalizes_regret = False, True

    env = ApproximateEnv(lambda _: ONE_GOAL | {"baseline": BASELINE, "optimum": 0.9})
    run_actions(env, [[0.8, 0]])
    assert env.score_episode().regret == pytest.approx(0.25)
    env.step([1, 0])
    assert env.score_episode().regret == 0


def test_baseline_is_evaluated_at_reset_outside_budget():
    settings = []
    keys = {"fn": lambda s: settings.append(s) or compute_outcomes(s), "baseline": BASELINE}
    env = FunctionEnv(**ONE_GOAL | keys, constraints=["load <= 1.2 * baseline"])
    assert not settings
    assert env.reset()[0]["count"] == 0 and settings == [BASELINE]
    assert env.task.earlier.outcomes.tolist() == [[0.5, 0.5]] and env.task.earlier.has_control
    assert str(env.task.constraints[0]) == "load <= 0.6"
    assert [env.step(x)[1] for x in ([0.1, 0], [1, 0.7], [0.75, 0.55])] == [0.5, 0, 0.25]


def test_concurrent_controls_are_observed_and_drift_is_not_scored():
    env = FunctionEnv(**CONTROLLED)
    observation, _ = run_actions(env, [[[0.9, 0], [0.1, 0]], [[0.2, 0], [0.3, 0]]])
    assert observation["control"].tolist() == [[0.5, 0.5], [10.5, 0.5]]
    history = env.task.history_with_controls(observation)
    assert history.get_outcome("gain").tolist() == [0.5, 0.5, 0.9, 0.1, 10.5, 10.2, 10.3]
    assert history.time.tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert np.flatnonzero(history.control).tolist() == [0, 1, 4]
    score = env.score_episode()
    assert (score.regret, score.selected_regret) == pytest.approx((0.1, 0.1))


def test_rewards_sum_to_hypervolume_of_feasible_points():
    env = FunctionEnv(**TWO_GOALS, constraints=["load >= 0.1"], optimum=0.9, render_mode="ansi")
    observation, total_reward = run_actions(env, [[0.5, 0.2], [1, 0], [1, 0.6], [0.1, 0.9]])
    assert observation["y"][:2].tolist() == [[-0.5, 0.2], [-1, 0]]
    assert env.task.history(observation).outcomes[0].tolist() == [0.5, 0.2]
    assert total_reward == pytest.approx(0.6)
    score = env.score_episode()
    assert score.best_curve == pytest.approx([-0.4, -0.4, -0.6, -0.6])
    assert score.regret == pytest.approx(1 / 3)
    assert env.render().split()[:5] == ["step", "a", "b", "gain", "load"]


def test_failed_evaluation_with_several_goals_is_not_scored():
    env = FunctionEnv(**TWO_GOALS | {"fn": lambda _: {"gain": 1, "load": math.nan}}, optimum=1)
    observation, total_reward = run_actions(env, [[0, 0]])
    score = env.score_episode()
    assert (observation["failed"][0], total_reward) == (1, 0)
    assert (score.goal_values, score.regret) == ([[None, None]], 1)


@pytest.mark.parametrize("name", DECLARATIONS)
def test_episode_without_evaluations_is_scored(name):
    env = FunctionEnv(**DECLARATIONS[name])
    env.reset()
    score = env.score_episode()
    assert score.best == (score.worst if score.baseline is None else score.baseline)


def test_target_goal_keeps_outcome_and_minimises_distance():
    env = FunctionEnv(**DECLARATIONS["target"])
    history = env.task.history(run_actions(env, [[0.1, 0]])[0])
    assert (history.get_outcome("gain")[0], history.y[0], env.best) == pytest.approx((0.1, 0.2, 0.2))


@pytest.mark.parametrize("key", ["rules", "constraints"])
def test_proposal_that_violates_rule_is_projected(key):
    env = FunctionEnv(**ONE_GOAL | {key: ["a + b <= 1"]}, batch_size=2)
    env.reset()
    observation, _, _, _, info = env.step([[1, 1], [0.2, 0.3]])
    assert observation["x"][:2] == pytest.approx(np.array([[0.5, 0.5], [0.2, 0.3]]), abs=1e-4)
    assert observation["x"][0].sum() <= 1 and observation["asked"][0].tolist() == [1, 1]
    assert info["distance"] == pytest.approx([0.5**0.5, 0], abs=1e-4)


@pytest.mark.parametrize(("true_fn", "expected"), [(None, [1, 0.8]), (compute_outcomes, [1, 1])])
def test_candidates_are_repeated_only_under_noise(true_fn, expected):
    env = FunctionEnv(**DECLARATIONS["candidates"], true_fn=true_fn)
    for _ in range(2):
        assert run_actions(env, [[1, 1]] * 2)[0]["x"][:2, 0].tolist() == expected


def test_warm_start_and_prior_reach_task():
    env = FunctionEnv(**DECLARATIONS["warm_start"])
    env.reset()
    assert env.task.earlier.x.tolist() == [[0.1, 0.2]] and env.task.prior({"a": 3}) == 3
    assert env.best is None


def test_action_may_be_named_setting():
    bounds = {"rate": {"low": 1e-3, "high": 1, "log": True}, "kind": {"values": ["p", "q"]}}
    setting = {"kind": "q", "rate": 0.01}
    for batch_size, action in [(1, setting), (2, [setting, setting])]:
        env = FunctionEnv(lambda s: s["rate"], bounds, batch_size=batch_size)
        assert run_actions(env, [action])[0]["x"][batch_size - 1].tolist() == [-2, 0, 1]


@pytest.mark.parametrize(
    "action", [[0, 0], BASELINE, [BASELINE], [BASELINE, {"a": 0}], [[0, 0], [0, math.nan]]]
)
def test_invalid_batch_consumes_no_budget(action):
    env = FunctionEnv(**CONTROLLED)
    env.reset()
    with pytest.raises(ValueError, match=r"batch|setting"):
        env.step(action)
    assert not env.instance.outcomes and not env.instance.control_outcomes


def test_arguments_override_declared_budget_and_batch_size():
    assert make_declared_env(CONTROLLED).action_space.shape == (2, 2)
    task = make_declared_env(lambda _: CONTROLLED, 9, 3).task
    assert (task.budget, task.batch_size) == (9, 3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"batchsize": 2}, "Did you mean 'batch_size'"),
        ({"fn": None}, "needs `fn`"),
        ({"noisy": True}, "needs `true_fn`"),
        ({"batch_size": 3}, "budget=4 and batch_size=3"),
        ({"batch_size": 0}, "`batch_size` must be an integer"),
        ({"optimum": "best"}, "optimum: must be a finite number"),
        ({"concurrent_control": True}, "needs `baseline`"),
        ({"reference_point": [0]}, "only to several `goals`"),
        (TWO_GOALS | {"reference_point": None}, "needs `reference_point`"),
        (TWO_GOALS | {"reference_point": {"gain": 0}}, "finite number for each of"),
        (TWO_GOALS | {"worst": 0}, "only to one goal"),
        ({"constraints": ["load <= baseline"]}, "baseline"),
        ({"baseline": {"a": 2, "b": 0}}, "`baseline` is not a valid setting"),
        ({"baseline": BASELINE, "rules": ["a + b <= 0.5"]}, "baseline.*rule"),
        ({"baseline": BASELINE, "constraints": ["load <= 0.1"]}, "infeasible: it violates 'load <= 0.1'"),
        ({"candidates": [[0, 0], [1, 1]]}, "too few for budget=4"),
    ],
)
def test_invalid_declaration_raises_before_first_step(keys, message):
    with pytest.raises(InputError, match=message):
        make_declared_env(ONE_GOAL | keys).reset()


@pytest.mark.parametrize("keys", [{"rules": ["a <= b"]}, {"batch_size": 2}, {"baseline": BASELINE}])
def test_family_rejects_key_that_only_some_seeds_have(keys):
    env = FamilyEnv(lambda seed: ONE_GOAL | (keys if seed else {}))
    with pytest.raises(InputError, match=next(iter(keys))):
        env.reset(seed=1)


def test_plain_environment_imports_neither_tables_nor_scipy():
    source = (
        "import sys, gymnasium, bbo_env\n"
        "env = gymnasium.make('bbo/Function-v0', fn=sum, bounds=[(0, 1)], baseline=[1], batch_size=2)\n"
        "env.reset(); env.step(env.action_space.sample())\n"
        "assert not {'scipy', 'bbo_env.tables'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", source], check=True)
