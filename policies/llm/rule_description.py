"""Rules in terms of a point's coordinates, `x1`, `x2` and so on, without the names of factors or levels."""

import numpy as np

from bbo_env.policies.llm.templates import format_number
from bbo_env.space import Space
from bbo_env.space.constraints.expressions import ComparisonCondition, Condition, Expression, Membership
from bbo_env.space.constraints.parser import parse_rule

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 3}


def format_anonymous_rule(rule: str, space: Space) -> str:
    """Rewrite `rule`, which names the factors of `space`, in box coordinates.

    >>> space = Space({"rate": {"low": 0.01, "high": 1, "log": True}, "kind": {"values": ["a", "b"]}})
    >>> format_anonymous_rule("kind == 'b' or 2 * rate <= 1", space)
    'x3 == 1 or 2 * (10 ** x1) <= 1'
    """
    return _format_condition(parse_rule(rule, space), space)


def _format_condition(condition: Condition, space: Space, *, is_nested: bool = False) -> str:
    if isinstance(condition, ComparisonCondition):
        left, right = (_format_expression(side, space) for side in (condition.left, condition.right))
        return f"{left} {condition.relation} {right}"
    if isinstance(condition, Membership):
        axes = space.axes[condition.name].start + np.flatnonzero(condition.allowed)
        return f"{' + '.join(f'x{axis + 1}' for axis in axes) or 0} == 1"
    if len(condition.operands) == 1:
        return _format_condition(condition.operands[0], space, is_nested=is_nested)
    operator = " and " if condition.is_conjunction else " or "
    text = operator.join(_format_condition(operand, space, is_nested=True) for operand in condition.operands)
    return f"({text})" if is_nested else text


def _format_expression(expression: Expression, space: Space, min_precedence: int = 0) -> str:
    """Format `expression`, in parentheses if the precedence of its operator is below `min_precedence`."""
    kind, operands = expression.kind, expression.operands
    if kind == "number":
        return format_number(operands[0])
    if kind == "factor":
        return _format_factor(operands[0], space)
    if kind == "nonzero":
        return f"count_nonzero({', '.join(_format_factor(name, space) for name in operands)})"
    if kind not in _PRECEDENCE:
        arguments = operands[:1] if kind == "abs" else operands
        return f"{kind}({', '.join(_format_expression(argument, space) for argument in arguments)})"
    precedence = _PRECEDENCE[kind]
    left = _format_expression(operands[0], space, precedence + (kind == "**"))
    text = f"{left} {kind} {_format_expression(operands[1], space, precedence + 1)}"
    return f"({text})" if precedence < min_precedence else text


def _format_factor(name: str, space: Space) -> str:
    coordinate = f"x{space.axes[name].start + 1}"
    return f"(10 ** {coordinate})" if space.factors[name].log else coordinate
