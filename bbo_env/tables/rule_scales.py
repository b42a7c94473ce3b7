"""Check the numbers in rules against the scale of the table's columns."""

from collections.abc import Sequence
from contextlib import suppress

from bbo_env.errors import InputError
from bbo_env.goals import Constraint
from bbo_env.space import Space
from bbo_env.space.constraints.parser import list_rule_numbers
from bbo_env.tables.percentages import check_scale
from bbo_env.tables.reading.sheet import Sheet


def check_rule_scales(
    rules: Sequence[str], constraints: Sequence[Constraint], space: Space, sheets: Sequence[Sheet]
) -> None:
    """Apply `check_scale` to `rules`, and to those `constraints` that are expressions of factors."""
    numbers_by_subject = {f"Rule {text!r}": list_rule_numbers(text, space) for text in rules}
    for constraint in constraints:
        with suppress(InputError):  # a constraint on an outcome does not parse as a rule
            numbers_by_subject[f"Constraint {str(constraint)!r}"] = list_rule_numbers(str(constraint), space)
    for subject, pairs in numbers_by_subject.items():
        for name, number in pairs:
            for sheet in sheets:
                check_scale(sheet, name, [number], subject)
