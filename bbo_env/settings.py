"""Validation of points, named settings and actions, and their conversion to box coordinates."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.space import Array, Level, Space
from bbo_env.space.grid import snap_to_levels

Setting = dict[str, Level]


def validate_point(action: Any, dim: int) -> Array:
    """Return `action` as a float64 array. Raise `ValueError` unless it is finite and has shape (dim,)."""
    x = np.asarray(action, dtype=np.float64)
    if x.shape != (dim,):
        raise ValueError(f"A point needs {dim} numbers: got shape {x.shape}.")
    if not all(map(math.isfinite, x.tolist())):  # faster than numpy on small arrays
        raise ValueError(f"A point must be finite: got {x.tolist()}.")
    return x


def validate_setting(space: Space, setting: Any) -> Setting:
    """Validate a mapping or a sequence of values, and return it as a dict in the order of the factors.

    A mapping may omit pinned factors.

    Raises:
        InputError: If a factor is missing or unknown, or a value is out of bounds.
    """
    factors = space.factors
    if not hasattr(setting, "keys"):
        setting = dict(zip(factors, validate_point(setting, len(factors)).tolist(), strict=True))
    pinned = {name: factors[name].decode_value(space.upper[space.axes[name]]) for name in space.pinned_names}
    values = pinned | dict(setting)
    if set(values) != set(factors):
        raise InputError(f"A setting needs the factors {list(factors)}, got {list(dict(setting))}.")
    for name, factor in factors.items():
        low, high = factor.bounds
        value = values[name]
        if factor.is_categorical:
            values[name] = factor.decode_value(factor.encode_value(value))
        elif not (isinstance(value, Real) and low <= float(value) <= high):
            raise InputError(f"{name} = {value!r} is outside its bounds, {low:g} to {high:g}.")
    return {name: values[name] for name in factors}


def encode_setting(space: Space, setting: Setting) -> Array:
    """Return the point of `setting`, shape (dim,). Values within rounding error of a level snap to it."""
    return snap_to_levels(space, space.encode(setting))


def read_point(space: Space, action: Any) -> Array:
    """Return the point (dim,) for `action`, a point or a named setting. Raise `ValueError` if invalid."""
    if type(action) is not np.ndarray and isinstance(action, Mapping):
        return encode_setting(space, validate_setting(space, action))
    return validate_point(action, space.dim)


def read_batch(space: Space, action: Any, batch_size: int) -> Array:
    """Return the points (batch_size, dim) for `action`, a sequence of points or of named settings."""
    if isinstance(action, list | tuple) and any(isinstance(item, Mapping) for item in action):
        action = [read_point(space, item) for item in action]
    points = None if isinstance(action, Mapping) else np.asarray(action, dtype=np.float64)
    if points is None or points.shape != (batch_size, space.dim):
        raise ValueError(
            f"With batch_size={batch_size}, an action has shape ({batch_size}, {space.dim}) or is a list of "
            f"{batch_size} settings: got {'one setting' if points is None else f'shape {points.shape}'}."
        )
    if not np.isfinite(points).all():
        raise ValueError(f"A batch must be finite: got {points.tolist()}.")
    return points
