"""Fantasy samples: joint posterior draws of an outcome at points whose true values are unknown."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from bbo_env.goals import Constraint
from bbo_env.policies.surrogate.posterior import Posterior
from bbo_env.space import Array


class MeanVariance(NamedTuple):
    """Posterior moments of one outcome in warped units, each of shape (fantasies, points)."""

    mean: Array
    variance: Array


class FantasySamples:
    """Stratified samples of one outcome. Each picks an ensemble member and a value at each fantasy point.

    Sample i of every outcome belongs to the same joint sample.

    Args:
        posterior: The outcome's posterior.
        fantasy_points: The points whose values are sampled, shape (m, dim).
        sample_count: The number of samples. None enumerates the ensemble's members with their weights, which
            is exact for a single outcome without fantasy points.
        rng: Permutes the strata.

    Attributes:
        member_indices: The ensemble member of each sample, shape (fantasies,).
        weights: The probability of each sample, shape (fantasies,).
    """

    def __init__(
        self, posterior: Posterior, fantasy_points: Array, sample_count: int | None, rng: np.random.Generator
    ) -> None:
        self._posterior = posterior.condition_on_pending(fantasy_points)
        self._z_scores: Array | None = None
        if sample_count is None:
            self.member_indices = np.arange(len(posterior.weights))
            self.weights = posterior.weights
        else:
            quantiles = (rng.permutation(sample_count) + 0.5) / sample_count
            self.member_indices = posterior.weights.cumsum().searchsorted(quantiles)
            self.weights = np.full(sample_count, 1 / sample_count)
            strata = ndtri((np.arange(sample_count) + 0.5) / sample_count)
            self._z_scores = rng.permuted(np.tile(strata, (len(fantasy_points), 1)), axis=1).T
        self._noise_variance = posterior.noise_variance[self.member_indices]
        self._warped_thresholds: dict[Constraint, Array] = {}

    def predict(self, points: Array) -> MeanVariance:
        """Return the noise-free posterior moments at `points`, conditional on each sample."""
        mean, variance, sensitivity = self._posterior.predict_with_pending_sensitivity(points)
        if self._z_scores is None:
            return MeanVariance(mean, variance)
        members = self.member_indices
        return MeanVariance(
            mean[members] + np.matvec(sensitivity[members], self._z_scores), variance[members]
        )

    def compute_slack(self, moments: MeanVariance, constraint: Constraint) -> Array:
        """Return the slack of the mean in warped units, shape (fantasies, points). Negative is infeasible."""
        if constraint not in self._warped_thresholds:
            thresholds = self._posterior.warp_values(constraint.threshold)
            self._warped_thresholds[constraint] = thresholds[self.member_indices]
        sign = self._posterior.get_constraint_sign(constraint)
        return sign * (self._warped_thresholds[constraint] - moments.mean)

    def compute_log_feasibility(
        self, moments: MeanVariance, constraint: Constraint, *, include_noise: bool
    ) -> Array:
        """Return the log probability of satisfying `constraint`, shape (fantasies, points).

        With `include_noise`, it applies to a noisy observation instead of the true value.
        """
        variance = moments.variance + self._noise_variance if include_noise else moments.variance
        return log_ndtr(self.compute_slack(moments, constraint) / np.sqrt(variance))
