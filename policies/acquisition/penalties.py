"""Penalties that are subtracted from a log acquisition value."""

import numpy as np

from bbo_env.history import History
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

# The squared distance between two one-hot encoded levels, which differ by 2 on two axes.
_ONE_HOT_SQUARED_DISTANCE = 8.0


def compute_crowding_penalty(space: NormalizedSpace, points: Array, other_points: Array) -> Array:
    """Return -dim * log(distance to the nearest of `other_points`) for each of `points`, shape (n,).

    Points that are selected sequentially under this penalty have a density that is roughly proportional to
    the acquisition value.
    """
    squared_distances = space.compute_squared_distances(points, other_points).min(axis=1)
    return -space.dim / 2 * np.log(squared_distances + 1e-30)


class ProjectionPenalty:
    """Penalises regions in which a candidate list is known to have no remaining rows.

    A proposal is projected to the nearest remaining row, so the ball around it that extends to the evaluated
    row is empty. Without a penalty, the policy would keep proposing points in an empty region, because its
    posterior there never changes.

    Args:
        space: The normalised search space.
        history: This episode's rows in box coordinates, with the proposals in `asked`.
        max_penalty: The penalty at the centre of an empty ball. It falls to 0 at the surface.
    """

    def __init__(self, space: NormalizedSpace, history: History, max_penalty: float) -> None:
        self._space = space
        self._max_penalty = max_penalty
        self._centers = history.x[:0] if history.asked is None else space.from_box(history.asked)
        if len(self._centers):
            squared_distances = space.compute_squared_distances(
                self._centers, space.from_box(history.x), _ONE_HOT_SQUARED_DISTANCE
            )
            self._squared_radii = squared_distances.diagonal() + 1e-12

    def __call__(self, points: Array) -> Array | float:
        """Return the penalty of each point, shape (n,), or the scalar 0 if no proposal is recorded."""
        if not len(self._centers):
            return 0.0
        squared_distances = self._space.compute_squared_distances(
            points, self._centers, _ONE_HOT_SQUARED_DISTANCE
        )
        return self._max_penalty * np.max(1 - squared_distances / self._squared_radii, axis=1, initial=0)
