"""The column layout that the coordinate transforms share."""

from collections.abc import Iterable

import numpy as np

from bbo_env.space import Array, Space


class ColumnTransform:
    """Base class of transforms with one column per factor, in which a categorical factor is its level index.

    Attributes:
        space: The search space.
        names: The factor of each column.
        dim: The number of columns.
        level_counts: The number of levels of each categorical column; 1 for a numeric column.
        is_categorical: The mask of categorical columns.
        is_real: The mask of continuous columns.
    """

    def __init__(self, space: Space, names: Iterable[str]) -> None:
        self.space = space
        self.names = list(names)
        self.dim = len(self.names)
        self._factors = [space.factors[name] for name in self.names]
        self._first_axes = np.array([space.axes[name].start for name in self.names], dtype=int)
        self.level_counts = np.array([factor.width for factor in self._factors], dtype=int)
        self.is_categorical = np.array([factor.is_categorical for factor in self._factors], dtype=bool)
        self.is_real = np.array([factor.kind == "real" for factor in self._factors], dtype=bool)
        self._one_hot_axes = {
            column: space.axes[name] for column, name in enumerate(self.names) if self.is_categorical[column]
        }

    def _fill_level_indices(self, columns: Array, box_points: Array) -> None:
        """Overwrite the categorical entries of `columns` with the level indices of `box_points`."""
        for column, axes in self._one_hot_axes.items():
            columns[..., column] = box_points[..., axes].argmax(axis=-1)
