"""The search space: named factors, encoded along the axes of a box."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.space.factors import Array, Factor, Level

Bounds = Sequence[Any] | Mapping[str, Any]

MAX_DIM = 1000
DUPLICATE_TOLERANCE = 1e-9  # as a fraction of each axis's range


class Space:
    """Named factors, encoded in declaration order along the axes of a box.

    >>> space = Space({"rate": {"low": 1e-4, "high": 1, "log": True}, "kind": {"values": ["a", "b"]}})
    >>> space.decode(space.encode({"rate": 0.01, "kind": "b"}))
    {'rate': 0.01, 'kind': 'b'}

    Args:
        bounds: A list of (low, high) pairs as in SciPy, or a dict of named factors.

    Attributes:
        factors: The validated factors, by name.
        declarations: The factors as declared, with any percent signs.
        axes: The slice of box axes of each factor.
        lower: The lower bounds of the box, shape (dim,).
        upper: The upper bounds of the box, shape (dim,).
        span: `upper - lower`.
    """

    def __init__(self, bounds: Bounds) -> None:
        self.is_named = isinstance(bounds, Mapping)
        if isinstance(bounds, Mapping):
            self.declarations = dict(bounds)
            for name, declaration in self.declarations.items():
                _reject_ambiguous_list(name, declaration)
        else:
            self.declarations = {f"x{number}": pair for number, pair in enumerate(bounds, 1)}
        self.factors = {
            name: Factor.from_input(declaration, f"Factor {name!r}")
            for name, declaration in self.declarations.items()
        }
        self.dim = sum(factor.width for factor in self.factors.values())
        if not 1 <= self.dim <= MAX_DIM:
            raise InputError(f"The factors take {self.dim} axes; between 1 and {MAX_DIM} are supported.")
        self.axes: dict[str, slice] = {}
        self.lower, self.upper = np.empty((2, self.dim))
        start = 0
        for name, factor in self.factors.items():
            axes = self.axes[name] = slice(start, start + factor.width)
            self.lower[axes], self.upper[axes] = factor.to_box(factor.bounds)
            start = axes.stop
        self.span = self.upper - self.lower
        for array in (self.lower, self.upper, self.span):
            array.flags.writeable = False
        self._layout = [(name, factor, self.axes[name]) for name, factor in self.factors.items()]
        self._discrete_layout = [(factor, axes) for _, factor, axes in self._layout if factor.kind != "real"]
        self.is_continuous = not self._discrete_layout
        self.pinned_names = [name for name, factor in self.factors.items() if factor.is_pinned]

    def snap(self, points: Array) -> Array:
        """Clip `points` (..., dim) to the box, and move them to the nearest levels."""
        snapped = np.minimum(np.maximum(points, self.lower), self.upper)
        for factor, axes in self._discrete_layout:
            snapped[..., axes] = factor.snap_coordinates(snapped[..., axes])
        return snapped

    def sample(self, rng: np.random.Generator, count: int | None = None) -> Array:
        """Draw uniform points and snap them: shape (count, dim), or (dim,) without `count`."""
        return self.snap(self.from_unit(rng.random(self.dim if count is None else (count, self.dim))))

    def to_unit(self, points: Array) -> Array:
        """Map `points` (..., dim) from the box to the unit cube. An axis with equal bounds maps to 0."""
        return (points - self.lower) / np.where(self.span > 0, self.span, 1.0)

    def from_unit(self, points: Array) -> Array:
        """Map `points` (..., dim) from the unit cube to the box, without snapping them."""
        return self.lower + points * self.span

    def compute_distances(self, points: Array, point: Array) -> Array:
        """Return the Chebyshev distance in the unit cube from each of `points` to `point`."""
        return np.abs(self.to_unit(points) - self.to_unit(point)).max(axis=-1)

    def is_duplicate(self, points: Array, point: Array) -> bool:
        """Return whether `point` is within `DUPLICATE_TOLERANCE` of one of `points`."""
        return bool((self.compute_distances(points, point) <= DUPLICATE_TOLERANCE).any())

    def encode(self, setting: Mapping[str, Level]) -> Array:
        """Return the box point (dim,) of `setting`, which has a value for each factor."""
        return np.concatenate([factor.encode_value(setting[name]) for name, factor in self.factors.items()])

    def decode(self, point: Array) -> dict[str, Level]:
        """Return the valid setting nearest to the box `point` (dim,)."""
        coordinates = np.asarray(point).tolist()
        return {name: factor.decode_value(coordinates[axes]) for name, factor, axes in self._layout}

    def to_argument(self, point: Array) -> Array | dict[str, Level]:
        """Return the objective function's argument for `point`: a dict for named factors, else an array."""
        setting = self.decode(point)
        return setting if self.is_named else np.array(list(setting.values()))


def _reject_ambiguous_list(name: str, declaration: Any) -> None:
    if isinstance(declaration, list):
        range_hint = f"{tuple(declaration)!r} for a range, or " if len(declaration) == 2 else ""
        raise InputError(
            f"Factor {name!r}: a list could be a range or levels. "
            f"Write {range_hint}{{'values': {declaration!r}}} for levels."
        )
