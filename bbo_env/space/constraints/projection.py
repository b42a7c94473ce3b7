"""Vectorised projection of points onto parameter constraints.

Each point selects the nearest branch of every `or`, and the factors that are cheapest to set to 0.
Minimum-norm Newton steps then solve the remaining comparisons, and the values are rounded factor by factor.
"""

from itertools import permutations
from typing import Any

import numpy as np

from bbo_env.space import Array, Mask
from bbo_env.space.constraints.expressions import (
    MIN_TOLERANCE,
    BooleanOp,
    ComparisonCondition,
    Condition,
    Membership,
    has_equality,
)
from bbo_env.space.transforms import ValueTransform

_MAX_NEWTON_STEPS = 25
_MAX_REPAIR_STEPS = 4
_MAX_PAIRED_FACTORS = 10  # above this, a repair step moves only one factor
_LEVEL_CHANGE_COST = 0.5  # of changing a categorical factor, as a distance in the unit cube
_UNREACHABLE_COST = 10.0  # of a comparison whose linearisation has no solution within the bounds
_MIN_NONZERO_FRACTION = 0.01  # of its range, for a factor that must not be 0


def project_onto_constraints(
    condition: Condition,
    transform: ValueTransform,
    start: Array,
    digits: int | None,
    rng: np.random.Generator | None = None,
) -> tuple[Array, Mask]:
    """Move each row of `start` to nearby valid values that satisfy `condition`.

    Args:
        condition: The parameter constraints.
        transform: The value transform of their factors.
        start: Values, shape (n, factors).
        digits: The precision of continuous factors; None for no rounding.
        rng: If given, randomises the choice of branches and of zeroed factors.

    Returns:
        The final values (n, factors), and the mask of rows that satisfy `condition`.
    """
    solver = _ProjectionSolver(transform, start, rng)
    # The nearest branch is known only once the unconditional comparisons are satisfied.
    for stage in (_drop_discrete_choices(condition), condition):
        solver.activate_condition(stage, np.ones(len(start), dtype=bool))
        solver.run_newton_steps()
    is_equality_constrained = has_equality(condition)
    resolution = transform.compute_resolution(solver.values, digits).max(axis=0, initial=0)
    coarsest_first = [column for column in np.argsort(-resolution, kind="stable") if resolution[column] > 0]
    if is_equality_constrained:  # the finer factors compensate for the rounding of the coarser ones
        column_groups = [[column] for column in coarsest_first]
    else:
        column_groups = [coarsest_first] if coarsest_first else []
    for columns in column_groups:
        solver.fix_values(np.s_[:, columns], transform.round_values(solver.values, digits)[:, columns])
        solver.run_newton_steps()
    values = solver.values
    is_satisfied = condition.is_satisfied(transform.to_dict(values), MIN_TOLERANCE)
    if coarsest_first and not is_satisfied.all():
        values[~is_satisfied] = _repair_rounding(
            condition, transform, values[~is_satisfied], digits, move_pairs=is_equality_constrained
        )
        is_satisfied = condition.is_satisfied(transform.to_dict(values), MIN_TOLERANCE)
    return values, is_satisfied


class _ProjectionSolver:
    """The state of a projection. Each row of `values` has its own bounds and its own enforced comparisons."""

    def __init__(self, transform: ValueTransform, start: Array, rng: np.random.Generator | None) -> None:
        self._transform = transform
        self._rng = rng
        self.values = np.clip(start, transform.low, transform.high)
        self._low = np.tile(transform.low, (len(start), 1))
        self._high = np.tile(transform.high, (len(start), 1))
        self._enforced_rows: dict[ComparisonCondition, Mask] = {}
        self._allowed_levels: dict[str, Mask] = {}

    def fix_values(self, index: Any, values: Array | float) -> None:
        """Set the entries at the numpy `index` to `values`, and exclude them from later steps."""
        self.values[index] = self._low[index] = self._high[index] = values

    def activate_condition(self, condition: Condition, rows: Mask) -> None:
        """Make the discrete choices that `condition` needs for `rows`, and enforce the chosen comparisons."""
        if not rows.any():
            return
        if isinstance(condition, Membership):
            self._choose_level(condition, rows)
        elif isinstance(condition, ComparisonCondition):
            self._enforced_rows[condition] = rows
            if condition.list_factors("nonzero"):
                self._choose_zeros(condition, rows)
        elif condition.is_conjunction or len(condition.operands) == 1:
            for operand in condition.operands:
                self.activate_condition(operand, rows)
        else:
            costs = np.array(
                [_estimate_distance(operand, self._transform, self.values) for operand in condition.operands]
            )
            chosen_branch = (costs + self._sample_cost_noise(costs.shape)).argmin(axis=0)
            for index, operand in enumerate(condition.operands):
                self.activate_condition(operand, rows & (chosen_branch == index))

    def run_newton_steps(self) -> None:
        """Take bounded, minimum-norm Newton steps until each row satisfies its comparisons or stalls."""
        transform = self._transform
        rows = np.flatnonzero((self._low < self._high).any(axis=1))
        for _ in range(_MAX_NEWTON_STEPS if self._enforced_rows else 0):
            values = self.values[rows]
            linearized = (
                _linearize_comparison(comparison, transform, values) for comparison in self._enforced_rows
            )
            residuals, normals, is_satisfied = map(np.array, zip(*linearized, strict=True))
            is_enforced = np.array(list(self._enforced_rows.values()))[:, rows]
            is_violated = (is_enforced & ~is_satisfied).any(axis=0)
            if not is_violated.any():
                return
            # A satisfied inequality on its boundary stays in the active set, so the step preserves it.
            is_active = is_enforced & (~is_satisfied | (residuals > -1e-9))
            residuals = (residuals * is_active).T[is_violated]
            jacobian = (normals * is_active[..., None]).swapaxes(0, 1)[is_violated]
            rows, values = rows[is_violated], values[is_violated]
            low, high = self._low[rows], self._high[rows]
            is_free = low < high
            for _ in range(3):
                step = _solve_minimum_norm_step(residuals, jacobian * is_free[:, None])
                is_blocked = ((values <= low) & (step < 0)) | ((values >= high) & (step > 0))
                if not is_blocked.any():
                    break
                is_free &= ~is_blocked
            self.values[rows] = np.clip(transform.add_unit_offsets(values, step), low, high)
            rows = rows[(self.values[rows] != values).any(axis=1)]

    def _choose_level(self, membership: Membership, rows: Mask) -> None:
        column = self._transform.names.index(membership.name)
        level_count = len(membership.allowed)
        allowed = self._allowed_levels.setdefault(membership.name, np.ones((len(rows), level_count), bool))
        allowed[rows] &= membership.allowed
        # Take the next allowed level cyclically, so that the changed rows do not all get the same level.
        cyclic_distance = (np.arange(level_count) - self.values[:, [column]]) % level_count
        self.values[rows, column] = np.where(allowed, cyclic_distance, np.inf).argmin(axis=1)[rows]

    def _choose_zeros(self, comparison: ComparisonCondition, rows: Mask) -> None:
        """Satisfy a `nonzero` count by greedily toggling factors, then set bounds that preserve the count."""
        transform = self._transform
        all_rows = np.arange(len(rows))
        columns = np.array([transform.names.index(name) for name in comparison.list_factors("nonzero")])
        min_nonzero = np.maximum(_MIN_NONZERO_FRACTION * (transform.high - transform.low), transform.min_step)
        min_nonzero = transform.round_values(np.where(transform.high > 0, min_nonzero, -min_nonzero), None)
        toggled = np.where(self.values == 0, min_nonzero, 0.0)
        can_toggle = (self._low <= toggled) & (toggled <= self._high)
        costs = np.where(can_toggle, abs(transform.compute_unit_offsets(self.values, toggled)), np.inf)
        costs = costs[:, columns]

        def compute_violation(values: Array) -> Array:
            residual, _, is_satisfied = comparison.compute_residual(transform.to_dict(values), MIN_TOLERANCE)
            return np.where(is_satisfied, 0.0, 1 + abs(residual))

        for column in columns[np.argsort(costs + self._sample_cost_noise(costs.shape), axis=1)].T:
            trial = self.values.copy()
            trial[all_rows, column] = toggled[all_rows, column]
            is_better = compute_violation(trial) < compute_violation(self.values)
            is_accepted = rows & can_toggle[all_rows, column] & is_better
            self.values[is_accepted] = trial[is_accepted]
        is_counted = rows[:, None] & np.isin(np.arange(transform.dim), columns)
        needs_zeros = compute_violation(np.where(is_counted, 1.0, self.values))[:, None] > 0
        needs_nonzeros = compute_violation(np.where(is_counted, 0.0, self.values))[:, None] > 0
        self.fix_values(is_counted & needs_zeros & (self.values == 0), 0.0)
        stays_nonzero = is_counted & needs_nonzeros & (self.values > 0)
        raised_low = np.maximum(self._low, np.minimum(min_nonzero, self._high))
        self._low = np.where(stays_nonzero, raised_low, self._low)
        self.values = np.maximum(self.values, self._low)

    def _sample_cost_noise(self, shape: tuple[int, ...]) -> Array | float:
        return 0.0 if self._rng is None else self._rng.exponential(2.0, shape)


def _drop_discrete_choices(condition: Condition) -> Condition:
    """Return `condition` without its disjunctions, memberships and `nonzero` counts."""
    if isinstance(condition, BooleanOp) and (condition.is_conjunction or len(condition.operands) == 1):
        return BooleanOp(tuple(map(_drop_discrete_choices, condition.operands)), is_conjunction=True)
    if isinstance(condition, ComparisonCondition) and not condition.list_factors("nonzero"):
        return condition
    return BooleanOp((), is_conjunction=True)


def _linearize_comparison(
    comparison: ComparisonCondition, transform: ValueTransform, values: Array
) -> tuple[Array, Array, Mask]:
    """Linearise `comparison` at `values` (..., factors), in the unit cube.

    Returns:
        The signed distance from the boundary, the unit normal along which it increases, and the mask of
        points that satisfy the comparison. The distance and the normal are 0 where they are undefined.
    """
    residual, derivatives, is_satisfied = comparison.compute_residual(
        transform.to_dict(values), MIN_TOLERANCE
    )
    gradient = np.zeros_like(values)
    for name, derivative in derivatives.items():
        gradient[..., transform.names.index(name)] = derivative
    with np.errstate(all="ignore"):
        if comparison.relation == "<":  # target a point one level inside the boundary
            changes = abs(gradient) * np.where(transform.min_step > 0, transform.min_step, 1e-5 * values)
            residual = residual + np.where(changes > 0, changes, np.inf).min(axis=-1)
        gradient *= transform.compute_unit_derivatives(values)
        norm = np.sqrt((gradient**2).sum(axis=-1))
        distance, normal = residual / norm, gradient / norm[..., None]
    is_defined = np.isfinite(distance) & np.isfinite(norm)
    return np.where(is_defined, distance, 0.0), np.where(is_defined[..., None], normal, 0.0), is_satisfied


def _solve_minimum_norm_step(residuals: Array, jacobian: Array) -> Array:
    """Return the minimum-norm step (n, factors) that cancels `residuals`, scaled to at most 1 on each axis.

    Args:
        residuals: Shape (n, comparisons).
        jacobian: Shape (n, comparisons, factors).
    """
    norms = np.sqrt((jacobian**2).sum(axis=-1, keepdims=True))
    norms[norms == 0] = np.inf
    jacobian = jacobian / norms
    gram = jacobian @ jacobian.swapaxes(1, 2) + 1e-12 * np.eye(residuals.shape[1])
    step = -(jacobian * np.linalg.solve(gram, residuals[..., None] / norms)).sum(axis=1)
    return step / np.maximum(1, abs(step).max(axis=1, keepdims=True))


def _estimate_distance(condition: Condition, transform: ValueTransform, values: Array) -> Array:
    """Estimate each point's distance from satisfying `condition`. It is 0 exactly for satisfied points."""
    if isinstance(condition, BooleanOp):
        distances = [_estimate_distance(operand, transform, values) for operand in condition.operands]
        return np.sum(distances, axis=0) if condition.is_conjunction else np.min(distances, axis=0)
    if isinstance(condition, Membership):
        change_cost = _LEVEL_CHANGE_COST if condition.allowed.any() else _UNREACHABLE_COST**2
        return np.where(condition.is_satisfied(transform.to_dict(values), MIN_TOLERANCE), 0.0, change_cost)
    distance, normal, is_satisfied = _linearize_comparison(condition, transform, values)
    best_corner = transform.low + (normal * distance[..., None] <= 0) * (transform.high - transform.low)
    max_change = abs(normal * transform.compute_unit_offsets(values, best_corner)).sum(axis=-1)
    is_unreachable = abs(distance) > max_change + 1e-9
    cost = np.where(
        normal.any(axis=-1), abs(distance) + _UNREACHABLE_COST * is_unreachable, _LEVEL_CHANGE_COST
    )
    return ~is_satisfied * (1e-6 + cost)


def _repair_rounding(
    condition: Condition, transform: ValueTransform, values: Array, digits: int | None, *, move_pairs: bool
) -> Array:
    """Remove violations caused by rounding, by local search over adjacent levels. `values` is modified.

    A step moves one factor by one level or, with `move_pairs`, two factors in opposite directions.
    """
    unit_moves = np.eye(transform.dim)[transform.compute_resolution(values[0], digits) > 0]
    moves = [0 * unit_moves[0], *unit_moves, *-unit_moves]
    if move_pairs and len(unit_moves) <= _MAX_PAIRED_FACTORS:
        moves += [increase - decrease for increase, decrease in permutations(unit_moves, 2)]
    rows = np.arange(len(values))
    for _ in range(_MAX_REPAIR_STEPS):
        neighbors = transform.round_values(values[rows, None], digits, np.array(moves))
        distances = _estimate_distance(condition, transform, neighbors)
        best_move = distances.argmin(axis=1)
        values[rows] = neighbors[np.arange(len(rows)), best_move]
        if not len(rows := rows[(best_move > 0) & (distances.min(axis=1) > 0)]):
            break
    return values
