"""Feasibility where many observations are tied at the threshold, as with counts or frequent zeros."""

import numpy as np
from scipy.special import ndtr

from bbo_env.policies.surrogate.kernels import compute_matern52
from bbo_env.space import Array, Mask
from bbo_env.space.transforms import NormalizedSpace

_MIN_TIE_COUNT = 3
_MIN_TIE_FRACTION = 0.15
_TIE_TOLERANCE = 0.03  # distance from the threshold, as a fraction of the observed range
_MAX_TRAINING_ROWS = 300
_INVERSE_SQUARED_LENGTH = 8.0  # multiplies the mean squared difference of the coordinates
_LABEL_NOISE_VARIANCE = 0.1  # relative to the kernel's variance


def has_point_mass(values: Array, threshold: float) -> bool:
    """Return whether many of `values` are equal, at or near `threshold`."""
    nearby_values = values[np.abs(values - threshold) <= _TIE_TOLERANCE * np.ptp(values)]
    tie_count = np.unique(nearby_values, return_counts=True)[1].max(initial=0)
    return bool(tie_count >= max(_MIN_TIE_COUNT, _MIN_TIE_FRACTION * len(values)))


def classify_feasibility(
    normalized_space: NormalizedSpace, x: Array, is_feasible: Mask, points: Array
) -> Array:
    """Return the probability of feasibility, from Gaussian-process regression on labels of 1 and -1.

    Args:
        x: The evaluated points, shape (n, dim), in box coordinates.
        is_feasible: Their labels, shape (n,).
        points: Where to predict, shape (m, dim). Far from `x` the probability tends to one half.
    """
    probability_bounds = np.array([0.5, len(x) + 0.5]) / (len(x) + 1)
    rows = np.random.default_rng(0).permutation(len(x))[:_MAX_TRAINING_ROWS]
    training_x, labels = normalized_space.from_box(x[rows]), np.where(is_feasible[rows], 1.0, -1.0)
    inverse_squared_length = _INVERSE_SQUARED_LENGTH / max(normalized_space.dim, 1)

    def compute_training_covariance(normalized_points: Array) -> Array:
        squared_distances = normalized_space.compute_squared_distances(normalized_points, training_x)
        return compute_matern52(inverse_squared_length * squared_distances)[0]

    # P(feasible) = Φ(kᵀK⁻¹y / sqrt(1 + noise - kᵀK⁻¹k))
    covariance = compute_training_covariance(training_x) + _LABEL_NOISE_VARIANCE * np.eye(len(rows))
    cross_covariance = compute_training_covariance(normalized_space.from_box(points))
    weights = np.linalg.solve(covariance, cross_covariance.T).T
    variance = 1 + _LABEL_NOISE_VARIANCE - np.vecdot(weights, cross_covariance)
    return ndtr(weights @ labels / np.sqrt(variance)).clip(*probability_bounds)
