"""Transforms from points of the search space to the inputs of the source tasks' kernel."""

from typing import Literal

import numpy as np

from bbo_env.space import Array, Space
from bbo_env.space.transforms import NormalizedSpace

_RANK_KNOT_COUNT = 65
_UNDECLARED_LEVEL = -1

type InputWarping = Literal["none", "log", "rank"]


class InputTransform:
    """Maps points to normalised coordinates, followed by each pinned factor that varies in the source rows.

    Args:
        source_points: The source tasks' points, shape (n, space.dim), in box coordinates.
        warping: "log" takes the logarithm of positive factors, which suits power laws. "rank" averages a
            numeric factor with its rank in `source_points`, which separates levels such as 1, 10 and 1,000.

    Attributes:
        is_categorical: One flag for each output column.
    """

    def __init__(self, space: Space, source_points: Array, warping: InputWarping) -> None:
        self._normalized_space = normalized_space = NormalizedSpace(space)
        pinned_axes = np.flatnonzero(space.lower == space.upper)
        self._pinned_axes = [axis for axis in pinned_axes if len(np.unique(source_points[:, axis])) > 2]
        self._pinned_values = space.lower[self._pinned_axes]
        self._is_log = warping == "log"
        self.is_categorical = np.append(
            normalized_space.is_categorical, np.zeros(len(self._pinned_axes), bool)
        )

        self._knots: dict[int, tuple[Array, Array]] = {}
        inputs = self._normalize_points(source_points)
        quantiles = np.linspace(0, 1, _RANK_KNOT_COUNT if warping == "rank" else 2)
        for column in np.flatnonzero(~self.is_categorical).tolist():
            is_pinned = column >= normalized_space.dim
            if warping == "rank" or is_pinned:
                task_range = self._pinned_values[column - normalized_space.dim] if is_pinned else (-1, 1)
                knots = np.quantile(np.unique(np.append(inputs[:, column], task_range)), quantiles)
                self._knots[column] = knots, quantiles + (knots - knots[0]) / np.ptp(knots)

    def from_box(self, points: Array) -> Array:
        """Transform points in box coordinates, shape (m, space.dim)."""
        return self._warp_in_place(self._normalize_points(points))

    def from_normalized(self, points: Array) -> Array:
        """Transform points of the new task in normalised coordinates."""
        return self._warp_in_place(np.hstack([points, np.tile(self._pinned_values, (len(points), 1))]))

    def _normalize_points(self, points: Array) -> Array:
        # An undeclared level is encoded as NaNs. It decodes differently under two imputations.
        zero_imputed = self._normalized_space.from_box(np.nan_to_num(points))
        index_imputed = self._normalized_space.from_box(
            np.where(np.isnan(points), np.arange(points.shape[1]), points)
        )
        normalized = np.where(zero_imputed == index_imputed, zero_imputed, _UNDECLARED_LEVEL)
        return np.hstack([normalized, points[:, self._pinned_axes]])

    def _warp_in_place(self, inputs: Array) -> Array:
        if self._is_log:
            normalized = inputs[:, : self._normalized_space.dim]
            normalized[:, self._normalized_space.is_positive] = self._normalized_space.to_log_scale(
                normalized
            )
        for column, (knots, warped_knots) in self._knots.items():
            inputs[:, column] = np.interp(inputs[:, column], knots, warped_knots)
        return inputs


def list_input_transforms(space: Space, source_points: Array) -> list[InputTransform]:
    """Return one transform for each warping that affects a factor of `space`, with the unwarped one first."""
    normalized_space = NormalizedSpace(space)
    warpings: list[InputWarping] = ["none"]
    if normalized_space.is_positive.any():
        warpings.append("log")
    if not normalized_space.is_categorical.all():
        warpings.append("rank")
    return [InputTransform(space, source_points, warping) for warping in warpings]
