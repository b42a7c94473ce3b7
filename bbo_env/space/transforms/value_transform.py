"""Coordinates in the user's units, with one column for each factor, and rounding to valid values."""

import numpy as np
from numpy.typing import NDArray

from bbo_env.space import Array, Level, Space
from bbo_env.space.transforms.base import ColumnTransform

_MIN_RELATIVE_STEP = 1e-5  # of a continuous factor's range


class ValueTransform(ColumnTransform):
    """Converts between box points, settings, and values of shape (..., factors) in the user's units.

    Where a method takes `digits`, a continuous factor keeps about that many significant digits of its range,
    or of its value on a log scale. With None it is not rounded.

    Attributes:
        is_log: The mask of log-scaled columns.
        low: The lowest value of each column.
        high: The highest valid value of each column.
        min_step: The smallest change of each column; 0 for a categorical or log-scaled continuous factor.
    """

    def __init__(self, space: Space) -> None:
        super().__init__(space, space.factors)
        self.is_log = np.array([factor.log for factor in self._factors])
        self.low, declared_high = np.array([factor.bounds for factor in self._factors]).T
        self._step = np.array([factor.step or 0.0 for factor in self._factors])
        self._sorted_levels = {
            column: np.sort(np.array(factor.values, dtype=float))
            for column, factor in enumerate(self._factors)
            if factor.kind == "listed"
        }
        self._decimals = 13 - _compute_order_of_magnitude(np.maximum(abs(self.low), abs(declared_high)))
        last_step_values = np.array(
            [factor.compute_step_value(factor.step_count) for factor in self._factors]
        )
        self.high = np.select(
            [self.is_categorical, self._step > 0],
            [self.level_counts - 1, self._remove_rounding_error(last_step_values)],
            declared_high,
        )
        self._span = np.where(self.is_categorical, 0, space.span[self._first_axes])
        continuous_step = _MIN_RELATIVE_STEP * (self.high - self.low) * ~self.is_log
        self.min_step = np.where(self.is_real, continuous_step, self._step)
        for column, levels in self._sorted_levels.items():
            self.min_step[column] = np.diff(levels).min(initial=np.ptp(levels))

    def to_dict(self, values: Array) -> dict[str, Array]:
        """Return the columns of `values` by factor name."""
        return {name: values[..., column] for column, name in enumerate(self.names)}

    def from_box(self, points: Array) -> Array:
        """Convert box points (..., space.dim) to values."""
        values = points[..., self._first_axes]
        values[..., self.is_log] = 10 ** values[..., self.is_log]
        for column, levels in self._sorted_levels.items():
            if self.is_log[column]:  # undo the rounding error of the logarithm
                nearest = levels[_find_nearest_level(levels, values[..., column])]
                is_level = abs(nearest - values[..., column]) <= 1e-13 * nearest
                values[..., column] = np.where(is_level, nearest, values[..., column])
        self._fill_level_indices(values, points)
        return np.where(self._step > 0, self._remove_rounding_error(values), values)

    def to_box(self, values: Array) -> Array:
        """Convert `values` (n, factors) to box points snapped to the factors' levels."""
        blocks = [
            factor.to_one_hot(column.astype(np.intp))
            if factor.is_categorical
            else factor.to_box(column)[:, None]
            for factor, column in zip(self._factors, values.T, strict=True)
        ]
        return self.space.snap(np.hstack(blocks))

    def from_setting(self, setting: dict[str, Level]) -> Array:
        """Return the values (1, factors) of `setting`. Numbers keep full precision."""
        row = [
            factor.get_level_index(setting[name]) if factor.is_categorical else setting[name]
            for name, factor in self.space.factors.items()
        ]
        return np.array([row], dtype=float)

    def to_setting(self, values: Array) -> dict[str, Level]:
        """Return the setting of `values` (1, factors). Continuous values keep full precision."""
        setting = self.space.decode(self.to_box(values)[0])
        clipped = np.clip(values[0], self.low, self.high).tolist()
        return setting | {self.names[column]: clipped[column] for column in np.flatnonzero(self.is_real)}

    def to_decoded_values(self, values: Array) -> Array:
        """Return `values` (n, factors) with exactly the numbers that `to_setting` gives."""
        result = np.clip(values, self.low, self.high)
        for column in np.flatnonzero(~self.is_real & ~self.is_categorical):
            factor = self._factors[column]
            distinct, inverse = np.unique(result[:, column], return_inverse=True)
            decoded = [factor.decode_value(factor.encode_value(value)) for value in distinct]
            result[:, column] = np.array(decoded)[inverse]
        return result

    def compute_unit_derivatives(self, values: Array) -> Array:
        """Return the derivative of each of `values` with respect to its unit-box coordinate."""
        return np.where(self.is_log, np.log(10) * values, 1.0) * self._span

    def add_unit_offsets(self, values: Array, offsets: Array) -> Array:
        """Return `values` moved by `offsets`, which are fractions of each axis of the box."""
        step = offsets * self._span
        return np.where(self.is_log, values * 10 ** (step * self.is_log), values + step)

    def compute_unit_offsets(self, start: Array, end: Array) -> Array:
        """Return `end - start` as fractions of each axis. Different categorical levels have offset 1."""
        with np.errstate(all="ignore"):
            offsets = np.where(self.is_log, np.log10(end / start), end - start) / self._span
        return np.where(self.is_categorical, start != end, np.where(self._span > 0, offsets, 0.0))

    def compute_resolution(self, values: Array, digits: int | None) -> Array:
        """Return the smallest spacing of valid values at `values`; 0 for an unrounded continuous factor."""
        if digits is None:
            return np.where(self.is_real, 0.0, self.min_step) + 0 * values
        magnitudes = np.where(self.is_log, values, self.high - self.low)
        continuous_resolution = 10.0 ** (_compute_order_of_magnitude(magnitudes) - digits)
        return np.where(self.is_real, continuous_resolution, self.min_step)

    def round_values(self, values: Array, digits: int | None, level_offsets: Array | int = 0) -> Array:
        """Round `values` to the nearest valid values, and then move them by `level_offsets` levels."""
        resolution = self.compute_resolution(values, digits)
        origin = np.where(self.is_real, 0.0, self.low)
        divisor = np.where(resolution > 0, resolution, 1.0)
        step_index = np.round((values - origin) / divisor) + level_offsets
        # Dividing by a power of 10 gives the nearest float to the decimal; multiplying by 0.1 does not.
        decimal_values = step_index / np.round(1 / np.minimum(divisor, 1)) * np.maximum(divisor, 1)
        stepped_values = self._remove_rounding_error(origin + step_index * resolution)
        on_grid = np.where(self.is_real, decimal_values, stepped_values)
        rounded = np.clip(np.where(resolution > 0, on_grid, values), self.low, self.high)
        for column, levels in self._sorted_levels.items():
            column_offsets = np.broadcast_to(level_offsets, rounded.shape)[..., column].astype(np.intp)
            level_index = _find_nearest_level(levels, values[..., column]) + column_offsets
            rounded[..., column] = levels[np.clip(level_index, 0, len(levels) - 1)]
        return rounded + 0.0  # converts -0.0 to 0.0

    def _remove_rounding_error(self, values: Array) -> Array:
        """Round to 13 digits of each factor's magnitude, so that 3 * 0.1 is 0.3, and -0.3 + 3 * 0.1 is 0."""
        scale = 10.0 ** np.clip(self._decimals, 0, 300)
        return np.round(values * scale) / scale


def _find_nearest_level(sorted_levels: Array, values: Array) -> NDArray[np.intp]:
    return np.searchsorted((sorted_levels[1:] + sorted_levels[:-1]) / 2, values)


def _compute_order_of_magnitude(magnitudes: Array) -> Array:
    return np.ceil(np.log10(np.where(magnitudes > 0, magnitudes, 1.0)) - 1e-12)
