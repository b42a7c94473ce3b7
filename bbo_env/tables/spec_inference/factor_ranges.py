"""Infer the bounds, levels, steps and constant sums of factors from a table's rows."""

import math
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.space import Array
from bbo_env.tables.factors import is_numeric_column
from bbo_env.tables.labels import list_most_frequent_spellings
from bbo_env.tables.reading.sheet import Sheet

_MAX_DECIMALS = 6
_MAX_STEPS = 1000
_MIN_VALUES_FOR_COMMON_STEP = 5  # with fewer values, a common divisor may be a coincidence


def infer_declaration(sheet: Sheet, name: str, *, use_finest_step: bool = False) -> dict[str, Any]:
    """Infer a factor's declaration from column `name`. The result is empty if the column is unreadable.

    Args:
        sheet: The table.
        name: The factor's column.
        use_finest_step: Use the column's last decimal place as the step, not the greatest common divisor.
    """
    try:
        if not is_numeric_column(sheet, name):
            return {"values": list_most_frequent_spellings(sheet, name)}
        values = np.unique(sheet.read_numbers(name))
    except InputError:
        return {}
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return {"values": [_to_builtin_number(value) for value in values]} if len(values) else {}
    low, high = values[[0, -1]]
    declaration: dict[str, Any] = {"low": _to_builtin_number(low), "high": _to_builtin_number(high)}
    is_log = low > 0 and high >= 100 * low and np.median(values) < high / 5
    if is_log:
        declaration["log"] = True
    if (decimals := _count_decimals(values)) is not None:
        integer_offsets = np.round((values - low) * 10**decimals)
        use_common_step = not (use_finest_step or is_log or len(values) < _MIN_VALUES_FOR_COMMON_STEP)
        step = math.gcd(*map(int, integer_offsets)) if use_common_step else 1
        if decimals == 0 or (integer_offsets[-1] <= _MAX_STEPS * step and not is_log):
            declaration["step"] = _to_builtin_number(step / 10**decimals)
    return declaration


def find_constant_sums(columns: dict[str, Array]) -> list[tuple[list[str], float]]:
    """Find disjoint groups of columns whose sum is constant up to rounding, as (names, sum) pairs."""
    names = list(columns)
    if len(names) < 2:
        return []
    table = np.column_stack([*columns.values()])
    table = np.unique(table[~np.isnan(table).any(axis=1)][:2000], axis=0)
    if len(table) < 4:
        return []
    centered = table - table.mean(axis=0)
    groups = []
    for column in range(len(names)):
        # Regressing a negated mixture component on the other components gives coefficients of 1.
        is_target = np.arange(len(names)) == column
        coefficients = np.linalg.lstsq(np.where(is_target, 0, centered), -centered[:, column])[0]
        groups.append((abs(coefficients - 1) < 0.2) | is_target)
    sums: list[tuple[list[str], float]] = []
    assigned_names: set[str] = set()
    for group in [*groups, np.ones(len(names), dtype=bool)]:
        members = [name for name, is_member in zip(names, group, strict=True) if is_member]
        if (
            len(members) > 1
            and assigned_names.isdisjoint(members)
            and (total := _infer_total(table[:, group]))
        ):
            sums.append((members, total))
            assigned_names.update(members)
    return sums


def _infer_total(components: Array) -> float | None:
    """Return the number with the fewest digits in the range of the row sums, or None if that is too wide."""
    sums, ranges = components.sum(axis=1).round(9), np.ptp(components, axis=0)
    median = float(np.median(sums))
    if np.ptp(sums) >= min(abs(median) / 20, ranges.max() / 10, ranges.min() / 2):
        return None
    rounded = (float(f"{median:.{digits}g}") for digits in range(1, 13))
    return _to_builtin_number(next((total for total in rounded if sums.min() <= total <= sums.max()), median))


def _count_decimals(values: Array) -> int | None:
    """Return the fewest decimal places that represent all `values`, or None above `_MAX_DECIMALS`."""
    if abs(values).max() < 1e15:
        for decimals in range(_MAX_DECIMALS + 1):
            if np.allclose(values, values.round(decimals), rtol=1e-12, atol=0):
                return decimals
    return None


def _to_builtin_number(number: float) -> float:
    return int(number) if float(number).is_integer() and abs(number) < 1e15 else float(number)
