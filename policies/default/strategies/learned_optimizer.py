"""An adaptive initial design from the learned optimiser, which models one goal over numeric factors."""

import numpy as np

from bbo_env.history import History
from bbo_env.policies.acquisition.feasibility import compute_log_feasibility, compute_log_success
from bbo_env.policies.default.categorical_effects import CategoricalEffects
from bbo_env.policies.default.config import LearnedOptimizerConfig
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.learned_optimizer.optimizer import LearnedOptimizer
from bbo_env.policies.default.strategies.base import ProposalStrategy
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace


class LearnedOptimizerStrategy(ProposalStrategy):
    """Proposes the points of `LearnedInitialDesign` that are new and likely to be feasible."""

    name = "learned_optimizer"

    def __init__(self) -> None:
        self._design: LearnedInitialDesign | None = None

    def propose_point(self, context: ProposalContext) -> Array | None:
        """Return the design's next point. A candidate list disables it, as it would replace that point."""
        if context.task.has_candidate_list or context.is_transfer_model_selected:
            return None
        if self._design is None:
            space = NormalizedSpace(context.task.space)
            self._design = LearnedInitialDesign(space, context.config.learned_optimizer)
        point = self._design.propose_point(
            context.normalized_history, context.pending_points, context.remaining_evaluations, context.rng
        )
        if point is not None:
            point = context.duplicate_filter.screen_point(point)
        return point if point is not None and _is_likely_feasible(context, point) else None


class LearnedInitialDesign:
    """Applies the learned optimiser to a mixed search space.

    It controls the numeric factors within `max_snap_distance`. For every other one, the best row is evaluated
    once at each level, and the levels' estimated effects are removed from the results.
    """

    def __init__(self, space: NormalizedSpace, config: LearnedOptimizerConfig) -> None:
        self._space = space
        self._config = config
        self._optimizer = LearnedOptimizer()
        grid = np.tile(np.linspace(-1, 1, 41)[:, None], space.dim)
        snap_distances = np.abs(space.snap_points(grid) - grid).max(axis=0)
        self._is_controlled = ~space.is_categorical & (snap_distances < config.max_snap_distance)
        dim = int(self._is_controlled.sum())
        self._max_points = 0
        if config.min_dim <= dim <= config.max_dim:
            self._max_points = min(config.max_points_per_factor * dim, dim + config.max_extra_points)
        self._levels = {
            column: space.list_column_values(column, self._max_points + 2)
            for column in np.flatnonzero(~self._is_controlled).tolist()
        }
        self._level_trial_count = sum(len(levels) - 1 for levels in self._levels.values())

    def propose_point(
        self, history: History, pending_points: Array, remaining_evaluations: int, rng: np.random.Generator
    ) -> Array | None:
        """Return the next point, or None where the surrogate is expected to do better.

        Args:
            history: All rows, in normalised coordinates.
            pending_points: Shape (m, dim).
            remaining_evaluations: The number of evaluations after the one that is being proposed.
            rng: Breaks ties, and orders the level trials.
        """
        result_count, pending_count = int((~np.isnan(history.y)).sum()), len(pending_points)
        if not self._is_within_budget(result_count + pending_count, remaining_evaluations):
            return None
        if not self._is_supported(history):
            return None
        effects = CategoricalEffects(history, pending_points, self._is_controlled, self._levels)
        if (level_trial := effects.propose_level_trial(rng)) is not None:
            is_worthwhile = result_count == 1 or effects.has_level_trials or self._can_afford_trials(history)
            return level_trial if is_worthwhile else None
        if pending_count:
            is_surrogate_step = (pending_count + 1) % self._config.surrogate_interval == 0
            if len(effects.y) < 2 or (is_surrogate_step and result_count > self._space.dim):
                return None

        point, is_controlled = effects.best_point, self._is_controlled
        x = effects.x[:, is_controlled]
        horizon = min(
            len(x) + pending_count + 1 + remaining_evaluations,
            self._max_points + self._config.horizon_extension,
        )

        def snap_controlled_values(values: Array) -> Array:
            point[is_controlled] = values
            return self._space.snap_points(point[None])[0, is_controlled]

        unobserved_points = self._collect_unobserved_points(history, pending_points, x)
        point[is_controlled] = self._optimizer.propose_point(
            x, effects.y, unobserved_points, horizon, snap_controlled_values, rng
        )
        return point

    def _is_within_budget(self, point_count: int, remaining_evaluations: int) -> bool:
        """Return whether the design needs more than `point_count` points, and its trials fit the budget."""
        budget = point_count + 1 + remaining_evaluations
        return (
            self._max_points > 0
            and point_count < self._max_points + self._level_trial_count
            and self._level_trial_count <= self._config.max_level_trial_fraction * budget
        )

    def _is_supported(self, history: History) -> bool:
        """Return whether `history` resembles the episodes on which the learned optimiser was trained."""
        y = history.y[~np.isnan(history.y)]
        if not (
            len(y) and _is_unweighted_single_objective(history) and self._space.is_inside(history.x).all()
        ):
            return False
        is_constant = len(y) > self._space.dim and y.min() == y.max()
        return bool(history.feasible[np.nanargmin(history.y)]) and not is_constant

    def _can_afford_trials(self, history: History) -> bool:
        """Return whether to start the level trials although there are already several results.

        After a first batch, the surrogate compares many levels in fewer evaluations. The same holds once a
        constraint has been violated.
        """
        is_observed = ~np.isnan(history.y)
        return bool(
            2 * self._level_trial_count < self._is_controlled.sum()
            and is_observed.sum() <= self._space.dim + self._level_trial_count
            and history.feasible[is_observed].all()
        )

    def _collect_unobserved_points(self, history: History, pending_points: Array, x: Array) -> Array:
        """Return the controlled columns of the pending and recently failed points that are not in `x`.

        A failed point counts as pending until every axis has been varied, and later until the next result.
        """
        is_observed = ~np.isnan(history.y)
        start = 0 if len(history) <= self._is_controlled.sum() else np.flatnonzero(is_observed)[-1]
        points = np.vstack([history.x[start:][~is_observed[start:]], pending_points])[:, self._is_controlled]
        return points[(points[:, None] != x).any(axis=2).all(axis=1)]


def _is_unweighted_single_objective(history: History) -> bool:
    """Return whether there is one goal to minimise or maximise, and all rows have the same precision."""
    goals = history.optimization_config.goals
    columns = [column for column in (history.weight, history.errors) if column is not None]
    is_homoscedastic = all(np.isnan(column).all() or (column == column[0]).all() for column in columns)
    return len(goals) == 1 and isinstance(goals[0].direction, str) and is_homoscedastic


def _is_likely_feasible(context: ProposalContext, point: Array) -> bool:
    """Return whether `point` exceeds `min_feasibility_probability`.

    A single failure may be random, so the probability of failure counts from the second one.
    """
    has_repeated_failures = context.history.failed.sum() > 1
    if not (has_repeated_failures or context.task.constraints):
        return True
    log_probability = compute_log_feasibility(context.surrogate, point[None])
    if has_repeated_failures:
        log_probability = log_probability + compute_log_success(context.surrogate, point[None])
    return bool(log_probability[0] > np.log(context.config.learned_optimizer.min_feasibility_probability))
