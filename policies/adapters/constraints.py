"""Constraint values of other libraries, which may be infinite, as the finite values that policies need."""

import numpy as np

from bbo_env.space import Array


def clip_infinite_constraints(values: Array) -> Array:
    """Replace each infinity in `values` (n, constraints) by its column's largest finite magnitude, or by 1.

    The sign, and so feasibility, is preserved. NaN stays NaN.
    """
    magnitude = np.abs(values).max(axis=0, where=np.isfinite(values), initial=0.0)
    bound = np.where(magnitude > 0, magnitude, 1.0)
    return np.clip(values, -bound, bound)
