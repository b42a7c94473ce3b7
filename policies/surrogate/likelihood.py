"""The Gaussian log marginal likelihood, its gradient, and resampling by it.

K = L Lᵀ is the covariance of n observations, and "whitened" means multiplied by L⁻¹. Log likelihoods omit
the constant -n/2 log(2π).
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular

from bbo_env.space import Array


def whiten_columns(covariance: Array, columns: Array) -> tuple[Array, Array]:
    """Return L⁻¹ `columns`, shape (n, k), and the Cholesky factor L of `covariance`, shape (n, n)."""
    cholesky = np.linalg.cholesky(covariance)
    return solve_triangular(cholesky, columns, lower=True), cholesky


def invert_covariance(covariance: Array) -> tuple[Array, Array]:
    """Return K⁻¹ and the Cholesky factor L of one `covariance`, each of shape (n, n)."""
    cholesky = lapack.dpotrf(covariance, lower=True)[0]
    inverse = lapack.dpotri(cholesky, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    return inverse, cholesky


def compute_half_log_determinant(cholesky: Array) -> Array:
    """Return log|K| / 2 = Σ log Lᵢᵢ, for Cholesky factors of shape (..., n, n)."""
    return np.log(cholesky.diagonal(0, -2, -1)).sum(axis=-1)


def compute_log_likelihood(squared_norm: Array | float, half_log_determinant: Array | float) -> Array:
    """Return -rᵀK⁻¹r / 2 - log|K| / 2.

    Args:
        squared_norm: rᵀK⁻¹r for the residual r. Adding the squared z-scores of normally distributed
            hyperparameters gives the log posterior density instead.
        half_log_determinant: log|K| / 2.
    """
    return np.subtract(-squared_norm / 2, half_log_determinant)


def compute_covariance_gradient(alpha: Array, inverse: Array) -> Array:
    """Return G = (alpha alphaᵀ - K⁻¹) / 2, flattened to (..., n²), so that d(log likelihood) = G · dK.

    Args:
        alpha: K⁻¹r for the residual r, shape (..., n).
        inverse: K⁻¹, shape (..., n, n).
    """
    return (alpha[..., :, None] * alpha[..., None, :] - inverse).reshape(*alpha.shape[:-1], -1) / 2


def estimate_output_scale(value_norm: Array, cross_product: Array, row_count: int) -> Array:
    """Return the scale s that maximises `compute_scaled_log_likelihood`.

    Args:
        value_norm: zᵀK⁻¹z for the values z.
        cross_product: zᵀK⁻¹m for the prior mean m.
        row_count: n.
    """
    # The positive root of  zᵀK⁻¹z s² - zᵀK⁻¹m s - (n - 1) = 0.
    discriminant = cross_product * cross_product + 4 * value_norm * (row_count - 1)
    return (cross_product + np.sqrt(discriminant)) / (2 * value_norm)


def compute_scaled_log_likelihood(
    scale: Array,
    whitened_values: Array,
    whitened_mean: Array,
    cholesky: Array,
    constant_variance: Array | float,
) -> Array:
    """Return the log marginal likelihood of the values z under the model s z ~ N(m, K).

    Args:
        scale: s, shape (models, warps).
        whitened_values: L⁻¹z, shape (models, warps, n).
        whitened_mean: L⁻¹m, shape (models, 1, n).
        cholesky: L, shape (models, n, n).
        constant_variance: The variance c of the constant term in K, a scalar or of shape (models, 1).

    Returns:
        Shape (models, warps).
    """
    # (n - 1) log s - |L⁻¹(s z - m)|² / 2 - log|K| / 2 + log(c) / 2
    # The constant term's prior stands in for a flat one: it takes one degree of freedom, and c is cancelled.
    row_count = whitened_values.shape[-1]
    residual = scale[..., None] * whitened_values - whitened_mean
    complexity = compute_half_log_determinant(cholesky)[:, None] - np.log(constant_variance) / 2
    return (row_count - 1) * np.log(scale) - np.vecdot(residual, residual) / 2 - complexity


def resample_systematically(cumulative_weights: Array, total_weight: float, count: int) -> NDArray[np.intp]:
    """Return the indices at `count` evenly spaced quantiles of a discrete distribution."""
    return np.searchsorted(cumulative_weights, total_weight * (np.arange(count) + 0.5) / count)
