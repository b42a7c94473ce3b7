"""Confidence intervals and paired tests. A statistic that is undefined for the data is None."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

SIGNIFICANCE_LEVEL = 0.05
RESAMPLES = 200_000
MIN_RESAMPLES = 10_000
MAX_DRAWS = 20_000_000  # resamples times pairs, for one interval
MAX_EXACT_PAIRS = 25

_CRITICAL_Z = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2)
_DRAWS_PER_BATCH = 250_000  # bounds the memory of the bootstrap


@dataclass(frozen=True)
class MeanEstimate:
    """A sample mean. `margin` is the half-width of its 95% normal confidence interval."""

    value: float | None
    margin: float | None = None


@dataclass(frozen=True)
class ConfidenceInterval:
    """A 95% confidence interval. `method` describes how it was computed."""

    low: float
    high: float
    method: str

    @property
    def excludes_zero(self) -> bool:
        """Whether both ends have the same sign."""
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class SignedRankResult:
    """The result of a two-sided Wilcoxon signed-rank test. `method` is "exact" or "normal"."""

    p: float
    statistic: float
    method: str


def to_finite_float(value: float) -> float | None:
    """Return `value` as a float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def estimate_mean(values: ArrayLike, *, independent: bool = True) -> MeanEstimate:
    """Compute the mean of the values that are not NaN.

    Args:
        values: The sample, shape (n,).
        independent: Whether the values are independent draws. If not, the result has no margin.
    """
    sample = np.asarray(values, dtype=float)
    sample = sample[~np.isnan(sample)]
    if not len(sample):
        return MeanEstimate(None)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = to_finite_float(sample.mean())
        if len(sample) == 1 or not independent:
            return MeanEstimate(mean)
        return MeanEstimate(mean, to_finite_float(_CRITICAL_Z * sample.std(ddof=1) / math.sqrt(len(sample))))


def bootstrap_interval(differences: ArrayLike, max_resamples: int = RESAMPLES) -> ConfidenceInterval | None:
    """Compute the 95% percentile bootstrap interval of the mean, with a fixed seed.

    Above 100 pairs it takes fewer resamples, and above 2,000 it uses the normal approximation.

    Args:
        differences: Paired differences, shape (n,).
        max_resamples: The largest number of resamples, at least `MIN_RESAMPLES`.

    Returns:
        The interval, or None if n < 2, all differences are zero, or their mean or variance overflows.
    """
    values = np.asarray(differences, dtype=float)
    mean = estimate_mean(values)
    if mean.value is None or mean.margin is None or not values.any():
        return None
    resample_count = min(max_resamples, MAX_DRAWS // len(values))
    if resample_count < MIN_RESAMPLES:
        return ConfidenceInterval(mean.value - mean.margin, mean.value + mean.margin, "normal approximation")
    low, high = stats.bootstrap(
        (values,),
        np.mean,
        n_resamples=resample_count,
        batch=_DRAWS_PER_BATCH // len(values),
        confidence_level=1 - SIGNIFICANCE_LEVEL,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return ConfidenceInterval(float(low), float(high), f"percentile bootstrap, {resample_count:,} resamples")


def wilcoxon(differences: ArrayLike) -> SignedRankResult | None:
    """Run the two-sided signed-rank test. Zeros are dropped; it is exact for up to 25 untied differences.

    Args:
        differences: Paired differences, shape (n,).

    Returns:
        The result, or None if n < 2 or all differences are zero.
    """
    values = np.asarray(differences, dtype=float)
    if len(values) < 2 or not values.any():
        return None
    values = values[values != 0]
    is_exact = len(values) <= MAX_EXACT_PAIRS and len(np.unique(np.abs(values))) == len(values)
    result = stats.wilcoxon(values, method="exact" if is_exact else "asymptotic")
    # On a small sample with ties, the normal approximation can fall below the smallest exact p-value.
    p_value = max(float(result.pvalue), _compute_min_p_value(len(values)))
    return SignedRankResult(p_value, float(result.statistic), "exact" if is_exact else "normal")


def compute_min_pair_count(test_count: int) -> int:
    """Return the smallest sample size at which one of `test_count` Holm-corrected tests can reject."""
    return next(
        pair_count
        for pair_count in count(2)
        if test_count * _compute_min_p_value(pair_count) < SIGNIFICANCE_LEVEL
    )


def _compute_min_p_value(pair_count: int) -> float:
    """Return the probability, under the null hypothesis, that all differences have the same sign."""
    return 2.0 ** (1 - pair_count)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Return Holm's adjusted p-values. An undefined test (None) still counts towards the family's size."""
    raw = np.array([1.0 if p is None else p for p in p_values])
    order = np.argsort(raw)
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return [None if p is None else value for p, value in zip(p_values, adjusted.tolist(), strict=True)]
