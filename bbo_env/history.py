"""The record of evaluations, shared by environments, tables and the ask-tell interface."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from moocore import pareto_rank

from bbo_env.goals import OptimizationConfig, compute_normalized_violation
from bbo_env.space import Array, Mask

Observation = dict[str, Any]

# The optional columns, and the fill value for rows that lack them.
_FILL_VALUES = dict.fromkeys(["asked", "errors", "weight", "time"], np.nan) | {
    "group": -1,
    "control": False,
    "task": 0,
}


@dataclass(frozen=True)
class History:
    """Evaluations in order, one per row. Index it by a slice, a mask or indices; `+` concatenates."""

    optimization_config: OptimizationConfig
    x: Array  # (n, dim): the evaluated points, in box coordinates
    outcomes: Array  # (n, outcomes), in the user's units and sign; NaN where missing
    failed: Mask
    asked: Array | None = None  # (n, dim): the proposed points, before projection
    errors: Array | None = None  # (n, outcomes): standard errors
    weight: Array | None = None  # inversely proportional to the row's noise variance
    time: Array | None = None  # in any unit
    group: NDArray[np.intp] | None = None  # the stratum index, from 0
    control: Mask | None = None  # rows of the deployed setting
    task: NDArray[np.intp] | None = None  # 0 for the target task, and another number for each source task

    @classmethod
    def from_scores(
        cls, optimization_config: OptimizationConfig, x: Array, y: Array, slack: Array, **columns: Any
    ) -> Self:
        """Build a history from minimised values and constraint slacks.

        Args:
            optimization_config: The goal and the constraints.
            x: Points, shape (n, dim).
            y: Minimised values, shape (n,) or (n, goals); NaN where the evaluation failed.
            slack: Shape (n, constraints).
            **columns: Optional fields, such as `weight`.
        """
        outcomes = optimization_config.recover_outcomes(y, slack)
        return cls(optimization_config, x, outcomes, np.isnan(y if y.ndim == 1 else y[:, 0]), **columns)

    @classmethod
    def from_observation(cls, optimization_config: OptimizationConfig, observation: Observation) -> Self:
        """Build a history from an environment's zero-padded observation.

        A caller that has more columns than an observation carries passes them as `observation["history"]`,
        which is returned unchanged.
        """
        if "history" in observation:
            return observation["history"]
        count = int(observation["count"])
        failed = observation["failed"][:count]
        asked = observation["asked"][:count] if "asked" in observation else None
        if "outcomes" in observation:
            outcomes = np.where(np.reshape(failed, (-1, 1)), np.nan, observation["outcomes"][:count])
            return cls(optimization_config, observation["x"][:count], outcomes, failed != 0, asked)
        y = np.where(failed, np.nan, np.transpose(observation["y"][:count])).T
        slack = observation["slack"][:count] if "slack" in observation else np.empty((count, 0))
        return cls.from_scores(optimization_config, observation["x"][:count], y, slack, asked=asked)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **{name: column[rows] for name, column in self._get_columns().items()})

    def __add__(self, other: History) -> Self:
        concatenated: dict[str, Any] = {}
        for name, column in (self._get_columns() | other._get_columns()).items():
            parts = [history._get_filled_column(name, column.shape[1:]) for history in (self, other)]
            concatenated[name] = np.concatenate(parts)
        return replace(self, **concatenated)

    def get_outcome(self, name: str) -> Array:
        """Return the values (n,) of the outcome `name`, in the user's units and sign."""
        return self.outcomes[:, self.optimization_config.outcome_names.index(name)]

    @cached_property
    def pending(self) -> Mask:
        """The rows that did not fail and lack at least one outcome."""
        return ~self.failed & np.isnan(self.outcomes).any(axis=1)

    @property
    def has_result(self) -> Mask:
        """The rows that failed or have at least one outcome."""
        return self.failed | ~np.isnan(self.outcomes).all(axis=1)

    @cached_property
    def y(self) -> Array:
        """The loss of the first goal; NaN where the row failed or is pending."""
        loss = self.optimization_config.goals[0].compute_loss(self.outcomes[:, 0])
        return np.where(self.failed | self.pending, np.nan, loss)

    @cached_property
    def slack(self) -> Array:
        """The constraint slacks, shape (n, constraints); 0 or more is feasible."""
        constraints = self.optimization_config.constraints
        slacks = [
            constraint.compute_slack(self.get_outcome(constraint.outcome)) for constraint in constraints
        ]
        return np.array(slacks).reshape(len(constraints), len(self)).T

    @property
    def has_control(self) -> bool:
        """Whether any row is a measurement of the deployed setting."""
        return self.control is not None and bool(self.control.any())

    @property
    def feasible(self) -> Mask:
        """The rows that have all outcomes and satisfy every constraint."""
        return ~np.isnan(self.y) & (self.slack >= 0).all(axis=1)

    @property
    def best(self) -> int | None:
        """The index of the feasible row with the lowest `y`, or None if no row is feasible."""
        feasible = self.feasible
        return int(np.where(feasible, self.y, np.inf).argmin()) if feasible.any() else None

    def argsort_rows(self) -> NDArray[np.intp]:
        """Return row indices, best first: feasible rows by `y`, infeasible rows by violation, then failures.

        With several goals, feasible rows are sorted by Pareto rank first.
        """
        goals, feasible = self.optimization_config.goals, self.feasible
        pareto_ranks = np.zeros(len(self))
        if len(goals) > 1 and feasible.any():
            losses = [goal.compute_loss(self.get_outcome(goal.outcome)[feasible]) for goal in goals]
            pareto_ranks[feasible] = pareto_rank(np.column_stack(losses))
            pareto_ranks[~feasible] = np.inf
        violation = compute_normalized_violation(np.where(self.failed[:, None], 0, self.slack))
        return np.lexsort([self.y, pareto_ranks, violation, self.failed])

    def subsample(self, max_rows: int) -> Self:
        """Return at most `max_rows` rows, in order: two thirds are the best, and the rest evenly spaced."""
        if len(self) <= max_rows:
            return self
        best_rows, other_rows = np.split(self.argsort_rows(), [2 * max_rows // 3])
        positions = np.linspace(len(other_rows) - 1, 0, max_rows - len(best_rows)).astype(int)
        return self[np.sort(np.append(best_rows, np.sort(other_rows)[positions]))]

    def _get_columns(self) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in ("x", "outcomes", "failed", *_FILL_VALUES)}
        return {name: column for name, column in columns.items() if column is not None}

    def _get_filled_column(self, name: str, row_shape: tuple[int, ...]) -> Any:
        column = getattr(self, name)
        return np.full((len(self), *row_shape), _FILL_VALUES[name]) if column is None else column
