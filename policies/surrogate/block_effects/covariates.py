"""The rows' times and noise variances, in the form that the block-effect model uses."""

from typing import NamedTuple

import numpy as np

from bbo_env.history import History
from bbo_env.policies.surrogate.training_data import impute_with_median
from bbo_env.space import Array


class RowNoise(NamedTuple):
    """The noise of one outcome in each row. Both arrays have shape (n,).

    Attributes:
        stated_variance: The squared standard error, or 0 if the row has none.
        relative_variance: The median weight divided by the row's weight.
    """

    stated_variance: Array
    relative_variance: Array


def compute_row_noise(rows: History, column: int) -> RowNoise:
    """Return the noise of the outcome with index `column`."""
    stated = np.zeros(len(rows)) if rows.errors is None else np.nan_to_num(rows.errors[:, column]) ** 2
    if rows.weight is None or not (rows.weight > 0).any():
        return RowNoise(stated, np.ones(len(rows)))
    median_weight = np.median(rows.weight[rows.weight > 0])
    return RowNoise(stated, median_weight / impute_with_median(rows.weight, (len(rows),)))


def normalize_times(rows: History) -> Array:
    """Scale the rows' times to [0, 1]. A row without a time gets 1, the latest time."""
    if rows.time is None or np.isnan(rows.time).all():
        return np.ones(len(rows))
    earliest, latest = np.nanmin(rows.time), np.nanmax(rows.time)
    if earliest == latest:
        return np.ones(len(rows))
    return np.nan_to_num((rows.time - earliest) / (latest - earliest), nan=1)
