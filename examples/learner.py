"""Train Stable-Baselines3 on quadratics, and benchmark the trained policy.

    pip install stable-baselines3
    python examples/learner.py
    bbo bench -p examples/learner.py:Learner -p random -p centre -f quadratic --instances 200 --out learner

Training writes learner.zip to the working directory. Loading that file runs code from it, so use your own.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import FilterObservation
from scipy.stats import sem
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from bbo_env.errors import InputError
from bbo_env.policies import Policy, make_policy, run_episode
from bbo_env.space import Array
from bbo_env.splits import instance_numbers
from bbo_env.task import Observation
from bbo_env.wrappers import FromSplit, learnable, point_from_action, scale_free

WEIGHTS_PATH = Path("learner.zip")
# A summary of the history keeps training to about a minute.
OBSERVATION_KEYS = ["best_x", "spent"]


def make_practice_env() -> gym.Env:
    return FilterObservation(learnable(FromSplit(gym.make("bbo/Quadratic-v0"), "practice")), OBSERVATION_KEYS)


def train_model(step_count: int) -> PPO:
    model = PPO(
        "MultiInputPolicy",
        make_vec_env(make_practice_env, n_envs=32),
        n_steps=80,
        batch_size=640,
        learning_rate=1e-3,
        gamma=1.0,  # only the best value at the end counts
        policy_kwargs={"log_std_init": -1.5},
        seed=0,
        device="cpu",
    )
    return model.learn(step_count)


class Learner(Policy):
    """The trained PPO network as a policy."""

    stateless = True

    def __init__(self) -> None:
        if not WEIGHTS_PATH.exists():
            raise InputError(f"{WEIGHTS_PATH} is missing. Train the learner first: python {__file__}")
        self.network = PPO.load(WEIGHTS_PATH, device="cpu", seed=None).policy

    def act(self, observation: Observation) -> Array:
        normalized_observation = scale_free(self.task, observation)
        inputs, _ = self.network.obs_to_tensor({key: normalized_observation[key] for key in OBSERVATION_KEYS})
        with torch.no_grad():
            normal = self.network.get_distribution(inputs).distribution
        # The action noise provides exploration. It derives from the episode's seed, for reproducibility.
        action = self.step_rng(observation).normal(normal.mean[0].numpy(), normal.stddev[0].numpy())
        return point_from_action(self.task, action)


def print_test_regrets() -> None:
    env, instances = gym.make("bbo/Quadratic-v0"), instance_numbers("test", 0, 200)
    policies = {"learner": Learner(), "random": make_policy("random"), "centre": make_policy("centre")}
    regrets = {
        name: np.array([run_episode(env, policy, instance).regret for instance in instances])
        for name, policy in policies.items()
    }
    for name, regret in regrets.items():
        wins = "" if name == "learner" else f", learner better on {np.sum(regrets['learner'] < regret)}"
        print(f"{name}: {regret.mean():.1f} +/- {1.96 * sem(regret):.1f}{wins}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train PPO on quadratics.")
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--test", action="store_true", help="then score it on 200 test instances")
    arguments = parser.parse_args()
    train_model(arguments.steps).save(WEIGHTS_PATH)
    if arguments.test:
        print_test_regrets()
