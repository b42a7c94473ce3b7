"""One instance of a production problem: its true outcomes, its noise and its baseline."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from bbo_env.goals import Constraint, Goal, parse_constraints
from bbo_env.objectives.production.definition import ProductionProblem
from bbo_env.space import Array, Level

_MAX_CACHED_SETTINGS = 256
_NOISE_STREAM, _DRIFT_STREAM = 1, 2


class ProductionInstance:
    """Instance `seed` of `problem`. The nth call of `measure_outcomes` has the same noise for any policy."""

    def __init__(self, problem: ProductionProblem, seed: int) -> None:
        self.problem = problem
        self.goal = Goal(problem.objective, problem.direction)
        self._entropy = [seed, *problem.name.encode()]
        self.traits = problem.sample_traits(np.random.default_rng(self._entropy))
        self._noise_rng = np.random.default_rng([*self._entropy, _NOISE_STREAM])
        self._level_indices = {
            name: {level: index for index, level in enumerate(factor.values or ())}
            for name, factor in problem.factors.items()
            if factor.is_categorical
        }
        self._outcomes_by_arguments: dict[tuple[float, ...], dict[str, float]] = {}
        self._drift_by_batch: dict[int, dict[str, float]] = {}

    def compute_true_outcomes(self, setting: Mapping[str, Level]) -> dict[str, float]:
        """Return the outcomes of `setting` without noise or drift."""
        level_indices, cache = self._level_indices, self._outcomes_by_arguments
        arguments = tuple(
            [
                level_indices[name][setting[name]] if name in level_indices else float(setting[name])
                for name in self.problem.bounds
            ]
        )
        if (outcomes := cache.get(arguments)) is None:
            if len(cache) == _MAX_CACHED_SETTINGS:
                cache.clear()
            values = self.problem.compute_outcomes(self.traits, *arguments)
            outcomes = cache[arguments] = {name: float(value) for name, value in values.items()}
        return outcomes.copy()

    def measure_outcomes(self, setting: Mapping[str, Level], batch_index: int = 0) -> dict[str, float]:
        """Return the outcomes of `setting` with fresh noise and the drift of batch `batch_index`."""
        outcomes = self.compute_true_outcomes(setting)
        for name, deviation in self.problem.relative_noise.items():
            outcomes[name] *= 1 + deviation * self._noise_rng.standard_normal()
        if self.problem.relative_drift:
            for name, multiplier in self._get_drift(batch_index).items():
                outcomes[name] *= multiplier
        return outcomes

    def _get_drift(self, batch_index: int) -> dict[str, float]:
        if batch_index not in self._drift_by_batch:
            rng = np.random.default_rng([*self._entropy, _DRIFT_STREAM, batch_index % 2**32])
            self._drift_by_batch[batch_index] = {
                name: rng.normal(1, deviation) for name, deviation in self.problem.relative_drift.items()
            }
        return self._drift_by_batch[batch_index]

    @cached_property
    def _absolute_constraints(self) -> list[Constraint]:
        constraints = parse_constraints(self.problem.constraints)
        if self.problem.baseline is None:
            return list(constraints)
        outcomes = self.compute_true_outcomes(self.problem.baseline)
        return [constraint.resolve_baseline(outcomes[constraint.outcome]) for constraint in constraints]

    def evaluate_points(self, points: Array) -> tuple[Array, Array]:
        """Evaluate unit-cube `points` (..., factors) without noise.

        Returns:
            The minimised objective (...), and the slacks (constraints, ...) as fractions of their bounds.
        """
        return self._evaluate_arguments(self.problem.decode_points(points))

    def _evaluate_arguments(self, arguments: list[Any]) -> tuple[Array, Array]:
        outcomes = self.problem.compute_outcomes(self.traits, *arguments)
        slacks = [
            constraint.compute_slack(outcomes[constraint.outcome]) / abs(constraint.bound)
            for constraint in self._absolute_constraints
        ]
        return self.goal.compute_loss(outcomes[self.goal.outcome]), np.array(slacks)

    def find_baseline(self) -> dict[str, Level]:
        """Return the declared baseline, or else the feasible setting of a fixed sample with median value."""
        if self.problem.baseline is not None:
            return dict(self.problem.baseline)
        points, arguments = self.problem.baseline_sample
        values, slacks = self._evaluate_arguments(arguments)
        feasible_indices = np.flatnonzero((slacks > 1e-9).all(axis=0))
        median_rank = len(feasible_indices) // 2
        median_index = feasible_indices[values[feasible_indices].argpartition(median_rank)[median_rank]]
        return self.problem.decode_setting(points[median_index])
