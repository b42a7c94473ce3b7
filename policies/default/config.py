"""The configuration of the default optimiser."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from bbo_env.policies.acquisition.ehvi import LogEHVIConfig
from bbo_env.policies.acquisition.feasibility import FeasibilityConfig
from bbo_env.policies.acquisition.log_ei import LogEIConfig
from bbo_env.policies.acquisition.optimize import AcquisitionOptimizerConfig
from bbo_env.policies.acquisition.space_filling import MaximinConfig
from bbo_env.policies.acquisition.warm_start import WarmStartConfig
from bbo_env.policies.surrogate.config import DEFAULT_SURROGATE_CONFIG, SurrogateConfig
from bbo_env.schema import Record

# In the order in which the policy tries them.
type StrategyName = Literal[
    "warm_start",
    "center_point",
    "learned_optimizer",
    "coordinate_search",
    "search_reuse",
    "initial_design",
    "global_exploration",
    "acquisition",
]


class LearnedOptimizerConfig(Record):
    """When the learned optimiser proposes points. With more results or fewer factors, the GPs do as well.

    Attributes:
        min_dim: The fewest controlled factors for which it is used.
        max_dim: The most controlled factors for which it is used.
        max_points_per_factor: It stops after this many points for each controlled factor.
        max_extra_points: It also stops when the points outnumber the controlled factors by this many.
        horizon_extension: It plans for this many more points than it proposes, so that it keeps exploring.
        max_snap_distance: A numeric factor is controlled if snapping always moves it less than this, in
            normalised coordinates. A coarser factor is treated as categorical.
        max_level_trial_fraction: The largest fraction of the budget to spend on trying each level once.
        surrogate_interval: Every n-th point of a batch is left to the later strategies, because the errors of
            the surrogate differ from those of the learned optimiser.
        min_feasibility_probability: A proposal is discarded unless it is more likely than this to succeed and
            to satisfy the outcome constraints.
    """

    min_dim: PositiveInt = 4
    max_dim: PositiveInt = 40
    max_points_per_factor: PositiveInt = 3
    max_extra_points: NonNegativeInt = 24
    horizon_extension: NonNegativeInt = 4
    max_snap_distance: PositiveFloat = 0.34
    max_level_trial_fraction: float = Field(0.25, ge=0, le=1)
    surrogate_interval: PositiveInt = 4
    min_feasibility_probability: float = Field(0.7, gt=0, lt=1)


class CoordinateSearchConfig(Record):
    """The steps of the coordinate search, in normalised coordinates, in which a range has width 2.

    Attributes:
        step_size: The length of the step along each factor.
        min_step_size: A factor that has changed by no more than this counts as not yet varied.
        reversal_factor: A step that gave no new best value is reversed and multiplied by this.
        reserved_evaluations: The number of final evaluations that are left to the later strategies, provided
            that there are three results.
    """

    step_size: PositiveFloat = 0.4
    min_step_size: NonNegativeFloat = 0.1
    reversal_factor: NonNegativeFloat = 0.75
    reserved_evaluations: NonNegativeInt = 2


class SearchReuseConfig(Record):
    """When one acquisition search serves several sequential steps.

    Attributes:
        budget_threshold: Searches are reused only if the budget exceeds this.
        log2_fits_per_doubling: The surrogate is refitted 2 ** n times while the number of results doubles.
    """

    budget_threshold: NonNegativeInt = 100
    log2_fits_per_doubling: NonNegativeInt = 4


class InitialDesignConfig(Record):
    """The size of the space-filling initial design.

    Attributes:
        candidate_list_size: The size with a candidate list. The other fields apply without one.
        budget_divisor: The size is the budget divided by this, within the next two bounds.
        min_size: The lower bound of the size.
        max_points_per_factor: The upper bound of the size is this many points for each factor, plus one.
    """

    candidate_list_size: NonNegativeInt = 3
    budget_divisor: PositiveInt = 3
    min_size: NonNegativeInt = 3
    max_points_per_factor: NonNegativeInt = 3


class GlobalExplorationConfig(Record):
    """When the local search counts as converged, so that the next point looks for another basin.

    Attributes:
        step_tolerance: The root-mean-square distance to the nearest earlier point below which a step
            indicates convergence, in normalised coordinates.
        low_dim_step_tolerance: This value divided by the number of factors applies if it is larger, because
            another basin is easier to find with few factors.
        reserved_evaluations: The number of final evaluations without global exploration.
    """

    step_tolerance: NonNegativeFloat = 0.03
    low_dim_step_tolerance: NonNegativeFloat = 0.22
    reserved_evaluations: NonNegativeInt = 3


class DefaultConfig(Record):
    """The frozen, validated configuration of `Default`. A nested record may be given as a dictionary.

    >>> config = DefaultConfig(disabled_strategies={"learned_optimizer"}, log_ei={"exploration_bonus": 0})
    >>> config.log_ei.exploration_bonus, config.log_ei.fantasy_count
    (0.0, 24)

    Attributes:
        disabled_strategies: The proposal strategies to skip. If no other strategy proposes a point, the
            policy proposes a space-filling one.
        min_batch_distance: The Chebyshev distance that a point keeps from all others while any is pending, in
            normalised coordinates. The default is just over 1% of a factor's range.
        max_fantasy_points: The number of pending points whose results are fantasised. Beyond it, a crowding
            penalty separates the points.
        max_projection_penalty: The penalty, in log acquisition value, at the centre of a region in which a
            candidate list has no rows.
    """

    disabled_strategies: frozenset[StrategyName] = frozenset()

    warm_start: WarmStartConfig = WarmStartConfig()
    learned_optimizer: LearnedOptimizerConfig = LearnedOptimizerConfig()
    coordinate_search: CoordinateSearchConfig = CoordinateSearchConfig()
    search_reuse: SearchReuseConfig = SearchReuseConfig()
    initial_design: InitialDesignConfig = InitialDesignConfig()
    global_exploration: GlobalExplorationConfig = GlobalExplorationConfig()

    surrogate: SurrogateConfig = DEFAULT_SURROGATE_CONFIG
    log_ei: LogEIConfig = LogEIConfig()
    log_ehvi: LogEHVIConfig = LogEHVIConfig()
    maximin: MaximinConfig = MaximinConfig()
    feasibility: FeasibilityConfig = FeasibilityConfig()
    acquisition_optimizer: AcquisitionOptimizerConfig = AcquisitionOptimizerConfig()

    min_batch_distance: NonNegativeFloat = 0.0205
    max_fantasy_points: PositiveInt = 12
    max_projection_penalty: NonNegativeFloat = 30.0
