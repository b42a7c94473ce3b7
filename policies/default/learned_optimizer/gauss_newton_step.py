"""One Gauss-Newton step of the quadratic models, under hyperparameters that the network outputs."""

from typing import NamedTuple

from bbo_env.policies.default.learned_optimizer.backend import (
    Backend,
    Tensor,
    average_last_axis,
    get_diagonal,
    normalize_vectors,
    sum_last_axis,
    sum_products,
)
from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures
from bbo_env.policies.surrogate.quadratic_gp.gauss_newton import LinearizedQuadratic, QuadraticParameters
from bbo_env.policies.surrogate.quadratic_gp.mean_function import Tangent, compute_tangent

_CONSTANT_VARIANCE = 3.0  # prior variance of the constant term, relative to that of the warped values
_JITTER = 2e-5  # sufficient for single precision, which training uses
# Approximate bounds on the change in one step.
_MAX_CENTER_STEP = 0.5
_MAX_LOG_PARAMETER_STEP = 0.9


class StepHyperparameters(NamedTuple):
    """The outputs of the layer "priors", each of shape (B, K, 1). The first nine are logs of deviations."""

    center_std: Tensor
    axis_scale_std: Tensor
    common_scale_std: Tensor
    power_std: Tensor
    warp_offset_std: Tensor
    shear_std: Tensor
    smooth_kernel_std: Tensor
    short_range_kernel_std: Tensor
    noise_std: Tensor
    # The prior mean.
    previous_center_weight: Tensor
    best_point_weight: Tensor
    axis_scale_weight: Tensor
    log_common_scale: Tensor
    log_power: Tensor
    log_warp_offset: Tensor
    shear_weight: Tensor
    # The smooth kernel, and the coefficients of the log noise variance.
    log_inverse_squared_lengthscale: Tensor
    noise_value_slope: Tensor
    noise_distance_slope: Tensor
    noise_best_point_offset: Tensor
    step_size_logit: Tensor


class GaussNewtonStep:
    """A damped Gauss-Newton step, with the intermediate results of the linearised GP.

    Args:
        backend: The array operations.
        history: The results.
        previous_parameters: The linearisation point.
        network_output: The fields of `StepHyperparameters`, shape (B, K, 21).

    Attributes:
        parameters: The models after the step.
        value_variance: The variance of the warped values, shape (B, K, 1).
        residual: The centred warped values less the linearised prior mean, shape (B, K, n).
        precision: The inverse covariance of the warped values, shape (B, K, n, n).
        alpha: `precision` times `residual`, shape (B, K, n).
        gain: `precision` times the covariance of the values with `theta`, shape (B, K, n, 2D + 3).
        mode_offset: The posterior mode of `theta` less its prior mean, shape (B, K, 2D + 3).
        gradient_moments: The second moments of the unit gradients at the points, shape (B, K, D, D).
        step_length: The length of the undamped step, relative to its bounds, shape (B, K, 1).
    """

    def __init__(
        self,
        backend: Backend,
        history: HistoryFeatures,
        previous_parameters: QuadraticParameters,
        network_output: Tensor,
    ) -> None:
        xp, detach = backend.xp, backend.stop_gradient
        theta, shear = previous_parameters
        self.backend = backend
        self.history = history
        self.previous_parameters = previous_parameters
        self._hyperparameters = StepHyperparameters(*xp.moveaxis(network_output[..., None], -2, 0))
        shifted_gaps = 1 + history.gaps[:, None] * xp.exp(-theta[..., -1:])
        self._warped_values = xp.log(shifted_gaps)
        self.tangent = compute_tangent(theta, shear, history.x[:, None], 1 - 1 / shifted_gaps, xp)
        centered_values = detach(self._warped_values) - average_last_axis(detach(self._warped_values))
        self.value_variance = average_last_axis(centered_values * centered_values) + 1e-6

        prior_mean = self._compute_prior_mean()
        variances = xp.exp(2 * network_output[..., :9].clip(-8, 3))
        ones = xp.ones(shear.shape[-1])
        self.prior_variance = backend.concatenate(
            variances[..., :1] * ones, variances[..., 1:2] * ones, variances[..., 2:5]
        )
        self._linearized = LinearizedQuadratic(
            self.tangent, self.prior_variance, variances[..., 5:6, None] / len(ones)
        )
        residual = self._linearized.compute_residual(self._warped_values, previous_parameters, prior_mean)
        self.residual = residual - average_last_axis(residual)
        covariance = self._build_covariance(variances, centered_values)
        self.precision, self._cholesky_diagonal, self.alpha = backend.solve_covariance(
            covariance, self.residual
        )
        self.gain = self.precision @ detach(self._linearized.weighted_jacobian)
        mode = self._linearized.compute_mode(self.alpha, prior_mean)
        self.mode_offset = mode.theta - prior_mean.theta
        self.parameters = self._take_damped_step(mode)

    def compute_relative_log_likelihood(self) -> Tensor:
        """Return the arcsinh of each model's log marginal likelihood less the highest, shape (B, K, 1)."""
        xp, detach = self.backend.xp, self.backend.stop_gradient
        warped_values = detach(self._warped_values)
        quadratic_form = sum_last_axis(detach(self.alpha) * detach(self.residual))
        log_warp_offset = detach(self.previous_parameters.theta)[..., -1:]
        log_jacobian = sum_last_axis(warped_values) + (warped_values.shape[-1] - 1) * log_warp_offset
        half_log_determinant = sum_last_axis(xp.log(self._cholesky_diagonal))
        log_likelihood = (
            (xp.log(self.value_variance) - quadratic_form) / 2 - half_log_determinant - log_jacobian
        )
        return xp.arcsinh(log_likelihood - xp.amax(log_likelihood, 1, keepdims=True))

    def compute_center_covariance(self, pending_points: Tensor) -> Tensor:
        """Return the centre's posterior covariance, shape (B, K, D, D), after `pending_points` (B, m, D)."""
        xp, detach, dim = self.backend.xp, self.backend.stop_gradient, self.history.x.shape[-1]
        prior = detach(self.prior_variance)[..., :1, None] * xp.eye(dim)
        covariance = prior - detach(self._linearized.weighted_jacobian)[..., :dim].mT @ self.gain[..., :dim]
        if not pending_points.shape[1]:
            return covariance
        return covariance - self._compute_covariance_reduction(detach(pending_points))

    def compute_residual_gradient(self) -> Tensor:
        """Return the smooth GP's gradient at the best point, in units of half the quadratic, (B, K, D)."""
        xp, detach, history = self.backend.xp, self.backend.stop_gradient, self.history
        is_best = history.is_best[:, None]
        power = xp.exp(detach(self.previous_parameters.theta)[..., -2:-1])
        correlations = (detach(self.smooth_kernel) * is_best[..., None]).sum(-2)
        quadratic_value = xp.exp(sum_last_axis(detach(self.tangent.value) * is_best) / power)
        kernel_slope = detach(self.smooth_variance * self._inverse_squared_lengthscale)
        scale = kernel_slope * quadratic_value / (power * history.x.shape[-1])
        return (self.alpha * correlations * correlations) @ (history.x - history.best_point[:, None]) * scale

    def compute_short_range_weights(self) -> Tensor:
        """Return the short-range GP's weight of each result, in deviations of the values, shape (B, K, n)."""
        return self.backend.stop_gradient(self.alpha * self.short_range_variance) / self.value_variance**0.5

    def _compute_prior_mean(self) -> QuadraticParameters:
        """Return the prior mean, whose axis scales and shear may follow the dominant gradient directions."""
        backend, hyperparameters = self.backend, self._hyperparameters
        xp, detach = backend.xp, backend.stop_gradient
        count, dim = self.history.x.shape[1:]
        gradients = normalize_vectors(detach(self.tangent.jacobian)[..., :dim])
        self.gradient_moments = gradients.mT @ gradients / count
        log_sensitivity = xp.log(get_diagonal(self.gradient_moments) + 0.003 / dim)
        center = hyperparameters.previous_center_weight * detach(self.previous_parameters.theta)[..., :dim]
        theta = backend.concatenate(
            (center + hyperparameters.best_point_weight * self.history.best_point[:, None]) / 2,
            0.3 * hyperparameters.axis_scale_weight * (log_sensitivity - average_last_axis(log_sensitivity)),
            hyperparameters.log_common_scale + xp.log(self.value_variance * (2 / dim) ** 2) / 4,
            0.3 * hyperparameters.log_power,
            hyperparameters.log_warp_offset,
        )
        return QuadraticParameters(theta, hyperparameters.shear_weight[..., None] * self.gradient_moments)

    def _build_covariance(self, variances: Tensor, centered_values: Tensor) -> Tensor:
        """Return the covariance of the warped values, shape (B, K, n, n), and store its components.

        It is the sum of the linearised model, a smooth GP, a short-range GP, a constant and the noise.
        """
        xp, history, hyperparameters = self.backend.xp, self.history, self._hyperparameters
        value_variance = self.value_variance
        theta_covariance, self.shear_covariance = self._linearized.compute_covariances(self.tangent)
        self.smooth_variance = variances[..., 6:7] * value_variance
        self.short_range_variance = variances[..., 7:8] * value_variance
        self._inverse_squared_lengthscale = xp.exp(hyperparameters.log_inverse_squared_lengthscale)
        scaled_distances = history.squared_distances[:, None] * self._inverse_squared_lengthscale[..., None]
        self.smooth_kernel = 1 / (1 + scaled_distances)
        log_noise_factor = (
            hyperparameters.noise_value_slope * centered_values / value_variance**0.5
            + hyperparameters.noise_best_point_offset * history.is_best[:, None]
            + hyperparameters.noise_distance_slope * history.log_distance_to_best[:, None]
        )
        self.noise_variance = variances[..., 8:9] * value_variance * xp.exp(log_noise_factor.clip(-8, 8))
        gp_covariance = (
            self.smooth_variance[..., None] * self.smooth_kernel
            + self.short_range_variance[..., None] * history.short_range_kernel[:, None]
        )
        constant_variance = _CONSTANT_VARIANCE * value_variance[..., None]
        covariance = theta_covariance + self.shear_covariance + gp_covariance + constant_variance
        diagonal = self.noise_variance + _JITTER * get_diagonal(self.backend.stop_gradient(covariance))
        return covariance + xp.eye(history.x.shape[1]) * diagonal[..., None]

    def _take_damped_step(self, mode: QuadraticParameters) -> QuadraticParameters:
        """Move towards `mode`, with a step size that falls smoothly as the step exceeds its bounds."""
        xp, dim = self.backend.xp, self.history.x.shape[-1]
        theta, shear = self.previous_parameters
        theta_step, shear_step = mode.theta - theta, mode.shear - shear
        bounds = xp.asarray([_MAX_CENTER_STEP] * dim + [_MAX_LOG_PARAMETER_STEP] * (dim + 3))
        shear_length = (
            sum_products(shear_step, shear_step) / (dim + sum_products(shear, shear)) + 1e-12
        ) ** 0.5
        theta_length = xp.amax(abs(theta_step) / bounds, -1, keepdims=True)
        self.step_length = xp.maximum(theta_length, shear_length).clip(0, 1e6)
        max_step_size = 1.1 * self.backend.sigmoid(self._hyperparameters.step_size_logit)
        return self.previous_parameters.move_towards(mode, max_step_size / (1 + self.step_length**4) ** 0.25)

    def _compute_covariance_reduction(self, pending_points: Tensor) -> Tensor:
        """Return the decrease of the centre's covariance from observing `pending_points` (B, m, D)."""
        xp, detach = self.backend.xp, self.backend.stop_gradient
        count, dim = self.history.x.shape[1:]
        pending_count = pending_points.shape[1]
        all_points = xp.concatenate([detach(self.history.x), pending_points], 1)
        theta, shear = map(detach, self.previous_parameters)
        # The derivative in the warp offset needs a value, so pending points take the results' mean.
        derivatives = detach(self.tangent.jacobian)[..., -1]
        derivatives = self.backend.concatenate(
            derivatives, average_last_axis(derivatives) * xp.ones(pending_count)
        )
        full_tangent = compute_tangent(theta, shear, all_points[:, None], derivatives, xp)
        pending_model = LinearizedQuadratic(
            Tangent(*(part[:, :, count:] for part in full_tangent)),
            detach(self.prior_variance),
            detach(self._linearized.shear_prior_variance),
        )
        squared_distances = ((pending_points[:, :, None] - all_points[:, None]) ** 2).mean(-1)[:, None]
        scaled_distances = squared_distances * self._inverse_squared_lengthscale[..., None]
        covariance = xp.add(*pending_model.compute_covariances(full_tangent))
        covariance += detach(self.smooth_variance[..., None] / (1 + scaled_distances))
        covariance += _CONSTANT_VARIANCE * self.value_variance[..., None]
        cross_covariance, pending_covariance = covariance[..., :count], covariance[..., count:]
        noise_variance = detach(self.short_range_variance + average_last_axis(self.noise_variance))
        noise_variance = noise_variance + 10 * _JITTER * get_diagonal(pending_covariance)
        predictive_covariance = (
            pending_covariance
            - cross_covariance @ self.precision @ cross_covariance.mT
            + xp.eye(pending_count) * noise_variance[..., None]
        )
        with_center = pending_model.weighted_jacobian[..., :dim] - cross_covariance @ self.gain[..., :dim]
        return with_center.mT @ self.backend.invert_matrix(predictive_covariance) @ with_center
