"""Diagnostics of a Gauss-Newton step, which the network reads to update its hidden state."""

import math

from bbo_env.policies.default.learned_optimizer.backend import (
    Tensor,
    average_last_axis,
    get_diagonal,
    sum_last_axis,
    sum_products,
)
from bbo_env.policies.default.learned_optimizer.gauss_newton_step import GaussNewtonStep


def compute_fit_features(fit: GaussNewtonStep) -> Tensor:
    """Return each model's goodness of fit, the misfit of its prior variances and its shape, (B, K, 33)."""
    backend, history = fit.backend, fit.history
    xp, detach, to_log_feature = backend.xp, backend.stop_gradient, backend.to_log_feature
    count, dim = history.x.shape[1:]
    is_best, value_variance = history.is_best[:, None], fit.value_variance
    alpha, mode_offset = detach(fit.alpha), detach(fit.mode_offset)
    theta, shear = map(detach, fit.previous_parameters)
    center = detach(fit.parameters.theta)[..., :dim]

    # Their difference is the gradient of the log marginal likelihood in each component's log deviation.
    squared_norms = _sum_by_component(
        fit, mode_offset * mode_offset / detach(fit.prior_variance), alpha[..., None] * alpha[:, :, None]
    )
    degrees_of_freedom = _sum_by_component(
        fit, (fit.gain * detach(fit.tangent.jacobian)).sum(-2), fit.precision
    )

    loo_precision = get_diagonal(fit.precision)  # leave-one-out
    loo_z_scores = alpha / abs(loo_precision) ** 0.5
    log_loo_variance = to_log_feature(1 / (loo_precision * value_variance))
    signed_features = backend.concatenate(
        squared_norms - degrees_of_freedom,
        loo_z_scores[..., -1:],
        sum_last_axis(loo_z_scores * is_best),
        mode_offset[..., -3:],
    )
    best_value = sum_last_axis(detach(fit.tangent.value) * is_best) / value_variance**0.5
    axis_anisotropy = average_last_axis(theta[..., dim:-3] ** 2)
    shear_magnitude = sum_products(shear, shear) / dim
    return backend.build_features(
        xp.arcsinh(signed_features),
        1.5 * to_log_feature(degrees_of_freedom / dim, 0.01),
        fit.compute_relative_log_likelihood(),
        3 * to_log_feature(sum_last_axis(alpha * detach(fit.residual)) / count, 0.01),
        2 * to_log_feature(average_last_axis(loo_z_scores * loo_z_scores), 0.01),
        log_loo_variance[..., -1:],
        average_last_axis(log_loo_variance),
        3 * average_last_axis(center * center) ** 0.5 - 1,
        to_log_feature(average_last_axis((center - detach(history.best_point)[:, None]) ** 2)) + 1,
        (theta[..., -3:] + xp.asarray([math.log(dim) / 2, 0, 0])) * xp.asarray([0.5, 2, 0.5]),
        to_log_feature(backend.concatenate(value_variance, best_value)),
        to_log_feature(backend.concatenate(axis_anisotropy, shear_magnitude, detach(fit.step_length)), 0.01),
        2 * to_log_feature(sum_products(fit.gradient_moments, fit.gradient_moments) * dim),
    )


def _sum_by_component(fit: GaussNewtonStep, parameter_terms: Tensor, matrix: Tensor) -> Tensor:
    """Return one sum for the centre, the axis scales, the shear, both GPs and the noise, shape (B, K, 6).

    Args:
        fit: Supplies the components' covariances.
        parameter_terms: Summed over the entries of the first two components, shape (B, K, 2D + 3).
        matrix: Multiplied elementwise by each other component's covariance, shape (B, K, n, n).
    """
    detach, dim = fit.backend.stop_gradient, fit.history.x.shape[-1]
    return fit.backend.concatenate(
        sum_last_axis(parameter_terms[..., :dim]),
        sum_last_axis(parameter_terms[..., dim:-3]),
        sum_products(matrix, detach(fit.shear_covariance)),
        sum_products(matrix, detach(fit.smooth_kernel)) * detach(fit.smooth_variance),
        sum_products(matrix, fit.history.short_range_kernel[:, None]) * detach(fit.short_range_variance),
        sum_last_axis(get_diagonal(matrix) * detach(fit.noise_variance)),
    )
