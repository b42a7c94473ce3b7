"""Each proposal strategy of the default optimiser, and ablations through `DefaultConfig`."""

from itertools import combinations
from typing import get_args

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.distance import cdist, pdist

from bbo_env.goals import Goal
from bbo_env.observations import ObservationBuffer
from bbo_env.policies import minimize
from bbo_env.policies.default import Default, DefaultConfig
from bbo_env.policies.default.config import StrategyName
from bbo_env.policies.default.policy import create_strategies
from bbo_env.policies.surrogate.config import SurrogateConfig
from bbo_env.space import Space
from bbo_env.task import Task

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STRATEGY_NAMES = get_args(StrategyName.__value__)


def evaluate_sphere(x):
    return float(np.square(np.asarray(x) - 0.4).sum())


def sample_points(count, dim):
    return np.random.default_rng(0).uniform(-1, 1, (count, dim))


def make_task(dim, budget=20, **fields):
    """Return a task on [-1, 1]^dim, where box coordinates and normalised coordinates are equal."""
    return Task(Space([(-1, 1)] * dim), budget, **fields)


def make_prior_task(dim, budget=20):
    return make_task(dim, budget, prior=lambda x: -evaluate_sphere(x))


def make_observation(task, x, objective=evaluate_sphere):
    buffer = ObservationBuffer(task)
    for point in x:
        buffer.add_evaluation(np.asarray(point), objective(point))
    return buffer.get_observation()


def create_policy(task, **config_fields):
    policy = Default(DefaultConfig(**config_fields))
    policy.reset(task, 0)
    return policy


def run_strategy(name, task, x, objective=evaluate_sphere, **config_fields):
    """Return the proposal of the strategy `name` alone, after the points `x`."""
    policy = create_policy(task, **config_fields)
    (strategy,) = [strategy for strategy in create_strategies(policy.config) if strategy.name == name]
    return strategy.propose_point(policy.build_context(make_observation(task, x, objective)))


def make_converged_points():
    """Return 11 points in two dimensions, of which the last two are adjacent and nearly optimal."""
    return np.vstack([sample_points(9, 2), [0.41, 0.4], [0.4, 0.41]])


def test_strategies_are_ordered_as_their_names():
    assert tuple(strategy.name for strategy in create_strategies(DefaultConfig())) == STRATEGY_NAMES


def test_warm_start_follows_the_prior_until_there_are_three_results():
    task = make_prior_task(2)
    assert evaluate_sphere(run_strategy("warm_start", task, [])) < 0.5 * evaluate_sphere([0, 0])
    assert run_strategy("warm_start", task, sample_points(2, 2)) is not None
    assert run_strategy("warm_start", task, sample_points(3, 2)) is None
    assert run_strategy("warm_start", make_task(2), []) is None


def test_center_point_is_proposed_only_without_evaluated_or_pending_points():
    assert run_strategy("center_point", make_task(3), []).tolist() == [0, 0, 0]
    assert run_strategy("center_point", make_task(3), sample_points(1, 3)) is None
    assert run_strategy("center_point", make_task(3, pending=sample_points(1, 3)), []) is None


def test_learned_optimizer_descends_within_its_dimensions_and_point_count():
    x = sample_points(11, 4)
    assert evaluate_sphere(run_strategy("learned_optimizer", make_task(4), x)) < min(map(evaluate_sphere, x))
    assert run_strategy("learned_optimizer", make_task(4), sample_points(12, 4)) is None
    assert run_strategy("learned_optimizer", make_task(3), sample_points(5, 3)) is None
    assert run_strategy("learned_optimizer", make_task(4, has_candidate_list=True), x) is None


def test_coordinate_search_keeps_improving_steps_and_reverses_the_others():
    x = [[0, 0, 0, 0], [0.4, 0, 0, 0], [0.4, -0.4, 0, 0]]
    point = run_strategy("coordinate_search", make_task(4), x)
    np.testing.assert_allclose([point[0], point[1], abs(point[2]), point[3]], [0.4, 0.3, 0.4, 0])
    assert run_strategy("coordinate_search", make_task(4, budget=5), x) is None
    assert run_strategy("coordinate_search", make_task(4), sample_points(5, 4)) is None


def test_search_reuse_ignores_results_since_the_last_refit():
    task, x = make_task(2, budget=200), sample_points(68, 2)

    def propose_with_last_value(count, last_value):
        def evaluate_point(point):
            return last_value if np.array_equal(point, x[count - 1]) else evaluate_sphere(point)

        return run_strategy("search_reuse", task, x[:count], evaluate_point).tolist()

    # From 64 results on, the surrogate is refitted at every fourth.
    assert propose_with_last_value(67, -5.0) == propose_with_last_value(67, 5.0)
    assert propose_with_last_value(68, -5.0) != propose_with_last_value(68, 5.0)
    assert run_strategy("search_reuse", make_task(2, budget=100), x) is None


def test_initial_design_fills_a_low_dimensional_space_for_a_third_of_the_budget():
    x = 0.3 * sample_points(5, 2)
    assert cdist([run_strategy("initial_design", make_task(2, budget=18), x)], x).min() > 0.3
    assert run_strategy("initial_design", make_task(2, budget=15), x) is None
    assert run_strategy("initial_design", make_task(4), sample_points(2, 4)) is None
    assert (
        run_strategy("initial_design", make_task(4, has_candidate_list=True), sample_points(2, 4)) is not None
    )


def test_global_exploration_leaves_the_incumbent_after_a_short_step():
    x = make_converged_points()
    global_point = run_strategy("global_exploration", make_task(2), x)
    assert evaluate_sphere(global_point) > evaluate_sphere(run_strategy("acquisition", make_task(2), x))
    assert run_strategy("global_exploration", make_task(2), x[:-1]) is None
    assert run_strategy("global_exploration", make_task(2, budget=14), x) is None


def test_acquisition_improves_on_the_results_unless_they_are_constant():
    x = sample_points(10, 2)
    assert evaluate_sphere(run_strategy("acquisition", make_task(2, budget=11), x)) < min(
        map(evaluate_sphere, x)
    )
    assert run_strategy("acquisition", make_task(2), x, lambda point: 1.0) is None


def make_scenarios():
    """Return, for each strategy, a task and evaluated points for which it makes the proposal."""
    return {
        "warm_start": (make_prior_task(2), sample_points(0, 2)),
        "center_point": (make_task(4), sample_points(0, 4)),
        "learned_optimizer": (make_task(4), sample_points(3, 4)),
        "coordinate_search": (make_task(4, goals=(Goal(direction=1.0),)), np.zeros((1, 4))),
        "search_reuse": (make_task(2, budget=200), sample_points(33, 2)),
        "initial_design": (make_task(2), sample_points(4, 2)),
        "global_exploration": (make_task(2), make_converged_points()),
        "acquisition": (make_task(2), sample_points(8, 2)),
    }


@pytest.mark.parametrize("name", STRATEGY_NAMES)
def test_disabling_a_strategy_replaces_its_proposal(name):
    task, x = make_scenarios()[name]
    observation = make_observation(task, x)
    point = create_policy(task).act(observation)
    np.testing.assert_allclose(point, run_strategy(name, task, x), atol=1e-12)
    assert np.abs(create_policy(task, disabled_strategies={name}).act(observation) - point).max() > 1e-6


@pytest.mark.parametrize("name", STRATEGY_NAMES)
def test_every_subset_of_strategies_proposes_a_valid_new_point(name):
    task, x = make_scenarios()[name]
    observation = make_observation(task, x)
    reference_policy = create_policy(task)
    short_search = {"generation_count": 0, "extended_generation_count": 0}
    short_search["evolution"] = {"offspring_count": 4}
    for count in range(len(STRATEGY_NAMES) + 1):
        for disabled_strategies in combinations(STRATEGY_NAMES, count):
            policy = create_policy(
                task, disabled_strategies=disabled_strategies, acquisition_optimizer=short_search
            )
            policy._surrogate_cache = reference_policy._surrogate_cache  # avoids 256 identical fits
            point = policy.act(observation)
            assert np.abs(point).max() <= 1
            assert cdist([point], x).min(initial=np.inf) > 0


@pytest.mark.parametrize("enabled_name", [None, *STRATEGY_NAMES])
def test_episode_with_at_most_one_strategy_satisfies_rules_without_duplicates(enabled_name):
    factors = dict.fromkeys("abcd", (0, 1)) | {"kind": {"values": ["x", "y"]}}

    def evaluate_setting(setting):
        return evaluate_sphere([setting[name] for name in "abcd"]), {"cost": setting["c"]}

    policy = Default(DefaultConfig(disabled_strategies=set(STRATEGY_NAMES) - {enabled_name}))
    result = minimize(
        evaluate_setting, factors, 8, policy=policy, constraints=["cost <= 0.8"], rules=["a + b <= 1.2"]
    )
    points = np.array([Space(factors).encode(setting) for setting in result.xs])
    assert len(points) == 8
    assert pdist(points).min() > 0
    assert (points[:, 0] + points[:, 1] <= 1.2 + 1e-9).all()


def test_pinned_factors_need_no_strategy():
    task = Task(Space([(2, 2)]), 3)
    assert create_policy(task, disabled_strategies=STRATEGY_NAMES).act(
        make_observation(task, [])
    ).tolist() == [2]


@pytest.mark.parametrize(
    "config_fields",
    [
        {"log_ei": {"exploration_bonus": 3, "quadratic_exploration_bonus": 5}},
        {"acquisition_optimizer": {"evolution": {"offspring_count": 8}}},
        {"surrogate": SurrogateConfig(max_rows=5)},
    ],
)
def test_nested_config_changes_the_proposal(config_fields):
    task, x = make_scenarios()["acquisition"]
    observation = make_observation(task, x)
    point = create_policy(task, **config_fields).act(observation)
    assert point.tolist() != create_policy(task).act(observation).tolist()


@pytest.mark.parametrize(
    ("config_fields", "message"),
    [
        ({"disabled_strategies": {"annealing"}}, "disabled_strategies"),
        ({"log_ei": {"fantasy_count": 0}}, "log_ei.fantasy_count"),
        ({"log_ei": {"exploration_bonus": np.nan}}, "log_ei.exploration_bonus"),
        ({"log_ei": {"exploration_bonuss": 1}}, "exploration_bonus"),
        ({"surrogate": 3}, "surrogate"),
    ],
)
def test_invalid_config_is_rejected_with_the_field_name(config_fields, message):
    with pytest.raises(ValueError, match=message):
        DefaultConfig(**config_fields)


def test_config_is_frozen_hashable_and_the_default_of_the_policy():
    assert {Default().config, DefaultConfig()} == {DefaultConfig()}
    with pytest.raises(ValidationError, match="frozen"):
        DefaultConfig().log_ei.fantasy_count = 1
    with pytest.raises(TypeError, match="must be a DefaultConfig"):
        Default({"disabled_strategies": ["acquisition"]})
