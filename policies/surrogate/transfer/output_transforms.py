"""Transforms that put the outcome values of several source tasks on a common scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bbo_env.space import Array


@dataclass(frozen=True)
class Standardize:
    """Standardises the outcome or its logarithm jointly over tasks that have the same units."""

    is_log: bool
    mean: float
    sd: float

    def __call__(self, values: Array | float) -> Array:
        return (np.asarray(np.log(values) if self.is_log else values) - self.mean) / self.sd

    def compute_log_derivatives(self, values: Array) -> Array:
        """Return the logarithm of the transform's derivative at each of `values`."""
        return -np.log(self.sd * (values if self.is_log else np.ones_like(values)))


def fit_standardizations(values: Array, thresholds: list[float]) -> list[Standardize]:
    """Return the linear standardisation, and a logarithmic one if `values` and `thresholds` are positive."""
    transforms = [Standardize(is_log=False, mean=values.mean(), sd=values.std())]
    if min([values.min(), *thresholds]) > 0:
        log_values = np.log(values)
        transforms.append(Standardize(is_log=True, mean=log_values.mean(), sd=log_values.std()))
    return transforms


class RankGaussianTransform:
    """Maps one task's values to normal scores. Only ranks matter, so tasks may differ in units and skew."""

    def __call__(self, values: Array) -> Array:
        _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
        scores = ndtri((counts.cumsum() - counts / 2) / len(values))[value_indices]
        return (scores - scores.mean()) / (scores.std() or 1.0)

    def compute_log_derivatives(self, values: Array) -> Array:
        """Estimate the log derivative over a window of ranks, as adjacent differences are mostly noise."""
        unique_values, first_indices, value_indices = np.unique(
            values, return_index=True, return_inverse=True
        )
        ranks = np.arange(len(unique_values))
        half_window = max(1, int(np.sqrt(len(ranks))))
        lower, upper = np.maximum(ranks - half_window, 0), np.minimum(ranks + half_window, len(ranks) - 1)
        scores = self(values)[first_indices]
        derivatives = (scores[upper] - scores[lower]) / (unique_values[upper] - unique_values[lower])
        return np.log(derivatives)[value_indices]


SourceOutputTransform = Standardize | RankGaussianTransform
