"""Batched fits of warp(y) = constant + m(u) + GP(u), where m is the power-quadratic mean function.

The extra entry of `theta` is the constant.
"""

import numpy as np
from numpy.typing import NDArray

from bbo_env.policies.surrogate.config import DEFAULT_SURROGATE_CONFIG, QuadraticGPConfig
from bbo_env.policies.surrogate.kernels import (
    compute_matern52,
    compute_rational_quadratic,
    compute_squared_differences,
)
from bbo_env.policies.surrogate.likelihood import compute_log_likelihood
from bbo_env.policies.surrogate.output_transforms import OutputWarps
from bbo_env.policies.surrogate.quadratic_gp.gauss_newton import LinearizedQuadratic, QuadraticParameters
from bbo_env.policies.surrogate.quadratic_gp.mean_function import Tangent, compute_tangent, get_theta_indices
from bbo_env.space import Array, Mask

# Columns of `QuadraticFitBatch.variances`: the log scales, the shear, each categorical factor, the smooth
# residual, the fine residual and the noise.
LOG_SCALE_VARIANCE = 0
SHEAR_VARIANCE = 1
CATEGORICAL_VARIANCES = slice(2, -3)
RESIDUAL_VARIANCES = slice(2, -1)
NOISE_VARIANCE = -1
RESIDUAL_AND_NOISE_VARIANCES = slice(2, None)

_RELATIVE_JITTER = 1e-10
_MAX_CENTRE_STEP = 0.4
_MAX_LOG_PARAMETER_STEP = 0.7
_MAX_LOG_VARIANCE_STEP = 1.5


def compute_residual_kernels(x1: Array, x2: Array, is_categorical: Mask, config: QuadraticGPConfig) -> Array:
    """Return the residual GP's kernels between points (n, dim) and (m, dim), shape (kernels, n m).

    Each categorical factor has one kernel, for a per-level intercept and slope. The smooth and the fine
    kernel over the numeric factors follow.
    """
    squares = compute_squared_differences(x1, x2).reshape(x1.shape[1], -1)
    numeric_weights = ~is_categorical / (~is_categorical).sum()
    categorical = [
        (level_distances == 0) * (1 + (x1 * numeric_weights @ x2.T).ravel())
        for level_distances in squares[is_categorical]
    ]
    smooth, _ = compute_matern52(numeric_weights @ squares / config.smooth_length**2)
    fine = numeric_weights @ compute_rational_quadratic(squares, config.short_range_length)
    return np.array([*categorical, smooth, fine])


class QuadraticFitBatch:
    """One fit for each pair of a warp and a shape prior. Alternate `update_linearization` and `step`.

    Args:
        x: The observed points, shape (n, dim), in normalised coordinates.
        is_categorical: Shape (dim,). Only the numeric factors enter the mean function.
        warps: The warped observations at `x`.

    Attributes:
        theta: Shape (fits, 2 numeric factors + 3).
        shear: Shape (fits, numeric factors, numeric factors).
        warp_indices: Shape (fits,).
        variances: The variance hyperparameters; the module's constants name the columns.
        linearization: The mean functions, linearised at `x`.
        inverse_covariance: The covariance of the observations, shape (fits, n, n).
    """

    def __init__(
        self,
        x: Array,
        is_categorical: Mask,
        warps: OutputWarps,
        config: QuadraticGPConfig = DEFAULT_SURROGATE_CONFIG.quadratic_gp,
    ) -> None:
        self._x = x[:, ~is_categorical]
        self._warps = warps
        self._config = config
        dim = self._x.shape[1]
        self._indices = indices = get_theta_indices(dim)
        residual_kernels = compute_residual_kernels(x, x, is_categorical, config)
        self._kernels = np.vstack([residual_kernels, np.eye(len(x)).ravel()])

        shape_count = len(config.shape_priors)
        fit_count = len(warps.values) * shape_count
        self.warp_indices, shape_indices = np.divmod(np.arange(fit_count), shape_count)
        log_scale_sds, shear_sds = np.array(config.shape_priors)[shape_indices].T[..., None]
        residual_variances = [config.categorical_variance] * is_categorical.sum()
        residual_variances += [config.smooth_variance, config.short_range_variance, config.noise_variance]
        self._log_variance_prior_mean = np.log(
            np.hstack([log_scale_sds**2, shear_sds**2 / dim, np.tile(residual_variances, (fit_count, 1))])
        )
        self._log_variance_prior_variance = np.repeat(
            [config.shape_log_variance_sd**2, config.residual_log_variance_sd**2],
            [2, len(residual_variances)],
        )
        self._log_variances = self._log_variance_prior_mean

        # `update_linearization` overwrites the entries of the log scales.
        theta_sds = [config.centre_sd] * 2 * dim
        theta_sds += [config.log_common_scale_sd, config.log_power_sd, config.constant_sd]
        self._theta_prior_variance = np.tile(theta_sds, (fit_count, 1)) ** 2
        # The prior mean is an isotropic quadratic in the unwarped outcome.
        warp_sds = warps.sds[self.warp_indices, None]
        self._theta_prior_mean = np.zeros_like(self._theta_prior_variance)
        self._theta_prior_mean[:, indices.log_common_scale] = np.log(warp_sds * np.sqrt(4 / dim))
        self._theta_prior_mean[:, indices.log_power] = -np.log(warp_sds)
        self._initialize_parameters(log_scale_sds > 1, initial_shear=shear_sds * (shear_sds > 1))

    def _initialize_parameters(self, has_unequal_axes: Mask, initial_shear: Array) -> None:
        """Initialise from a ridge regression: the centre lies downhill, and a valley is normal to the slope.

        Args:
            has_unequal_axes: Which fits derive their log scales from the slope, shape (fits, 1).
            initial_shear: The magnitude of the shear along the slope, or 0, shape (fits, 1).
        """
        x, targets, indices = self._x, self._warps.values[self.warp_indices], self._indices
        dim, centred = x.shape[1], x - x.mean(axis=0)
        slope = np.linalg.solve(centred.T @ centred + 0.01 * np.eye(dim), centred.T @ targets.T).T
        slope /= np.linalg.norm(slope, axis=1, keepdims=True) + 1e-12
        log_slope = np.log(np.abs(slope) + 0.02)
        best_point = x[targets[0].argmin()]
        self.theta = theta = self._theta_prior_mean.copy()
        theta[:, indices.centre] = 0.7 * best_point - 0.15 * np.sqrt(dim) * slope * (initial_shear == 0)
        theta[:, indices.log_scales] = (
            has_unequal_axes * (log_slope - log_slope.mean(axis=1, keepdims=True)) / 2
        )
        theta[:, indices.log_common_scale] -= np.log1p(initial_shear**2 / dim) / 2
        self.shear = initial_shear[..., None] * slope[:, :, None] * slope[:, None]
        theta[:, indices.extra] = (targets - self.compute_tangent(x).value).mean(axis=1, keepdims=True)

    def compute_tangent(self, points: Array) -> Tangent:
        """Return the expansion of constant + m(u) at `points`, shape (m, numeric factors)."""
        tangent = compute_tangent(self.theta, self.shear, points, np.ones((len(self.theta), len(points))))
        return tangent._replace(value=tangent.value + self.theta[:, self._indices.extra])

    def linearize_at(self, points: Array) -> LinearizedQuadratic:
        """Return the mean functions as Gaussian processes at `points`, shape (m, numeric factors)."""
        shear_variance = self.variances[:, SHEAR_VARIANCE, None, None]
        return LinearizedQuadratic(self.compute_tangent(points), self._theta_prior_variance, shear_variance)

    def update_linearization(self, extra_noise_variance: float = 0.0) -> None:
        """Linearise at the current parameters. `extra_noise_variance` keeps early steps from overfitting."""
        self.variances = variances = np.exp(self._log_variances)
        self._theta_prior_variance[:, self._indices.log_scales] = variances[:, LOG_SCALE_VARIANCE, None]
        self.linearization = linearization = self.linearize_at(self._x)
        self._covariance, self._shear_covariance = linearization.compute_covariances(linearization.tangent)
        self._covariance += self._shear_covariance
        flat_covariance = self._covariance.reshape(len(variances), -1)
        flat_covariance += variances[:, RESIDUAL_AND_NOISE_VARIANCES] @ self._kernels
        diagonal = flat_covariance[:, :: len(self._x) + 1]
        diagonal += extra_noise_variance + _RELATIVE_JITTER * diagonal
        self._prior_mean = QuadraticParameters(self._theta_prior_mean, 0 * self.shear)
        self._residual = linearization.compute_residual(
            self._warps.values[self.warp_indices],
            QuadraticParameters(self.theta, self.shear),
            self._prior_mean,
        )
        self.inverse_covariance = np.linalg.inv(self._covariance)

    def compute_log_likelihoods(self) -> Array:
        """Return each linearised fit's log marginal likelihood plus the log prior of its variances."""
        squared_norm = np.vecdot(self._residual, np.matvec(self.inverse_covariance, self._residual))
        deviations = self._log_variances - self._log_variance_prior_mean
        squared_norm += (deviations**2 / self._log_variance_prior_variance).sum(axis=1)
        log_likelihoods = compute_log_likelihood(squared_norm, np.linalg.slogdet(self._covariance)[1] / 2)
        return self._warps.log_jacobian[self.warp_indices] + log_likelihoods

    def step(self, step_size: float) -> None:
        """Take one Gauss-Newton step, damped by `step_size` in (0, 1], and update the variances."""
        indices, jacobian = self._indices, self.linearization.tangent.jacobian
        solved_jacobian = self.inverse_covariance @ jacobian
        # diag(Σ Jᵀ K⁻¹ J): how far the data determine each parameter, from 0 to 1.
        effective_dof = np.vecdot(solved_jacobian.mT, jacobian.mT) * self._theta_prior_variance
        correction = self._compute_centre_correction(effective_dof[:, indices.centre].sum(axis=1))
        alpha = np.matvec(self.inverse_covariance, self._residual)
        alpha -= np.matvec(solved_jacobian[..., indices.centre], correction)
        mode = self.linearization.compute_mode(alpha, self._prior_mean)
        mode.theta[:, indices.centre] += correction
        self._update_variances(alpha, mode, effective_dof[:, indices.log_scales].sum(axis=1))

        change = np.abs(mode.theta - self.theta)
        log_parameters = slice(indices.log_scales.start, indices.log_power.stop)
        relative_length = np.maximum(
            change[:, indices.centre].max(axis=1) / _MAX_CENTRE_STEP,
            change[:, log_parameters].max(axis=1) / _MAX_LOG_PARAMETER_STEP,
        )
        step_sizes = step_size / np.maximum(relative_length, 1)[:, None]
        self.theta, self.shear = QuadraticParameters(self.theta, self.shear).move_towards(mode, step_sizes)

    def _compute_centre_correction(self, centre_dof: Array) -> Array:
        """Return a shift away from the data's centroid, as the mode lies closer to it than the mean does."""
        offset = self.theta[:, self._indices.centre] - self._x.mean(axis=0)
        explained_variance = self._config.centre_sd**2 * centre_dof
        ratio = explained_variance / (np.vecdot(offset, offset) + 0.05 * explained_variance + 1e-12)
        return self._config.centre_correction * offset * ratio[:, None]

    def _update_variances(self, alpha: Array, mode: QuadraticParameters, log_scale_dof: Array) -> None:
        """Take one step towards MacKay's fixed point, where each term's squared norm equals its dof."""
        variances, fit_count = self.variances, len(alpha)
        kernel_variances = variances[:, RESIDUAL_AND_NOISE_VARIANCES]
        log_scales = mode.theta[:, self._indices.log_scales]
        flat_inverse = self.inverse_covariance.reshape(fit_count, -1)
        alpha_products = (alpha[:, None] * alpha[..., None]).reshape(fit_count, -1)

        squared_norms, dof = np.empty((2, *variances.shape))
        squared_norms[:, LOG_SCALE_VARIANCE] = (
            np.vecdot(log_scales, log_scales) / variances[:, LOG_SCALE_VARIANCE]
        )
        squared_norms[:, SHEAR_VARIANCE] = (
            np.square(mode.shear).sum(axis=(1, 2)) / variances[:, SHEAR_VARIANCE]
        )
        squared_norms[:, RESIDUAL_AND_NOISE_VARIANCES] = alpha_products @ self._kernels.T * kernel_variances
        dof[:, LOG_SCALE_VARIANCE] = log_scale_dof
        dof[:, SHEAR_VARIANCE] = np.vecdot(flat_inverse, self._shear_covariance.reshape(fit_count, -1))
        dof[:, RESIDUAL_AND_NOISE_VARIANCES] = flat_inverse @ self._kernels.T * kernel_variances

        # Twice the log posterior's gradient in the log variances, and an approximation of its curvature.
        deviations = self._log_variances - self._log_variance_prior_mean
        gradient = squared_norms - dof - 2 * deviations / self._log_variance_prior_variance
        curvature = 0.7 * np.maximum(squared_norms, dof) + 2 / self._log_variance_prior_variance
        newton_step = (gradient / curvature).clip(-_MAX_LOG_VARIANCE_STEP, _MAX_LOG_VARIANCE_STEP)
        self._log_variances = self._log_variances + newton_step

    def select_fits(self, fit_indices: NDArray[np.intp]) -> None:
        """Discard all fits except `fit_indices`. Call `update_linearization` afterwards."""
        self.warp_indices = self.warp_indices[fit_indices]
        self.theta = self.theta[fit_indices]
        self.shear = self.shear[fit_indices]
        self._theta_prior_mean = self._theta_prior_mean[fit_indices]
        self._theta_prior_variance = self._theta_prior_variance[fit_indices]
        self._log_variances = self._log_variances[fit_indices]
        self._log_variance_prior_mean = self._log_variance_prior_mean[fit_indices]
