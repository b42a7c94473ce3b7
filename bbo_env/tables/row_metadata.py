"""Read each row's metadata: its weight, standard errors, time, stratum and control flag."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import make_unknown_name_error
from bbo_env.history import History
from bbo_env.space import Array, Mask
from bbo_env.space.grid import factorize_rows
from bbo_env.tables.percentages import is_percent_column
from bbo_env.tables.reading.header import normalize_column_name
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.spec import TableSpec
lazy from bbo_env.tables.reading.times import read_times

_CONTROL_LABELS = {"deployed", "control", "baseline"}
_TRUE_LABELS = {"1", "1.0", "true", "yes", "y", "x", *_CONTROL_LABELS}
_FALSE_LABELS = {"", "0", "0.0", "false", "no", "n", "-"}


def add_row_metadata(rows: History, sheet: Sheet, spec: TableSpec, strata: tuple[str, ...]) -> History:
    """Return `rows` with the metadata columns of `spec`. Rows without a measurement may leave them empty.

    `strata` names the columns whose combined labels define a group.
    """
    is_measured = rows.has_result & ~rows.failed
    columns: dict[str, Any] = {}
    if spec.weight:
        columns["weight"] = read_weights(sheet, spec.weight, is_measured)
    if spec.errors:
        columns["errors"] = _read_standard_errors(sheet, spec, rows)
    if spec.time:
        sheet.require_non_blank(spec.time, is_measured)
        columns["time"] = read_times(sheet, spec.time, spec.time_format)
    for name in strata:  # merged cells leave all but the first row of a group empty
        sheet.require_non_blank(name, is_measured)
    if strata:
        has_group = is_measured | ~np.all([sheet.find_blank_cells(name) for name in strata], axis=0)
        columns["group"] = np.full(len(rows), -1)
        columns["group"][has_group] = np.unique(read_strata(sheet, strata)[has_group], return_inverse=True)[1]
    if spec.baseline:
        columns["control"] = read_control_mask(sheet, spec.baseline)
    return replace(rows, **columns)


def read_weights(sheet: Sheet, name: str, is_required: Mask) -> Array:
    """Read non-negative weights. An invalid cell is an error where `is_required`, and NaN elsewhere."""
    values = sheet.read_numbers(name)
    weights = np.where(values >= 0, values, np.nan)
    sheet.raise_for_rows(np.isnan(weights) & is_required, name, "is not a weight of 0 or more")
    return weights


def read_strata(sheet: Sheet, names: tuple[str, ...]) -> NDArray[np.intp]:
    """Return each row's stratum index. Rows with equal labels in all the columns `names` share a stratum."""
    codes = [sheet.read_labels(name)[1] for name in names]
    return factorize_rows(np.reshape(codes, (len(names), len(sheet))).T)


def read_control_mask(sheet: Sheet, name: str) -> Mask:
    """Mark the control rows, from a boolean column or a column of arm names that includes `control`."""
    labels, codes = sheet.read_labels(name)
    labels = [label.casefold() for label in labels]
    is_non_boolean = np.array([label not in _TRUE_LABELS | _FALSE_LABELS for label in labels], dtype=bool)
    has_arm_names = is_non_boolean.any() and not _CONTROL_LABELS.isdisjoint(labels)
    if not has_arm_names:
        message = "is neither true nor false. Use true, yes or 1 for the deployed row"
        sheet.raise_for_rows(is_non_boolean[codes], name, message)
    control_labels = _CONTROL_LABELS if has_arm_names else _TRUE_LABELS
    return np.array([label in control_labels for label in labels], dtype=bool)[codes]


def _read_standard_errors(sheet: Sheet, spec: TableSpec, rows: History) -> Array:
    """Read the columns of `spec.errors`, which take precedence over the errors in `rows`."""
    errors = np.full_like(rows.outcomes, np.nan) if rows.errors is None else rows.errors.copy()
    outcome_names = rows.optimization_config.outcome_names
    index_by_key = {normalize_column_name(name): index for index, name in enumerate(outcome_names)}
    for outcome, name in spec.errors.items():
        index = index_by_key.get(normalize_column_name(outcome))
        if index is None:
            if not sheet.has_column(outcome):
                raise make_unknown_name_error("outcome in `errors`:", outcome, outcome_names)
            sheet.notes.append(f"`errors` does not apply to {outcome!r}, which is no goal or limit.")
            continue
        values = sheet.read_numbers(name)
        is_valid = values >= 0
        # A single replicate has no standard error, and a spreadsheet then displays #DIV/0!.
        is_missing = sheet.find_status_cells(name, "pending") | sheet.find_status_cells(name, "failed")
        is_missing |= np.isnan(rows.outcomes[:, index])
        sheet.raise_for_rows(~is_valid & ~is_missing, name, "is not a standard error of 0 or more")
        if _has_ambiguous_error_scale(sheet, outcome, name):
            message = f"may be on another scale than {outcome!r}. Give both in one unit"
            sheet.raise_for_rows(is_valid, name, message)
        errors[:, index] = np.where(is_valid, values, errors[:, index])
    return errors


def _has_ambiguous_error_scale(sheet: Sheet, outcome_column: str, error_column: str) -> bool:
    error_unit = sheet.read_quantities(error_column).unit
    outcome_unit = sheet.read_quantities(outcome_column).unit
    if sheet.has_percent_format(outcome_column) and not is_percent_column(sheet, error_column):
        return True  # the errors may be fractions
    if error_unit in ("", outcome_unit):
        return False
    return bool(outcome_unit) or (error_unit == "%" and "%" not in outcome_column)
