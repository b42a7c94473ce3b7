"""The combination of the quadratic models into one local model, and its directions of uncertainty."""

from typing import NamedTuple

from bbo_env.policies.default.learned_optimizer.backend import (
    Backend,
    Tensor,
    apply_matrix,
    average_last_axis,
    get_diagonal,
    normalize_vectors,
    sum_last_axis,
)
from bbo_env.policies.default.learned_optimizer.recurrent_state import RecurrentState


class ExplorationDirections(NamedTuple):
    """Unit directions (B, D) in which the minimiser is uncertain, and scalars (B, 1) that describe them."""

    max_variance_direction: Tensor
    max_variance_std: Tensor
    max_regret_direction: Tensor
    max_regret_std: Tensor
    expected_regret: Tensor  # the trace of the centre's covariance times the Hessian


class QuadraticMixture:
    """One quadratic around the best point, mixed with weights from the network and the marginal likelihoods.

    Args:
        backend: The weights and the array operations.
        state: The state after the last result.
        pending_points: Shape (B, m, D). They reduce `center_covariance`.

    Attributes:
        negative_gradient: At the best point, shape (B, D).
        hessian: Normalised to a mean diagonal of 1, shape (B, D, D).
        hidden: The weighted mean of the models' hidden states, shape (B, width).
        center_offset: The weighted mean of the models' centres less the best point, shape (B, D).
        center_covariance: The covariance of the centre within and between the models, shape (B, D, D).
        short_range_effects: The short-range GP's centred term for each result and axis, shape (B, n, D).
    """

    def __init__(self, backend: Backend, state: RecurrentState, pending_points: Tensor) -> None:
        xp, detach = backend.xp, backend.stop_gradient
        history, fit = state.history, state.fit
        dim = history.x.shape[-1]
        theta, shear = fit.parameters
        output = backend.clip_gradient(backend.apply_layer("vote", state.hidden))
        weights = backend.softmax(
            2 * output[..., :1] + 1.5 * fit.compute_relative_log_likelihood().clip(-5, 0), 1
        )
        factors = (shear + xp.eye(dim)) * xp.exp(theta[..., dim:-3] + theta[..., -3:-2])[:, :, None]
        hessians = factors.mT @ factors
        scaled_weights = weights / average_last_axis(get_diagonal(hessians))
        negative_gradients = apply_matrix(hessians, theta[..., :dim] - history.best_point[:, None])
        negative_gradients = negative_gradients - fit.compute_residual_gradient() * (1 + output[..., 1:])
        self.negative_gradient = (scaled_weights * negative_gradients).sum(1)
        self.hessian = (scaled_weights[..., None] * hessians).sum(1)

        weights, centers = detach(weights), detach(theta)[..., :dim]
        self.hidden = (weights * state.hidden).sum(1)
        center = (weights * centers).sum(1)
        deviations = centers - center[:, None]
        self.center_offset = center - detach(history.best_point)
        within_models = (weights[..., None] * fit.compute_center_covariance(pending_points)).sum(1)
        self.center_covariance = within_models + 0.3 * (weights * deviations).mT @ deviations
        kernel_weights = (weights * fit.compute_short_range_weights()).sum(1)
        effects = (history.axis_correlations * kernel_weights[:, None, :, None]).sum(2) / dim
        self.short_range_effects = effects - effects.mean(1)[:, None]


def find_exploration_directions(
    backend: Backend, mixture: QuadraticMixture, axis_step: Tensor, signs: Tensor
) -> ExplorationDirections:
    """Find by power iteration where the centre is most uncertain, and where that causes most regret.

    Args:
        backend: The array operations.
        mixture: Supplies the covariance and the Hessian.
        axis_step: The signed unit vector at which the iteration starts, shape (B, D).
        signs: Random signs that perturb the start, shape (B, D).
    """
    covariance, hessian = mixture.center_covariance, backend.stop_gradient(mixture.hessian)
    variance_direction = normalize_vectors(
        apply_matrix(covariance, apply_matrix(covariance, axis_step + 0.01 * signs))
    )
    variance_std = (
        abs(sum_last_axis(variance_direction * apply_matrix(covariance, variance_direction))) ** 0.5
    )

    regret_matrix = covariance @ hessian
    expected_regret = abs(sum_last_axis(get_diagonal(regret_matrix))) + 1e-12
    matrix_power = backend.xp.linalg.matrix_power(regret_matrix / expected_regret[..., None], 4)
    start = normalize_vectors(apply_matrix(covariance, axis_step + 0.1 * signs))
    regret_direction = normalize_vectors(apply_matrix(matrix_power, apply_matrix(matrix_power, start)))
    gradient = apply_matrix(hessian, regret_direction)
    gradient_std = abs(sum_last_axis(gradient * apply_matrix(covariance, gradient))) ** 0.5
    regret_std = (gradient_std / (abs(sum_last_axis(regret_direction * gradient)) + 1e-9)).clip(0, 1)
    return ExplorationDirections(
        variance_direction, variance_std, regret_direction, regret_std, expected_regret
    )
