"""Read and screen the table of candidate settings, which may be the table of results itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from bbo_env.errors import InputError
from bbo_env.goals import Constraint
from bbo_env.space import DUPLICATE_TOLERANCE, Array, Mask, Space
from bbo_env.space.candidates import MIN_SEPARATION, snap_nearby_values
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.space.grid import factorize_rows
from bbo_env.tables.censoring import resolve_censored_values
from bbo_env.tables.factors import encode_rows
from bbo_env.tables.reading.files import read_bytes
from bbo_env.tables.reading.options import SheetOptions
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.spec import TableSpec


@dataclass(frozen=True)
class ScreenedCandidates:
    """The points of a candidate table, partitioned by the rules and the constraints on its columns.

    Attributes:
        allowed: The distinct feasible candidates, shape (n, dim).
        rejected: The infeasible points within the bounds, shape (m, dim).
        verified: The evaluated points that satisfy the column constraints according to the table of
            results, shape (k, dim). None if there are no such constraints.
    """

    allowed: Array
    rejected: Array
    verified: Array | None = None

    def find_rejected_points(self, space: Space, x: Array) -> Mask:
        """Return a mask of the evaluated points `x`, shape (n, dim), that must not be recommended.

        Under a column constraint, a point has the status of the nearest known point within `MIN_SEPARATION`.
        If there is none, its value in that column is unknown, and it is rejected.
        """
        original_and_snapped = space.to_unit(np.stack([x, snap_nearby_values(space, x)]))

        def compute_nearest_distance(points: Array) -> Array:
            tree = KDTree(space.to_unit(points), balanced_tree=False, compact_nodes=False)
            distances = tree.query(original_and_snapped, p=np.inf, distance_upper_bound=MIN_SEPARATION)[0]
            return distances.min(axis=0)

        rejected_distance = compute_nearest_distance(self.rejected)
        if self.verified is None:
            return rejected_distance <= DUPLICATE_TOLERANCE
        feasible_distance = compute_nearest_distance(np.vstack([self.allowed, self.verified]))
        return rejected_distance <= feasible_distance + DUPLICATE_TOLERANCE


class CandidateTable:
    """A table of the settings that may be evaluated.

    Args:
        sheet: The table, with a column for each factor that is not pinned.
        is_unevaluated: If `sheet` is also the table of results, marks the rows with every goal pending.
    """

    def __init__(self, sheet: Sheet, is_unevaluated: Mask | None = None) -> None:
        if not len(sheet):
            raise InputError(f"{sheet.path} has no rows below its header.")
        self.sheet = sheet
        self.is_unevaluated = is_unevaluated

    @classmethod
    def from_spec(cls, spec: TableSpec, spec_directory: Path, results: Sheet | None) -> Self:
        """Read `spec.candidates`, or reuse `results` if both are the same file."""
        path = spec_directory / (spec.candidates or "")
        if results is None or not (path.exists() and path.samefile(results.path)):
            options = SheetOptions(decimal=spec.decimal, words=spec.words)
            return cls(Sheet(path, read_bytes(path), list(spec.factors), options))
        pending_masks = [
            results.find_status_cells(goal.outcome, "pending")
            for goal in spec.goals
            if results.has_column(goal.outcome)
        ]
        return cls(results, np.all([np.ones(len(results), dtype=bool), *pending_masks], axis=0))

    def has_known_values(self, constraint: Constraint) -> bool:
        """Return whether the table gives the constrained outcome before evaluation, as for a price."""
        if constraint.baseline_multiplier or not self.sheet.has_column(constraint.outcome):
            return False
        is_known = ~np.isnan(self.sheet.read_numbers(constraint.outcome))
        if self.is_unevaluated is None:
            return bool(is_known.any())
        return bool(2 * is_known[self.is_unevaluated].sum() > self.is_unevaluated.sum())

    def select_measured_constraints(
        self, constraints: Sequence[Constraint], goal_names: Sequence[str]
    ) -> tuple[Constraint, ...]:
        """Return the constraints that need an evaluation: those on goals, or without known values."""
        return tuple(
            constraint
            for constraint in constraints
            if constraint.outcome in goal_names or not self.has_known_values(constraint)
        )

    def screen_candidates(
        self,
        space: Space,
        rules: ParameterConstraints,
        constraints: Sequence[Constraint],
        goal_names: Sequence[str],
        results: Sheet | None,
    ) -> ScreenedCandidates:
        """Partition the candidates into allowed and rejected points.

        A setting that is listed twice, or has a constrained column in `results` too, must be feasible in
        every occurrence. A missing value in a constrained column is infeasible.
        """
        sheet = self.sheet
        x, in_bounds = encode_rows(sheet, space, allow_missing_pinned=True)
        is_on_levels = in_bounds.copy()
        snapped = space.to_unit(space.snap(x[in_bounds]))
        is_on_levels[in_bounds] = np.isclose(snapped, space.to_unit(x[in_bounds])).all(axis=1)
        checks = {"the declared bounds and levels": is_on_levels, "the rules": rules.is_feasible(x)}
        for constraint in filter(self.has_known_values, constraints):
            values = resolve_censored_values(sheet, constraint.outcome, constraints)
            checks[str(constraint)] = constraint.compute_slack(values) >= 0
        measured = self.select_measured_constraints(constraints, goal_names)
        column_constraints = [constraint for constraint in constraints if constraint not in measured]
        verified = violating = x[:0]
        if results:
            verified, violating = _partition_results(results, space, column_constraints)
        setting_ids, violating_ids = np.split(factorize_rows(np.vstack([x, violating])), [len(x)])
        checks["the constraints in the table of results"] = ~np.isin(setting_ids, violating_ids)
        is_allowed = ~np.isin(setting_ids, setting_ids[~np.all(list(checks.values()), axis=0)])
        if not is_allowed.any():
            counts = ", ".join(
                f"{(~passed).sum():,} violate {name}" for name, passed in checks.items() if not passed.all()
            )
            raise InputError(f"None of the {len(sheet):,} candidates in {sheet.path} is allowed: {counts}.")
        allowed = x[is_allowed][np.unique(setting_ids[is_allowed], return_index=True)[1]]
        rejected = np.vstack([x[~is_allowed & in_bounds], violating])
        return ScreenedCandidates(allowed, rejected, verified if column_constraints else None)


def _partition_results(
    results: Sheet, space: Space, constraints: Sequence[Constraint]
) -> tuple[Array, Array]:
    """Return the points whose cells in `results` satisfy all `constraints`, and those that violate one."""
    x, in_bounds = encode_rows(results, space)
    slack = np.full((len(constraints), len(x)), np.nan)
    for index, constraint in enumerate(constraints):
        if results.has_column(constraint.outcome):
            values = resolve_censored_values(results, constraint.outcome, constraints)
            slack[index] = constraint.compute_slack(values)
    return x[in_bounds & (slack >= 0).all(axis=0)], x[in_bounds & (slack < 0).any(axis=0)]
