"""The effect of pending points on the learned optimiser's next step."""

import math

from bbo_env.policies.default.learned_optimizer.backend import (
    Backend,
    Tensor,
    average_last_axis,
    normalize_vectors,
    sum_last_axis,
)
from bbo_env.policies.default.learned_optimizer.history_features import HistoryFeatures


class PendingPointFeatures:
    """Additive terms for the network that controls the step. All are 0 without pending points.

    Args:
        backend: The weights and the array operations.
        history: The results.
        pending_points: Shape (B, m, D).
        center_offset: The estimated minimiser less the best point, shape (B, D).

    Attributes:
        global_embedding: Added to the first global layer, shape (B, width).
        axis_embedding: Added to the first per-axis layer, shape (B, D, width).
    """

    global_embedding: Tensor = 0.0
    axis_embedding: Tensor = 0.0

    def __init__(
        self, backend: Backend, history: HistoryFeatures, pending_points: Tensor, center_offset: Tensor
    ) -> None:
        xp, to_log_feature = backend.xp, backend.to_log_feature
        episode_count, pending_count, dim = pending_points.shape
        self._backend = backend
        self._steps = pending_points - history.best_point[:, None]
        if not pending_count:
            return
        steps = backend.stop_gradient(self._steps)
        last_step, mean_step = steps[:, -1], steps.mean(1)
        center_signs = xp.tanh(20 * center_offset)
        progress = [
            math.log(pending_count),
            float(pending_count == 1),
            float(pending_count == 2),
            (-1.0) ** pending_count,
            float(history.x.shape[1] + pending_count > dim),
            1 / (1 + max(history.remaining_evaluations - pending_count, 0)),
        ]
        global_features = backend.build_features(
            xp.broadcast_to(xp.asarray(progress), (episode_count, len(progress))),
            to_log_feature(average_last_axis(last_step * last_step)) + 1.5,
            to_log_feature(average_last_axis(mean_step * mean_step)) + 1.5,
            sum_last_axis(normalize_vectors(last_step) * normalize_vectors(mean_step)),
        )
        step_variance = ((steps - mean_step[:, None]) ** 2).mean(1)
        squares = (last_step * last_step, mean_step * mean_step, step_variance)
        magnitudes = [to_log_feature(square) + 1.5 for square in squares]
        alignments = [3 * last_step * center_signs, 3 * mean_step * center_signs]
        axis_features = backend.build_features(xp.stack([*alignments, *magnitudes], -1))
        self.global_embedding = 2 * backend.apply_layer("plate", global_features)
        self.axis_embedding = 2 * backend.apply_layer("plate axis", axis_features)

    def compute_corrections(self, global_hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return an offset of the global controls, and a step along the last and the mean pending step."""
        if not self._steps.shape[1]:
            return 0.0, 0.0
        output = self._backend.apply_layer("plate controls", global_hidden)
        weights = self._backend.clip_gradient(output[:, -2:]) / 2
        return output[:, :-2], weights[:, :1] * self._steps[:, -1] + weights[:, 1:] * self._steps.mean(1)
