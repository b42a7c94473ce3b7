"""The predictive distribution of the effect of a block that has not been observed: a new stratum or time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from bbo_env.space import Array

# Quadrature nodes at equal steps of a standard normal variable, which also resolve the tails.
NORMAL_NODES = np.linspace(-3.5, 3.5, 57)
NORMAL_WEIGHTS = np.exp(-np.square(NORMAL_NODES) / 2) / np.exp(-np.square(NORMAL_NODES) / 2).sum()


@dataclass(frozen=True)
class BlockShift:
    """A discrete distribution of the shift from the rows' common level to that of a new block.

    Attributes:
        shifts: The nodes, shape (k,), in the outcome's units, or as logarithms if `is_multiplicative`.
        weights: Their probabilities, shape (k,).
        is_multiplicative: Whether a block scales the outcome instead of adding to it.
    """

    shifts: Array
    weights: Array
    is_multiplicative: bool = False

    @classmethod
    def from_mixture(cls, means: Array, sds: Array, weights: Array, is_multiplicative: bool) -> Self:
        """Discretise a mixture of normal distributions, given as three arrays of shape (components,)."""
        samples, masses = means + np.outer(NORMAL_NODES, sds), np.outer(NORMAL_WEIGHTS, weights)
        shifts = np.quantile(samples, ndtr(NORMAL_NODES), weights=masses, method="inverted_cdf")
        return cls(shifts, NORMAL_WEIGHTS, is_multiplicative)

    def apply_shifts(self, values: Any) -> Array:
        """Return `values` in each possible new block, with a new last axis of length k."""
        values = np.asarray(values)[..., None]
        return values * np.exp(self.shifts) if self.is_multiplicative else values + self.shifts

    def remove_shifts(self, values: Array) -> Array:
        """Invert `apply_shifts`, for `values` of shape (k,)."""
        return values * np.exp(-self.shifts) if self.is_multiplicative else values - self.shifts


NO_SHIFT = BlockShift(np.zeros(1), np.ones(1))
