"""The power-quadratic mean function and its derivatives, in NumPy or PyTorch.

    m(u) = p log(1 + |(I + W) diag(exp(s + s₀)) (u - c)|²)

The vector `theta` holds c, s, s₀, log p and one parameter that the caller defines; see `ThetaIndices`. The
shear W is stored separately: its dim² derivatives are outer products, which are never formed. Leading axes
are batch axes.
"""

from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from bbo_env.space import Array


class ThetaIndices(NamedTuple):
    """Slices of the last axis of `theta`. The last three have length 1."""

    centre: slice  # c
    log_scales: slice  # s
    log_common_scale: slice  # s₀
    log_power: slice  # log p
    extra: slice


@cache
def get_theta_indices(dim: int) -> ThetaIndices:
    """Return the layout of `theta` for `dim` numeric factors."""
    return ThetaIndices(slice(0, dim), slice(dim, -3), slice(-3, -2), slice(-2, -1), slice(-1, None))


class Tangent(NamedTuple):
    """The mean function's first-order expansion at n points.

    Its derivative with respect to W is the outer product of `sheared_gradient` and `scaled_offset`.

    Attributes:
        value: m(u), shape (..., n).
        jacobian: dm / dtheta, shape (..., n, 2 dim + 3).
        sheared_gradient: dm / dv for v = (I + W) `scaled_offset`, shape (..., n, dim).
        scaled_offset: diag(exp(s + s₀)) (u - c), shape (..., n, dim).
    """

    value: Array
    jacobian: Array
    sheared_gradient: Array
    scaled_offset: Array


def compute_tangent(
    theta: Array, shear: Array, points: Array, extra_derivative: Array, xp: ModuleType = np
) -> Tangent:
    """Evaluate the mean function and its derivatives.

    Args:
        theta: Shape (..., 2 dim + 3).
        shear: W, shape (..., dim, dim).
        points: Shape (..., n, dim).
        extra_derivative: The derivative with respect to the caller's parameter, shape (..., n).
        xp: The array module, `numpy` or `torch`.
    """
    dim = points.shape[-1]
    indices, theta = get_theta_indices(dim), theta[..., None, :]
    scales = xp.exp(theta[..., indices.log_scales] + theta[..., indices.log_common_scale])
    power = xp.exp(theta[..., indices.log_power])
    scaled_offset = (points - theta[..., indices.centre]) * scales
    shear_matrix = shear + xp.eye(dim)
    sheared_offset = scaled_offset @ shear_matrix.mT
    quadratic = 1 + xp.linalg.vecdot(sheared_offset, sheared_offset)[..., None]
    sheared_gradient = sheared_offset * (2 * power / quadratic)
    offset_gradient = sheared_gradient @ shear_matrix
    value = power * xp.log(quadratic)
    d_log_scales = offset_gradient * scaled_offset
    derivatives = [
        offset_gradient * -scales,  # centre
        d_log_scales,
        d_log_scales.sum(-1)[..., None],  # log common scale
        value,  # log power
        extra_derivative[..., None],
    ]
    return Tangent(value[..., 0], xp.concatenate(derivatives, -1), sheared_gradient, scaled_offset)
