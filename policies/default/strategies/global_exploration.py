"""A search for another basin, once the local search has converged."""

import numpy as np

from bbo_env.policies.acquisition.optimize import AcquisitionOptimizer
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import SearchStrategy
from bbo_env.policies.default.strategies.improvement import maximize_improvement
from bbo_env.policies.default.strategies.initial_design import maximize_spacing


class GlobalExplorationStrategy(SearchStrategy):
    """Maximises expected improvement under non-smooth priors, with a larger exploration bonus."""

    name = "global_exploration"

    def run_search(self, context: ProposalContext) -> AcquisitionOptimizer | None:
        """Search globally if the last step indicates convergence and enough evaluations remain."""
        is_reserved = context.remaining_evaluations < context.config.global_exploration.reserved_evaluations
        if is_reserved or not context.is_sequential_search or not _has_converged(context):
            return None
        surrogate = context.surrogate_cache.get_or_fit(context.history, explore_globally=True)
        return maximize_improvement(context, surrogate) or maximize_spacing(context, surrogate)


def _has_converged(context: ProposalContext) -> bool:
    """Return whether the last point is close to an earlier one, and in the lower half of the value range."""
    config, dim = context.config.global_exploration, context.space.dim
    x, y = context.normalized_history.x, context.history.y
    # Both sides are halved so that the sum cannot overflow.
    if len(x) <= 2 * dim + 3 or y[-1] / 2 > np.fmin.reduce(y) / 4 + np.fmax.reduce(y) / 4:
        return False
    tolerance = max(config.step_tolerance, config.low_dim_step_tolerance / dim)
    return bool(context.space.compute_squared_distances(x[-1:], x[:-1]).min() < dim * tolerance**2)
