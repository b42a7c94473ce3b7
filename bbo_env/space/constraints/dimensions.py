"""Dimensional analysis of a rule: which of its numbers have the unit of a factor."""

from collections.abc import Iterator

from bbo_env.space.constraints.expressions import Expression

_UNIT_PRESERVING = ("+", "-", "abs", "min", "max")


def pair_numbers_with_factors(
    expression: Expression, factors: tuple[str, ...] = ()
) -> Iterator[tuple[float, tuple[str, ...]]]:
    """Yield each number in `expression`, and the factors whose unit it has: none for a coefficient or ratio.

    In `2 * a + b - 1`, the 1 has the unit of `a` and `b`. If `expression` is constant, it has the unit of
    `factors`.
    """
    if expression.kind == "number":
        yield expression.operands[0], factors
    elif expression.kind in _UNIT_PRESERVING:
        if expression.list_factors():
            factors = tuple(expression.list_factors(("factor",))) if _get_degree(expression) == 1 else ()
        for operand in expression.operands:
            yield from pair_numbers_with_factors(operand, factors)
    elif expression.kind in ("*", "/", "**"):
        for operand in expression.operands:
            yield from pair_numbers_with_factors(operand)


def _get_degree(expression: Expression) -> float:
    """Return the power to which the factors' unit is raised in `expression`."""
    if expression.kind in ("number", "nonzero", "factor"):
        return float(expression.kind == "factor")
    left, right = map(_get_degree, expression.operands)
    match expression.kind:
        case "*":
            return left + right
        case "/":
            return left - right
        case "**":
            exponent = expression.operands[1]
            return left * exponent.operands[0] if exponent.kind == "number" else 0.0
    return left or right
