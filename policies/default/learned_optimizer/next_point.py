"""The learned optimiser's proposal: a damped Newton step from the best point, plus exploration terms."""

from typing import NamedTuple

from bbo_env.policies.default.learned_optimizer.backend import (
    Backend,
    Tensor,
    apply_matrix,
    get_diagonal,
    sum_last_axis,
)
from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures
from bbo_env.policies.default.learned_optimizer.pending_features import PendingPointFeatures
from bbo_env.policies.default.learned_optimizer.quadratic_mixture import (
    ExplorationDirections,
    QuadraticMixture,
    find_exploration_directions,
)
from bbo_env.policies.default.learned_optimizer.recurrent_state import RecurrentState

_BOUND_PENALTY = 30.0  # holds an axis at the bound that it would cross, relative to its curvature


class StepControls(NamedTuple):
    """The network's coefficients for the step, in the order of its outputs.

    The first seven have shape (B, 1), and the others (B, D). The three biases choose the signs of the
    exploration directions.
    """

    newton_step_size: Tensor
    max_variance_weight: Tensor
    max_regret_weight: Tensor
    descent_bias: Tensor
    box_center_bias: Tensor
    heuristic_gate: Tensor
    momentum_bias: Tensor
    log_damping: Tensor
    # The weights of the heuristic terms.
    axis_step_weight: Tensor
    short_range_weight: Tensor
    outward_weight: Tensor
    last_point_weight: Tensor
    overshoot_weight: Tensor
    axis_descent_weight: Tensor
    random_sign_weight: Tensor
    sign_descent_weight: Tensor


class StepDirections(NamedTuple):
    """The vectors that the heuristic terms combine, each of shape (B, D)."""

    axis: Tensor  # the one-hot axis to vary next
    axis_step: Tensor  # `axis` with a random sign
    center_signs: Tensor  # a smooth sign of the offset to the estimated minimiser
    short_range_offset: Tensor  # from the best point to where the short-range GP is lowest on each axis


def propose_second_point(backend: Backend, x: Tensor, signs: Tensor) -> Tensor:
    """Return a step of learned length along the first axis, from the only point of `x`, shape (B, 1, D)."""
    return x[:, 0] + backend.weights["first probe"] * backend.xp.eye(x.shape[-1])[0] * signs


def propose_step(
    backend: Backend, state: RecurrentState, pending_points: Tensor, signs: Tensor
) -> tuple[Tensor, Tensor]:
    """Propose the next point of each episode.

    Args:
        backend: The weights and the array operations.
        state: The state after the last result.
        pending_points: Shape (B, m, D).
        signs: Random values of -1 or 1, which break ties, shape (B, D).

    Returns:
        The point, shape (B, D), which may lie slightly outside the box, and the damped Hessian, (B, D, D).
    """
    xp, detach, history = backend.xp, backend.stop_gradient, state.history
    mixture = QuadraticMixture(backend, state, pending_points)
    points = detach(history.x)
    axis = _select_next_axis(backend, xp.concatenate([points, detach(pending_points)], 1))
    effects = mixture.short_range_effects
    effect_std = (effects**2).mean(1) ** 0.5 + 1e-9
    short_range_minimizer = (backend.softmax(-4 * effects / effect_std[:, None], 1) * points).sum(1)
    directions = StepDirections(
        axis=axis,
        axis_step=axis * signs,
        center_signs=xp.tanh(20 * mixture.center_offset),
        short_range_offset=short_range_minimizer - detach(history.best_point),
    )
    exploration = find_exploration_directions(backend, mixture, directions.axis_step, signs)

    axis_features = _build_axis_features(backend, history, mixture, directions, effect_std)
    pending_features = PendingPointFeatures(backend, history, pending_points, mixture.center_offset)
    controls, pending_step = _predict_controls(
        backend, history, mixture, exploration, axis_features, pending_features
    )

    # The constants make the untrained network vary each axis in turn, and then descend.
    early, late = _get_phase_indicators(history)
    exploration_step = _compute_exploration_step(backend, history, mixture, exploration, controls)
    damping = xp.exp((2 * controls.log_damping - 4 + 3 * early).clip(-11, 6))
    descent = mixture.negative_gradient * (1 + controls.newton_step_size / 2 - 0.3 * early)
    right_hand_side = descent + apply_matrix(mixture.hessian, exploration_step)
    damped_hessian = mixture.hessian + xp.eye(points.shape[-1]) * damping[..., None]
    newton_step = _solve_bounded_newton_step(backend, history.best_point, damped_hessian, right_hand_side)
    heuristic_step = _compute_heuristic_step(history, directions, controls, newton_step, signs)
    point = history.best_point + newton_step + pending_step
    return point + backend.sigmoid(
        2 * (controls.heuristic_gate + early - late)
    ) * heuristic_step, damped_hessian


def _get_phase_indicators(history: HistoryFeatures) -> tuple[float, float]:
    """Return (1, 0) while there are no more results than factors, and (0, 1) afterwards."""
    return (1.0, 0.0) if history.is_underdetermined else (0.0, 1.0)


def _select_next_axis(backend: Backend, points: Tensor) -> Tensor:
    """Return a one-hot axis, shape (B, D): the least spanned by `points`, and after D points each in turn."""
    xp = backend.xp
    _, count, dim = points.shape
    if count > dim:
        return xp.eye(dim)[(count - 1) % dim] * xp.ones_like(points[:, 0])
    steps = points - points[:, :1]
    variances = get_diagonal(backend.invert_matrix(steps.mT @ steps + 0.01 * xp.eye(dim)))
    return xp.eye(dim)[(variances * 0.999 ** xp.arange(dim)).argmax(-1)]  # the first axis wins a near tie


def _build_axis_features(
    backend: Backend,
    history: HistoryFeatures,
    mixture: QuadraticMixture,
    directions: StepDirections,
    short_range_std: Tensor,
) -> Tensor:
    """Return the inputs of the per-axis layers, shape (B, D, 15). None changes if an axis is mirrored."""
    xp, detach, to_log_feature = backend.xp, backend.stop_gradient, backend.to_log_feature
    best_point, is_best = detach(history.best_point), history.is_best[..., None]
    offsets = detach(history.x) - best_point[:, None]
    features = [
        directions.axis,
        2 * abs(best_point) - 0.7,
        to_log_feature(mixture.center_offset**2) + 1.5,
        2 * best_point * directions.center_signs,
        to_log_feature(get_diagonal(mixture.center_covariance)) + 1,
        2 * to_log_feature(get_diagonal(detach(mixture.hessian))),
        to_log_feature((offsets**2).mean(1)) + 1.5,
        2 * (history.axis_correlations * is_best[..., None]).sum(1).mean(1) - 1,
        xp.arcsinh(30 * (mixture.short_range_effects * is_best).sum(1)),
        to_log_feature(short_range_std) + 2,
        3 * abs(directions.short_range_offset),
        3 * directions.short_range_offset * directions.center_signs,
        3 * offsets[:, -1] * directions.center_signs,
        3 * directions.axis_step * mixture.center_offset,
        2 * directions.axis_step * best_point,
    ]
    return backend.build_features(xp.stack(features, -1))


def _predict_controls(
    backend: Backend,
    history: HistoryFeatures,
    mixture: QuadraticMixture,
    exploration: ExplorationDirections,
    axis_features: Tensor,
    pending_features: PendingPointFeatures,
) -> tuple[StepControls, Tensor]:
    """Run the global and the per-axis layers. Return the controls, and the step along the pending points."""
    xp, apply_layer, to_log_feature = backend.xp, backend.apply_layer, backend.to_log_feature
    gradient = apply_matrix(backend.stop_gradient(mixture.hessian), mixture.center_offset)
    predicted_improvement = abs(sum_last_axis(mixture.center_offset * gradient)) + 1e-9
    global_features = backend.build_features(
        to_log_feature(exploration.max_regret_std**2) + 1,
        to_log_feature(exploration.expected_regret / predicted_improvement),
        2 * to_log_feature(exploration.max_variance_std),
    )
    global_input = apply_layer("plan", mixture.hidden, history.features, global_features, history.is_batched)
    global_hidden = backend.silu(global_input + pending_features.global_embedding)
    conditioning = apply_layer("brief", global_hidden)[:, None]
    axis_hidden = backend.silu(
        apply_layer("axis", axis_features) + conditioning + pending_features.axis_embedding
    )
    axis_hidden = backend.silu(
        apply_layer("axes", axis_hidden)
        + apply_layer("all axes", axis_hidden.mean(1))[:, None]
        + conditioning
    )
    control_offset, pending_step = pending_features.compute_corrections(global_hidden)
    global_output = backend.clip_gradient(apply_layer("controls", global_hidden) + control_offset)[:, None]
    axis_output = backend.clip_gradient(apply_layer("axis controls", axis_hidden))
    shared_count = global_output.shape[-1] - axis_output.shape[-1]
    shared_controls = xp.moveaxis(global_output[..., :shared_count], -1, 0)
    axis_controls = xp.moveaxis(global_output[..., shared_count:] + axis_output, -1, 0)
    return StepControls(*shared_controls, *axis_controls), pending_step


def _compute_exploration_step(
    backend: Backend,
    history: HistoryFeatures,
    mixture: QuadraticMixture,
    exploration: ExplorationDirections,
    controls: StepControls,
) -> Tensor:
    """Return the sum of the two exploration directions with their learned signs and lengths, shape (B, D)."""
    best_point, points = backend.stop_gradient(history.best_point), backend.stop_gradient(history.x)
    _, late = _get_phase_indicators(history)
    preferred_direction = (
        mixture.center_offset * controls.descent_bias
        - best_point * controls.box_center_bias
        + (best_point - points.mean(1)) * controls.momentum_bias
    )
    variance_length = exploration.max_variance_std * (0.15 * late + controls.max_variance_weight / 2)
    regret_weight = late * min(history.remaining_evaluations, 3) / 6 + controls.max_regret_weight / 2
    terms = [
        (exploration.max_variance_direction, variance_length),
        (exploration.max_regret_direction, exploration.max_regret_std * regret_weight),
    ]
    return sum(
        direction * backend.xp.tanh(1 + 10 * sum_last_axis(direction * preferred_direction)) * length
        for direction, length in terms
    )


def _solve_bounded_newton_step(
    backend: Backend, start: Tensor, hessian: Tensor, right_hand_side: Tensor
) -> Tensor:
    """Return the Newton step, solved again with a quadratic penalty on the bounds that it crosses."""
    xp, detach = backend.xp, backend.stop_gradient
    unbounded_point = detach(start) + backend.solve_system(detach(hessian), detach(right_hand_side))
    penalty = _BOUND_PENALTY * (abs(unbounded_point) > 1) * get_diagonal(detach(hessian))
    penalized_hessian = hessian + xp.eye(start.shape[-1]) * penalty[..., None]
    return backend.solve_system(
        penalized_hessian, right_hand_side + penalty * (xp.sign(unbounded_point) - start)
    )


def _compute_heuristic_step(
    history: HistoryFeatures,
    directions: StepDirections,
    controls: StepControls,
    newton_step: Tensor,
    signs: Tensor,
) -> Tensor:
    """Return the terms that ignore the Hessian. They suit rugged objectives, not ill-conditioned ones."""
    early, _ = _get_phase_indicators(history)
    return (
        directions.axis_step * (0.45 * early + 0.3 * controls.axis_step_weight)
        + controls.short_range_weight * directions.short_range_offset
        + controls.overshoot_weight * newton_step
        + 0.3 * controls.outward_weight * history.best_point
        + 0.5 * controls.last_point_weight * (history.x[:, -1] - history.best_point)
        + (0.3 * controls.axis_descent_weight * directions.axis + 0.2 * controls.sign_descent_weight)
        * directions.center_signs
        + 0.1 * controls.random_sign_weight * signs
    )
