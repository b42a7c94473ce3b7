"""Moment matching of several posteriors of one outcome on a common latent scale."""

import numpy as np

from bbo_env.policies.surrogate.calibration.predictive_distribution import (
    PiecewiseLinearTransform,
    PredictiveDistribution,
    interpolate_linear,
)
from bbo_env.policies.surrogate.posterior import Posterior
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

_MAX_KNOT_COUNT = 40
_NOISE_INFLATION = 2.0  # the fits attribute some noise to the signal, most of all at the best setting
_MIN_BOX_WIDTH = 0.5  # a quarter of a factor's range
_MIN_POSTERIOR_VARIANCE = 1e-18
_CHUNK_SIZE = 1_000_000  # pairs of points * factors, to bound memory


class MomentMatchedEnsemble:
    """The mixture of all members of `posteriors`, approximated by one normal distribution.

    The latent scale is the weighted mean of the members' warps. Points are in box coordinates.

    Args:
        posteriors: Fits to the same training rows.
        replicates_per_row: The number of observations that a typical training row is the mean of.

    Attributes:
        transform: Converts between the latent scale and the outcome's units.
        training_mean: The mean of the training values on the latent scale.
    """

    def __init__(
        self, normalized_space: NormalizedSpace, posteriors: list[Posterior], replicates_per_row: float
    ) -> None:
        self._normalized_space = normalized_space
        self._posteriors = posteriors
        self._noise_multiplier = _NOISE_INFLATION * replicates_per_row
        self._weights = np.concatenate([posterior.weights for posterior in posteriors]) / len(posteriors)
        self._noise_variances = np.vstack([posterior.noise_variance for posterior in posteriors])

        first = posteriors[0]
        self._training_x = first.x
        # Recovered from the warped values, so that extreme penalty values are capped.
        training_values = first.unwarp_values(first.warps.values[first.ensemble.warp_indices])[0]
        quantiles = np.linspace(0, 1, _MAX_KNOT_COUNT)
        knots = np.unique(np.quantile(np.unique(training_values), quantiles, method="nearest"))
        warped_knots = np.vstack([posterior.warp_values(knots) for posterior in posteriors])
        self._sign = np.sign(warped_knots[0, -1] - warped_knots[0, 0])
        is_increasing = np.append(True, np.diff(self._sign * warped_knots).min(axis=0) > 0)
        self._member_knots = self._sign * warped_knots[:, is_increasing]
        self.transform = PiecewiseLinearTransform(knots[is_increasing], self._weights @ self._member_knots)
        self.training_mean = self.transform.to_latent(training_values).mean()

    def predict(self, points: Array) -> PredictiveDistribution:
        """Return the uncalibrated predictive distribution at `points`, shape (m, dim)."""
        points = self._normalized_space.from_box(points)
        chunk_length = max(1, _CHUNK_SIZE // (self._training_x.size + 1))
        moments = [
            self._compute_moments(points[start : start + chunk_length])
            for start in range(0, len(points), chunk_length)
        ]
        return PredictiveDistribution(self.transform, *np.hstack([np.empty((3, 0)), *moments]))

    def compute_covariance(self, points: Array) -> Array:
        """Return the noise-free posterior covariance on the latent scale, shape (m, m)."""
        # The law of total covariance: the mean within members, plus the covariance between their means.
        points = self._normalized_space.from_box(points)
        means, _, slopes = self._predict_members(points)
        covariances = np.vstack([posterior.compute_covariance(points) for posterior in self._posteriors])
        deviations = means - self._weights @ means
        within_members = np.einsum("m,mi,mij,mj->ij", self._weights, slopes, covariances, slopes)
        return within_members + (self._weights * deviations.T) @ deviations

    def clip_to_training_bounds(self, points: Array) -> Array:
        """Return `points`, shape (m, dim), with numeric factors clipped to the training bounding box."""
        space = self._normalized_space
        points = space.from_box(points)
        clipped = points.clip(self._training_x.min(axis=0), self._training_x.max(axis=0))
        return space.to_box(np.where(space.is_categorical, points, clipped))

    def compute_extrapolation_distance(self, points: Array) -> Array:
        """Return each point's distance from the training rows' bounding box, in widths of that box."""
        space = self._normalized_space
        excess = space.from_box(points) - space.from_box(self.clip_to_training_bounds(points))
        return np.linalg.norm(excess / np.maximum(np.ptp(self._training_x, axis=0), _MIN_BOX_WIDTH), axis=1)

    def _compute_moments(self, normalized_points: Array) -> Array:
        """Return the mixture's mean, posterior variance and noise variance, shape (3, m)."""
        means, variances, slopes = self._predict_members(normalized_points)
        mean = self._weights @ means
        posterior_variance = self._weights @ (slopes**2 * variances + (means - mean) ** 2)
        noise_variance = self._noise_multiplier * self._weights @ (slopes**2 * self._noise_variances)
        return np.array([mean, posterior_variance + _MIN_POSTERIOR_VARIANCE, noise_variance])

    def _predict_members(self, normalized_points: Array) -> tuple[Array, Array, Array]:
        """Linearise the map from each member's warp to the latent scale, over one standard deviation.

        Returns:
            The latent mean, the variance in warped units and the slope of the map, each (members, m).
        """
        means, variances = np.hstack([posterior.predict(normalized_points) for posterior in self._posteriors])
        sds = np.sqrt(variances + self._noise_variances)
        intervals = self._sign * means + [-sds, sds]
        low, high = np.stack(
            [
                interpolate_linear(intervals[:, member], knots, self.transform.latent_knots)
                for member, knots in enumerate(self._member_knots)
            ],
            axis=1,
        )
        return (low + high) / 2, variances, (high - low) / (2 * sds)
