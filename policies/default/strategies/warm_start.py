"""The first points of a task that has source tasks or a user's prior."""

import numpy as np

from bbo_env.policies.acquisition.optimize import AcquisitionOptimizer
from bbo_env.policies.acquisition.warm_start import WarmStartAcquisition
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import SearchStrategy, create_projection_penalty


class WarmStartStrategy(SearchStrategy):
    """Maximises `WarmStartAcquisition` until the results suffice to weigh the source tasks."""

    name = "warm_start"

    def run_search(self, context: ProposalContext) -> AcquisitionOptimizer | None:
        """Search under the transfer priors, if there are any and the results are too few or all equal."""
        config, rng, priors = context.config, context.rng, context.transfer_priors
        if not priors or _has_enough_results(context):
            return None
        penalty = create_projection_penalty(context)
        acquisition = WarmStartAcquisition(
            priors, context.task.optimization_config, context.existing_points, rng, config.warm_start
        )
        incumbent_points = np.vstack([priors.seed_points, context.space.sample_points(rng, 1)])
        optimizer = AcquisitionOptimizer(
            context.duplicate_filter,
            lambda points: acquisition(points) - penalty(points),
            rng,
            config.acquisition_optimizer,
        )
        return optimizer.run_evolutionary_search(
            incumbent_points, priors.seed_points, is_ill_conditioned=False, is_constrained=False
        )


def _has_enough_results(context: ProposalContext) -> bool:
    """Return whether there are `min_result_count` successful rows, and some goal has varied."""
    surrogate = context.surrogate
    success_count = int((~surrogate.training_data.failed).sum())
    return success_count >= context.config.warm_start.min_result_count and any(
        surrogate.get_posterior(goal.outcome) for goal in context.task.goals
    )
