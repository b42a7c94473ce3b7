"""Correction of one setting, so that inequalities hold in floating-point arithmetic with no tolerance.

A projection stops within a tolerance of the boundary, on either side, and 0.1 + 0.2 exceeds 0.3. An
inequality that is violated for such a reason is tightened by a margin, and the projection is repeated.
"""

from collections.abc import Iterator

import numpy as np

from bbo_env.space import Array
from bbo_env.space.constraints.expressions import (
    BooleanOp,
    ComparisonCondition,
    Condition,
    Expression,
    FactorValues,
    iterate_comparisons,
)
from bbo_env.space.constraints.feasible_region import FeasibleRegion
from bbo_env.space.constraints.projection import project_onto_constraints
from bbo_env.space.transforms import ValueTransform

_MARGIN = 1e-11  # relative to the magnitude of an inequality's terms
_MAX_MARGIN_STEP = 1e-7  # relative to a factor's range
_MAX_ROUNDS = 4  # a correction of one inequality can violate another


def enforce_inequalities(region: FeasibleRegion, values: Array, digits: int | None) -> Array | None:
    """Return `values` (1, factors), or nearby ones with these `digits`, that satisfy the rules exactly.

    The result is None if none were found.
    """
    transform = region.transform
    margins: dict[ComparisonCondition, float] = {}
    for _ in range(_MAX_ROUNDS):
        if region.is_exactly_feasible(values)[0]:
            return values
        values_by_name = transform.to_dict(transform.to_decoded_values(values))
        for inequality in _list_inequalities(region.condition):
            if not inequality.is_satisfied(values_by_name, 0.0)[0]:
                margins[inequality] = _compute_margin(inequality, values_by_name)
        attempts = (
            project_onto_constraints(condition, transform, start, digits)
            for condition, start in _generate_restarts(region, values, margins)
        )
        corrected = next((moved for moved, is_satisfied in attempts if is_satisfied[0]), None)
        if corrected is None:
            return None
        values = corrected
    return values if region.is_exactly_feasible(values)[0] else None


def move_off_boundary(region: FeasibleRegion, values: Array) -> Array:
    """Return `values` (1, factors), with continuous factors moved a margin inside each inequality.

    A rearranged inequality then holds too: `1 - a - b` is negative for 0.9 and 0.1, although `a + b <= 1`.
    If that needs more than a negligible move, `values` is returned unchanged.
    """
    transform = region.transform
    values_by_name = transform.to_dict(values)
    margins = {
        inequality: _compute_margin(inequality, values_by_name)
        for inequality in _list_inequalities(region.condition)
        if _needs_margin(inequality, transform)
    }
    half_margins = {inequality: margin / 2 for inequality, margin in margins.items()}
    if (
        not margins
        or _tighten_inequalities(region.condition, half_margins).is_satisfied(values_by_name, 0.0)[0]
    ):
        return values
    moved, is_satisfied = project_onto_constraints(
        _tighten_inequalities(region.condition, margins), transform, values, None
    )
    is_near = (abs(transform.compute_unit_offsets(values, moved)) <= _MAX_MARGIN_STEP).all()
    return moved if is_satisfied[0] and is_near else values


def _generate_restarts(
    region: FeasibleRegion, values: Array, margins: dict[ComparisonCondition, float]
) -> Iterator[tuple[Condition, Array]]:
    """Yield conditions and starting points for the projection, nearest to `values` first."""
    tightened = _tighten_inequalities(region.condition, margins)
    yield tightened, values
    # A strict inequality targets a point one level inside the boundary, which survives rounding.
    yield _tighten_inequalities(region.condition, margins, "<"), values
    exact_values = region.feasible_values[region.is_exactly_feasible(region.feasible_values)]
    if len(exact_values):
        offsets = region.transform.compute_unit_offsets(values, exact_values)
        nearest = exact_values[[np.square(offsets).sum(axis=1).argmin()]]
        yield tightened, np.where(region.transform.is_real, values, nearest)
        yield tightened, nearest
        yield region.condition, nearest  # the other rules may make any margin infeasible


def _list_inequalities(condition: Condition) -> list[ComparisonCondition]:
    """Return the `<=` comparisons in `condition`. A strict inequality already has a margin."""
    return [comparison for comparison in iterate_comparisons(condition) if comparison.relation == "<="]


def _needs_margin(inequality: ComparisonCondition, transform: ValueTransform) -> bool:
    """Return whether `inequality` has an unpinned continuous factor, and is not a simple bound on it."""
    is_free = transform.is_real & (transform.low < transform.high)
    is_bound = {inequality.left.kind, inequality.right.kind} == {"factor", "number"}
    return not is_bound and any(
        is_free[transform.names.index(name)] for name in inequality.list_factors("factor")
    )


def _compute_margin(inequality: ComparisonCondition, values: FactorValues) -> float:
    with np.errstate(all="ignore"):
        gradient = inequality.compute_residual(values, 0.0)[1]
        right_value = inequality.right.evaluate_with_gradient(values)[0]
        terms = [right_value, *(derivative * values[name] for name, derivative in gradient.items())]
    return _MARGIN * sum(abs(term).item() for term in terms if np.isfinite(term))


def _tighten_inequalities(
    condition: Condition, margins: dict[ComparisonCondition, float], relation: str = "<="
) -> Condition:
    """Replace each comparison in `margins` with `left + margin relation right`."""
    if isinstance(condition, BooleanOp):
        operands = tuple(_tighten_inequalities(operand, margins, relation) for operand in condition.operands)
        return BooleanOp(operands, is_conjunction=condition.is_conjunction)
    if isinstance(condition, ComparisonCondition) and condition in margins:
        left = Expression("+", (condition.left, Expression("number", (margins[condition],))))
        return ComparisonCondition(left, relation, condition.right)
    return condition
