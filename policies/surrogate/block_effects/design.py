"""Which block effects the rows can identify, and the covariance of each effect."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbo_env.policies.surrogate.config import LogNormalPrior
from bbo_env.policies.surrogate.kernels import compute_brownian_covariance, compute_squared_exponential
from bbo_env.policies.surrogate.learned_kernel import CovarianceComponent
from bbo_env.space import Array

_DRIFT_LENGTH = 0.7  # as a fraction of the rows' time span
# Priors of the effects' variances, relative to the outcome's variance.
_DRIFT_VARIANCE = LogNormalPrior(0.1, 1.5)
_OFFSET_VARIANCE = LogNormalPrior(0.5, 1.5)
_CONFOUNDED_VARIANCE = LogNormalPrior(0.02, 1.5)

type BlockLabels = Array | NDArray[np.intp]


class Blocks(NamedTuple):
    """The normalised time and the stratum of n rows, each of shape (n,)."""

    times: Array
    strata: BlockLabels

    @property
    def is_nested(self) -> bool:
        """Whether each stratum occurs at only one time, as days or batches do."""
        pairs = np.unique(np.column_stack([self.times, self.strata]), axis=0)
        return len(pairs) == len(np.unique(self.strata))


class BlockDesign:
    """The effects that enter the model: a smooth drift, an offset per time and an offset per stratum.

    Only a setting that is replicated across blocks distinguishes their effect from a change of settings.
    Without one, the effect is confounded and gets a small prior variance.

    Args:
        blocks: The blocks of the training rows.
        setting_indices: Shape (n,). Replicates have the same index.
    """

    def __init__(self, blocks: Blocks, setting_indices: NDArray[np.intp]) -> None:
        self._setting_indices = setting_indices
        self._drift_prior = (
            self._select_prior(blocks.times, _DRIFT_VARIANCE) if np.ptp(blocks.times) else None
        )
        self._time_prior = self._select_offset_prior(blocks.times)
        self._stratum_prior = self._select_offset_prior(blocks.strata)

    @property
    def has_effects(self) -> bool:
        """Whether at least one effect enters the model."""
        return any([self._drift_prior, self._time_prior, self._stratum_prior])

    def build_components(self, first: Blocks, second: Blocks) -> list[CovarianceComponent]:
        """Return each effect's correlation between the n `first` and the m `second` blocks, shape (n, m)."""
        components = []
        if self._drift_prior:
            drift = compute_squared_exponential(first.times[:, None] - second.times, _DRIFT_LENGTH)
            components.append(CovarianceComponent(drift, self._drift_prior))
        if self._time_prior:
            is_same_time = first.times[:, None] == second.times
            components.append(CovarianceComponent(is_same_time.astype(float), self._time_prior))
        if self._stratum_prior:
            is_same_stratum = first.strata[:, None] == second.strata
            components.append(CovarianceComponent(is_same_stratum.astype(float), self._stratum_prior))
        return components

    def compute_forecast_kernels(self, blocks: Blocks) -> Array:
        """Return the effects' kernels for predicting a new block, shape (effects, n, n).

        A random walk replaces the smooth drift, which would understate the variance of the next time step.
        """
        kernels = [component.matrix for component in self.build_components(blocks, blocks)]
        if self._drift_prior:
            _, *offset_kernels = kernels
            kernels = [compute_brownian_covariance(blocks.times), *offset_kernels]
        return np.array(kernels)

    def _select_offset_prior(self, labels: BlockLabels) -> LogNormalPrior | None:
        """Return None unless there are several blocks, with at least two rows each on average."""
        if np.ptp(labels) > 0 and 2 * len(np.unique(labels)) <= len(labels):
            return self._select_prior(labels, _OFFSET_VARIANCE)
        return None

    def _select_prior(self, labels: BlockLabels, identifiable_prior: LogNormalPrior) -> LogNormalPrior:
        """Return `identifiable_prior` if some setting occurs under two different `labels`."""
        pair_count = len(np.unique(np.column_stack([self._setting_indices, labels]), axis=0))
        return (
            identifiable_prior if pair_count > len(np.unique(self._setting_indices)) else _CONFOUNDED_VARIANCE
        )
