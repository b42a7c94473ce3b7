"""Four weekly A/B tests of seven reward weights, with five arms and a concurrent control in each."""

import numpy as np

from bbo_env.objectives.production.definition import Outcomes, ProductionProblem
from bbo_env.space import Array

_WEIGHT_NAMES = [f"weight_{number}" for number in range(1, 8)]
_MAX_LIFT = 0.015


def sample_traits(rng: np.random.Generator) -> Array:
    """Return the rows (3, weights): the optimal offsets from 1, the curvatures and the retention gradient."""
    optimal_offsets = rng.uniform(-0.5, 0.5, len(_WEIGHT_NAMES))
    curvatures = rng.lognormal(0, 0.7, len(_WEIGHT_NAMES))
    gradient = -0.003 * optimal_offsets / (optimal_offsets @ optimal_offsets)
    gradient -= 0.002 * rng.normal(size=len(_WEIGHT_NAMES))
    return np.array([optimal_offsets, curvatures / (optimal_offsets**2 @ curvatures), gradient])


def compute_outcomes(traits: Array, *weights: Array) -> Outcomes:
    """Return the watch time, which is quadratic in `weights`, and the retention, which is linear."""
    optimal_offsets, curvatures, gradient = traits
    offsets = np.stack(weights, axis=-1) - 1
    return {
        "watch_time_min": 30 * (1 + _MAX_LIFT * (1 - (offsets - optimal_offsets) ** 2 @ curvatures)),
        "retention": 0.6 * (1 + offsets @ gradient),
    }


PROBLEM = ProductionProblem(
    name="ab_test",
    description="Maximise watch time in weekly A/B tests, with a guard-rail on retention. Both drift.",
    source="synthetic",
    compute_outcomes=compute_outcomes,
    bounds=dict.fromkeys(_WEIGHT_NAMES, (0.3, 1.7)),
    objective="watch_time_min",
    direction="max",
    constraints=("retention >= 0.997 * baseline",),
    relative_noise={"watch_time_min": 0.002, "retention": 0.0008},  # a million users in each arm
    relative_drift={"watch_time_min": 0.03, "retention": 0.01},
    budget=20,
    batch_size=5,
    baseline=dict.fromkeys(_WEIGHT_NAMES, 1.0),
    sample_traits=sample_traits,
)
