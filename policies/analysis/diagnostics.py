"""Model diagnostics from cross-validation: predictive accuracy and outliers."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
lazy from scipy.stats import spearmanr

from bbo_env.policies.surrogate.calibration.cross_validation import HeldOutPredictions, get_outcome_values
from bbo_env.policies.surrogate.calibration.predictor import Predictor

MIN_ROW_COUNT = 6  # held-out rows that either diagnostic requires
_SIGNIFICANCE_LEVEL = 0.01  # strict, because the test assumes independent rows and held-out rows are not
_OUTLIER_SIGNIFICANCE_LEVEL = 0.001
_MIN_OUTLIER_Z_SCORE = 5.0
_MIN_OUTLIER_RESIDUAL = 0.1  # as a fraction of the range of the predictions
_DOMINANT_OUTLIER_MARGIN = 1.5  # as a multiple of the range of the other observations


class HeldOutAccuracy(NamedTuple):
    """The cross-validated accuracy for one outcome.

    Attributes:
        row_count: The number of held-out rows.
        model_error: The model's mean absolute error.
        baseline_error: The mean absolute error of a constant prediction from the other rows.
        is_predictable: Whether the model has the lower error and a significant rank correlation.
    """

    row_count: int
    model_error: float
    baseline_error: float
    is_predictable: bool


class Outlier(NamedTuple):
    """An observation that is far from its held-out prediction."""

    row_index: int
    outcome: str
    observed: float
    predicted: float


def compute_accuracy(model: Predictor) -> dict[str, HeldOutAccuracy]:
    """Return the accuracy for each modelled outcome that has held-out rows."""
    accuracies = {}
    significance_level = _SIGNIFICANCE_LEVEL / len(model.task.goals)  # Bonferroni correction
    for outcome, outcome_model in model.calibrated_models.items():
        held_out = outcome_model.held_out
        if not (row_count := len(held_out.row_indices)):
            continue
        absolute_errors = np.abs(held_out.observed - [held_out.predicted, held_out.baseline])
        model_error, baseline_error = absolute_errors.mean(axis=1).tolist()
        is_predictable = (
            row_count >= MIN_ROW_COUNT
            and model_error < baseline_error
            and _compute_spearman_p_value(held_out) < significance_level
        )
        accuracies[outcome] = HeldOutAccuracy(row_count, model_error, baseline_error, is_predictable)
    return accuracies


def find_outliers(model: Predictor) -> list[Outlier]:
    """Return the outliers of all outcomes, in decreasing order of absolute z-score."""
    scored_outliers = []
    for outcome, outcome_model in model.calibrated_models.items():
        held_out = outcome_model.held_out
        if (row_count := len(held_out.row_indices)) < MIN_ROW_COUNT:
            continue
        # If the z-scores are overdispersed, rescale them to match a quantile of the half-normal distribution.
        z_scores = np.abs(held_out.z_scores)
        quantile = np.clip(1 - 6 / row_count, 0.75, 0.95)
        z_scores = z_scores / max(1, np.quantile(z_scores, quantile) / ndtri((1 + quantile) / 2))
        is_outlier = z_scores > max(_MIN_OUTLIER_Z_SCORE, -ndtri(_OUTLIER_SIGNIFICANCE_LEVEL / row_count))
        min_residual = _MIN_OUTLIER_RESIDUAL * np.ptp(held_out.predicted[~is_outlier])
        is_outlier &= np.abs(held_out.observed - held_out.predicted) > min_residual
        for index in np.flatnonzero(is_outlier):
            outlier = Outlier(
                row_index=int(held_out.row_indices[index]),
                outcome=outcome,
                observed=float(held_out.observed[index]),
                predicted=float(held_out.predicted[index]),
            )
            scored_outliers.append((z_scores[index], outlier))
    return [outlier for _, outlier in sorted(scored_outliers, reverse=True)]


def is_dominant_outlier(model: Predictor, outlier: Outlier) -> bool:
    """Return whether `outlier` is so far ahead of all other rows that it decides the recommendation."""
    other_values = np.delete(get_outcome_values(model.history, outlier.outcome), outlier.row_index)
    return any(
        np.nanmin(goal.compute_loss(other_values)) - goal.compute_loss(outlier.observed)
        > _DOMINANT_OUTLIER_MARGIN * np.ptp(other_values[~np.isnan(other_values)])
        for goal in model.task.goals
        if goal.outcome == outlier.outcome
    )


def _compute_spearman_p_value(held_out: HeldOutPredictions) -> float:
    """Return the one-sided p-value of the rank correlation between predictions and observations."""
    # Holding out a high value lowers the baseline of the other rows. Subtracting it removes that bias.
    predicted = held_out.predicted - held_out.baseline
    if np.ptp(predicted) == 0 or np.ptp(held_out.observed) == 0:  # the correlation is undefined
        return 1.0
    return float(spearmanr(predicted, held_out.observed, alternative="greater").pvalue)
