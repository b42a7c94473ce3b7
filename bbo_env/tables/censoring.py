"""Compare censored outcomes, such as `<0.05` and `>90`, with constraints."""

from collections.abc import Iterable

import numpy as np

from bbo_env.goals import Constraint
from bbo_env.space import Array
from bbo_env.tables.reading.sheet import Sheet

_RELATIVE_OFFSET = 1e-12  # larger than the rounding error in a mean of replicates


def resolve_censored_values(sheet: Sheet, name: str, constraints: Iterable[Constraint]) -> Array:
    """Return the column's values, such that a censored cell is feasible only if its whole interval is.

    The value is the cell's bound. It is shifted into the interval if it is strict and equals a threshold.
    It is NaN if the bound satisfies the constraints but the rest of the interval does not.
    """
    values, quantities = sheet.read_numbers(name), sheet.read_quantities(name)
    relations = quantities.relations
    constraints = [constraint for constraint in constraints if constraint.outcome == name]
    if not sheet.reader_config.resolve_censored_values or relations is None or not constraints:
        return values
    is_left_censored = np.isin(relations, ["<", "<="])
    is_right_censored = np.isin(relations, [">", ">="])
    thresholds = [constraint.threshold for constraint in constraints if not constraint.baseline_multiplier]
    needs_shift = np.isin(relations, ["<", ">"]) & np.isin(values, thresholds)
    offset = _RELATIVE_OFFSET * np.where(values == 0, np.nanmax(np.abs(values)) or 1.0, np.abs(values))
    values = np.where(needs_shift, values + np.where(is_left_censored, -offset, offset), values)
    # A left-censored value is at least 0, and `>90%` is at most 100%, unless another cell contradicts that.
    floor = 0.0 if np.nanmin(values) >= 0 else -np.inf
    ceiling = 100.0 if quantities.unit == "%" and np.nanmax(values) <= 100 else np.inf
    lower = np.where(is_left_censored, np.where(values > floor, floor, -np.inf), values)
    upper = np.where(is_right_censored, np.where(values < ceiling, ceiling, np.inf), values)
    is_feasible = np.ones(len(values), dtype=bool)
    is_undecided = np.zeros(len(values), dtype=bool)
    for constraint in constraints:
        worst, best = (lower, upper) if constraint.sign > 0 else (upper, lower)
        if constraint.baseline_multiplier:
            is_undecided |= is_left_censored if constraint.sign > 0 else is_right_censored
        else:
            is_feasible &= constraint.compute_slack(values) >= 0
            is_undecided |= (constraint.compute_slack(worst) < 0) & (constraint.compute_slack(best) >= 0)
    reason = f"give {name!r} as a bound that does not decide {' and '.join(map(str, constraints))!r}"
    sheet.add_row_note(is_undecided & is_feasible, f"{reason}, so it counts as not measured")
    sheet.add_row_note(is_undecided & ~is_feasible, f"{reason}, so they count as infeasible")
    return np.where(is_undecided & is_feasible, np.nan, values)
