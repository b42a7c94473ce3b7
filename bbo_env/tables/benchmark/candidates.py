"""Aggregate replicate rows into candidates, and resample them by a stratified bootstrap."""

import numpy as np
from numpy.typing import NDArray

from bbo_env.history import History
from bbo_env.space import Array, Mask


class AggregatedCandidates:
    """One candidate for each distinct setting, in the order of `setting_ids`.

    Outcome arrays have the shape (1 + constraint count, candidate count): the objective, then the slacks.

    Args:
        rows: The n evaluated rows.
        setting_ids: Shape (n,). Replicates of a setting share an id.
        weights: Shape (n,). The weight of each row in the mean of its replicates.
        strata: Shape (n,). The index of the stratum within which each row is resampled.

    Attributes:
        x: The candidates' points, shape (candidate count, dim).
    """

    def __init__(
        self, rows: History, setting_ids: NDArray[np.intp], weights: Array, strata: NDArray[np.intp]
    ) -> None:
        row_count = len(setting_ids)
        is_used_id = np.bincount(setting_ids) > 0
        candidate_indexes = (is_used_id.cumsum() - 1)[setting_ids]
        self._has_replicates = is_used_id.sum() < row_count
        # This order makes the resamples independent of the order of the rows in the file.
        groups = strata * row_count + candidate_indexes
        order = np.lexsort((weights, rows.y, groups)) if self._has_replicates else groups.argsort()
        self._candidate_indexes = candidate_indexes[order]
        self._weights = weights[order]
        self._first_rows = np.full(is_used_id.sum(), row_count)
        np.minimum.at(self._first_rows, self._candidate_indexes, np.arange(row_count))
        self.x = rows.x.take(order[self._first_rows], axis=0)
        outcomes = np.vstack([rows.y, rows.slack.T]).take(order, axis=1)
        # Means are computed as offsets from a setting's first row, so a single row's outcomes stay exact.
        self._first_outcomes = outcomes.take(self._first_rows, axis=1)
        self._offsets = outcomes - self._first_outcomes.take(self._candidate_indexes, axis=1)
        sizes = np.bincount(strata)
        self._stratum_starts, self._stratum_sizes = np.repeat([sizes.cumsum() - sizes, sizes], sizes, axis=1)

    def __len__(self) -> int:
        return len(self.x)

    def compute_expected_sample_size(self) -> float:
        """Return the expected number of distinct settings in a bootstrap sample."""
        groups = self._stratum_starts * len(self) + self._candidate_indexes
        _, first_rows, replicate_counts = np.unique(groups, return_index=True, return_counts=True)
        sizes = self._stratum_sizes[first_rows]
        absence_probability = np.ones(len(self))
        np.multiply.at(
            absence_probability, self._candidate_indexes[first_rows], (1 - replicate_counts / sizes) ** sizes
        )
        return float((1 - absence_probability).sum())

    def draw_bootstrap_sample(self, rng: np.random.Generator) -> tuple[Mask, Array]:
        """Draw each stratum's rows with replacement, and aggregate them as `compute_mean_outcomes` does."""
        row_count = len(self._candidate_indexes)
        drawn_rows = (rng.random(row_count) * self._stratum_sizes).astype(np.intp)
        drawn_rows += self._stratum_starts
        if self._has_replicates:
            return self.compute_mean_outcomes(np.bincount(drawn_rows, minlength=row_count))
        is_drawn = np.zeros(row_count, dtype=bool)  # without replicates, multiplicity has no effect
        is_drawn[drawn_rows] = True
        return is_drawn.take(self._first_rows), self._first_outcomes

    def compute_mean_outcomes(self, multiplicities: NDArray[np.intp] | int = 1) -> tuple[Mask, Array]:
        """Return a mask of the candidates that have a row, and their weighted mean outcomes.

        Args:
            multiplicities: How often each row occurs in the sample, in the internal row order.
        """
        weights = multiplicities * self._weights
        total_weights = np.bincount(self._candidate_indexes, weights)
        is_present = total_weights > 0
        sums = np.array(
            [np.bincount(self._candidate_indexes, weights * offsets) for offsets in self._offsets]
        )
        return is_present, self._first_outcomes + sums / (total_weights + ~is_present)
