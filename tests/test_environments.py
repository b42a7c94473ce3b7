"""The Gymnasium interface of every registered environment."""

import copy
import math
import pickle
import warnings

import gymnasium as gym
import ioh
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from registered_envs import BUDGET, ENV_IDS, make_env

from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.objectives.bbob import to_ioh_instance
from bbo_env.objectives.quadratic import get_block_size, make_quadratic_parameters
from bbo_env.splits import SPLITS, instance_numbers

SINGLE_GOAL_IDS = [env_id for env_id in ENV_IDS if env_id != "bbo/Multiobjective-v0"]
MULTI_INSTANCE_IDS = [env_id for env_id in ENV_IDS if env_id != "bbo/Function-v0"]


@pytest.fixture(params=ENV_IDS)
def env(request, tmp_path):
    return make_env(request.param, tmp_path, render_mode="ansi")


def run_fixed_episode(env, seed):
    """Evaluate a fixed sequence of points on instance `seed`, and return the result of each step."""
    env.reset(seed=seed)
    task = env.unwrapped.task
    return [env.step(x) for x in task.space.sample(np.random.default_rng(0), task.budget)]


def collect_values(env, seed):
    return run_fixed_episode(env, seed)[-1][0]["y"].ravel().tolist()


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_env_passes_gymnasium_checker(env_id, batch_size, tmp_path):
    env = make_env(env_id, tmp_path, batch_size=batch_size, render_mode="ansi")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*symmetric and normalized")  # actions are in the problem's units
        check_env(env.unwrapped)


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_batch_equals_its_points_in_sequence(env_id, tmp_path):
    results = []
    for batch_size in (1, 3):
        env = make_env(env_id, tmp_path, batch_size=batch_size)
        env.reset(seed=1)
        points = env.unwrapped.task.space.sample(np.random.default_rng(0), BUDGET)
        steps = [env.step(action) for action in points.reshape(-1, *env.action_space.shape)]
        results.append((steps[-1][0], sum(step[1] for step in steps)))
    np.testing.assert_equal(results[0][0], results[1][0])
    assert results[0][1] == pytest.approx(results[1][1])


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_budget_must_be_multiple_of_batch_size(env_id, tmp_path):
    with pytest.raises(InputError, match="budget=6 and batch_size=4"):
        make_env(env_id, tmp_path, batch_size=4)


def test_unseeded_quadratic_resets_use_consecutive_blocks():
    env, rng, x = gym.make("bbo/Quadratic-v0"), np.random.default_rng(3), np.linspace(-2, 3, 8)
    for seed in [3] + [None] * 80:
        env.reset(seed=seed)
        assert env.step(x)[0]["y"][0] == pytest.approx(
            env.unwrapped.make_objective(rng.random(get_block_size(8)))(x)
        )


@pytest.mark.parametrize("env", SINGLE_GOAL_IDS, indirect=True)
def test_rewards_sum_to_negative_best_feasible_value(env):
    observations, rewards, terminated, truncated, _ = zip(*run_fixed_episode(env, 1), strict=True)
    history = History.from_observation(env.unwrapped.task.optimization_config, observations[-1])
    baseline = env.unwrapped.instance.baseline
    assert sum(rewards) == pytest.approx(
        -min(history.y[history.best], np.inf if baseline is None else baseline)
    )
    assert terminated == (False,) * (BUDGET - 1) + (True,)
    assert not any(truncated)


def test_reward_is_zero_until_first_feasible_point():
    def collect_rewards(*points):
        env = gym.make(
            "bbo/Function-v0",
            fn=lambda x: (x[0], {"c": x[0]}),
            bounds=[(0, 1e9)],
            budget=2,
            constraints=["c >= 0.05"],
        )
        env.reset()
        return [env.step(np.array([x]))[1] for x in points]

    assert collect_rewards(0.0, 0.05) == [0, -0.05]
    assert sum(collect_rewards(0.0, 0.0)) < sum(collect_rewards(0.0, 1e9))


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_env_copied_mid_episode_continues_identically_and_independently(env, copy_env):
    env.reset(seed=3)
    first, second = env.unwrapped.task.space.sample(np.random.default_rng(0), 2)
    env.step(first)
    clone = copy_env(env.unwrapped)
    np.testing.assert_equal(clone.step(second), env.step(second))
    np.testing.assert_equal([clone.reset(), clone.step(first)], [env.reset(), env.step(first)])


def test_observation_is_zero_padded_copy_of_history(env):
    observations = [step[0] for step in run_fixed_episode(env, 1)]
    for count, observation in enumerate(observations, 1):
        assert observation in env.observation_space
        assert observation["count"] == count
        assert np.array_equal(observation["x"][:count], observations[-1]["x"][:count])
        assert not observation["x"][count:].any()
        assert not observation["y"][count:].any()


def test_reset_observation_and_info_do_not_identify_instance(env):
    (first, info), (second, _) = env.reset(seed=1), env.reset(seed=2)
    np.testing.assert_equal(first, second)
    assert info == {}
    assert all(set(step[4]) <= {"distance"} for step in run_fixed_episode(env, 1))


def test_invalid_action_raises_without_consuming_budget(env):
    env, task = env.unwrapped, env.unwrapped.task
    env.reset(seed=0)
    for action in [np.zeros(task.dim + 1), np.zeros((1, task.dim)), [np.nan] * task.dim, [np.inf] * task.dim]:
        with pytest.raises(ValueError, match="A point"):
            env.step(action)
    assert env.step(task.lower)[0]["count"] == 1


def test_out_of_bounds_action_is_clipped(env):
    upper = env.unwrapped.task.upper
    env.reset(seed=0)
    outside = env.step(upper + 1e300)
    env.reset(seed=0)
    np.testing.assert_equal(outside, env.step(upper))


def test_step_outside_episode_raises_reset_needed(env):
    env = env.unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.task.lower)
    run_fixed_episode(env, 0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.task.lower)


@pytest.mark.parametrize("env", MULTI_INSTANCE_IDS, indirect=True)
def test_reset_selects_instances_deterministically(env):
    global_rng_state = np.random.get_state()
    first = [collect_values(env, seed) for seed in (0, None, None, 1)]
    assert first == [collect_values(env, seed) for seed in (np.int64(0), None, None, 1)]
    assert len(set(map(tuple, first))) == 4
    np.testing.assert_equal(np.random.get_state(), global_rng_state)


@pytest.mark.parametrize("env", MULTI_INSTANCE_IDS, indirect=True)
def test_draw_returns_same_instance_as_reset(env):
    env, x = env.unwrapped, env.unwrapped.task.upper
    env.reset(seed=5)
    np.testing.assert_equal(env.step(x)[0]["y"][0], env.draw(5).evaluate(x)[1])


@pytest.mark.parametrize("env", SINGLE_GOAL_IDS, indirect=True)
def test_render_shows_values_in_user_sign(env):
    history = History.from_observation(
        env.unwrapped.task.optimization_config, run_fixed_episode(env, 1)[-1][0]
    )
    lines = env.render().splitlines()
    (best,) = [line for line in lines if line.endswith("best")]
    assert f" {history.y[history.best] * (-1 if env.unwrapped.maximize else 1):.6g} " in best
    assert lines[-1] == f"{BUDGET} of {BUDGET} evaluations"


def test_render_names_factors_and_escapes_control_characters():
    bounds = {"kind": {"values": ["\x1b[2J", "b"]}, "rate": {"low": 0.01, "high": 1, "log": True}}
    env = gym.make("bbo/Function-v0", fn=lambda _: math.nan, bounds=bounds, render_mode="ansi")
    env.reset()
    env.step(np.array([1.0, 0.0, -1.0]))
    header, _, row, _ = env.render().splitlines()
    assert header.split() == ["step", "kind", "rate", "value"]
    assert row.split() == ["1", r"'\x1b[2J'", "0.1", "failed"]


@pytest.mark.parametrize("failure", [math.nan, math.inf, -math.inf])
def test_failed_evaluation_consumes_budget_without_reward(failure):
    env = gym.make("bbo/Function-v0", fn=lambda x: failure if x[0] < 0 else x[0], bounds=[(-1, 1)], worst=9.0)
    env.reset()
    steps = [env.step(np.array([x])) for x in (-1, 0.5, -1)]
    assert [step[1] for step in steps] == [-9.0, 8.5, 0.0]
    assert steps[-1][0]["failed"][:4].tolist() == [1, 0, 1, 0]
    assert steps[-1][0] in env.observation_space


def test_infeasible_point_does_not_update_best_value():
    arguments = {"bounds": [(-1, 1)], "constraints": ["load >= 0"], "worst": 9.0}
    env = gym.make("bbo/Function-v0", fn=lambda x: (x[0], {"load": x[0]}), **arguments)
    env.reset()
    assert [env.step(np.array([x]))[1] for x in (-1, 0.5, -0.5, 0)] == [-9.0, 8.5, 0.0, 0.5]


@pytest.mark.parametrize("function", range(1, 25))
def test_bbob_values_match_ioh(function):
    for dim, seed in [(2, 0), (8, 4003)]:
        env = gym.make("bbo/BBOB-v0", function=function, dim=dim)
        observation = run_fixed_episode(env, seed)[-1][0]
        problem = ioh.get_problem(function, seed + 1, dim)
        assert observation["y"].tolist() == [problem(x) for x in observation["x"]]
        assert env.unwrapped.instance.optimum == problem.optimum.y


@pytest.mark.parametrize(
    ("env_id", "seed", "value"),
    [
        ("bbo/Quadratic-v0", 0, 57.43777679357801),
        ("bbo/Quadratic-v0", 2**40, 120.54330161728522),
        ("bbo/Rastrigin-v0", 3, 146.87153676662115),
    ],
)
def test_instance_values_match_recorded_runs(env_id, seed, value):
    env = gym.make(env_id)
    env.reset(seed=seed)
    assert env.step(np.linspace(-2, 3, 8))[0]["y"][0] == pytest.approx(value, rel=1e-12)


def test_quadratic_parameters_have_documented_distribution():
    centres, roots = make_quadratic_parameters(np.random.default_rng(0).random((4000, get_block_size(4))), 4)
    matrices = roots.mT @ roots
    log_eigenvalues = np.log(np.linalg.eigvalsh(matrices) / 0.3) / np.log(10 / 0.3)
    quartiles = np.linspace(0, 1, 5)
    assert np.quantile(log_eigenvalues, quartiles) == pytest.approx(quartiles, abs=0.02)
    assert np.quantile(centres, quartiles) == pytest.approx([-4, -2, 0, 2, 4], abs=0.1)
    mean_eigenvalue = (10 - 0.3) / np.log(10 / 0.3)
    assert matrices.mean(axis=0) == pytest.approx(mean_eigenvalue * np.eye(4), abs=0.1)  # isotropic


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        ("bbo/Quadratic-v0", {"dim": 0}, "dimension"),
        ("bbo/Quadratic-v0", {"dim": 2.5}, "dimension"),
        ("bbo/Quadratic-v0", {"dim": 10**9}, "dimension"),
        ("bbo/Rastrigin-v0", {"budget": 0}, "budget"),
        ("bbo/BBOB-v0", {"function": 25}, "1 to 24"),
        ("bbo/BBOB-v0", {"dim": 1}, "2 or more"),
        ("bbo/BBOB-v0", {"render_mode": "asni"}, "Did you mean 'ansi'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_invalid_constructor_argument_raises_input_error(env_id, arguments, message):
    with pytest.raises(InputError, match=message):
        gym.make(env_id, **arguments)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**5)), min_size=4, max_size=4))
def test_splits_have_disjoint_instances_for_any_seeds(choices):
    numbers = [
        number
        for split, (seed, start) in zip(SPLITS, choices, strict=True)
        for number in instance_numbers(split, seed, 300, start)
    ]
    assert len(set(numbers)) == len(set(map(to_ioh_instance, numbers))) == 4 * 300
