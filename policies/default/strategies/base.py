"""The interface of proposal strategies."""

from abc import ABC, abstractmethod
from typing import ClassVar

from bbo_env.policies.acquisition.optimize import AcquisitionOptimizer
from bbo_env.policies.acquisition.penalties import ProjectionPenalty
from bbo_env.policies.default.config import StrategyName
from bbo_env.policies.default.context import ProposalContext
from bbo_env.space import Array


class ProposalStrategy(ABC):
    """One method of proposing the next point, and the condition under which it applies.

    An instance serves one problem and seed. It may cache intermediate results, but its proposal must be a
    function of the context alone, because the policy is stateless. It must not assume that any other strategy
    is enabled.

    Attributes:
        name: Its key in `DefaultConfig.disabled_strategies`.
    """

    name: ClassVar[StrategyName]

    @abstractmethod
    def propose_point(self, context: ProposalContext) -> Array | None:
        """Return a point in normalised coordinates, shape (dim,), or None to defer to the next strategy."""

    def reset(self) -> None:  # noqa: B027
        """Discard cached values that depend on the task's budget, pending points or projection."""


class SearchStrategy(ProposalStrategy):
    """A strategy that maximises an acquisition function, so that its other candidates can be reused."""

    @abstractmethod
    def run_search(self, context: ProposalContext) -> AcquisitionOptimizer | None:
        """Return the completed search, or None if the strategy does not apply."""

    def propose_point(self, context: ProposalContext) -> Array | None:
        """Return the maximiser of `run_search`, or None if the strategy does not apply."""
        search = self.run_search(context)
        return None if search is None else search.best_point


def create_projection_penalty(context: ProposalContext) -> ProjectionPenalty:
    """Return the penalty on the regions that this episode's projected proposals have shown to be empty."""
    episode_rows = context.history[len(context.history) - context.evaluation_count :]
    return ProjectionPenalty(context.space, episode_rows, context.config.max_projection_penalty)
