"""Selection and aggregation of the rows that the models are fitted to."""

from dataclasses import replace

import numpy as np

from bbo_env.history import History
from bbo_env.policies.surrogate.config import DEFAULT_SURROGATE_CONFIG
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

_MAX_PAIRWISE_TERMS = 2e6  # a fit stores arrays of rows² * factors numbers
_MIN_RELATIVE_VALUE = 1e-6


def select_training_data(
    normalized_space: NormalizedSpace, history: History, max_rows: int = DEFAULT_SURROGATE_CONFIG.max_rows
) -> History:
    """Return at most `max_rows` rows in normalised coordinates, sorted best first.

    If `history` is too long, replicates are averaged before any row is dropped.
    """
    max_rows = min(max_rows, int(np.sqrt(_MAX_PAIRWISE_TERMS / max(normalized_space.dim, 1))))
    rows = replace(history, x=normalized_space.from_box(history.x))
    if len(rows) > max_rows:
        rows = _average_replicates(rows, max_rows).subsample(max_rows)
    return rows[rows.argsort_rows()]


def _average_replicates(rows: History, max_rows: int) -> History:
    """Merge rows with the same setting and the same observed outcomes, adding their precisions.

    If `max_rows` allows, they are merged into several rows, whose differences identify the noise variance.
    """
    keys = np.column_stack([rows.x, rows.failed, np.isnan(rows.outcomes)])
    groups_per_key = max(max_rows // len(np.unique(keys, axis=0)), 1)
    subgroups = np.random.default_rng(0).integers(groups_per_key, size=len(rows))
    _, first_indices, groups = np.unique(
        np.column_stack([keys, subgroups]), axis=0, return_index=True, return_inverse=True
    )
    if len(first_indices) == len(rows):
        return rows

    def sum_by_group(columns: Array) -> Array:
        return np.column_stack([np.bincount(groups, column) for column in columns.T])

    weights = impute_with_median(rows.weight, (len(rows),))[:, None]
    errors = impute_with_median(rows.errors, rows.outcomes.shape)
    has_errors = np.zeros(errors.shape[1], bool) if rows.errors is None else (rows.errors > 0).any(axis=0)
    precisions = np.where(has_errors, (errors.max(axis=0) / errors) ** 2, weights)
    group_precisions = sum_by_group(precisions)
    merged = replace(
        rows[first_indices],
        outcomes=sum_by_group(precisions / group_precisions[groups] * rows.outcomes),
        weight=sum_by_group(weights)[:, 0],
        errors=np.where(has_errors, errors.max(axis=0) / np.sqrt(group_precisions), np.nan),
    )
    return merged[np.argsort(first_indices)]


def impute_with_median(values: Array | None, shape: tuple[int, ...]) -> Array:
    """Return strictly positive weights or standard errors.

    Args:
        values: A NaN is replaced by the median of the positive values in its column, or by 1 if it has none.
        shape: The shape of the array of ones that is returned if `values` is None.
    """
    if values is None:
        return np.ones(shape)
    medians = np.ma.filled(np.ma.median(np.ma.masked_where(~(values > 0), values), axis=0), 1.0)
    return np.maximum(np.where(np.isnan(values), medians, values), _MIN_RELATIVE_VALUE * medians)
