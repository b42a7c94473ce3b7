"""A policy and a problem that `bbo` finds through the entry points in pyproject.toml."""

from typing import Any

import numpy as np
from scipy.stats import qmc

from bbo_env.policies import Policy
from bbo_env.space import Array
from bbo_env.task import Observation


class Sobol(Policy):
    """A scrambled Sobol design, proposed all at once."""

    def act(self, observation: Observation) -> Array:
        log2_point_count = (self.task.budget - 1).bit_length()
        return self.task.space.from_unit(
            qmc.Sobol(self.task.dim, rng=self.seed).random_base2(log2_point_count)
        )


def make_constrained_quadratic(seed: int) -> dict[str, Any]:
    """Declare a noisy quadratic, evaluated in batches, whose unconstrained minimum is infeasible."""
    rng = np.random.default_rng(seed)  # draws the instance, and then its noise
    minimizer = rng.uniform(0.2, 0.8, 3)

    def evaluate_truth(x: Array) -> tuple[float, dict[str, float]]:
        return float(np.sum((x - minimizer) ** 2)), {"load": x[0]}

    def evaluate_with_noise(x: Array) -> tuple[float, dict[str, float]]:
        value, outcomes = evaluate_truth(x)
        return value + rng.normal(0, 0.05), {"load": outcomes["load"] + rng.normal(0, 0.01)}

    return {
        "fn": evaluate_with_noise,
        "true_fn": evaluate_truth,
        "bounds": [(-1, 1)] * 3,
        "constraints": ["load <= 0"],
        "baseline": [-0.5, 0, 0],
        "optimum": minimizer[0] ** 2,
        "budget": 20,
        "batch_size": 4,
    }
