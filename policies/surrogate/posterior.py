"""The posterior of a small ensemble of Gaussian processes. The first axis of an array indexes the members."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from bbo_env.goals import Constraint
from bbo_env.policies.surrogate.output_transforms import OutputWarps
from bbo_env.space import Array

_RELATIVE_JITTER = 1e-11
_MIN_VARIANCE = 1e-14

# Maps m points to their prior mean (members, m), their prior variance (members, m) and their prior
# covariance with n fixed reference points (members, m, n).
PriorFunction = Callable[[Array], tuple[Array, Array, Array]]


class GPEnsemble(Protocol):
    """Gaussian processes of one model class, with fitted hyperparameters.

    Attributes:
        log_marginal_likelihood: The evidence of the whole model class, as a log density of the unwarped
            outcome.
        weights: The members' probabilities, shape (members,).
        warp_indices: Each member's row of the `OutputWarps`, shape (members,).
        noise_variance: The variance of a typical observation, in warped units, shape (members,).
    """

    log_marginal_likelihood: float
    weights: Array
    warp_indices: NDArray[np.intp]
    noise_variance: Array

    def build_prior(self, reference_points: Array) -> PriorFunction:
        """Return the members' prior, with covariances relative to `reference_points`, shape (n, dim)."""
        ...


def compute_log_weighted_mean(log_values: Array, weights: Array) -> Array:
    """Return log(weights @ exp(log_values)) without overflow, for `log_values` of shape (members, m)."""
    max_log_value = log_values.max(axis=0)
    return max_log_value + np.log(weights @ np.exp(log_values - max_log_value))


class Posterior:
    """An ensemble conditioned on the observations, in each member's warped units, where lower is better.

    Args:
        x: The observed points, shape (n, dim), in normalised coordinates, as are all points here.
        warps: The warped observations at `x`.
        pending_points: Points that are treated as observed, without noise, at their posterior mean.
        seed_points: Probable locations of the minimum, for acquisition optimisation.

    Attributes:
        noise_variance: The variance of one typical observation, shape (members, 1).
        fitted_mean: The posterior mean at `x` and then at the pending points, shape (members, n + pending).
    """

    def __init__(
        self,
        ensemble: GPEnsemble,
        x: Array,
        warps: OutputWarps,
        pending_points: Array | None = None,
        seed_points: Array | None = None,
    ) -> None:
        self.ensemble = ensemble
        self.x = x
        self.warps = warps
        self.seed_points = x[:0] if seed_points is None else seed_points
        self.weights = ensemble.weights
        self.noise_variance = ensemble.noise_variance[:, None]

        row_count = len(x)
        reference_points = x if pending_points is None else np.vstack([x, pending_points])
        self._prior = ensemble.build_prior(reference_points)
        mean, variance, covariance = self._prior(reference_points)
        diagonal = _RELATIVE_JITTER * variance
        diagonal[:, :row_count] += self.noise_variance * warps.get_relative_noise(ensemble.warp_indices)
        noisy_covariance = covariance + diagonal[..., None] * np.eye(len(reference_points))
        # With K + noise = L Lᵀ, right-multiplying by L⁻ᵀ whitens a row vector.
        self._whitening = np.linalg.inv(np.linalg.cholesky(noisy_covariance)).mT
        residual = warps.values[ensemble.warp_indices] - mean[:, :row_count]
        self._whitened_residual = np.vecmat(residual, self._whitening[:, :row_count])
        self._whitened_residual[:, row_count:] = 0
        self.fitted_mean = mean + np.matvec(covariance @ self._whitening, self._whitened_residual)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the posterior mean and the noise-free variance, each of shape (members, m)."""
        return self.predict_with_pending_sensitivity(points)[:2]

    def predict_with_pending_sensitivity(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the results of `predict`, and the mean's sensitivity to the pending observations.

        The sensitivity, shape (members, m, pending), is the derivative of the mean with respect to each
        pending point's whitened residual.
        """
        # mean = m + kᵀK⁻¹r,  variance = k(x, x) - kᵀK⁻¹k
        mean, variance, covariance = self._prior(points)
        whitened = covariance @ self._whitening
        variance = np.maximum(variance - np.vecdot(whitened, whitened), _MIN_VARIANCE)
        return mean + np.matvec(whitened, self._whitened_residual), variance, whitened[..., len(self.x) :]

    def compute_covariance(self, points: Array) -> Array:
        """Return the noise-free posterior covariance, shape (members, m, m)."""
        _, _, cross_covariance = self._prior(points)
        _, _, prior_covariance = self.ensemble.build_prior(points)(points)
        whitened = cross_covariance @ self._whitening
        return prior_covariance - whitened @ whitened.mT

    def condition_on_pending(self, pending_points: Array) -> Posterior:
        """Return the posterior with `pending_points` observed at their mean (the kriging believer)."""
        if not len(pending_points):
            return self
        return Posterior(self.ensemble, self.x, self.warps, pending_points, self.seed_points)

    def warp_values(self, values: Array | float) -> Array:
        """Convert m values in the outcome's units and sign to warped units, shape (members, m)."""
        return self.warps.warp_values(values, self.ensemble.warp_indices[:, None])

    def unwarp_values(self, warped: Array) -> Array:
        """Convert warped values, shape (members, m), to the outcome's units and sign."""
        return self.warps.unwarp_values(warped, self.ensemble.warp_indices[:, None])

    def sample_observations(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        """Sample noisy observations from each point's marginal, shape (count, m), in the outcome's units."""
        mean, variance = self.predict(points)
        members = rng.choice(len(self.weights), count, p=self.weights)
        warped = rng.normal(mean[members], np.sqrt(variance + self.noise_variance)[members])
        return self.warps.unwarp_values(warped, self.ensemble.warp_indices[members, None])

    def compute_log_feasibility(self, points: Array, constraint: Constraint) -> Array:
        """Return the log probability that a new observation satisfies `constraint`, shape (m,)."""
        mean, variance = self.predict(points)
        slack = self.get_constraint_sign(constraint) * (self.warp_values(constraint.threshold) - mean)
        log_probabilities = log_ndtr(slack / np.sqrt(variance + self.noise_variance))
        return compute_log_weighted_mean(log_probabilities, self.weights)

    def get_constraint_sign(self, constraint: Constraint) -> float:
        """Return 1 if low warped values satisfy `constraint`, and -1 if high ones do."""
        return self.warps.scaler.sign * (-1 if constraint.relation.startswith(">") else 1)
