"""Additive effects of categorical levels, estimated from rows that differ only in those levels."""

import numpy as np

from bbo_env.history import History
from bbo_env.space import Array, Mask


class CategoricalEffects:
    """Estimates the levels' effects from a matched group, and removes them from all results.

    A matched group consists of the points that have equal values in all numeric columns. The largest group
    is used, and its best row is the reference.

    Args:
        history: Rows in normalised coordinates, of which at least one has a result.
        pending_points: Shape (m, dim).
        is_numeric: The columns that are not treated as categorical, shape (dim,).
        levels: The values of each other column, by its index.

    Attributes:
        x: The first point of each matched group, shape (groups, dim).
        y: The results at `x`, adjusted to the best levels, shape (groups,). If there are any `levels`, they
            are divided by 4 so that no sum overflows.
        best_point: The best row, with each categorical column at its best level, shape (dim,).
    """

    def __init__(
        self, history: History, pending_points: Array, is_numeric: Mask, levels: dict[int, Array]
    ) -> None:
        self._levels = levels
        is_observed = ~np.isnan(history.y)
        x, y = history.x[is_observed], history.y[is_observed]
        existing_points = np.vstack([history.x, pending_points])
        self.x, self.y = x, y
        self.best_point = x[y.argmin()].copy()
        self._matched_points = existing_points[:0]
        self._reference_point = self.best_point
        if not levels:
            return
        matches_existing = (x[:, None] == existing_points)[..., is_numeric].all(axis=2)
        matches_observed = matches_existing[:, np.flatnonzero(is_observed)]
        reference_index = np.lexsort((y, -matches_existing.sum(axis=1)))[0]
        self._matched_points = existing_points[matches_existing[reference_index]]
        self._reference_point = x[reference_index]
        in_group = matches_observed[reference_index]

        y = y / 4
        indicators = [x[:, [column]] == values for column, values in levels.items()]
        coefficients = np.linalg.lstsq(np.hstack(indicators)[in_group], y[in_group] - y[reference_index])[0]
        column_effects = np.split(coefficients, np.cumsum([len(values) for values in levels.values()])[:-1])
        for (column, values), indicator, effects in zip(
            levels.items(), indicators, column_effects, strict=True
        ):
            best_index = np.where(indicator[in_group].any(axis=0), effects, np.inf).argmin()
            self.best_point[column] = values[best_index]
            y = y - indicator @ (effects - effects[best_index])
        is_first_of_group = matches_observed.argmax(axis=1) == np.arange(len(x))
        self.x, self.y = x[is_first_of_group], y[is_first_of_group]

    @property
    def has_level_trials(self) -> bool:
        """Whether the matched group has more than one evaluated or pending point."""
        return len(self._matched_points) > 1

    def propose_level_trial(self, rng: np.random.Generator) -> Array | None:
        """Return the reference point at a level that the matched group lacks, or None if it has them all."""
        for column, values in self._levels.items():
            if len(missing_levels := np.setdiff1d(values, self._matched_points[:, column])):
                point = self._reference_point.copy()
                point[column] = rng.choice(missing_levels)
                return point
        return None
