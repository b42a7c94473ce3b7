"""Removal of candidates that duplicate an evaluated or pending point."""

import numpy as np
from scipy.spatial.distance import cdist

from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

# Chebyshev distances in normalised coordinates, in which a factor's range has width 2.
_DUPLICATE_TOLERANCE = 1e-7
_PROJECTION_TOLERANCE = 0.01  # a projection that moves a point less than this has only rounded it


class DuplicateFilter:
    """Rejects candidates that are too close to an evaluated or pending point.

    Args:
        space: The normalised search space.
        evaluated_points: Shape (n, dim).
        pending_points: Shape (m, dim).
        min_batch_distance: The Chebyshev distance to keep from all those points if any is pending. Otherwise,
            only exact duplicates are rejected.

    Attributes:
        existing_points: The evaluated points followed by the pending points, shape (n + m, dim).
    """

    def __init__(
        self,
        space: NormalizedSpace,
        evaluated_points: Array,
        pending_points: Array,
        min_batch_distance: float = 0.0,
    ) -> None:
        self.space = space
        self.existing_points = np.vstack([evaluated_points, pending_points])
        self._min_distance = max(min_batch_distance if len(pending_points) else 0.0, _DUPLICATE_TOLERANCE)

    def remove_duplicates(self, points: Array) -> Array:
        """Return the rows of `points` that exceed the minimum distance from every existing point."""
        distances = cdist(points, self.existing_points, "chebyshev").min(axis=1, initial=np.inf)
        return points[distances > self._min_distance]

    def screen_point(self, point: Array) -> Array | None:
        """Return the projection of `point`, shape (dim,), or None if it is a duplicate or violates a rule."""
        snapped = self.space.snap_points(point[None])
        projected = self.space.project_to_feasible(point[None])
        is_feasible = np.abs(projected - snapped).max() < _PROJECTION_TOLERANCE
        return projected[0] if is_feasible and len(self.remove_duplicates(projected)) else None

    def drop_batch_distance(self) -> DuplicateFilter:
        """Return a filter for the same points that rejects only exact duplicates."""
        return DuplicateFilter(self.space, self.existing_points, self.existing_points[:0])
