"""A one-factor-at-a-time design, for when there are too few results to fit a surrogate."""

import numpy as np

from bbo_env.history import History
from bbo_env.policies.default.config import CoordinateSearchConfig
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import ProposalStrategy
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace

_MIN_RESULTS_FOR_SURROGATE = 3


class CoordinateSearchStrategy(ProposalStrategy):
    """Varies each numeric factor once, until there are more results than factors."""

    name = "coordinate_search"

    def propose_point(self, context: ProposalContext) -> Array | None:
        """Return the next coordinate step, unless the space is low-dimensional or the budget nearly spent."""
        config, dim, row_count = context.config.coordinate_search, context.space.dim, len(context.history)
        is_low_dim = dim <= context.config.surrogate.model_selection.max_low_dim
        if is_low_dim or not 0 < row_count <= dim or not context.is_sequential_search:
            return None
        is_reserved = context.remaining_evaluations < config.reserved_evaluations
        if (is_reserved and row_count >= _MIN_RESULTS_FOR_SURROGATE) or context.is_transfer_model_selected:
            return None
        point = propose_coordinate_step(context.space, context.normalized_history, context.rng, config)
        return None if point is None else context.duplicate_filter.screen_point(point)


def propose_coordinate_step(
    space: NormalizedSpace, history: History, rng: np.random.Generator, config: CoordinateSearchConfig
) -> Array | None:
    """Return a step along the first numeric factor that has not varied, or None if there is none.

    Earlier steps that gave a new best value are kept and the others are reversed, so the search descends.

    Args:
        space: The normalised search space.
        history: At least one row, in normalised coordinates. Steps are measured from the first.
        rng: Draws the sign of the step.
        config: The step sizes.
    """
    origin = history.x[0]
    has_varied = (np.abs(history.x - origin) > config.min_step_size) & ~space.is_categorical
    unvaried_axes = np.flatnonzero(~has_varied.any(axis=0) & ~space.is_categorical)
    if not len(unvaried_axes):
        return None
    order = history.argsort_rows()
    ranks = np.argsort(order)
    is_new_best = ranks == np.minimum.accumulate(ranks)
    first_varied_rows = has_varied.argmax(axis=0)
    steps = history.x[first_varied_rows, np.arange(space.dim)] - origin
    steps *= np.where(is_new_best[first_varied_rows], 1, -config.reversal_factor)
    base_point = np.where(space.is_categorical, history.x[order[0]], origin + steps)
    # A short step may snap back to the same value, or be clipped at a bound, so longer ones follow.
    trial_steps = np.array([config.step_size, -config.step_size, 1, -1, 2, -2])
    for axis in unvaried_axes:
        candidates = np.tile(base_point, (len(trial_steps), 1))
        candidates[:, axis] += rng.choice([-1, 1]) * trial_steps
        candidates = space.snap_points(candidates)
        is_varied = np.abs(candidates[:, axis] - origin[axis]) > config.min_step_size
        if is_varied.any():
            return candidates[is_varied.argmax()]
    return None
