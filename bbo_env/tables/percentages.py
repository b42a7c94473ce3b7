"""Check that declared numbers and the table's columns agree on percentages versus fractions."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, Goal
from bbo_env.schema import Percent
from bbo_env.space import Space, list_declared_numbers
from bbo_env.tables.reading.quantities import MIN_BARE_PERCENTAGE
from bbo_env.tables.reading.sheet import Sheet

_PERCENT_LABEL = re.compile(r"%|per ?cent|(?<![a-z])pct(?![a-z])", re.IGNORECASE)


def is_percent_column(sheet: Sheet, name: str) -> bool:
    """Return whether the column's cells, header or units row indicate percentages."""
    return bool(_PERCENT_LABEL.search(f"{sheet.read_quantities(name).unit} {sheet.get_heading(name)}"))


def check_scale(sheet: Sheet, name: str, numbers: Iterable[float], subject: str) -> None:
    """Raise if one of the `numbers` declared for column `name` could be wrong by a factor of 100.

    `subject` starts the error message, and names the declaration.
    """
    if not sheet.reader_config.parse_percentages or not sheet.has_column(name):
        return
    for number in filter(None, numbers):
        if not isinstance(number, Percent):
            if abs(number) <= 1 and sheet.has_percent_format(name):
                raise InputError(
                    f"{subject} has the number {number:.15g}, which is ambiguous because column {name!r} of "
                    f"{sheet.path} has a percent format. Write {number:.15g}% or {100 * number:.15g}%."
                )
        elif not is_percent_column(sheet, name):
            max_magnitude = np.nanmax(np.abs(sheet.read_quantities(name).values), initial=0)
            if 0 < max_magnitude < MIN_BARE_PERCENTAGE:
                raise InputError(
                    f"{subject} has {number:.15g}%, but column {name!r} of {sheet.path} has no percent sign. "
                    f"Write {number / 100:.15g} if it holds fractions. If it holds percentages, "
                    "add % to its cells or its header."
                )


def check_word_scales(sheet: Sheet, name: str) -> None:
    """Apply `check_scale` to the numbers that `words` substitutes in column `name`."""
    if sheet.has_column(name):
        for word, number in sheet.find_numeric_tokens(name).items():
            check_scale(sheet, name, [number], f"The entry {word!r} in `words`")


def check_factor_scales(sheet: Sheet, space: Space) -> None:
    """Apply `check_scale` to the bounds, step and levels of each numeric factor."""
    for name, factor in space.factors.items():
        if not factor.is_categorical:
            check_scale(sheet, name, list_declared_numbers(space.declarations[name]), f"Factor {name!r}")
            check_word_scales(sheet, name)


def check_outcome_scales(sheet: Sheet, goals: Iterable[Goal], constraints: Iterable[Constraint]) -> None:
    """Apply `check_scale` to each target and threshold."""
    for goal in goals:
        check_word_scales(sheet, goal.outcome)
        if not isinstance(goal.direction, str):
            check_scale(sheet, goal.outcome, [goal.direction], "The target")
    for constraint in constraints:
        name, threshold = constraint.outcome, constraint.threshold
        check_word_scales(sheet, name)
        subject = f"Constraint {str(constraint)!r}"
        check_scale(sheet, name, [threshold], subject)
        is_offset = constraint.baseline_multiplier and isinstance(threshold, Percent)
        if is_offset and sheet.has_column(name) and not is_percent_column(sheet, name):
            raise InputError(
                f"{subject} adds percentage points, but column {name!r} of {sheet.path} has no "
                f"percent sign. For a relative change, write {1 + threshold / 100:.15g} * baseline."
            )


def get_percent_sign_threshold(name: str, declaration: Mapping[str, Any], sheets: Sequence[Sheet]) -> float:
    """Return the magnitude below which a suggestion needs a percent sign to be read back unchanged.

    `sheets` has the table of results first. The threshold is 0 for a factor that is not a percentage.
    """
    is_declared_percent = any(isinstance(number, Percent) for number in list_declared_numbers(declaration))
    for sheet in sheets:
        if len(sheet) and sheet.has_column(name):
            if sheet.read_quantities(name).unit != "%":
                return 0.0
            return math.inf if is_declared_percent or sheet.has_percent_format(name) else MIN_BARE_PERCENTAGE
    return math.inf if is_declared_percent else 0.0
