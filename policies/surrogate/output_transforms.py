"""Monotonic transforms (warps) of an outcome, among which the models select by marginal likelihood."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbo_env.policies.surrogate.config import DEFAULT_SURROGATE_CONFIG
from bbo_env.policies.surrogate.training_data import impute_with_median
from bbo_env.space import Array

_MAX_GAP_RATIO = 1e6  # between consecutive gaps; an ill-conditioned objective can produce smaller ratios


def compute_median_gap(gaps: Array) -> Array:
    """Return the median of the positive `gaps` along the last axis, which is kept, in NumPy or PyTorch.

    It is robust to outliers and to ties at the minimum.
    """
    median_rank = ((gaps == 0).sum(-1)[..., None] + gaps.shape[-1] - 1) / 2
    return (gaps * (1 - abs(gaps.argsort(-1).argsort(-1) - median_rank)).clip(0, 1)).sum(-1)[..., None]


class OutcomeScaler(NamedTuple):
    """An affine map from outcome values to gaps: distances from the best value, in units of their median.

    Attributes:
        sign: 1 if lower values are better, and -1 otherwise.
        exponent: Values are first divided by 2**exponent, which is exact and prevents overflow.
        minimum: The best value after that division and multiplication by `sign`.
        median_gap: The unit of the gaps, on the same scale.
    """

    sign: float
    exponent: int
    minimum: float
    median_gap: float

    @classmethod
    def from_values(cls, values: Array, sign: float = 1.0) -> OutcomeScaler:
        """Fit the scaler to `values`, shape (n,)."""
        exponent = int(np.frexp(np.abs(values).max())[1])
        values = np.ldexp(sign * values, -exponent)
        gaps = values - values.min()
        median_gap = max(compute_median_gap(gaps)[0], 1e-30 * gaps.max()) if gaps.any() else 1.0
        return cls(sign, exponent, values.min(), median_gap)

    def to_gaps(self, values: Any) -> Array:
        """Convert outcome values to gaps."""
        gaps = (np.ldexp(self.sign * np.asarray(values), -self.exponent) - self.minimum) / self.median_gap
        # Rounding to single precision removes the rounding errors of shifting or scaling the outcome.
        return gaps.clip(-1e35, 1e35).astype(np.float32).astype(float)

    def to_values(self, gaps: Array) -> Array:
        """Convert gaps to outcome values."""
        return self.sign * np.ldexp(self.minimum + gaps * self.median_gap, self.exponent)


class OutputWarps(NamedTuple):
    """Candidate warps w = (±log|gap - pole| - shift) / sd, signed so that lower is better.

    Attributes:
        values: The warped observations, shape (warps, n).
        sds: The standard deviations that they were divided by, shape (warps,).
        log_jacobian: Converts a log likelihood of `values` to one of the gaps, shape (warps,).
        relative_noise: Each observation's noise variance divided by the median one, shape (warps, n), or
            (1, n) if it is the same under all warps.
        min_noise_variance: The median noise variance implied by stated standard errors, or 0; shape (warps,).
        scaler: Converts between outcome values and gaps.
        poles: The gap at which each logarithm diverges, shape (warps,).
        shifts: The signed logarithm that is mapped to 0, shape (warps,).
    """

    values: Array
    sds: Array
    log_jacobian: Array
    relative_noise: Array
    min_noise_variance: Array
    scaler: OutcomeScaler
    poles: Array
    shifts: Array

    @property
    def is_homoscedastic(self) -> bool:
        """Whether all observations have the same noise variance, with no stated lower bound."""
        return bool((self.relative_noise == 1).all() and not self.min_noise_variance.any())

    def get_relative_noise(self, warp_indices: NDArray[np.intp]) -> Array:
        """Return `relative_noise` under each of `warp_indices`, shape (len(warp_indices), n)."""
        return self.relative_noise[warp_indices % len(self.relative_noise)]

    def warp_values(self, values: Any, warp_indices: Any) -> Array:
        """Warp `values` in the outcome's units. `warp_indices` selects each one's warp, and broadcasts."""
        poles = self.poles[warp_indices]
        signs = -np.sign(poles)
        distances = np.maximum(signs * (self.scaler.to_gaps(values) - poles), 1e-300)
        return (signs * np.log(distances) - self.shifts[warp_indices]) / self.sds[warp_indices]

    def unwarp_values(self, warped: Array, warp_indices: Any) -> Array:
        """Invert `warp_values`."""
        poles = self.poles[warp_indices]
        signs = -np.sign(poles)
        log_distances = signs * (warped * self.sds[warp_indices] + self.shifts[warp_indices])
        return self.scaler.to_values(poles + signs * np.exp(log_distances.clip(max=100)))


def compute_normalized_gaps(values: Array) -> Array:
    """Return the distances of `values` from their minimum, in units of the median positive distance."""
    return OutcomeScaler.from_values(values).to_gaps(values)


def cap_extreme_gaps(gaps: Array) -> Array:
    """Cap `gaps` that far exceed all others, such as penalty values, at twice the largest other gap."""
    upper_gaps = np.unique(gaps[gaps >= 1])
    gaps_before_jump = upper_gaps[:-1][upper_gaps[1:] > _MAX_GAP_RATIO * upper_gaps[:-1]]
    return np.minimum(gaps, 2 * gaps_before_jump[0]) if len(gaps_before_jump) else gaps


def build_warps(
    values: Array,
    offsets: Sequence[float] = DEFAULT_SURROGATE_CONFIG.warps.goal_offsets,
    *,
    sign: float = 1.0,
    thresholds: Sequence[float] = (),
    include_log: bool = False,
    log_warp_log_odds: float = DEFAULT_SURROGATE_CONFIG.warps.log_warp_log_odds,
    weights: Array | None = None,
    errors: Array | None = None,
) -> OutputWarps:
    """Build the candidate warps of one outcome.

    Args:
        values: The observations, shape (n,), which must not all be equal.
        offsets: One for each warp; see `WarpConfig`.
        sign: 1 if lower values are better, and -1 otherwise.
        thresholds: Constraint thresholds and targets, which must lie in the domain of every warp.
        include_log: Add the logarithm of the outcome itself, if all values and thresholds have one sign.
        log_warp_log_odds: The prior log odds of that warp, which are added to its `log_jacobian`.
        weights: Relative precisions, shape (n,), NaN where missing. Ignored if there are `errors`.
        errors: Standard errors, shape (n,), NaN where missing.
    """
    row_count = len(values)
    domain_values = np.append(values, thresholds)
    scaler = OutcomeScaler.from_values(domain_values, sign)
    gaps = scaler.to_gaps(domain_values)
    if not len(thresholds):
        gaps = cap_extreme_gaps(gaps)
    offset_array = np.asarray(offsets)
    poles = np.where(offset_array > 0, -offset_array, (1 - offset_array) * gaps.max())
    if include_log and ((domain_values > 0).all() or (domain_values < 0).all()):
        poles = np.append(poles, _compute_log_pole(scaler, gaps.max()))

    distances = np.abs(gaps - poles[:, None])
    warped = -np.sign(poles[:, None]) * np.log(distances)
    sds, shifts = warped.std(axis=1) + 1e-12, warped.min(axis=1)
    # The observation nearest the pole defines the warp. It is excluded: it always favours the strongest.
    log_distances = np.log(distances[:, :row_count])
    log_jacobian = log_distances.min(axis=1) - log_distances.sum(axis=1) - (row_count - 1) * np.log(sds)
    log_jacobian[len(offsets) :] += log_warp_log_odds

    noise, min_noise_variance = np.ones((1, row_count)), np.zeros(len(poles))
    if errors is not None and (errors > 0).any():
        gap_errors = np.ldexp(impute_with_median(errors, (row_count,)), -scaler.exponent) / scaler.median_gap
        # The delta method: |dw / dgap| = 1 / (distance * sd).
        noise = np.square((gap_errors / distances[:, :row_count] / sds[:, None]).clip(1e-6, 1e6))
        min_noise_variance = np.median(noise, axis=1)
    elif weights is not None and (weights > 0).any():
        noise = 1 / impute_with_median(weights, (row_count,))[None]
    if (noise != 1).any():
        noise = (noise / np.median(noise, axis=1, keepdims=True)).clip(1e-6, 1e8)
    warped = (warped[:, :row_count] - shifts[:, None]) / sds[:, None]
    return OutputWarps(warped, sds, log_jacobian, noise, min_noise_variance, scaler, poles, shifts)


def _compute_log_pole(scaler: OutcomeScaler, max_gap: float) -> float:
    """Return the gap of the outcome value 0, clipped to a numerically safe distance from the data."""
    pole = float(scaler.to_gaps(0.0))
    low, high = (-1e3, -1e-6) if pole <= 0 else (1.0001 * max_gap, 1e3 * max_gap)
    return np.clip(pole, low, high)
