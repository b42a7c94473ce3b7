"""Tracking of the points that `ask` has returned and `tell` has not yet received."""

import numpy as np

from bbo_env.space import Array, Level, Space

# Distances at which a told value still matches a pending one, as fractions of the factor's range.
_MAX_ADJUSTMENT = 0.05  # for any value
_MAX_ROUNDING_ERROR = 0.25  # for a value that equals the pending one after rounding


class PendingPoints:
    """The pending points of an `Optimizer`.

    Attributes:
        points: Shape (n, dim), in the order asked.
        is_awaited: Shape (n,). False for a point that an unmatched result may have replaced.
    """

    def __init__(self, space: Space, points: Array) -> None:
        self._space = space
        self.points = points
        self.is_awaited = np.ones(len(points), bool)

    def __len__(self) -> int:
        return len(self.points)

    def add_point(self, point: Array) -> None:
        """Append an awaited point."""
        self.points = np.vstack([self.points, point])
        self.is_awaited = np.append(self.is_awaited, True)

    def resolve_point(self, told_point: Array) -> None:
        """Remove the nearest pending point that matches `told_point`.

        If none matches, none is removed. The caller may have evaluated `told_point` instead of the nearest
        awaited point, so that point is no longer awaited.
        If that point is told later, `is_awaited` is cleared for the next nearest one instead.
        """
        order = np.argsort(self._space.compute_distances(self.points, told_point), kind="stable")
        match_index = next((index for index in order if self._is_match(told_point, self.points[index])), None)
        if match_index is None or not self.is_awaited[match_index]:
            self.is_awaited[order[self.is_awaited[order]][:1]] = False
        if match_index is not None:
            self.points = np.delete(self.points, match_index, 0)
            self.is_awaited = np.delete(self.is_awaited, match_index)

    def _is_match(self, told_point: Array, asked_point: Array) -> bool:
        if np.array_equal(told_point, asked_point):
            return True
        space = self._space
        distances = abs(space.to_unit(told_point) - space.to_unit(asked_point))
        told, asked = space.decode(told_point), space.decode(asked_point)
        for name, factor in space.factors.items():
            if factor.kind != "real" and told[name] != asked[name]:  # discrete values must be equal
                return False
            distance = distances[space.axes[name]].max()
            if distance > _MAX_ADJUSTMENT and not (
                distance <= _MAX_ROUNDING_ERROR and _is_rounded_from(told[name], asked[name])
            ):
                return False
        return True


def _is_rounded_from(rounded: Level, exact: Level) -> bool:
    return any(
        np.isclose(round(float(exact), digits), rounded, rtol=1e-9, atol=0) for digits in range(-9, 12)
    )
