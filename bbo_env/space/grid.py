"""The grid of discrete levels in the box: enumeration, snapping and grouping of equal points."""

import math

import numpy as np
from numpy.typing import NDArray

from bbo_env.space import Array, Factor, Space


def snap_to_levels(space: Space, points: Array) -> Array:
    """Snap coordinates that differ from a level only by rounding error, so equal settings compare equal."""
    if space.is_continuous:
        return points
    snapped = space.snap(points)
    return np.where(np.abs(snapped - points) <= 1e-12 * space.span, snapped, points)


def enumerate_grid(space: Space, max_coordinates: int) -> Array | None:
    """Return all valid points (n, dim); None if a factor is continuous or n * dim > `max_coordinates`."""
    factors = list(space.factors.values())
    if any(factor.kind == "real" and not factor.is_pinned for factor in factors):
        return None
    level_counts = [len(factor.values) if factor.values else factor.step_count + 1 for factor in factors]
    if math.prod(level_counts) * space.dim > max_coordinates:
        return None
    level_indices = np.unravel_index(np.arange(math.prod(level_counts)), level_counts)
    blocks = [_encode_levels(factor)[indices] for factor, indices in zip(factors, level_indices, strict=True)]
    return np.hstack(blocks)


def factorize_rows(x: Array | NDArray[np.intp]) -> NDArray[np.intp]:
    """Return an integer code for each row of `x`: from 0, in lexicographic order, equal for equal rows."""
    codes = np.zeros(len(x), dtype=np.intp)
    for column in x.T:
        if codes.max(initial=0) >= len(x) - 1:  # all rows are already distinct
            break
        levels, ranks = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(levels) + ranks, return_inverse=True)[1]
    return codes


def _encode_levels(factor: Factor) -> Array:
    """Return the box coordinates (levels, width) of all levels of `factor`."""
    if factor.values:
        return np.array([factor.encode_value(level) for level in factor.values])
    return factor.to_box(factor.compute_step_value(np.arange(factor.step_count + 1)))[:, None]
