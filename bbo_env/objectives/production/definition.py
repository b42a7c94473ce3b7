"""The definition of a production problem, and vectorised decoding of its factors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bbo_env.space import Array, Factor, Level

TRAIT_COUNT = 32
_BASELINE_SAMPLE_COUNT = 8192

type Outcomes = dict[str, Any]
type Indices = np.typing.NDArray[np.intp]


def sample_uniform_traits(rng: np.random.Generator) -> Array:
    """Return `TRAIT_COUNT` numbers, uniform on [-1, 1]."""
    return rng.uniform(-1, 1, TRAIT_COUNT)


@dataclass(frozen=True, kw_only=True)
class ProductionProblem:
    """A family of problems that share their formulas, and differ in a vector of traits.

    Attributes:
        name: The `NAME` in `production:NAME`. It also seeds the traits.
        description: What is optimised, as shown to policies.
        source: The publications from which the formulas come.
        compute_outcomes: Maps the traits and one argument for each factor, in the order of `bounds`, to the
            noise-free outcomes. Arguments are scalars or arrays of one shape; a categorical factor is passed
            as the index of its level.
        bounds: The factors. A name ends in its unit, if it has one.
        objective: The outcome to optimise.
        direction: Whether `objective` is minimised or maximised.
        constraints: The outcome constraints.
        relative_noise: The standard deviation of each noisy outcome, as a fraction of its value.
        relative_drift: The standard deviation of a relative error that all evaluations of a batch share.
            A problem with drift has a concurrent control.
        budget: The number of evaluations in an episode.
        batch_size: The number of evaluations in a step.
        baseline: The deployed setting, of numeric factors only. None selects the median feasible setting.
        sample_traits: Draws the traits of an instance.
    """

    name: str
    description: str
    source: str
    compute_outcomes: Callable[..., Outcomes]
    bounds: Mapping[str, Any]
    objective: str
    direction: Literal["min", "max"]
    constraints: tuple[str, ...]
    relative_noise: Mapping[str, float]
    relative_drift: Mapping[str, float] = field(default_factory=dict)
    budget: int
    batch_size: int
    baseline: Mapping[str, Level] | None = None
    sample_traits: Callable[[np.random.Generator], Array] = sample_uniform_traits

    @cached_property
    def factors(self) -> dict[str, Factor]:
        """The validated `bounds`."""
        return {name: Factor.model_validate(declaration) for name, declaration in self.bounds.items()}

    @cached_property
    def baseline_sample(self) -> tuple[Array, list[Any]]:
        """The fixed unit-cube points from which each instance selects its baseline, and their decoding."""
        points = np.random.default_rng(0).random((_BASELINE_SAMPLE_COUNT, len(self.bounds)))
        return points, self.decode_points(points)

    def decode_points(self, points: Array) -> list[Any]:
        """Return the arguments of `compute_outcomes`, each (...), at unit-cube `points` (..., factors)."""
        return [
            _decode_column(factor, points[..., index]) for index, factor in enumerate(self.factors.values())
        ]

    def decode_setting(self, point: Array) -> dict[str, Level]:
        """Return the named setting at the unit-cube `point` (factors,)."""
        return {
            name: factor.decode_value(
                factor.to_one_hot(value) if factor.is_categorical else factor.to_box([value])
            )
            for (name, factor), value in zip(self.factors.items(), self.decode_points(point), strict=True)
        }


def _decode_column(factor: Factor, coordinates: Array) -> Any:
    """Map `coordinates` in [0, 1] to the values of `factor`. Every level has an interval of equal width."""
    low, high = factor.bounds
    if factor.kind == "real":
        return low * (high / low) ** coordinates if factor.log else low + coordinates * (high - low)
    level_count = len(factor.values) if factor.values else factor.step_count + 1
    indices = np.minimum(coordinates * level_count, level_count - 1).astype(int)
    if factor.kind == "stepped":
        return factor.compute_step_value(indices)
    return indices if factor.is_categorical else np.array(factor.values, dtype=float)[indices]
