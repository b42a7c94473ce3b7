"""Reuse of one acquisition search for several steps of a long sequential episode."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bbo_env.policies.acquisition.optimize import AcquisitionOptimizer
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import ProposalStrategy, SearchStrategy
from bbo_env.policies.default.strategies.initial_design import maximize_spacing
from bbo_env.policies.default.surrogate_cache import compute_history_key
from bbo_env.space import Array

_RNG_STREAM = 0xB0  # that of `Policy.step_rng`


class SearchReuseStrategy(ProposalStrategy):
    """Refits the surrogate at geometrically spaced steps, and proposes next-best candidates in between.

    The last search is recomputed from a prefix of the history if it is not cached, so an episode can resume
    at any step.

    Args:
        search_strategies: The strategies that may run the search, in order of precedence.
    """

    name = "search_reuse"

    def __init__(self, search_strategies: Sequence[SearchStrategy]) -> None:
        self._search_strategies = search_strategies
        self._search_key: object = None

    def reset(self) -> None:
        """Discard the cached search."""
        self._search_key = None

    def propose_point(self, context: ProposalContext) -> Array | None:
        """Return the best unused candidate of the last search, if the budget exceeds `budget_threshold`."""
        config = context.config.search_reuse
        if context.task.budget <= config.budget_threshold or not context.is_sequential_search:
            return None
        if context.is_transfer_model_selected:
            return None
        count = context.evaluation_count
        refit_interval = 2 ** max(count.bit_length() - 1 - config.log2_fits_per_doubling, 0)
        steps_since_refit = count % refit_interval
        prefix = context.history[: len(context.history) - steps_since_refit]
        if (key := compute_history_key(prefix)) != self._search_key:
            rng = np.random.default_rng([context.seed, len(prefix), _RNG_STREAM])
            refit_context = replace(
                context, history=prefix, evaluation_count=count - steps_since_refit, rng=rng
            )
            self._search = self._run_search(refit_context)
            self._search_key = key
        if not steps_since_refit:
            return self._search.best_point
        recent_points = context.existing_points[-steps_since_refit:]
        return self._search.select_next_best(context.duplicate_filter, recent_points)

    def _run_search(self, context: ProposalContext) -> AcquisitionOptimizer:
        for strategy in self._search_strategies:
            if (search := strategy.run_search(context)) is not None:
                return search
        return maximize_spacing(context, context.surrogate)
