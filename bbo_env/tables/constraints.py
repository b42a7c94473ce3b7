"""Separate the declared constraints into parameter constraints (rules) and outcome constraints."""

from collections.abc import Sequence

from bbo_env.errors import InputError
from bbo_env.goals import Constraint
from bbo_env.space import Space
from bbo_env.space.constraints.parser import parse_rule
from bbo_env.tables.reading.sheet import Sheet


def split_constraints(
    constraints: Sequence[Constraint], space: Space, sheets: Sequence[Sheet], goal_names: Sequence[str]
) -> tuple[list[str], tuple[Constraint, ...]]:
    """Return the constraints that are rules, as text, and those on outcomes.

    A constraint on a factor is a rule. So is one on an expression of factors, such as `a + b <= 1`, unless a
    goal or a column of `sheets` has that expression as its name.
    """

    def is_rule(constraint: Constraint) -> bool:
        name = constraint.outcome
        if name in space.factors:
            return True
        if constraint.baseline_multiplier or name in goal_names:
            return False
        if any(sheet.has_column(name) for sheet in sheets):
            return False
        try:
            parse_rule(f"{name} <= 0", space)
        except InputError:
            return False
        return True

    rules = list(filter(is_rule, constraints))
    outcome_constraints = tuple(constraint for constraint in constraints if constraint not in rules)
    return [rule.format_exact() for rule in rules], outcome_constraints
