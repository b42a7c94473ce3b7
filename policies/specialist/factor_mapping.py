"""The mapping, by factor name, between a champion's sealed search space and the one it is deployed on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.space import Array, Factor, Space

NamedFactors = Sequence[tuple[str, Factor]]  # pairs preserve the order, whereas a seal sorts dict keys


class FactorMapping:
    """Converts points between the box coordinates of a sealed search space and those of a task.

    The factor order may differ, ranges may differ if they overlap, and the task may omit categorical levels.
    A pinned factor may exist in only one of the spaces. Any other difference raises `InputError`.
    """

    def __init__(self, sealed_factors: NamedFactors, task_space: Space) -> None:
        self.sealed_space = Space(dict(sealed_factors))
        self._task_space = task_space
        all_factors = task_space.factors | self.sealed_space.factors
        unmatched_names = task_space.factors.keys() ^ self.sealed_space.factors.keys()
        if not all(all_factors[name].is_pinned for name in unmatched_names):
            raise InputError(
                f"The seal was made for the factors {list(self.sealed_space.factors)}, "
                f"and these are {list(task_space.factors)}. They are matched by name."
            )
        shared_names = [name for name in self.sealed_space.factors if name in task_space.factors]
        axis_pairs = [pair for name in shared_names for pair in self._match_axes(name)]
        self._sealed_axes, self._task_axes = np.array(axis_pairs, dtype=int).reshape(-1, 2).T

    def to_sealed(self, points: Array) -> Array:
        """Convert points of shape (..., task dim) to shape (..., sealed dim)."""
        fill_point = _build_fill_point(self.sealed_space, self._task_space)
        return _remap_axes(points, self._task_axes, self._sealed_axes, fill_point)

    def from_sealed(self, points: Array) -> Array:
        """Convert points of shape (..., sealed dim) to shape (..., task dim)."""
        fill_point = _build_fill_point(self._task_space, self.sealed_space)
        return _remap_axes(points, self._sealed_axes, self._task_axes, fill_point)

    def _match_axes(self, name: str) -> list[tuple[int, int]]:
        """Return the `(sealed axis, task axis)` pairs of the factor `name`."""
        task_factor, sealed_factor = self._task_space.factors[name], self.sealed_space.factors[name]
        task_start, sealed_start = self._task_space.axes[name].start, self.sealed_space.axes[name].start
        if task_factor.is_categorical and sealed_factor.is_categorical:
            task_levels, sealed_levels = task_factor.values or (), sealed_factor.values or ()
            if set(task_levels) <= set(sealed_levels):
                return [
                    (sealed_start + sealed_levels.index(level), task_start + i)
                    for i, level in enumerate(task_levels)
                ]
        elif not (task_factor.is_categorical or sealed_factor.is_categorical):
            task_low, task_high = task_factor.bounds
            sealed_low, sealed_high = sealed_factor.bounds
            if task_factor.log == sealed_factor.log and task_low <= sealed_high and sealed_low <= task_high:
                return [(sealed_start, task_start)]
        raise InputError(
            f"The seal knows the factor {name!r} as {sealed_factor.model_dump(exclude_defaults=True)}, "
            f"and here it is {task_factor.model_dump(exclude_defaults=True)}. "
            "It needs the same scale, a range that overlaps, and no new level."
        )


def _build_fill_point(target_space: Space, source_space: Space) -> Array:
    """Return the values of unmapped target axes: a pinned factor's value, and 0 for an omitted level."""
    point = np.zeros(target_space.dim)
    for name, axes in target_space.axes.items():
        if name not in source_space.factors:
            point[axes] = target_space.upper[axes]
    return point


def _remap_axes(
    points: Array, source_axes: NDArray[np.intp], target_axes: NDArray[np.intp], fill_point: Array
) -> Array:
    """Copy the `source_axes` of each point to the `target_axes` of a copy of `fill_point`."""
    remapped = np.tile(fill_point, (*points.shape[:-1], 1))
    remapped[..., target_axes] = points[..., source_axes]
    return remapped
