"""Construction of a small test case for every registered environment."""

from importlib.util import find_spec

import gymnasium as gym
import numpy as np

import bbo_env  # noqa: F401

ENV_IDS = [
    env_id
    for env_id in gym.registry
    if env_id.startswith("bbo/") and (env_id != "bbo/COCO-v0" or find_spec("cocoex"))
]
BUDGET = 6


def make_env(env_id, directory, **arguments):
    """Make `env_id` with a budget of `BUDGET`. A table environment writes its files to `directory`."""
    if env_id == "bbo/CandidateList-v0":
        arguments["spec"] = _write_table_spec(directory)
    return gym.make(env_id, **{"budget": BUDGET, "batch_size": 1} | _ARGUMENTS.get(env_id, {}) | arguments)


def _evaluate_setting(setting):
    return setting["rate"] + setting["depth"] + (setting["kind"] == "b")


def _make_shifted_quadratic(seed):
    centre = np.random.default_rng(seed).random(2)
    return lambda x: float(np.sum((x - centre) ** 2)), [(-1, 2), (0, 1)], 0.0


def _write_table_spec(directory):
    rows = [f"{a},{b},{score},{load}" for a, b, score, load in np.random.default_rng(0).random((60, 4))]
    (directory / "runs.csv").write_text("\n".join(["a,b,score,load", *rows]))
    spec = directory / "spec.toml"
    spec.write_text(
        'table = "runs.csv"\nmaximize = "score"\nconstraints = ["load <= 0.8"]\nfactors = ["a", "b"]'
    )
    return spec


_FACTORS = {
    "rate": {"low": 1e-4, "high": 1, "log": True},
    "depth": {"low": 1, "high": 9, "step": 1},
    "kind": {"values": ["a", "b"]},
}
_ARGUMENTS = {
    "bbo/Function-v0": {"fn": _evaluate_setting, "bounds": _FACTORS},
    "bbo/Family-v0": {"make": _make_shifted_quadratic},
    "bbo/COCO-v0": {"suite": "bbob-constrained", "function": 1},
}
