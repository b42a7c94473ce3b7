"""Equivalence of the batched vector environment and `SyncVectorEnv`."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from registered_envs import ENV_IDS, make_env

from bbo_env.errors import InputError
from bbo_env.objectives.vector import BatchedVectorEnv

CASES = [
    ("bbo/Quadratic-v0", {"budget": 3}),
    ("bbo/Quadratic-v0", {"dim": 1, "budget": 1}),
    ("bbo/Quadratic-v0", {"budget": 3, "max_episode_steps": 2}),
    ("bbo/Quadratic-v0", {"budget": 2, "max_episode_steps": 2}),
    ("bbo/Quadratic-v0", {"budget": 4, "batch_size": 2}),
    ("bbo/Rastrigin-v0", {"dim": 3, "budget": 3}),
    ("bbo/Rastrigin-v0", {"dim": 3, "budget": 9, "batch_size": 3, "max_episode_steps": 2}),
    ("bbo/BBOB-v0", {"function": 3, "budget": 2, "batch_size": 2}),
    ("bbo/BBOB-v0", {"function": 12, "budget": 3}),
    ("bbo/BBOB-v0", {"function": 21, "dim": 2, "budget": 2}),
]


@pytest.mark.parametrize(("env_id", "arguments"), CASES)
@pytest.mark.parametrize("num_envs", [1, 3])
def test_batched_env_matches_sync_vector_env(env_id, arguments, num_envs):
    native = gym.make_vec(env_id, num_envs, render_mode="ansi", **arguments)
    sync = gym.make_vec(env_id, num_envs, vectorization_mode="sync", render_mode="ansi", **arguments)
    assert isinstance(native, BatchedVectorEnv)
    assert (native.action_space, native.observation_space) == (sync.action_space, sync.observation_space)
    rng = np.random.default_rng(0)
    for seed in [0, None, [9, None, 2][:num_envs]]:
        np.testing.assert_equal(native.reset(seed=seed), sync.reset(seed=seed))
        for actions in rng.uniform(-7, 7, (9, *sync.action_space.shape)):
            step = native.step(actions)
            np.testing.assert_equal(step, sync.step(actions))
            assert step[0] in native.observation_space
        native = pickle.loads(pickle.dumps(native))
        assert native.render() == sync.render()


def test_step_returns_copies_of_internal_arrays():
    envs = gym.make_vec("bbo/Quadratic-v0", 2)
    envs.reset(seed=0)
    observation, rewards, *_ = envs.step(np.ones((2, 8)))
    observation["x"][:], rewards[:] = 0, 0
    observation, rewards, *_ = envs.step(np.ones((2, 8)))
    assert observation["x"][:, :2].all()
    assert not rewards.any()


def test_invalid_calls_raise_without_consuming_budget():
    envs = gym.make_vec("bbo/Rastrigin-v0", 2, dim=1)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([[0], [0]])
    with pytest.raises(InputError, match="2 entries"):
        envs.reset(seed=[1])
    with pytest.raises(InputError, match="sync"):
        envs.reset(options={"reset_mask": np.array([True, False])})
    envs.reset()
    for actions, message in [([0, 0], "shape"), ([[0], [np.nan]], "finite")]:
        with pytest.raises(ValueError, match=message):
            envs.step(actions)
    assert envs.step([[0], [0]])[0]["count"].tolist() == [1, 1]


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_make_vec_matches_single_env(env_id, batch_size, tmp_path):
    env = make_env(env_id, tmp_path, batch_size=batch_size)
    envs = gym.make_vec(env_id, 2, **env.spec.kwargs)
    envs.action_space.seed(0)
    envs.reset(seed=4)
    env.reset(seed=5)
    terminated = False
    while not terminated:
        actions = envs.action_space.sample()
        observations, rewards, all_terminated, *_ = envs.step(actions)
        expected_observation, expected_reward, terminated, *_ = env.step(actions[1])
        assert observations in envs.observation_space
        np.testing.assert_equal({key: value[1] for key, value in observations.items()}, expected_observation)
        assert (rewards[1], all_terminated[1]) == (expected_reward, terminated)
    assert not envs.step(actions)[0]["count"].any()
