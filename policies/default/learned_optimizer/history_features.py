"""The network's view of the results: invariant to the objective's units, and relative to the best value."""

import math

from bbo_env.policies.default.learned_optimizer.backend import (
    Backend,
    Tensor,
    average_last_axis,
    get_diagonal,
    sum_last_axis,
)
from bbo_env.policies.surrogate.output_transforms import compute_median_gap

_SHORT_LENGTHSCALE = 0.1  # of the additive kernel that models high-frequency variation


class HistoryFeatures:
    """Derived quantities and input features of the first n >= 2 results.

    Args:
        backend: The array operations.
        x: The points in [-1, 1], shape (B, n, D).
        y: The values, which are minimised, shape (B, n).
        remaining_evaluations: The number of evaluations after the next one.

    Attributes:
        is_underdetermined: Whether n <= D.
        is_best: The one-hot index of the best result, shape (B, n).
        best_point: Shape (B, D).
        gaps: The differences from the best value, in units of the median gap, shape (B, n).
        last_improvement: The decrease of the best value through the last result, in that unit, shape (B, 1).
        previous_gap_scale: The median gap before the last result, in that unit, shape (B, 1).
        is_batched: 1 if the episode appears to be evaluated in batches, and otherwise 0, shape (B, 1).
        axis_correlations: The short-range Cauchy kernel of each axis, shape (B, n, n, D).
        short_range_kernel: Its mean over the axes, shape (B, n, n).
        squared_distances: The mean squared differences between the points, shape (B, n, n).
        log_distance_to_best: The log squared distance from the best point, centred, shape (B, n).
        features: The inputs of the network, shape (B, 16).
    """

    def __init__(self, backend: Backend, x: Tensor, y: Tensor, remaining_evaluations: int) -> None:
        xp, detach = backend.xp, backend.stop_gradient
        _, count, dim = x.shape
        self.x = x
        self.remaining_evaluations = remaining_evaluations
        self.is_underdetermined = count <= dim
        points, values = detach(x), detach(y)
        self.is_best = xp.eye(count)[values.argmin(-1)]
        self.best_point = (x * self.is_best[..., None]).sum(1)
        raw_gaps = y - sum_last_axis(y * self.is_best)
        gap_scale = compute_median_gap(detach(raw_gaps)) + 1e-25
        self.gaps = (raw_gaps / gap_scale).clip(0, 1e12)

        previous_best = xp.amin(values[:, :-1], -1, keepdims=True)
        self.last_improvement = (previous_best - sum_last_axis(values * self.is_best)) / gap_scale
        self.previous_gap_scale = (compute_median_gap(values[:, :-1] - previous_best) + 1e-25) / gap_scale

        # A first batch varies several factors at once, and indicates that more batches will follow.
        self.is_batched = 1.0 * (sum_last_axis(abs(points[:, 1] - points[:, 0]) > 0.02) > 1)

        differences = points[:, :, None] - points[:, None]
        self.axis_correlations = _SHORT_LENGTHSCALE**2 / (_SHORT_LENGTHSCALE**2 + differences**2)
        self.short_range_kernel = self.axis_correlations.mean(-1)
        gram = x @ x.mT / dim
        self.squared_distances = abs(get_diagonal(gram)[:, None] + get_diagonal(gram)[..., None] - 2 * gram)
        distances_to_best = (detach(self.squared_distances) * self.is_best[..., None]).sum(1)
        log_distances = xp.log(distances_to_best + 0.1 * average_last_axis(distances_to_best) + 1e-9)
        self.log_distance_to_best = log_distances - average_last_axis(log_distances)
        self.features = self._build_features(backend, distances_to_best)

    def _build_features(self, backend: Backend, distances_to_best: Tensor) -> Tensor:
        """Return features of the episode's progress, of the last result and of the gaps' distribution."""
        xp, to_log_feature = backend.xp, backend.to_log_feature
        episode_count, count, dim = self.x.shape
        remaining = self.remaining_evaluations
        progress = [
            math.log(dim / 8),
            math.log(count / (dim + 1)),
            math.log(1 + remaining) / 2 - 1,
            1 / (1 + remaining),
            math.log((1 + remaining) / dim) / 2,
            float(self.is_underdetermined),
            float(count == dim + 1),
            min(count, 4) / 4 - 1,
        ]
        gaps = backend.stop_gradient(self.gaps)
        return backend.build_features(
            xp.broadcast_to(xp.asarray(progress), (episode_count, len(progress))),
            self.is_best[:, -1:],
            to_log_feature(gaps[:, -1:], 0.01),
            to_log_feature(self.last_improvement, 0.001) + 1.5,
            average_last_axis(xp.sign(gaps[:, -1:] - gaps)),
            to_log_feature(distances_to_best[:, -1:]) + 1.5,
            3 * average_last_axis(backend.stop_gradient(self.best_point) ** 2) ** 0.5 - 1,
            3 * to_log_feature(average_last_axis(gaps), 0.1),
            3 * average_last_axis(to_log_feature(gaps, 0.01)) + 1,
        )
