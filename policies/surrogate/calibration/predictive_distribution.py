"""The predictive distribution of an outcome: normal on a latent scale, with a piecewise linear link."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bbo_env.space import Array

INTERVAL_Z_SCORE = float(ndtri(0.95))  # the half-width of a central 90% interval
# Equally weighted quadrature nodes of a standard normal variable, scaled to unit variance.
_QUADRATURE_NODES = np.array([-1.5, -0.68, -0.21, 0.21, 0.68, 1.5])[:, None] * 1.04


def interpolate_linear(values: Any, x_knots: Array, y_knots: Array) -> Array:
    """Interpolate `values` piecewise linearly, extrapolating outside the increasing `x_knots`."""
    first_slope = (y_knots[1] - y_knots[0]) / (x_knots[1] - x_knots[0])
    last_slope = (y_knots[-1] - y_knots[-2]) / (x_knots[-1] - x_knots[-2])
    below, above = np.minimum(values - x_knots[0], 0), np.maximum(values - x_knots[-1], 0)
    return np.interp(values, x_knots, y_knots) + (first_slope * below + last_slope * above)


@dataclass(frozen=True)
class PiecewiseLinearTransform:
    """An increasing map between the outcome's units and the latent scale, through pairs of knots.

    It extrapolates linearly. Inverting a logarithmic warp beyond the data would give an excessive tail on one
    side, and on the other would rule out any improvement on the best observation.
    """

    outcome_knots: Array
    latent_knots: Array

    def to_latent(self, values: Any) -> Array:
        """Convert `values` from the outcome's units to the latent scale."""
        return interpolate_linear(values, self.outcome_knots, self.latent_knots)

    def to_outcome(self, latent_values: Array) -> Array:
        """Convert `latent_values` to the outcome's units."""
        return interpolate_linear(latent_values, self.latent_knots, self.outcome_knots)


@dataclass(frozen=True)
class PredictiveDistribution:
    """Marginal predictions at m points. The arrays have shape (m,) and are on the latent scale.

    Attributes:
        transform: Converts between the latent scale and the outcome's units.
        mean: The posterior mean.
        posterior_variance: The epistemic variance, which more observations would reduce.
        noise_variance: The variance of one observation around the latent value.
    """

    transform: PiecewiseLinearTransform
    mean: Array
    posterior_variance: Array
    noise_variance: Array

    @property
    def sd(self) -> Array:
        """The standard deviation of a new observation, on the latent scale."""
        return np.sqrt(self.posterior_variance + self.noise_variance)

    @property
    def expected_outcome(self) -> Array:
        """The predictive mean in the outcome's units, shape (m,)."""
        return self.quadrature_outcomes.mean(axis=0)

    @property
    def quadrature_outcomes(self) -> Array:
        """Equally probable observations in the outcome's units, shape (nodes, m)."""
        return self.compute_observation_quantiles(_QUADRATURE_NODES)

    def compute_observation_quantiles(self, z_scores: Any) -> Array:
        """Return quantiles of a new observation in the outcome's units. `z_scores` broadcasts with (m,)."""
        return self.transform.to_outcome(self.mean + z_scores * self.sd)

    def compute_expected_outcome(self, latent_values: Array) -> Array:
        """Return the outcome averaged over the noise, given `latent_values` of shape (..., m)."""
        observations = latent_values[..., None, :] + _QUADRATURE_NODES * np.sqrt(self.noise_variance)
        return self.transform.to_outcome(observations).mean(axis=-2)

    def compute_expected_outcome_quantiles(self, *z_scores: float) -> Array:
        """Return posterior quantiles of the noise-averaged outcome, shape (len(z_scores), m)."""
        return self.compute_expected_outcome(self.mean + np.outer(z_scores, np.sqrt(self.posterior_variance)))

    def compute_z_scores(self, values: Any) -> Array:
        """Return the standardised residuals of observations `values`, given in the outcome's units."""
        return (self.transform.to_latent(values) - self.mean) / self.sd

    def compute_cdf(self, values: Array) -> Array:
        """Return the probability that one observation is below `values`, which may be infinite."""
        is_finite = np.isfinite(values)
        return ndtr(np.where(is_finite, self.compute_z_scores(np.where(is_finite, values, 0)), values))
