"""The inputs of one proposal, which all proposal strategies share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bbo_env.history import History
from bbo_env.policies.acquisition.duplicate_filter import DuplicateFilter
from bbo_env.policies.default.config import DefaultConfig
from bbo_env.policies.default.surrogate_cache import SurrogateCache
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.policies.surrogate.transfer.priors import TransferPriors
from bbo_env.policies.surrogate.transfer.transfer_gp import TransferGP
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace
from bbo_env.task import Task


@dataclass(frozen=True)
class ProposalContext:
    """Everything on which one proposal depends. Derived values are computed on first use.

    Attributes:
        config: The policy's configuration.
        task: The current task, including its pending points.
        seed: The episode's seed.
        space: The normalised search space, whose projection enforces the rules.
        history: The earlier rows followed by this episode's rows, in box coordinates.
        evaluation_count: The number of this episode's rows.
        rng: This step's generator. The strategies draw from it in their order.
        surrogate_cache: Persists between steps.
    """

    config: DefaultConfig
    task: Task
    seed: int
    space: NormalizedSpace
    history: History
    evaluation_count: int
    rng: np.random.Generator
    surrogate_cache: SurrogateCache

    @cached_property
    def normalized_history(self) -> History:
        """`history` with `x` in normalised coordinates."""
        return replace(self.history, x=self.space.from_box(self.history.x))

    @cached_property
    def pending_points(self) -> Array:
        """The pending points in normalised coordinates, shape (m, dim)."""
        return self.space.from_box(self.task.pending_points)

    @property
    def existing_points(self) -> Array:
        """The evaluated points followed by the pending points, in normalised coordinates."""
        return self.duplicate_filter.existing_points

    @cached_property
    def duplicate_filter(self) -> DuplicateFilter:
        """The filter that rejects duplicates of `existing_points`."""
        evaluated_points = self.normalized_history.x
        return DuplicateFilter(
            self.space, evaluated_points, self.pending_points, self.config.min_batch_distance
        )

    @property
    def remaining_evaluations(self) -> int:
        """The budget that remains after the pending points and the point that is being proposed."""
        return max(self.task.budget - self.evaluation_count - len(self.pending_points) - 1, 0)

    @property
    def is_sequential_search(self) -> bool:
        """Whether no point is pending and no candidate list restricts the proposal."""
        return not (len(self.pending_points) or self.task.has_candidate_list)

    @cached_property
    def surrogate(self) -> Surrogate:
        """The surrogate of `history`."""
        return self.surrogate_cache.get_or_fit(self.history)

    @property
    def transfer_priors(self) -> TransferPriors | None:
        """The priors from the source tasks and the user's prior, or None if there are none."""
        if not self.task.related and self.task.prior is None:
            return None  # avoids building a surrogate
        return self.surrogate.transfer_priors

    @cached_property
    def is_transfer_model_selected(self) -> bool:
        """Whether model selection prefers the transfer GP for some goal."""
        if not self.transfer_priors:
            return False
        posteriors = [self.surrogate.get_posterior(goal.outcome) for goal in self.task.goals]
        return any(posterior and isinstance(posterior.ensemble, TransferGP) for posterior in posteriors)
