"""Split a table into a development half and a test half, by setting or by task."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.space import Array, Mask
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.spec import TableSpec
lazy from bbo_env.tables.reading.times import read_times

TableHalf = Literal["development", "test"]

_SHUFFLE_SEED = 0x5B117


def split_by_setting(
    sheet: Sheet, spec: TableSpec, setting_ids: NDArray[np.intp], is_usable: Mask
) -> dict[TableHalf, Mask] | InputError:
    """Assign half of the settings to each half, by their first `spec.time` or else by a fixed shuffle.

    Returns:
        The row mask of each half. If no split exists, the error is returned for the caller to raise later.
    """
    sort_keys = _compute_sort_keys(sheet, spec, setting_ids, is_usable)
    first_keys, cutoff = _find_cutoff(sort_keys, setting_ids, is_usable)
    if cutoff is None:
        return InputError(
            f"{sheet.path}: every setting starts at the same time. Remove `time` from the spec."
        )
    # A late replicate of an early setting is in neither half, so development has no data after the cutoff.
    return {"development": is_usable & (sort_keys <= cutoff), "test": is_usable & (first_keys > cutoff)}


def split_by_task(
    sheet: Sheet, spec: TableSpec, task_ids: NDArray[np.intp], is_usable: Mask
) -> dict[TableHalf, Mask]:
    """Assign half of the tasks to each half, by their first `spec.time`, or by a fixed shuffle if all tie."""
    first_keys, cutoff = _find_cutoff(
        _compute_sort_keys(sheet, spec, task_ids, is_usable), task_ids, is_usable
    )
    if cutoff is None:
        first_keys, cutoff = _find_cutoff(_draw_shuffle_keys(task_ids), task_ids, is_usable)
    cutoff = cutoff or 0
    return {"development": is_usable & (first_keys <= cutoff), "test": is_usable & (first_keys > cutoff)}


def _compute_sort_keys(sheet: Sheet, spec: TableSpec, group_ids: NDArray[np.intp], is_usable: Mask) -> Array:
    if spec.time is None:
        return _draw_shuffle_keys(group_ids)
    sheet.require_non_blank(spec.time, is_usable)
    return read_times(sheet, spec.time, spec.time_format)


def _draw_shuffle_keys(group_ids: NDArray[np.intp]) -> Array:
    return np.random.default_rng(_SHUFFLE_SEED).random(group_ids.max() + 1)[group_ids]


def _find_cutoff(
    sort_keys: Array, group_ids: NDArray[np.intp], is_usable: Mask
) -> tuple[Array, float | None]:
    """Return the minimum key of each row's group, and the largest such key in the development half.

    The cutoff is None if there are several groups and all have the same minimum key.
    """
    first_keys = np.full(group_ids.max() + 1, np.inf)
    np.minimum.at(first_keys, group_ids[is_usable], sort_keys[is_usable])
    unique_keys, counts = np.unique(first_keys[np.isfinite(first_keys)], return_counts=True)
    if len(unique_keys) < 2 <= counts.sum():
        return first_keys[group_ids], None
    return first_keys[group_ids], unique_keys[np.abs(counts.cumsum() - counts.sum() / 2).argmin()]
