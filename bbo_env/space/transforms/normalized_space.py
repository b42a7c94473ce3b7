"""The normalised coordinates of the surrogate models: one column for each factor that can vary."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
lazy from scipy.spatial.distance import cdist

from bbo_env.space import Array, Factor, Mask, Space
from bbo_env.space.transforms.base import ColumnTransform

_DECIMALS = 10  # rounding makes every decision independent of the user's units
_MAX_COORDINATE = 20.0  # warm-start points may lie arbitrarily far outside the box


class NormalizedSpace(ColumnTransform):
    """Scales each numeric factor to [-1, 1], and omits pinned factors.

    Points have shape (n, dim) in these coordinates, unless a method says otherwise.

    Args:
        space: The search space.
        projection: `Task.landing`: maps box points to where parameter constraints or candidates move them.

    Attributes:
        is_positive: The mask of positive, linearly scaled columns whose range is wide enough for a
            logarithm to be noticeably non-linear.
    """

    def __init__(self, space: Space, projection: Callable[[Array], Array] | None = None) -> None:
        super().__init__(space, (name for name, factor in space.factors.items() if _is_variable(factor)))
        self._projection = projection
        self._lower = space.lower[self._first_axes]
        self._radius = space.span[self._first_axes] / 2
        self.is_positive = np.array(
            [not factor.log and 0 < 1.3 * factor.bounds[0] < factor.bounds[1] for factor in self._factors],
            dtype=bool,
        )
        self._relative_spans = 2 * self._radius[self.is_positive] / self._lower[self.is_positive]

    def from_box(self, points: Array) -> Array:
        """Convert box points (n, space.dim) to normalised coordinates."""
        normalized = self._normalize_coordinates(points[:, self._first_axes], slice(None))
        normalized = normalized.clip(-_MAX_COORDINATE, _MAX_COORDINATE)
        self._fill_level_indices(normalized, points)
        return normalized

    def to_box(self, points: Array) -> Array:
        """Convert normalised points, (dim,) or (n, dim), to box points snapped to the factors' levels."""
        is_categorical = self.is_categorical
        box = np.tile(self.space.lower, (*points.shape[:-1], 1))
        box[..., self._first_axes[~is_categorical]] += ((points + 1) * self._radius)[..., ~is_categorical]
        level_axes = self._first_axes[is_categorical] + points[..., is_categorical].astype(int)
        np.put_along_axis(box, level_axes, 1.0, axis=-1)
        return self.space.snap(box)

    def to_log_scale(self, points: Array) -> Array:
        """Return the logarithms of the `is_positive` columns, rescaled to [-1, 1]."""
        # The floor keeps the logarithm finite for warm-start values at or below 0.
        relative_excess = np.maximum(self._relative_spans * (points[:, self.is_positive] + 1) / 2, -0.9)
        return 2 * np.log1p(relative_excess) / np.log1p(self._relative_spans) - 1

    def is_inside(self, points: Array) -> Mask:
        """Return the mask of points whose numeric columns are all within bounds."""
        return np.abs(points[:, ~self.is_categorical]).max(axis=1, initial=0) <= 1

    def snap_points(self, points: Array) -> Array:
        """Clip `points`, and snap them to the levels. Categorical columns must already be level indices."""
        snapped = np.where(self.is_categorical, points, points.clip(-1, 1))
        for column in np.flatnonzero(~self.is_real & ~self.is_categorical):
            coordinates = self._lower[column] + (snapped[:, [column]] + 1) * self._radius[column]
            snapped[:, column] = self._snap_and_normalize(coordinates, column)
        return snapped

    def project_to_feasible(self, points: Array) -> Array:
        """Snap `points`, and apply the projection for parameter constraints or candidates, if any."""
        snapped = self.snap_points(points)
        if self._projection is None:
            return snapped
        return self.from_box(self._projection(self.to_box(snapped)))

    def sample_points(self, rng: np.random.Generator, count: int, half_width: Array | float = 1.0) -> Array:
        """Draw `count` uniform points, and snap them.

        Numeric columns are drawn from [-half_width, half_width], so above 1 some points are clipped to the
        boundary. `half_width` may be an array that broadcasts to (count, dim).
        """
        uniform = rng.random((count, self.dim))
        level_indices = np.floor(uniform * self.level_counts)
        return self.snap_points(np.where(self.is_categorical, level_indices, half_width * (2 * uniform - 1)))

    def compute_squared_distances(
        self, points: Array, others: Array, categorical_weight: float = 1.0
    ) -> Array:
        """Return the pairwise squared distances, shape (len(points), len(others)).

        Each categorical column in which two points differ adds `categorical_weight`.
        """
        is_categorical = self.is_categorical
        squared_distances = cdist(points[:, ~is_categorical], others[:, ~is_categorical], "sqeuclidean")
        if is_categorical.any():
            hamming = cdist(points[:, is_categorical], others[:, is_categorical], "hamming")
            squared_distances += categorical_weight * is_categorical.sum() * hamming
        return squared_distances

    def iterate_grid(self, min_count: int) -> Iterator[tuple[float, ...]]:
        """Iterate over distinct snapped points: all that exist, or at least `min_count`."""
        return product(*(self.list_column_values(column, min_count) for column in range(self.dim)))

    def list_column_values(self, column: int, max_count: int) -> Array:
        """Return sorted, distinct values of `column`: all listed levels, or up to `max_count` of a range."""
        factor = self._factors[column]
        if factor.is_categorical:
            return np.arange(float(factor.width))
        low, high = factor.bounds
        values = factor.values or low + (factor.step or (high - low) / max_count) * np.arange(max_count)
        return np.unique(self._snap_and_normalize(factor.to_box(values)[:, None], column))

    def _snap_and_normalize(self, coordinates: Array, column: int | np.intp) -> Array:
        """Convert the box `coordinates` (n, 1) of one numeric column to normalised levels (n,)."""
        return self._normalize_coordinates(self._factors[column].snap_coordinates(coordinates)[:, 0], column)

    def _normalize_coordinates(self, coordinates: Array, columns: int | slice | np.intp) -> Array:
        return ((coordinates - self._lower[columns]) / self._radius[columns] - 1).round(_DECIMALS)


def _is_variable(factor: Factor) -> bool:
    return factor.width > 1 if factor.is_categorical else factor.bounds[0] < factor.bounds[1]
