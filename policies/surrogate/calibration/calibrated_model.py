"""Calibration of one outcome's predictions by their errors on held-out rows."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from bbo_env.policies.surrogate.calibration.cross_validation import HeldOutPredictions
from bbo_env.policies.surrogate.calibration.ensemble import MomentMatchedEnsemble
from bbo_env.policies.surrogate.calibration.predictive_distribution import (
    INTERVAL_Z_SCORE,
    PredictiveDistribution,
)
from bbo_env.space import Array

_PRIOR_ROW_COUNT = 6  # the uncalibrated intervals have the weight of this many held-out rows
_TARGET_COVERAGE = 0.885  # slightly below 90%, as the cross-validation models have fewer training rows
_SD_MULTIPLIER_RANGE = (0.2, 4.0)
_MIN_POSTERIOR_SD_MULTIPLIER = 0.75  # held-out rows do not test regions far from all rows
_SLOPE_PRIOR_SD = 0.25  # around 1, of the regression of observations on predictions
_EXTRAPOLATION_SD = 0.6  # in ranges of the outcome, at one width of the training bounding box outside it
_TREND_AMPLIFICATION = 0.4  # outside that box, where a GP underestimates even a linear trend


class CalibratedModel(ABC):
    """An ensemble whose variances are rescaled so that its 90% intervals cover the held-out rows.

    A model that is fitted to few rows is overconfident. Subclasses also correct the mean. Points are in box
    coordinates, shape (m, dim).

    Args:
        held_out: Predictions with individual rows held out, which calibrate the noise variance.
        held_out_settings: Predictions with all replicates of a setting held out; may be empty. They calibrate
            the posterior variance, as a row with replicates in the training data tests only the noise.
    """

    def __init__(
        self,
        ensemble: MomentMatchedEnsemble,
        held_out: HeldOutPredictions,
        held_out_settings: HeldOutPredictions,
    ) -> None:
        self._ensemble = ensemble
        self.held_out = held_out
        self.transform = ensemble.transform
        self._noise_multiplier = _estimate_sd_multiplier(held_out) ** 2
        sd_multiplier = _estimate_sd_multiplier(
            held_out_settings if len(held_out_settings.row_indices) else held_out
        )
        self._variance_multiplier = max(sd_multiplier, _MIN_POSTERIOR_SD_MULTIPLIER) ** 2

    @abstractmethod
    def predict(self, points: Array) -> PredictiveDistribution:
        """Return the calibrated predictive distribution at `points`."""

    def sample_expected_outcomes(self, points: Array, sample_count: int, rng: np.random.Generator) -> Array:
        """Sample the noise-averaged outcome jointly at `points`, shape (sample_count, m)."""
        distribution = self.predict(points)
        latent_values = rng.multivariate_normal(
            distribution.mean,
            self._compute_covariance(points),
            sample_count,
            check_valid="ignore",
            method="eigh",
        )
        return distribution.compute_expected_outcome(latent_values)

    def _compute_covariance(self, points: Array) -> Array:
        return self._variance_multiplier * self._ensemble.compute_covariance(points)

    def _rescale_variances(self, distribution: PredictiveDistribution) -> PredictiveDistribution:
        return PredictiveDistribution(
            distribution.transform,
            distribution.mean,
            self._variance_multiplier * distribution.posterior_variance,
            self._noise_multiplier * distribution.noise_variance,
        )


class CalibratedGoalModel(CalibratedModel):
    """The model of a goal, shrunk towards the training mean if held-out predictions are too extreme."""

    def predict(self, points: Array) -> PredictiveDistribution:
        """Return the distribution at `points`, with the mean shrunk by at most one standard deviation."""
        uncalibrated = self._ensemble.predict(points)
        shrinkage = (1 - self._calibration_slope) * (uncalibrated.mean - self._ensemble.training_mean)
        mean = uncalibrated.mean - np.clip(shrinkage, -uncalibrated.sd, uncalibrated.sd)
        return replace(self._rescale_variances(uncalibrated), mean=mean)

    @cached_property
    def _calibration_slope(self) -> float:
        """The slope of held-out observations on their predictions, regularised towards 1, in [0, 1]."""
        held_out, knots = self.held_out, self.transform.outcome_knots
        observed, predicted, baseline = self.transform.to_latent(
            np.clip([held_out.observed, held_out.predicted, held_out.baseline], knots[0], knots[-1])
        )
        predicted, observed = predicted - baseline, observed - baseline
        ridge = np.square(observed - predicted).sum() / max(len(observed), 1) / _SLOPE_PRIOR_SD**2 + 1e-12
        return float(np.clip((predicted @ observed + ridge) / (predicted @ predicted + ridge), 0, 1))


class CalibratedConstraintModel(CalibratedModel):
    """The model of an outcome that is only constrained. Shrinkage would keep it from reaching its threshold.

    Outside the training rows' bounding box, where no held-out row tests the model and a constraint is often
    active, its variance grows and its trend is amplified.
    """

    def predict(self, points: Array) -> PredictiveDistribution:
        """Return the distribution at `points`, corrected for extrapolation."""
        distribution = self._rescale_variances(self._ensemble.predict(points))
        boundary_mean = self._ensemble.predict(self._ensemble.clip_to_training_bounds(points)).mean
        return replace(
            distribution,
            mean=distribution.mean + _TREND_AMPLIFICATION * (distribution.mean - boundary_mean),
            posterior_variance=distribution.posterior_variance + self._compute_extrapolation_sd(points) ** 2,
        )

    def _compute_covariance(self, points: Array) -> Array:
        extrapolation_sd = self._compute_extrapolation_sd(points)
        return super()._compute_covariance(points) + np.outer(extrapolation_sd, extrapolation_sd)

    def _compute_extrapolation_sd(self, points: Array) -> Array:
        distances = self._ensemble.compute_extrapolation_distance(points)
        return _EXTRAPOLATION_SD * np.ptp(self.transform.latent_knots) * distances


def _estimate_sd_multiplier(held_out: HeldOutPredictions) -> float:
    """Return the multiplier of the standard deviation that attains the target coverage, shrunk towards 1."""
    row_count = len(held_out.z_scores)
    if not row_count:
        return 1.0
    multiplier = np.quantile(np.abs(held_out.z_scores), _TARGET_COVERAGE, method="weibull") / INTERVAL_Z_SCORE
    return float(np.clip(multiplier, *_SD_MULTIPLIER_RANGE) ** (row_count / (row_count + _PRIOR_ROW_COUNT)))
