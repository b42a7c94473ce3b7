"""The default optimiser: an ordered list of proposal strategies."""

import numpy as np

from bbo_env.history import History
from bbo_env.policies.base import Policy
from bbo_env.policies.default.config import DefaultConfig
from bbo_env.policies.default.context import ProposalContext
from bbo_env.policies.default.strategies.base import ProposalStrategy
from bbo_env.policies.default.strategies.center_point import CenterPointStrategy
from bbo_env.policies.default.strategies.coordinate_search import CoordinateSearchStrategy
from bbo_env.policies.default.strategies.global_exploration import GlobalExplorationStrategy
from bbo_env.policies.default.strategies.improvement import AcquisitionStrategy
from bbo_env.policies.default.strategies.initial_design import InitialDesignStrategy, maximize_spacing
from bbo_env.policies.default.strategies.learned_optimizer import LearnedOptimizerStrategy
from bbo_env.policies.default.strategies.search_reuse import SearchReuseStrategy
from bbo_env.policies.default.strategies.warm_start import WarmStartStrategy
from bbo_env.policies.default.surrogate_cache import SurrogateCache
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.space import Array
from bbo_env.space.transforms import NormalizedSpace
from bbo_env.task import Observation, Task

_DEFAULT_CONFIG = DefaultConfig()


def create_strategies(config: DefaultConfig) -> list[ProposalStrategy]:
    """Return new instances of the enabled strategies, in order of precedence."""

    def select_enabled[S: ProposalStrategy](*strategies: S) -> list[S]:
        return [strategy for strategy in strategies if strategy.name not in config.disabled_strategies]

    warm_start = WarmStartStrategy()
    searches = (InitialDesignStrategy(), GlobalExplorationStrategy(), AcquisitionStrategy())
    return select_enabled(
        warm_start,
        CenterPointStrategy(),
        LearnedOptimizerStrategy(),
        CoordinateSearchStrategy(),
        SearchReuseStrategy(select_enabled(warm_start, *searches)),
        *searches,
    )


class Default(Policy):
    """Bayesian optimisation after an initial design that is chosen by a learned optimiser.

    Each step returns the point of the first strategy of `create_strategies` that proposes one. If none does,
    as when all results are equal, it returns a space-filling point.

    >>> from bbo_env.policies import minimize
    >>> bool(minimize(lambda x: (x[0] - 1) ** 2, [(-5, 5)], budget=10, policy="default").fun < 1e-3)
    True

    Args:
        config: The enabled strategies and their parameters. None is `DefaultConfig()`.
    """

    stateless = True
    reads_outcomes = True

    def __init__(self, config: DefaultConfig | None = None) -> None:
        if not isinstance(config, DefaultConfig | None):
            raise TypeError(f"`config` must be a DefaultConfig or None, got {type(config).__name__}.")
        self._config = _DEFAULT_CONFIG if config is None else config

    @property
    def config(self) -> DefaultConfig:
        """The configuration. It is read-only, because the caches depend on it."""
        return self._config

    def reset(self, task: Task, seed: int) -> None:
        """Start an episode. Caches survive for the same problem and seed, as each point of a batch resets."""
        is_same_problem = task.is_same_problem(getattr(self, "task", None)) and seed == self.seed
        super().reset(task, seed)
        self._space = NormalizedSpace(task.space, task.landing)
        if not is_same_problem:
            self._surrogate_cache = SurrogateCache(task, seed, self.config.surrogate)
            self._strategies = create_strategies(self.config)
        for strategy in self._strategies:
            strategy.reset()

    def act(self, observation: Observation) -> Array:
        """Return the next point in box coordinates, shape (dim,)."""
        return self._space.to_box(self._propose_point(self.build_context(observation)))

    def build_context(self, observation: Observation) -> ProposalContext:
        """Return the strategies' inputs for the step that follows `observation`."""
        return ProposalContext(
            config=self.config,
            task=self.task,
            seed=self.seed,
            space=self._space,
            history=self.task.history(observation),
            evaluation_count=int(observation["count"]),
            rng=self.step_rng(observation),
            surrogate_cache=self._surrogate_cache,
        )

    def get_surrogate(self, history: History) -> Surrogate:
        """Return the surrogate that the strategies use for `history`."""
        return self._surrogate_cache.get_or_fit(history)

    def _propose_point(self, context: ProposalContext) -> Array:
        if not context.space.dim:  # every factor is pinned
            return np.empty(0)
        for strategy in self._strategies:
            if (point := strategy.propose_point(context)) is not None:
                return point
        return maximize_spacing(context, context.surrogate).best_point
