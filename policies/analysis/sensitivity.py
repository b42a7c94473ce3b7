"""Sensitivity analysis of the fitted model: factor importance and one-factor effect curves."""

from typing import NamedTuple

import numpy as np

from bbo_env.policies.analysis.feasible_set import FeasibleSet
from bbo_env.policies.surrogate.calibration.predictive_distribution import INTERVAL_Z_SCORE
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.space import Array, Level, Space

_IMPORTANCE_POINT_COUNT = 2000  # target number of predictions, over all factors
_CURVE_POINT_COUNT = 25


class EffectCurve(NamedTuple):
    """The expected value of an outcome as one factor varies.

    Attributes:
        values: The n values of the factor.
        reference_index: The index in `values` of the reference point's value.
        mean: The posterior mean, shape (n,).
        low: The lower bound of its 90% interval, shape (n,).
        high: The upper bound, shape (n,).
    """

    values: list[Level]
    reference_index: int
    mean: Array
    low: Array
    high: Array


def find_free_factors(space: Space) -> list[str]:
    """Return the names of the factors that can take more than one value."""
    names = []
    for name, axes in space.axes.items():
        values = space.factors[name].values
        if (space.upper[axes] - space.lower[axes]).any() and (not values or len(values) > 1):
            names.append(name)
    return names


def compute_importance(model: Predictor, feasible_set: FeasibleSet) -> dict[str, dict[str, float]]:
    """Estimate total-order Sobol indices with Jansen's estimator.

    Returns:
        For each modelled outcome, the free factors' indices in decreasing order, normalised to sum to 1.
    """
    space = feasible_set.space
    if not (names := find_free_factors(space)):
        return {}
    sample_count = int(np.clip(_IMPORTANCE_POINT_COUNT // len(names), 8, 300))
    base_points = feasible_set.sample_points(sample_count, np.random.default_rng(0))
    resampled = np.tile(base_points, (len(names), 1, 1))
    for block, name in zip(resampled, names, strict=True):
        block[:, space.axes[name]] = np.roll(base_points, 1, axis=0)[:, space.axes[name]]
    points = np.vstack([base_points, feasible_set.project_points(np.vstack(list(resampled)))])
    importance = {}
    for outcome, outcome_model in model.calibrated_models.items():
        means = outcome_model.predict(points).expected_outcome.reshape(-1, len(base_points))
        effects = np.square((means[1:] - means[0]) / (np.ptp(means) or 1)).mean(axis=1) + 1e-30
        importance[outcome] = {
            names[index]: float(effects[index] / effects.sum()) for index in np.argsort(-effects)
        }
    return importance


def compute_effect_curve(
    model: Predictor, feasible_set: FeasibleSet, outcome: str, factor_name: str, reference_point: Array
) -> EffectCurve:
    """Predict `outcome` over the range of one factor.

    The other factors keep their values in `reference_point`, unless projection onto the rules changes them.
    """
    space = feasible_set.space
    factor, axes = space.factors[factor_name], space.axes[factor_name]
    if factor.is_categorical:
        grid = np.eye(factor.width)
    else:
        grid = np.linspace(space.lower[axes], space.upper[axes], _CURVE_POINT_COUNT)
    points = np.tile(reference_point, (len(grid), 1))
    points[:, axes] = grid
    points = np.vstack([reference_point, feasible_set.project_and_filter(points)])
    unique_indices = np.unique(points[:, axes], axis=0, return_index=True)[1]
    points = points[unique_indices]
    distribution = model.calibrated_models[outcome].predict(points)
    low, high = distribution.compute_expected_outcome_quantiles(-INTERVAL_Z_SCORE, INTERVAL_Z_SCORE)
    values = [factor.decode_value(point[axes]) for point in points]
    return EffectCurve(values, int(unique_indices.argmin()), distribution.expected_outcome, low, high)
