"""The Bayesian optimisation step: maximisation of log EI or log EHVI."""

import numpy as np

from bbo_env.policies.acquisition.base import ImprovementAcquisition
from bbo_env.policies.acquisition.ehvi import LogEHVI, requires_hypervolume
from bbo_env.policies.acquisition.log_ei import ConstrainedLogEI
from bbo_env.policies.acquisition.optimize import AcquisitionOptimizer
from bbo_env.policies.acquisition.penalties import compute_crowding_penalty
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import SearchStrategy, create_projection_penalty
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.space import Array


class AcquisitionStrategy(SearchStrategy):
    """Maximises expected improvement under the surrogate."""

    name = "acquisition"

    def run_search(self, context: ProposalContext) -> AcquisitionOptimizer | None:
        """Run the search, unless an outcome that it needs has no posterior yet."""
        return maximize_improvement(context, context.surrogate)


def maximize_improvement(context: ProposalContext, surrogate: Surrogate) -> AcquisitionOptimizer | None:
    """Maximise log EI or log EHVI under `surrogate`, or return None if it lacks a required posterior."""
    acquisition = _create_acquisition(context, surrogate)
    if acquisition is None:
        return None
    config, pending_points = context.config, context.pending_points
    projection_penalty = create_projection_penalty(context)

    def compute_score(points: Array) -> Array:
        score = acquisition(points) - projection_penalty(points)
        if len(pending_points) > config.max_fantasy_points:
            return score - compute_crowding_penalty(context.space, points, pending_points)
        return score

    seed_points = [acquisition.seed_points, pending_points[-config.max_fantasy_points :]]
    if surrogate.transfer_priors:
        seed_points.append(surrogate.transfer_priors.seed_points)
    optimizer = AcquisitionOptimizer(
        context.duplicate_filter, compute_score, context.rng, config.acquisition_optimizer
    )
    return optimizer.run_evolutionary_search(
        acquisition.incumbent_points,
        np.vstack(seed_points),
        is_ill_conditioned=acquisition.is_ill_conditioned,
        is_constrained=acquisition.is_constrained,
    )


def _create_acquisition(context: ProposalContext, surrogate: Surrogate) -> ImprovementAcquisition | None:
    config, rng = context.config, context.rng
    pending_points = context.pending_points[: config.max_fantasy_points]
    if requires_hypervolume(context.task.optimization_config):
        if not LogEHVI.is_applicable(surrogate):
            return None
        return LogEHVI(surrogate, pending_points, rng, config.log_ehvi, config.feasibility)
    if not ConstrainedLogEI.is_applicable(surrogate):
        return None
    return ConstrainedLogEI(
        surrogate, pending_points, context.remaining_evaluations, rng, config.log_ei, config.feasibility
    )
