"""The space-filling initial design, and the maximin search that is also the policy's fallback."""

import numpy as np

from bbo_env.policies.acquisition.feasibility import compute_log_feasibility_weight
from bbo_env.policies.acquisition.optimize import AcquisitionOptimizer
from bbo_env.policies.acquisition.space_filling import MaximinScore
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import SearchStrategy, create_projection_penalty
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.space import Array


class InitialDesignStrategy(SearchStrategy):
    """Proposes space-filling points at the start, for a candidate list or a low-dimensional space."""

    name = "initial_design"

    def run_search(self, context: ProposalContext) -> AcquisitionOptimizer | None:
        """Run the maximin search while there are fewer points than the design's size."""
        if len(context.existing_points) >= _compute_design_size(context):
            return None
        return maximize_spacing(context, context.surrogate)


def _compute_design_size(context: ProposalContext) -> int:
    """Return the number of points in the initial design, which is 0 where none is needed."""
    config, dim = context.config.initial_design, context.space.dim
    if context.task.has_candidate_list:
        return config.candidate_list_size
    is_low_dim = dim <= context.config.surrogate.model_selection.max_low_dim
    # A batch is already diverse, and arms beside a control must not explore the whole box.
    if not is_low_dim or len(context.pending_points) or context.task.has_concurrent_control(context.history):
        return 0
    budget = len(context.existing_points) + 1 + context.remaining_evaluations
    return min(max(budget // config.budget_divisor, config.min_size), config.max_points_per_factor * dim + 1)


def maximize_spacing(context: ProposalContext, surrogate: Surrogate) -> AcquisitionOptimizer:
    """Maximise `MaximinScore`, weighted by the probability of feasibility under `surrogate`.

    Without existing points the score is constant, and the result is a random point.
    """
    config = context.config
    penalty = create_projection_penalty(context)
    maximin = None
    if len(context.existing_points):
        is_batch = bool(len(context.pending_points))
        maximin = MaximinScore(context.space, context.existing_points, config.maximin, is_batch=is_batch)

    def compute_score(points: Array) -> Array:
        if maximin is None:
            return np.zeros(len(points))
        log_weights = compute_log_feasibility_weight(surrogate, points, config.feasibility)
        return maximin(points) + log_weights - penalty(points)

    optimizer = AcquisitionOptimizer(
        context.duplicate_filter, compute_score, context.rng, config.acquisition_optimizer
    )
    return optimizer.run_random_search()
