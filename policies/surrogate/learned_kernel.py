"""A kernel whose hyperparameters are fitted to many rows, for transfer learning and for block effects.

    k(u, v) = Σⱼ [aⱼ RQ_broad(uⱼ, vⱼ) + bⱼ RQ_fine(uⱼ, vⱼ)] + c Matern(Σⱼ gⱼ (uⱼ - vⱼ)²)

RQ is the rational-quadratic kernel, and j indexes the factors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

from bbo_env.policies.surrogate.config import LearnedKernelConfig, LogNormalPrior
from bbo_env.policies.surrogate.kernels import compute_matern52, compute_pairwise_terms
from bbo_env.policies.surrogate.likelihood import (
    compute_covariance_gradient,
    compute_half_log_determinant,
    compute_log_likelihood,
    invert_covariance,
)
from bbo_env.space import Array, Mask

_MAX_EVALUATIONS = 14  # of the likelihood, in one fit
_MAX_Z_SCORE = 4  # of a log hyperparameter under its prior
_RELATIVE_JITTER = 1e-7
_CHUNK_SIZE = 20_000  # pairs * factors, so that the pairwise terms fit in the CPU cache


class CovarianceComponent(NamedTuple):
    """An additional covariance between the rows: `matrix`, shape (n, n), times a fitted variance."""

    matrix: Array
    variance_prior: LogNormalPrior


class _PairwiseTerms(NamedTuple):
    correlations: Array  # broad and then fine, shape (2 dim, pairs)
    squared_distances: Array  # shape (dim, pairs)


def _compute_terms(x1: Array, x2: Array, is_categorical: Mask, config: LearnedKernelConfig) -> _PairwiseTerms:
    dim = len(is_categorical)
    terms = compute_pairwise_terms(
        x1, x2, is_categorical, (config.long_range_length, config.short_range_length)
    )
    terms = terms.reshape(3 * dim, -1)
    return _PairwiseTerms(correlations=terms[: 2 * dim], squared_distances=terms[2 * dim :])


@dataclass(frozen=True)
class LearnedKernel:
    """The module's kernel with fixed hyperparameters.

    Attributes:
        is_categorical: Shape (dim,).
        additive_variances: a and then b, shape (2 dim,).
        inverse_squared_lengths: g, shape (dim,).
        matern_variance: c.
        config: Supplies the length scales of the rational-quadratic kernels.
    """

    is_categorical: Mask
    additive_variances: Array
    inverse_squared_lengths: Array
    matern_variance: float
    config: LearnedKernelConfig

    @classmethod
    def from_prior_medians(cls, is_categorical: Mask, config: LearnedKernelConfig) -> Self:
        """Return the kernel with every hyperparameter at its prior median."""
        dim = len(is_categorical)
        return cls(
            is_categorical,
            np.repeat([config.long_range_variance.median, config.short_range_variance.median], dim) / dim,
            np.full(dim, config.inverse_squared_length.median / dim),
            config.matern_variance.median,
            config,
        )

    @property
    def variance(self) -> float:
        """k(u, u), which is the same at every point."""
        return self.additive_variances.sum() + self.matern_variance

    def compute_covariance(self, x1: Array, x2: Array) -> Array:
        """Return the covariance matrix, shape (n, m), of points of shapes (n, dim) and (m, dim)."""
        covariances = [
            self.evaluate_terms(_compute_terms(chunk, x2, self.is_categorical, self.config))[0]
            for chunk in np.array_split(x1, 1 + x1.size * len(x2) // _CHUNK_SIZE)
        ]
        return np.concatenate(covariances).reshape(len(x1), len(x2))

    def evaluate_terms(self, terms: _PairwiseTerms) -> tuple[Array, Array, Array]:
        """Return the covariance, the Matern correlation and its derivative, each of shape (pairs,)."""
        matern, derivative = compute_matern52(self.inverse_squared_lengths @ terms.squared_distances)
        return (
            self.additive_variances @ terms.correlations + self.matern_variance * matern,
            matern,
            derivative,
        )


class KernelFit(NamedTuple):
    """The result of `fit_kernel`.

    Attributes:
        kernel: The kernel at the maximum a posteriori hyperparameters.
        task_specific_fraction: The fraction of the kernel's variance that tasks do not share.
        component_variances: The variance of each `CovarianceComponent`.
        log_posterior: The log marginal likelihood plus the log prior density, up to a constant.
        z_scores: All log hyperparameters, in prior standard deviations from their prior means.
    """

    kernel: LearnedKernel
    task_specific_fraction: float
    component_variances: Array
    log_posterior: float
    z_scores: Array


class _HyperparameterVector:
    """The layout and the log-normal prior of the vector that `fit_kernel` optimises."""

    def __init__(
        self, is_categorical: Mask, components: Sequence[CovarianceComponent], config: LearnedKernelConfig
    ) -> None:
        self._is_categorical, self._config = is_categorical, config
        dim = len(is_categorical)
        self.additive_variances = slice(0, 2 * dim)
        self.inverse_squared_lengths = slice(2 * dim, 3 * dim)
        self.matern_variance = 3 * dim
        self.task_specific_odds = 3 * dim + 1
        self.component_variances = slice(3 * dim + 2, None)

        priors = [
            LogNormalPrior(prior.median / dim, prior.log_sd)
            for prior in (
                config.long_range_variance,
                config.short_range_variance,
                config.inverse_squared_length,
            )
            for _ in range(dim)
        ]
        priors += [config.matern_variance, config.task_specific_odds]
        priors += [component.variance_prior for component in components]
        self.log_medians = np.log([prior.median for prior in priors])
        self.log_sds = np.array([prior.log_sd for prior in priors])

    def compute_values(self, z_scores: Array) -> Array:
        """Return the hyperparameters whose logarithms have `z_scores` under the prior."""
        return np.exp(self.log_medians + self.log_sds * z_scores)

    def unpack_values(self, values: Array) -> tuple[LearnedKernel, float, Array]:
        """Return the kernel, the task-specific fraction and the component variances."""
        kernel = LearnedKernel(
            self._is_categorical,
            values[self.additive_variances],
            values[self.inverse_squared_lengths],
            values[self.matern_variance],
            self._config,
        )
        odds = values[self.task_specific_odds]
        return kernel, odds / (1 + odds), values[self.component_variances]


def fit_kernel(
    x: Array,
    y: Array,
    is_categorical: Mask,
    components: Sequence[CovarianceComponent],
    config: LearnedKernelConfig,
    *,
    is_same_task: Mask | bool = True,
    known_noise_variance: Array | float = 0.0,
    initial_fit: KernelFit | None = None,
) -> KernelFit:
    """Find the maximum a posteriori hyperparameters by L-BFGS-B.

    Args:
        x: Points, shape (n, dim).
        y: Standardised values, shape (n,).
        is_categorical: Shape (dim,).
        components: Further covariances, such as noise, whose variances are fitted too.
        is_same_task: Shape (n, n). Rows of different tasks share only a fraction of the kernel.
        known_noise_variance: Added to the diagonal without being fitted; a scalar or of shape (n,).
        initial_fit: The starting point. By default it is the prior median.
    """
    row_count = len(x)
    vector = _HyperparameterVector(is_categorical, components, config)
    terms = _compute_terms(x, x, is_categorical, config)
    component_matrices = np.array([component.matrix.ravel() for component in components])
    is_cross_task = 1.0 - np.ravel(is_same_task)

    def compute_loss_and_gradient(z_scores: Array) -> tuple[float, Array]:
        # K = k ∘ (1 - fraction * [different tasks]) + Σ variance * component + known noise
        values = vector.compute_values(z_scores)
        kernel, specific_fraction, component_variances = vector.unpack_values(values)
        within_task, matern, matern_derivative = kernel.evaluate_terms(terms)
        task_correlation = 1 - specific_fraction * is_cross_task
        covariance = within_task * task_correlation + component_variances @ component_matrices
        covariance = covariance.reshape(row_count, row_count)
        covariance.flat[:: row_count + 1] += known_noise_variance + _RELATIVE_JITTER * covariance.diagonal()
        inverse, cholesky = invert_covariance(covariance)
        alpha = inverse @ y
        log_posterior = compute_log_likelihood(
            y @ alpha + z_scores @ z_scores, compute_half_log_determinant(cholesky)
        )

        d_covariance = compute_covariance_gradient(alpha, inverse)
        d_kernel = d_covariance * task_correlation
        gradient = np.empty(len(values))
        gradient[vector.additive_variances] = terms.correlations @ d_kernel
        gradient[vector.inverse_squared_lengths] = (
            terms.squared_distances @ (d_kernel * matern_derivative) * kernel.matern_variance
        )
        gradient[vector.matern_variance] = d_kernel @ matern
        gradient[vector.task_specific_odds] = (
            -np.sum(d_covariance * within_task * is_cross_task) * (1 - specific_fraction) ** 2
        )
        gradient[vector.component_variances] = component_matrices @ d_covariance
        return -float(log_posterior), z_scores - gradient * values * vector.log_sds

    initial_z_scores = initial_fit.z_scores if initial_fit else np.zeros(len(vector.log_sds))
    result = minimize(
        compute_loss_and_gradient,
        initial_z_scores,
        jac=True,
        bounds=[(-_MAX_Z_SCORE, _MAX_Z_SCORE)] * len(initial_z_scores),
        options={"maxfun": _MAX_EVALUATIONS, "maxiter": _MAX_EVALUATIONS},
    )
    return KernelFit(*vector.unpack_values(vector.compute_values(result.x)), -result.fun, result.x)
