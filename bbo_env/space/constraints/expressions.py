"""The syntax tree of a rule: arithmetic expressions, comparisons, level memberships, `and` and `or`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bbo_env.space import Array, Mask

FactorValues = Mapping[str, Array]  # in the user's units; the level index for a categorical factor
Gradient = dict[str, Any]  # the partial derivative with respect to each factor

STRICT_MARGIN = 1e-9  # the sides of `<` must differ by more than this, relative to the magnitude of the terms
MIN_TOLERANCE = 1e-13  # the smallest tolerance of `==`, relative to the magnitude of the terms


@dataclass(frozen=True)
class Expression:
    """A node of an arithmetic expression.

    Attributes:
        kind: "number", "factor", "nonzero", or an operator: "+", "-", "*", "/", "**", "abs", "min" or "max".
        operands: One number, factor names (for "factor" and "nonzero"), or two expressions.
    """

    kind: str
    operands: tuple[Any, ...]

    def evaluate_with_gradient(self, values: FactorValues) -> tuple[Any, Gradient]:
        """Return the value at `values`, and its gradient by forward-mode differentiation."""
        if self.kind == "number":
            return np.float64(self.operands[0]), {}
        if self.kind == "factor":
            return values[self.operands[0]], {self.operands[0]: 1.0}
        if self.kind == "nonzero":
            return np.sum([values[name] != 0 for name in self.operands], axis=0, dtype=float), {}
        a, gradient_a = self.operands[0].evaluate_with_gradient(values)
        b, gradient_b = self.operands[1].evaluate_with_gradient(values)
        value, partial_a, partial_b = _apply_operator(self.kind, a, b)
        gradient = gradient_a
        if partial_a is not None:
            gradient = {name: partial_a * derivative for name, derivative in gradient_a.items()}
        for name, derivative in gradient_b.items():
            gradient[name] = gradient.get(name, 0.0) + partial_b * derivative
        return value, gradient

    def list_factors(self, kinds: tuple[str, ...] = ("factor", "nonzero")) -> list[str]:
        """Return the factor names in all nodes of the given `kinds`, with duplicates."""
        if self.kind in kinds:
            return list(self.operands)
        children = (operand for operand in self.operands if isinstance(operand, Expression))
        return [name for child in children for name in child.list_factors(kinds)]


def _apply_operator(operator: str, a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Return the result, and its partial derivatives with respect to `a` (None for 1) and `b`."""
    match operator:
        case "+":
            return a + b, None, 1.0
        case "-":
            return a - b, None, -1.0
        case "*":
            return a * b, b, a
        case "/":
            return a / b, 1 / b, -a / b**2
        case "**":
            power = np.float_power(a, b)  # rounds as Python does, unlike the SIMD loop of `**`
            return power, b * a ** (b - 1), power * np.log(np.abs(a))
        case "abs":
            return abs(a), np.where(a < 0, -1.0, 1.0), 0.0
    selects_a = np.less_equal(a, b) if operator == "min" else np.greater_equal(a, b)
    return np.where(selects_a, a, b), 1.0 * selects_a, 1.0 * ~selects_a


@dataclass(frozen=True, eq=False)
class ComparisonCondition:
    """The condition `left <= right`, `left < right` or `left == right`."""

    left: Expression
    relation: str
    right: Expression

    def compute_residual(self, values: FactorValues, tolerance: float) -> tuple[Array, Gradient, Mask]:
        """Return `left - right`, its gradient, and the mask of points that satisfy the comparison.

        `tolerance` is relative to the magnitude of the terms. A non-finite residual violates the comparison.
        """
        with np.errstate(all="ignore"):
            residual, gradient = Expression("-", (self.left, self.right)).evaluate_with_gradient(values)
            magnitude = sum((abs(derivative * values[name]) for name, derivative in gradient.items()), 0.0)
            magnitude = np.where(np.isfinite(magnitude), magnitude, 0.0)
            if self.relation == "<":
                is_satisfied = residual < -STRICT_MARGIN * magnitude
            elif self.relation == "==":
                is_satisfied = abs(residual) <= max(tolerance, MIN_TOLERANCE) * magnitude
            else:
                is_satisfied = residual <= tolerance * magnitude
            return residual, gradient, np.isfinite(residual) & is_satisfied

    def is_satisfied(self, values: FactorValues, tolerance: float) -> Mask:
        """Return the mask of points that satisfy the comparison within the relative `tolerance`."""
        return self.compute_residual(values, tolerance)[2]

    def list_factors(self, *kinds: str) -> list[str]:
        """Return the distinct factor names on both sides, optionally only in nodes of the given `kinds`."""
        difference = Expression("-", (self.left, self.right))
        return list(dict.fromkeys(difference.list_factors(kinds or ("factor", "nonzero"))))


@dataclass(frozen=True, eq=False)
class Membership:
    """The condition that the categorical factor `name` has a level in the mask `allowed`."""

    name: str
    allowed: Mask

    def is_satisfied(self, values: FactorValues, tolerance: float) -> Mask:
        """Return the mask of points with an allowed level. `tolerance` is ignored."""
        return self.allowed[values[self.name].astype(np.intp)]

    def list_factors(self) -> list[str]:
        """Return the name of the categorical factor, as a list."""
        return [self.name]


@dataclass(frozen=True, eq=False)
class BooleanOp:
    """The conjunction (`and`) or the disjunction (`or`) of `operands`."""

    operands: tuple[Condition, ...]
    is_conjunction: bool

    def is_satisfied(self, values: FactorValues, tolerance: float) -> Mask:
        """Return the mask of points that satisfy all operands of a conjunction, or any of a disjunction."""
        masks = (operand.is_satisfied(values, tolerance) for operand in self.operands)
        return reduce(np.logical_and if self.is_conjunction else np.logical_or, masks)

    def list_factors(self) -> list[str]:
        """Return the distinct factor names in all operands."""
        return list(dict.fromkeys(name for operand in self.operands for name in operand.list_factors()))


Condition = ComparisonCondition | Membership | BooleanOp


def iterate_comparisons(condition: Condition) -> Iterator[ComparisonCondition]:
    """Yield all comparisons in `condition`, depth first."""
    if isinstance(condition, BooleanOp):
        for operand in condition.operands:
            yield from iterate_comparisons(operand)
    elif isinstance(condition, ComparisonCondition):
        yield condition


def has_equality(condition: Condition) -> bool:
    """Return whether `condition` contains a numeric `==` comparison."""
    return any(comparison.relation == "==" for comparison in iterate_comparisons(condition))
