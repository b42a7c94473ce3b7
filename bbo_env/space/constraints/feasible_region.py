"""The feasible region of one group of factors that parameter constraints connect."""

from functools import cached_property

import numpy as np
lazy from scipy.spatial import KDTree

from bbo_env.space import Array, Mask, Space
from bbo_env.space.constraints.expressions import Condition, has_equality
from bbo_env.space.constraints.projection import project_onto_constraints
from bbo_env.space.grid import enumerate_grid
from bbo_env.space.transforms import ValueTransform

TOLERANCE = 1e-9  # relative to the magnitude of a rule's terms; it accepts the user's rounded settings

_MAX_GRID_COORDINATES = 200_000
_START_COUNTS = (64, 1000)  # random starts in each successive search for feasible points
_MIN_FEASIBLE_SAMPLES = 16


class FeasibleRegion:
    """The settings of a group of factors that satisfy `condition`.

    In the methods, `x` is box points (n, space.dim) of the whole space, and `values` has shape (n, factors)
    in the coordinates of `transform`.

    Attributes:
        transform: The value transform of the group's factors.
        axes: The group's axes in the whole space.
        is_enumerated: Whether the group's grid is small enough to enumerate.
        feasible_values: All feasible values if the grid is enumerated, and otherwise a sample of them.
    """

    def __init__(self, condition: Condition, space: Space) -> None:
        names = [name for name in space.factors if name in condition.list_factors()]
        self.condition = condition
        self.transform = ValueTransform(Space({name: space.factors[name] for name in names}))
        self.axes = np.concatenate([np.arange(space.dim)[space.axes[name]] for name in names])
        self.has_equality = has_equality(condition)
        grid = enumerate_grid(self.transform.space, _MAX_GRID_COORDINATES)
        self.is_enumerated = grid is not None
        if grid is None:
            self.feasible_values = self._sample_feasible_values()
        else:
            grid_values = self.transform.from_box(grid)
            self.feasible_values = grid_values[self.compute_grid_mask(grid_values)]

    def extract_values(self, x: Array) -> Array:
        """Return the values of the group's factors at `x`."""
        return self.transform.from_box(x[:, self.axes])

    def is_feasible(self, x: Array) -> Mask:
        """Return the mask of `x` that satisfy the rules within `TOLERANCE`."""
        return self._is_satisfied(self.extract_values(x), TOLERANCE)

    def is_exactly_feasible(self, values: Array) -> Mask:
        """Return the mask of `values` that, once decoded, satisfy the inequalities with no tolerance."""
        return self._is_satisfied(self.transform.to_decoded_values(values), 0.0)

    def compute_grid_mask(self, values: Array) -> Mask:
        """Return the mask of a grid's `values` that are exactly feasible; if none is, within `TOLERANCE`."""
        is_exact = self.is_exactly_feasible(values)
        return is_exact if is_exact.any() else self._is_satisfied(values, TOLERANCE)

    def needs_projection(self, x: Array) -> Mask:
        """Return the mask of `x` that violate the rules. An enumerated grid is tested with no tolerance."""
        return ~self._is_satisfied(self.extract_values(x), 0.0 if self.is_enumerated else TOLERANCE)

    def find_nearest_feasible(self, start: Array) -> Array:
        """Return feasible values near `start` (n, factors).

        If a projection does not converge, it restarts from points closer to the nearest of
        `feasible_values`, which is also the final fallback.
        """
        if self.is_enumerated:
            return self._find_nearest_known(start)
        values, is_satisfied = self.project_values(start, digits=None)
        if not is_satisfied.all():
            rows = np.flatnonzero(~is_satisfied)
            targets = self._find_nearest_known(start[rows])
            for fraction in (0.3, 0.7):
                offsets = fraction * self.transform.compute_unit_offsets(start[rows], targets)
                restart = self.transform.add_unit_offsets(start[rows], offsets)
                restart = np.where(self.transform.is_categorical & (fraction > 0.5), targets, restart)
                values[rows], is_satisfied = self.project_values(restart, digits=None)
                if not len(rows := rows[~is_satisfied]):
                    return values
                targets = targets[~is_satisfied]
            values[rows] = targets
        return values

    def project_values(self, start: Array, digits: int | None) -> tuple[Array, Mask]:
        """Apply `project_onto_constraints` with this region's condition."""
        return project_onto_constraints(self.condition, self.transform, start, digits)

    def _is_satisfied(self, values: Array, tolerance: float) -> Mask:
        return self.condition.is_satisfied(self.transform.to_dict(values), tolerance)

    def _sample_feasible_values(self) -> Array:
        rng = np.random.default_rng(0)
        for count in _START_COUNTS:
            start = self.transform.from_box(self.transform.space.sample(rng, count))
            values, is_satisfied = project_onto_constraints(self.condition, self.transform, start, None, rng)
            if is_satisfied.sum() >= _MIN_FEASIBLE_SAMPLES:
                break
        return values[is_satisfied]

    def _find_nearest_known(self, values: Array) -> Array:
        """Return the nearest of `feasible_values` for each row of `values`."""
        return self.feasible_values[self._kd_tree.query(self._to_unit(values))[1]]

    @cached_property
    def _kd_tree(self) -> KDTree:
        return KDTree(self._to_unit(self.feasible_values))

    def _to_unit(self, values: Array) -> Array:
        return self.transform.space.to_unit(self.transform.to_box(values))
