"""Selection of the feasible, unevaluated setting nearest to a proposal, separated from its batch."""

from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from bbo_env.space import DUPLICATE_TOLERANCE, Array, Level, Mask, Space
from bbo_env.space.constraints.feasible_settings import (
    correct_setting,
    project_to_feasible,
    round_to_feasible_setting,
)
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.space.grid import enumerate_grid
from bbo_env.space.nearest_neighbors import NearestCandidateIndex

# Settings within this fraction of the range, on every factor, count as the same experiment.
MIN_SEPARATION = 0.01 + 1e-9
_MAX_GRID_COORDINATES = 1_000_000
_MAX_BRUTE_FORCE_PER_AXIS = 500  # candidates per axis, above which the k-d tree is faster
_MAX_PAIRS = 200_000  # distances computed in one block
# The standard deviations of the random perturbations of a proposal, in 8 rounds of 32.
_PERTURBATION_RADII = np.geomspace(MIN_SEPARATION, 1, 256).reshape(-1, 32, 1)


class CandidateSelector:
    """Converts proposals to feasible settings. Call `exclude_points` before each `select_setting`.

    Args:
        space: The search space.
        rules: The parameter constraints.
        candidates: The candidate list (n, dim), if there is one.
        run_count: The expected number of evaluations, which decides whether a grid is enumerated.
        round_values: Whether continuous values are rounded to a few significant digits.
    """

    def __init__(
        self,
        space: Space,
        rules: ParameterConstraints,
        candidates: Array | None,
        run_count: int,
        *,
        round_values: bool,
    ) -> None:
        self._space = space
        self._rules = rules
        self._round_values = round_values
        self._has_candidate_list = candidates is not None
        max_coordinates = _MAX_GRID_COORDINATES
        if not rules.factor_names:  # duplicates are rare on a grid much larger than `run_count`
            max_coordinates = min(max_coordinates, 50 * run_count * space.dim)
        if candidates is None and (grid := enumerate_grid(space, max_coordinates)) is not None:
            candidates = rules.filter_grid(grid)
        self._index = None if candidates is None else _BatchCandidateIndex(space, candidates)
        self._available = np.ones(0 if candidates is None else len(candidates), bool)
        self._cached_input: Array | None = None

    def exclude_points(
        self, evaluated_points: Array, pending_points: Array, *, is_first: bool, allow_repeats: bool
    ) -> None:
        """Set the points that the next `select_setting` must avoid.

        Args:
            evaluated_points: Shape (n, dim). The matching is cached while the same array is passed.
            pending_points: Shape (m, dim), including the settings already selected for this batch.
            is_first: Whether the setting is the first of its batch, which alone may lie within
                `MIN_SEPARATION` of an evaluated point.
            allow_repeats: Whether an evaluated point may be replicated.
        """
        if evaluated_points is not self._cached_input:
            self._cached_input = evaluated_points
            self._evaluated_points = snap_nearby_values(self._space, evaluated_points)
            if self._index is not None:
                self._is_evaluated, self._is_near_evaluated = self._index.match_points(self._evaluated_points)
        self._pending_points = pending_points
        self._is_first = is_first
        self._allow_repeats = allow_repeats
        if self._index is not None:
            is_pending, is_near_pending = self._index.match_points(pending_points)
            is_used = self._is_evaluated & (not allow_repeats) if is_first else self._is_near_evaluated
            masks_by_preference = [
                ~(is_near_pending | is_used),
                ~is_pending & ~self._is_evaluated,
                ~is_pending & allow_repeats,
            ]
            self._available = next(
                (mask for mask in masks_by_preference if mask.any()), masks_by_preference[-1]
            )

    @property
    def is_fully_evaluated(self) -> bool:
        """Whether the candidates are enumerated, and all have been evaluated."""
        return self._index is not None and bool(self._is_evaluated.all())

    @property
    def is_exhausted(self) -> bool:
        """Whether the candidates are enumerated, and none is available."""
        return self._index is not None and not self._available.any()

    def project_points(self, points: Array) -> Array:
        """Approximate `select_setting` for `points`, (dim,) or (n, dim), under the rules or candidates."""
        if self._index is None or not self._has_candidate_list:
            return project_to_feasible(self._space, self._rules, points)
        nearest = self._index.find_nearest_batch(np.atleast_2d(points), self._available | self.is_exhausted)
        return self._index.points[nearest].reshape(points.shape)

    def select_setting(self, proposal: Array, rng: np.random.Generator) -> dict[str, Level] | None:
        """Return an available setting near `proposal` (dim,), or None if none was found."""
        space = self._space
        if self._index is not None:
            nearest = self._index.find_nearest(proposal, self._available)
            return decode_table_point(space, self._index.points[nearest])
        settings = [self._to_feasible_setting(proposal)]
        for radii in _PERTURBATION_RADII:
            if self._compute_separation(space.encode(settings[-1])[None])[0] > MIN_SEPARATION:
                return settings[-1]
            steps = radii * space.span * rng.normal(size=(len(radii), space.dim))
            points = space.snap(proposal + steps)
            points = self.project_points(points) if self._rules.factor_names else points
            # With the cap, argmax selects the smallest radius that gives enough separation.
            capped_separation = np.minimum(self._compute_separation(points), 1.01 * MIN_SEPARATION)
            settings.append(self._to_feasible_setting(points[capped_separation.argmax()]))
        separation = self._compute_separation(np.array([space.encode(setting) for setting in settings]))
        return settings[separation.argmax()] if separation.max() > DUPLICATE_TOLERANCE else None

    def _to_feasible_setting(self, point: Array) -> dict[str, Level]:
        setting = self._space.decode(point)
        if self._round_values or not self._rules.is_feasible(self._space.encode(setting)[None])[0]:
            setting = round_to_feasible_setting(self._space, self._rules, point)
        return setting if self._round_values else correct_setting(self._rules, setting)

    def _compute_separation(self, points: Array) -> Array:
        """Return the Chebyshev distance in the unit cube from each point to the nearest excluded point."""
        to_unit = self._space.to_unit
        evaluated_distance, pending_distance = (
            cdist(to_unit(points), to_unit(others), "chebyshev").min(axis=1, initial=1.0)
            for others in (self._evaluated_points, self._pending_points)
        )
        if self._is_first:
            is_allowed = self._allow_repeats | (evaluated_distance > DUPLICATE_TOLERANCE)
            return np.where(is_allowed, pending_distance, 0)
        min_distance = 2 * DUPLICATE_TOLERANCE if self._allow_repeats else 0.0
        return np.minimum(pending_distance, np.maximum(evaluated_distance, min_distance))


class _BatchCandidateIndex(NearestCandidateIndex):
    """A candidate index that also answers queries for many points at once."""

    def __init__(self, space: Space, points: Array) -> None:
        super().__init__(space, points)
        self.points = points

    def find_nearest_batch(self, points: Array, available: Mask) -> NDArray[np.intp]:
        """Vectorised `find_nearest` for `points` (n, dim), with ties broken arbitrarily."""
        unit_points, unit_candidates = self._space.to_unit(points), self._tree.data
        if len(unit_candidates) <= _MAX_BRUTE_FORCE_PER_AXIS * self._space.dim:
            half_norms = np.where(available, np.square(unit_candidates).sum(axis=1) / 2, np.inf)
            blocks = np.array_split(unit_points, 1 + len(unit_points) * len(unit_candidates) // _MAX_PAIRS)
            return np.concatenate(
                [(half_norms - block @ unit_candidates.T).argmin(axis=1) for block in blocks]
            )
        neighbors = self._tree.query(unit_points, k=8)[1]
        nearest = neighbors[np.arange(len(neighbors)), available[neighbors].argmax(axis=1)]
        for row in np.flatnonzero(~available[nearest]):
            nearest[row] = self.find_nearest(points[row], available)
        return nearest

    def match_points(self, points: Array) -> tuple[Mask, Mask]:
        """Match `points` (n, dim) to the candidates within `MIN_SEPARATION`.

        Returns:
            The mask of candidates that are the nearest match of some point, and the mask of all matches.
        """
        unit_points = self._space.to_unit(points)
        # The extra entry receives the index that the tree returns for a point with no match.
        is_nearest, is_near = np.zeros((2, len(self.points) + 1), bool)
        is_nearest[self._tree.query(unit_points, p=np.inf, distance_upper_bound=MIN_SEPARATION)[1]] = True
        neighbors = self._tree.query_ball_point(unit_points, MIN_SEPARATION, p=np.inf)
        is_near[list(chain.from_iterable(neighbors))] = True
        return is_nearest[:-1], is_near[:-1]


def snap_nearby_values(space: Space, points: Array) -> Array:
    """Snap coordinates within an eighth of the level spacing of a level: they are inexact runs of it."""
    snapped = space.snap(points)
    offset = 4 * (points - snapped)
    is_close = (space.snap(snapped + offset) == snapped) & (space.snap(snapped - offset) == snapped)
    return np.where(is_close, snapped, points)


def decode_table_point(space: Space, point: Array) -> dict[str, Level]:
    """Return the setting of a `point` read from a table, without the rounding error of the log transform.

    A value between two levels is not snapped, since its results are not those of either level.
    """
    setting = space.decode(point)
    is_between_levels = snap_nearby_values(space, point) != space.snap(point)
    for name, factor in space.factors.items():
        axis = space.axes[name].start
        if factor.kind in ("stepped", "listed") and is_between_levels[axis]:
            setting[name] = float(f"{factor.from_box(point[axis]):.14g}" if factor.log else point[axis])
        elif factor.log and factor.kind == "real":
            setting[name] = float(np.clip(float(f"{setting[name]:.14g}"), *factor.bounds))
    return setting
