"""The reinforcement learning wrappers, and the example that trains an agent with them."""

import math
import runpy
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from registered_envs import ENV_IDS, make_env

from bbo_env.errors import InputError
from bbo_env.policies import make_policy, run_episode
from bbo_env.splits import MAX_INSTANCES, instance_numbers
from bbo_env.wrappers import FromSplit, learnable, point_from_action

EXAMPLE = Path(__file__).parents[1] / "examples" / "learner.py"


def run_actions(fn, bounds, actions, **arguments):
    """Step a `learnable` environment of `fn` through `actions`, and return the observations and rewards."""
    env = learnable(gym.make("bbo/Function-v0", fn=fn, bounds=bounds, **arguments))
    env.reset(seed=0)
    observations, rewards, *_ = zip(*(env.step(np.float32(action)) for action in actions), strict=True)
    assert all(observation in env.observation_space for observation in observations)
    return observations, rewards


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_learnable_env_passes_stable_baselines_checker(env_id, batch_size, tmp_path):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        checker.check_env(learnable(FromSplit(make_env(env_id, tmp_path, batch_size=batch_size))))


def test_observations_and_rewards_are_scale_invariant():
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 2))
    original = run_actions(lambda x: x @ x, [(-1, 2), (-1, 1)], actions)
    scaled = run_actions(
        lambda x: 1e9 * ((x[0] / 10) ** 2 + (x[1] - 5) ** 2) + 1e12, [(-10, 20), (4, 6)], actions
    )
    assert scaled[1] == pytest.approx(original[1])
    for key, expected in original[0][-1].items():
        assert scaled[0][-1][key] == pytest.approx(expected, abs=1e-6)
    assert original[0][-1]["x"][:20] == pytest.approx(actions.ravel(), abs=1e-6)


def test_return_depends_only_on_best_value():
    def compute_return(*points):
        return sum(
            run_actions(lambda x: math.nan if x[0] > 0.9 else x[0], [(-1, 1)], [[x] for x in points])[1]
        )

    assert (
        compute_return(0.8, -0.5)
        == pytest.approx(compute_return(-0.5, 0.0))
        == pytest.approx(compute_return(1, -0.5))
    )
    assert compute_return(-0.9) > compute_return(-0.5) > compute_return(0.8) > compute_return(1) == -1


@pytest.mark.filterwarnings("ignore:.*values are equal")
@pytest.mark.parametrize("value", [3.0, math.nan])
def test_constant_or_failing_objective_gives_finite_rewards(value):
    observations, rewards = run_actions(lambda _: value, [(0, 1), (2, 2)], [[0, 0], [1, 1]])
    assert np.isfinite(rewards).all()
    assert observations[-1]["status"][:3].tolist() == ([1, 1, 0] if value == 3 else [-1, -1, 0])


def test_wrappers_do_not_consume_table_rows(tmp_path):
    original = make_env("bbo/CandidateList-v0", tmp_path)
    wrapped = learnable(make_env("bbo/CandidateList-v0", tmp_path))
    original.reset(seed=0), wrapped.reset(seed=0)
    for _ in range(5):
        assert wrapped.step(-np.ones(2))[4] == original.step(original.unwrapped.task.lower)[4]


def test_from_split_draws_only_instances_of_its_split():
    drawn_seeds = []
    family = gym.make("bbo/Family-v0", make=lambda seed: drawn_seeds.append(seed) or (sum, [(0, 1)]))
    env = FromSplit(family, "practice")
    drawn_seeds.clear()
    for seed in [3, *[None] * 19] * 2:
        env.reset(seed=seed)
    assert drawn_seeds[:20] == drawn_seeds[20:]
    assert len(set(drawn_seeds)) == 20
    assert all(number in instance_numbers("practice", 0, MAX_INSTANCES) for number in drawn_seeds)


def test_learner_example_trains_deterministic_policy(tmp_path, monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="Train the learner first"):
        make_policy(f"{EXAMPLE}:Learner")
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--steps", "1"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    global_rng_state, env = np.random.get_state(), gym.make("bbo/Quadratic-v0")
    first, second = (run_episode(env, make_policy(f"{EXAMPLE}:Learner"), 0) for _ in range(2))
    assert (first.error, len(first.ys)) == (None, 20)
    assert first == second
    np.testing.assert_equal(np.random.get_state(), global_rng_state)


def run_random_episode(env):
    """Return the observations and the rewards of `env` under seeded random actions."""
    env.action_space.seed(0)
    observations, rewards, terminated = [env.reset(seed=0)[0]], [], False
    while not terminated:
        observation, reward, terminated, *_ = env.step(env.action_space.sample())
        observations.append(observation)
        rewards.append(reward)
    assert all(observation in env.observation_space for observation in observations)
    return observations, rewards


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_learnable_leaves_the_evaluations_unchanged(env_id, batch_size, tmp_path):
    env = learnable(FromSplit(make_env(env_id, tmp_path, batch_size=batch_size)))
    observations, rewards = run_random_episode(env)
    assert np.isfinite(rewards).all()
    assert observations[-1]["spent"] == 1
    plain_env = FromSplit(make_env(env_id, tmp_path, batch_size=batch_size))
    plain_env.reset(seed=0)
    env.action_space.seed(0)
    for _ in rewards:
        plain_env.step(point_from_action(plain_env.unwrapped.task, env.action_space.sample()))
    assert plain_env.unwrapped.best == env.unwrapped.best


def make_scaled_family(scale, **keys):
    """Return a noisy, batched family with a rule and a baseline, whose outcomes are multiplied by `scale`."""

    def make_instance(seed):
        rng = np.random.default_rng(seed)
        baseline = {"a": rng.uniform(0, 0.5), "b": 0.25}

        def evaluate_truth(setting):
            assert setting["a"] + setting["b"] <= 1 + 1e-6
            return {"gain": scale * (setting["a"] - setting["b"] ** 2), "cost": scale * setting["a"] ** 2}

        def evaluate_noisy(setting):
            return {
                name: value + scale * rng.normal(0, 0.01) for name, value in evaluate_truth(setting).items()
            }

        return {
            "fn": evaluate_noisy,
            "true_fn": evaluate_truth,
            "bounds": {"a": {"low": 0, "high": 1}, "b": {"low": 0, "high": 1}},
            "rules": ["a + b <= 1"],
            "baseline": baseline,
            "optimum": lambda: pytest.fail("The optimum is only for scoring."),
            "budget": 8,
            "batch_size": 2,
        } | keys

    return gym.make("bbo/Family-v0", make=make_instance)


@pytest.mark.parametrize(
    "make_keys",
    [
        lambda scale: {"goals": {"gain": "max"}, "constraints": [f"cost <= {0.5 * scale}"]},
        lambda scale: {"goals": {"gain": "max"}, "constraints": ["cost <= 2 * baseline"]},
        lambda scale: {"goals": {"gain": 0.5 * scale}, "concurrent_control": True},
        lambda scale: {"goals": {"gain": "max", "cost": "min"}, "reference_point": [-scale, scale]},
    ],
    ids=["constraint", "relative constraint", "target and control", "two goals"],
)
def test_declared_problem_is_scale_invariant(make_keys):
    envs = [learnable(FromSplit(make_scaled_family(scale, **make_keys(scale)))) for scale in (1, 1000)]
    (expected_observations, expected_rewards), (observations, rewards) = map(run_random_episode, envs)
    assert any(rewards)
    assert rewards == pytest.approx(expected_rewards)
    for key, expected in expected_observations[-1].items():
        assert observations[-1][key] == pytest.approx(expected, abs=1e-6)
    assert observations[0]["baseline_x"] == pytest.approx(2 * envs[1].unwrapped.task.baseline - 1)


def test_point_from_action_accepts_a_point_and_a_batch():
    task = gym.make("bbo/Quadratic-v0", dim=1, batch_size=2).unwrapped.task
    assert point_from_action(task, [1]).tolist() == [5]
    for action in ([-1, 0], [[-1], [0]]):
        assert point_from_action(task, action).tolist() == [[-5], [0]]
    with pytest.raises(ValueError, match="shape"):
        point_from_action(task, [0, 0, 0])
