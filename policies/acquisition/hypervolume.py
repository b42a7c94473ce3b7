"""The box decomposition and the one-dimensional integrals of expected hypervolume improvement.

All goals are expressed as losses, which are minimised. The region that the Pareto front does not dominate is
decomposed into boxes. As the goals' posteriors are independent, the expected improvement within a box is a
product of one expected length for each goal (Yang, Emmerich, Deutz and Bäck, 2019).
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from bbo_env.goals import Goal
from bbo_env.policies.surrogate.posterior import Posterior
from bbo_env.space import Array

Ranks = NDArray[np.intp]

# Warped offsets of additional knots below the lowest threshold, which approximate the warp's lower tail.
_TAIL_OFFSETS = np.array([4.0, 1.5, 0.5, 0.15])
_MAX_WARPED_VALUE = 30.0  # a threshold outside a warp's domain is clipped to this magnitude


def decompose_nondominated_region(front: Ranks, reference_point: Ranks) -> tuple[Ranks, Ranks]:
    """Partition the part of [0, `reference_point`) that `front` does not dominate into disjoint boxes.

    Args:
        front: The rank of each point's loss for each goal, shape (points, goals).
        reference_point: The ranks of the reference point, shape (goals,).

    Returns:
        The lower and the upper corners, each of shape (boxes, goals).
    """
    goal_indices = np.arange(len(reference_point))
    lower, upper = np.zeros_like(reference_point[None]), reference_point[None]
    for point in front[np.lexsort(front.T[::-1])]:
        overlaps = (upper > point).all(axis=1)
        lower_parts, upper_parts = [lower[~overlaps]], [upper[~overlaps]]
        remaining_lower, remaining_upper = lower[overlaps], upper[overlaps]
        for goal_index, rank in enumerate(point):
            is_split = remaining_lower[:, goal_index] < rank
            lower_parts.append(remaining_lower[is_split])
            upper_parts.append(np.where(goal_indices == goal_index, rank, remaining_upper[is_split]))
            remaining_lower[is_split, goal_index] = rank
        lower, upper = np.vstack(lower_parts), np.vstack(upper_parts)
    return lower, upper


class PartialExpectations:
    """Computes E[max(t - loss, 0)] of one goal for each threshold t.

    The output warp is treated as linear between consecutive knots.

    Args:
        goal: Converts outcomes to losses.
        posterior: The posterior of the goal's outcome.
        thresholds: Losses in increasing order, shape (thresholds,).
    """

    def __init__(self, goal: Goal, posterior: Posterior, thresholds: Array) -> None:
        self._posterior = posterior
        self._threshold_count = len(thresholds)
        self._has_target = not isinstance(goal.direction, str)
        if isinstance(goal.direction, str):
            knots = posterior.warp_values(goal.compute_loss(thresholds))
            knots = knots.clip(-_MAX_WARPED_VALUE, _MAX_WARPED_VALUE)
            tail_knots = np.minimum(knots[:, :1], 0) - _TAIL_OFFSETS
            self._knots = np.hstack([tail_knots, knots])
            tail_losses = goal.compute_loss(posterior.unwarp_values(tail_knots))
            losses = np.hstack([tail_losses, np.broadcast_to(thresholds, knots.shape)])
        else:
            knots = posterior.warp_values(goal.direction + np.r_[-thresholds[::-1], 0, thresholds])
            self._knots = knots.clip(-_MAX_WARPED_VALUE, _MAX_WARPED_VALUE)
            losses = np.broadcast_to(np.r_[0, thresholds], (len(knots), len(thresholds) + 1))
        self._weighted_widths = posterior.weights[:, None] * np.maximum(np.diff(losses), 0)

    def __call__(self, points: Array) -> Array:
        """Return the expectations, shape (1 + thresholds, points). Row 0 is zero, for the rank 0."""
        count = self._threshold_count
        mean, variance, sensitivity = self._posterior.predict_with_pending_sensitivity(points)
        # A pending point nearby does not raise the probability of reaching a target, so its share of the
        # variance is restored. Only the point's own share gives an additional opportunity to reach it.
        total_variance = variance + np.vecdot(sensitivity, sensitivity) if self._has_target else variance
        z_scores = (self._knots[..., None] - mean[:, None]) / np.sqrt(total_variance)[:, None]
        probability = _average_normal_cdf(z_scores)
        if self._has_target:
            interval_probability = np.abs(probability[:, count:] - probability[:, count - 1 :: -1])
            probability = interval_probability * np.sqrt(variance / total_variance)[:, None]
        expectations = np.einsum("mc,mcp->cp", self._weighted_widths, probability).cumsum(axis=0)[-count:]
        return np.vstack([np.zeros(len(points)), expectations])


def _average_normal_cdf(z: Array) -> Array:
    """Return the mean of the standard normal CDF over each interval between neighbours along axis 1."""
    cdf, widths = ndtr(z), np.diff(z, axis=1)
    antiderivative = z * cdf + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    trapezoid_mean = (cdf[:, 1:] + cdf[:, :-1]) / 2  # avoids cancellation in short intervals
    return np.divide(np.diff(antiderivative, axis=1), widths, out=trapezoid_mean, where=np.abs(widths) > 1e-3)
