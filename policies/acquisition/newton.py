"""Line-search candidates along Newton directions of a score, estimated by finite differences."""

from collections.abc import Callable

import numpy as np

from bbo_env.space import Array, Mask

type ScoreFunction = Callable[[Array], Array]  # points (n, dim) to scores (n,), which are maximised

_STEP_SIZES = np.array([0.05, 0.12, 0.25, 0.5, 0.75, 1, 1.5, 2.5])[:, None]
_HESSIAN_SPACING = 0.004  # of the finite differences
_DAMPING_VALUES = np.array([0.3, 3, 30])


def propose_diagonal_newton_steps(
    score: ScoreFunction, point: Array, point_score: float, active_axes: Mask, spacing: float
) -> Array:
    """Return candidates along the diagonal Newton direction and along the gradient, shape (n, dim).

    Args:
        score: The function to maximise.
        point: The starting point, shape (dim,).
        point_score: The score of `point`.
        active_axes: The axes that may change, shape (dim,).
        spacing: The step of the central differences.
    """
    basis = np.eye(len(point))[active_axes]
    forward, backward = score(point + spacing * np.vstack([basis, -basis])).reshape(2, -1)
    slope = (forward - backward) / 2
    curvature = np.abs(forward + backward - 2 * point_score) + 1e-12
    curvatures = [curvature, np.full(len(basis), curvature.mean())]
    newton_step, gradient_step = (spacing * slope / curvatures).clip(-0.5, 0.5) @ basis
    return point + np.vstack([_STEP_SIZES * newton_step, _STEP_SIZES * gradient_step])


def propose_newton_steps(score: ScoreFunction, point: Array, active_axes: Mask) -> Array:
    """Return candidates along damped Newton directions from the full Hessian, shape (n, dim).

    The mixed derivatives let a step follow a constraint boundary. An axis is held fixed where `point` is at a
    bound and the gradient points outwards.

    Args:
        score: The function to maximise.
        point: The starting point, shape (dim,).
        active_axes: The axes that may change, shape (dim,).
    """
    basis = np.eye(len(point))[active_axes]
    rows, columns = np.triu_indices(len(basis), 1)
    stencil = np.vstack(
        [0 * point, basis, -basis, basis[rows] + basis[columns], -basis[rows] - basis[columns]]
    )
    values = score(point + _HESSIAN_SPACING * stencil)
    forward, backward, pairs = np.split(values[1:] - values[0], [len(basis), 2 * len(basis)])
    gradient = (forward - backward) / (2 * _HESSIAN_SPACING)
    diagonal = forward + backward
    differences = np.diag(diagonal)  # only the lower triangle is filled, which `eigh` reads
    differences[columns, rows] = (pairs.reshape(2, -1).sum(axis=0) - diagonal[rows] - diagonal[columns]) / 2
    is_free = ~((np.abs(point[active_axes]) > 0.999) & (gradient * point[active_axes] > 0))
    hessian = np.nan_to_num(differences[is_free][:, is_free]) / _HESSIAN_SPACING**2
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    coefficients = gradient[is_free] @ eigenvectors / (np.abs(eigenvalues) + _DAMPING_VALUES[:, None])
    steps = coefficients @ eigenvectors.T @ basis[is_free]
    return point + np.vstack([_STEP_SIZES[1:] * step for step in steps])
