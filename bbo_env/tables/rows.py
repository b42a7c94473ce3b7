"""Convert the rows of a table to points and outcomes."""

import json
from collections.abc import Iterable

import numpy as np

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, OptimizationConfig
from bbo_env.history import History
from bbo_env.space import Array, Mask, Space
from bbo_env.tables.censoring import resolve_censored_values
from bbo_env.tables.factors import encode_rows
from bbo_env.tables.percentages import check_outcome_scales
from bbo_env.tables.reading.sheet import Sheet


def read_rows(sheet: Sheet, space: Space, config: OptimizationConfig) -> tuple[History, Mask]:
    """Read every row of `sheet`.

    Returns:
        The rows, whose `x` is NaN on the axes of an undeclared level, and a mask of those within the bounds.
    """
    names = [*space.factors, *(goal.outcome for goal in config.goals)]
    indexes = [sheet.get_column_index(name) for name in names]
    if duplicates := [name for name, index in zip(names, indexes, strict=True) if indexes.count(index) > 1]:
        raise InputError(f"{duplicates[0]!r} and {duplicates[1]!r} name the same column of {sheet.path}.")
    x, in_bounds = encode_rows(sheet, space)
    check_outcome_scales(sheet, config.goals, config.constraints)
    outcomes, failure_masks = zip(
        *(_read_outcome(sheet, name, config.constraints) for name in config.outcome_names), strict=True
    )
    is_log = sheet.has_column("evaluation") and sheet.has_column("status")  # written by `minimize`
    if is_log and sheet.reader_config.read_log_status:
        failure_masks += (sheet.find_status_cells("status", "failed"),)
    error_columns = [sheet.read_quantities(name).errors for name in config.outcome_names]
    errors = None
    if any(column is not None for column in error_columns):
        errors = np.column_stack(
            [np.full(len(x), np.nan) if column is None else column for column in error_columns]
        )
    rows = History(config, x, np.column_stack(outcomes), np.any(failure_masks, axis=0), errors=errors)
    return rows, in_bounds


def _read_outcome(sheet: Sheet, name: str, constraints: Iterable[Constraint]) -> tuple[Array, Mask]:
    """Return the values, NaN for a pending or failed run, and the failure mask. Raise for an unknown word."""
    values = resolve_censored_values(sheet, name, constraints)
    is_missing = np.isnan(sheet.read_numbers(name))
    if not is_missing.any():
        return values, is_missing
    is_failed = is_missing & ~sheet.find_status_cells(name, "pending")
    if sheet.reader_config.reject_unknown_words:
        is_unknown = is_failed & ~sheet.find_status_cells(name, "failed")
    else:
        is_unknown = is_failed & ~sheet.find_digitless_cells(name)
    if is_unknown.any():
        word = json.dumps(sheet.get_cell_text(int(is_unknown.argmax()), name)[:60], ensure_ascii=False)
        message = (
            f"is not a plain number. Correct it, or define it in the spec: words = {{ {word} = 0 }}, "
            'with a number, "pending" or "failed"'
        )
        sheet.raise_for_rows(is_unknown, name, message)
    return values, is_failed
