"""The default optimiser as a whole: convergence, robustness, batches and statelessness."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from bbo_env.function import FunctionEnv
from bbo_env.goals import Constraint, OptimizationConfig
from bbo_env.history import History
from bbo_env.observations import ObservationBuffer
from bbo_env.policies import Optimizer, make_policy, minimize, run_episode
from bbo_env.policies.default.categorical_effects import CategoricalEffects
from bbo_env.problems import make_problem
from bbo_env.space import Space
from bbo_env.task import Task

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CUBE = [(-1, 1)] * 3
MIXED_FACTORS = {
    "rate": {"low": 1e-5, "high": 1, "log": True},
    "depth": {"low": 1, "high": 12, "step": 1},
    "kind": {"values": ["a", "b", "c", "d"]},
}


def evaluate_sphere(x):
    return float(np.sum((x - np.linspace(0.6, -0.4, len(x))) ** 2))


def run_default(objective, bounds, budget, seed=0, **options):
    """Run an episode, and assert that it uses its whole budget without an error."""
    episode = run_episode(FunctionEnv(objective, bounds, budget, **options), make_policy("default"), 0, seed)
    assert episode.error is None
    assert len(episode.xs) == budget
    return episode


def create_policy(task):
    policy = make_policy("default")
    policy.reset(task, 0)
    return policy


def propose_first_point(task):
    return create_policy(task).act(ObservationBuffer(task).get_observation())


def propose_from_results(bounds, x, y, slack=None, pending=None, has_candidate_list=False):
    slack = np.empty((len(y), 0)) if slack is None else slack
    constraints = (Constraint("c", ">=", 0),) * slack.shape[1]
    task = Task(
        Space(bounds),
        1,
        constraints,
        History.from_scores(OptimizationConfig(constraints=constraints), x, y, slack),
        pending,
        projected=has_candidate_list,
        has_candidate_list=has_candidate_list,
        is_experimental=has_candidate_list,
    )
    return propose_first_point(task)


def test_regret_on_quadratics_is_about_a_tenth_of_random_search():
    env = make_problem("quadratic")
    default_regret, random_regret = (
        np.mean([run_episode(env, make_policy(spec), instance).regret for instance in range(0, 40, 4)])
        for spec in ("default", "random")
    )
    assert default_regret < 0.12 * random_regret


def test_default_converges_on_an_ill_conditioned_ellipsoid():
    def evaluate_ellipsoid(x):
        return float(np.geomspace(1, 1e5, 4) @ (x - [0.5, -0.3, 0.7, -0.6]) ** 2)

    assert run_default(evaluate_ellipsoid, [(-1, 1)] * 4, 20).best < 1e-3 * evaluate_ellipsoid(np.zeros(4))


def test_default_reaches_the_optimal_vertex_of_a_linear_objective():
    assert run_default(lambda x: float(x @ [1, -2, 3]), CUBE, 12).best == pytest.approx(-6)


def test_default_converges_under_observation_noise():
    rng = np.random.default_rng(0)
    episode = run_default(lambda x: evaluate_sphere(x) + 0.05 * rng.normal(), CUBE, 25)
    assert np.median([evaluate_sphere(np.array(x)) for x in episode.xs[-5:]]) < 0.05


def test_default_escapes_a_local_minimum_after_converging():
    def evaluate_two_basins(x):
        return float(min((x[0] - 0.1) ** 2, 8 * (x[0] + 0.85) ** 2 - 0.2))

    assert all(run_default(evaluate_two_basins, [(-1, 1)], 20, seed).best < -0.15 for seed in range(3))


def test_default_converges_with_log_integer_and_categorical_factors():
    def compute_loss(setting):
        numeric_loss = (np.log10(setting["rate"]) + 4) ** 2 + (setting["depth"] - 9) ** 2 / 9
        return numeric_loss + (setting["kind"] != "c")

    assert run_default(compute_loss, MIXED_FACTORS, 20).best < 0.2


def test_default_approaches_an_optimum_on_an_active_constraint():
    episode = run_default(
        lambda x: (float(x.sum()), {"r": float(x @ x)}), CUBE, 25, constraints=["r <= 0.75"]
    )
    assert episode.best < -1.4  # the optimum is -1.5


def test_default_finds_a_small_feasible_region():
    episode = run_default(
        lambda x: (float(x.sum()), {"r": evaluate_sphere(x)}), CUBE, 20, constraints=["r <= 0.05"]
    )
    assert episode.best is not None


def test_default_avoids_the_region_where_evaluations_fail():
    episode = run_default(lambda x: np.nan if x[0] > 0.2 else evaluate_sphere(x), CUBE, 30)
    assert episode.ys.count(None) < 15
    assert episode.best < 0.3  # 0.16 on the boundary of the failure region, 0.53 at the centre
    assert pdist(episode.xs).min() > 0


@pytest.mark.parametrize("value", [3.0, np.nan])
def test_constant_results_give_space_filling_points(value):
    assert pdist(run_default(lambda x: value, CUBE, 15).xs).min() > 0.3


@pytest.mark.parametrize("budget", [1, 2, 7, 23])
@pytest.mark.parametrize("bounds", [[(0, 1)], [(3e-10, 7e-10), (2, 2), (-1e6, 5)], [(2, 2)]])
def test_default_handles_degenerate_bounds_and_small_budgets(bounds, budget):
    space = Space(bounds)
    episode = run_default(lambda x: 1e12 + evaluate_sphere(space.to_unit(x)[:1]), bounds, budget)
    if budget == 23 and bounds != [(2, 2)]:
        assert episode.best - 1e12 < 0.02


def test_proposals_are_invariant_to_affine_changes_of_units():
    def evaluate_objective(x):
        return evaluate_sphere(x) + 0.1 * float(np.sin(5 * x).sum())

    original = run_default(evaluate_objective, CUBE, 15)
    rescaled = run_default(lambda x: 1e3 * evaluate_objective((x - 70) / 30) - 5e4, [(40, 100)] * 3, 15)
    np.testing.assert_allclose((np.array(rescaled.xs) - 70) / 30, original.xs, atol=1e-8)


def test_each_proposal_depends_only_on_the_observation():
    episode, task = run_default(evaluate_sphere, CUBE, 10), Task(Space(CUBE), 10)
    buffer = ObservationBuffer(task)
    for x, y in zip(episode.xs, episode.ys, strict=True):
        assert create_policy(task).act(buffer.get_observation()).tolist() == x
        buffer.add_evaluation(np.array(x), y)


def test_no_setting_is_repeated_until_the_grid_is_exhausted():
    bounds = {
        "a": {"values": ["x", "y", "z"]},
        "b": {"low": 0, "high": 1, "step": 1},
        "c": {"values": [1, 2, 50]},
    }
    episode = run_default(lambda setting: setting["b"] + setting["c"], bounds, 20)
    assert len({tuple(x) for x in episode.xs[:18]}) == 18


def test_default_finds_the_last_unevaluated_grid_point():
    x = np.array([point for point in product(range(15), repeat=3) if point != (13, 2, 7)], dtype=float)
    bounds = [{"low": 0, "high": 14, "step": 1}] * 3
    assert propose_from_results(bounds, x, x.sum(axis=1)).tolist() == [13, 2, 7]


def test_default_uses_thousands_of_duplicated_and_out_of_bounds_rows():
    x = np.tile(np.random.default_rng(0).uniform(-3, 3, (2000, 3)), (2, 1))
    y = np.array([evaluate_sphere(row) for row in x])
    assert evaluate_sphere(propose_from_results(CUBE, x, y)) < 0.01


def test_out_of_bounds_rows_inform_the_surrogate():
    x = np.random.default_rng(0).uniform(1.1, 3, (20, 2))
    assert propose_from_results([(-1, 1)] * 2, x, np.square(x - 2).sum(axis=1)).min() > 0.8


@pytest.mark.parametrize("result_count", [0, 2, 8])
def test_batch_points_are_separated(result_count):
    x = np.random.default_rng(0).uniform(-1, 1, (result_count, 3))
    y = np.array([evaluate_sphere(row) + np.sin(4 * row[0]) for row in x])
    pending = np.empty((0, 3))
    for _ in range(6):
        pending = np.vstack([pending, propose_from_results(CUBE, x, y, pending=pending)])
    assert pdist(pending).min() > 0.05


def run_on_candidate_list(get_policy):
    """Return the proposed and the evaluated points of an episode, calling `get_policy(task)` at each step.

    The candidates lie on two edges of the box, and the objective decreases towards the empty opposite vertex.
    """
    line = np.linspace(-1, 1, 40)
    candidates = np.vstack([np.column_stack([line, 0 * line - 1]), np.column_stack([0 * line - 1, line])[1:]])
    task = Task(Space([(-1, 1)] * 2), 10, projected=True, has_candidate_list=True, is_experimental=True)
    buffer, proposed, evaluated = ObservationBuffer(task), [], []
    for _ in range(task.budget):
        proposed.append(get_policy(task).act(buffer.get_observation()))
        index = np.linalg.norm(candidates - proposed[-1], axis=1).argmin()
        evaluated.append(candidates[index])
        buffer.add_evaluation(candidates[index], -candidates[index].sum(), asked=proposed[-1])
        candidates = np.delete(candidates, index, axis=0)
    return np.array(proposed), np.array(evaluated)


def test_proposals_avoid_regions_without_candidates():
    proposed, evaluated = run_on_candidate_list(cache(create_policy))
    empty_radii = np.linalg.norm(proposed - evaluated, axis=1)
    for step in range(1, len(proposed)):
        assert (np.linalg.norm(proposed[:step] - proposed[step], axis=1) >= 0.8 * empty_radii[:step]).all()


def test_default_is_stateless_on_a_candidate_list():
    np.testing.assert_array_equal(
        run_on_candidate_list(create_policy)[0], run_on_candidate_list(cache(create_policy))[0]
    )


EDGE_CASE_FACTORS = [
    (0, 1),
    (5, 5),
    (-1e9, 1e-3),
    *MIXED_FACTORS.values(),
    {"values": ["only"]},
    {"values": [True, False]},
    {"values": [1, 10, 1000], "log": True},
    {"low": 0, "high": 1, "step": 3},
    {"low": 1, "high": 1e9, "step": 1, "log": True},
]
EDGE_CASE_VALUES = st.sampled_from([0.0, 1.0, np.nan, 1e-300, -1e307, 1e307]) | st.floats(-10, 10)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.sampled_from(EDGE_CASE_FACTORS), min_size=1, max_size=4),
    st.lists(
        st.tuples(st.integers(0, 11), EDGE_CASE_VALUES, EDGE_CASE_VALUES.filter(np.isfinite)), max_size=14
    ),
    st.integers(0, 1),
    st.integers(0, 2),
    st.booleans(),
)
def test_any_history_gives_a_valid_point(
    bounds, results, constraint_count, pending_count, has_candidate_list
):
    space = Space(bounds)
    points = space.sample(np.random.default_rng(0), 12)
    indices, y, slack = np.reshape(results, (-1, 3)).T
    x, slack = points[indices.astype(int)], slack[:, None][:, :constraint_count]
    point = propose_from_results(bounds, x, y, slack, points[:pending_count], has_candidate_list)
    np.testing.assert_array_equal(space.snap(point), point)
    assert np.isfinite(point).all()


def ask_first_batch(bounds, batch_size):
    optimizer = Optimizer(bounds, batch_size)
    return [optimizer.ask() for _ in range(batch_size)]


def test_first_batch_varies_every_factor_and_covers_every_level():
    assert np.ptp(ask_first_batch([(0, 1)] * 7, 3), axis=0).min() > 0.05
    batch = ask_first_batch(MIXED_FACTORS | {"base": {"values": ["x", "y", "z"]}}, 4)
    value_counts = {name: len({setting[name] for setting in batch}) for name in batch[0]}
    assert value_counts["kind"] == 4
    assert min(value_counts.values()) == 3


def test_batch_keeps_the_minimum_distance_around_an_evaluated_optimal_vertex():
    x = np.vstack([np.random.default_rng(0).uniform(-1, 1, (9, 3)), np.ones(3)])
    pending = np.empty((0, 3))
    for _ in range(15):
        pending = np.vstack([pending, propose_from_results(CUBE, x, -x @ [1, 2, 3], pending=pending)])
    assert min(pdist(pending, "chebyshev").min(), cdist(pending[1:], x, "chebyshev").min()) > 0.02


@pytest.mark.parametrize("options", [{"constraints": ["load <= 100"]}, {"rules": ["x1 + x2 <= 50"]}])
def test_inactive_constraint_or_rule_does_not_change_the_initial_design(options):
    def evaluate_objective(x):
        return (evaluate_sphere(x), {"load": x.sum()}) if "constraints" in options else evaluate_sphere(x)

    unconstrained = minimize(evaluate_sphere, [(-1, 1)] * 5, budget=12)
    constrained = minimize(evaluate_objective, [(-1, 1)] * 5, budget=12, **options)
    np.testing.assert_allclose(constrained.xs, unconstrained.xs, atol=1e-3)


@pytest.mark.parametrize("effect", [0, 1])
def test_initial_design_tries_each_level_once_and_keeps_the_best(effect):
    def evaluate_setting(setting):
        return evaluate_sphere(np.array([setting[name] for name in "abcde"])) + effect * (
            setting["kind"] != "y"
        )

    factors = dict.fromkeys("abcde", (-1, 1)) | {"kind": {"values": ["x", "y", "z"]}}
    result = minimize(evaluate_setting, factors, budget=17)
    assert {setting["kind"] for setting in result.xs[:3]} == {"x", "y", "z"}
    assert result.fun < 0.03


def minimize_in_batches(objective, bounds, budget, **options):
    with Optimizer(bounds, budget, **options) as optimizer:
        while not optimizer.done:
            for setting in [optimizer.ask() for _ in range(4)]:
                optimizer.tell(setting, objective(setting))
    return optimizer.result()


@pytest.mark.parametrize("effect", [0, 3])
def test_best_row_of_the_first_batch_is_evaluated_at_the_other_level(effect):
    def evaluate_setting(setting):
        return evaluate_sphere(np.array([setting[name] for name in "abcdef"])) + effect * (
            setting["kind"] == "x"
        )

    factors = dict.fromkeys("abcdef", (-1, 1)) | {"kind": {"values": ["x", "y"]}}
    result = minimize_in_batches(evaluate_setting, factors, 20, seed=0)
    best_setting, level_trial = result.xs[np.argmin(result.ys[:4])], result.xs[4]
    assert [name for name in best_setting if best_setting[name] != level_trial[name]] == ["kind"]
    assert result.fun < 0.1 * evaluate_setting(result.xs[0] | {"kind": "y"})


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(-50, 50), min_size=5, max_size=5), st.integers(0, 99))
def test_categorical_effects_are_removed_exactly_when_additive(true_effects, seed):
    rng, levels = np.random.default_rng(seed), {2: np.arange(3.0), 3: np.arange(2.0)}
    numeric = np.vstack([np.zeros((4, 2)), rng.uniform(-1, 1, (5, 2))])
    level_indices = np.vstack([[(0, 0), (1, 0), (2, 0), (2, 1)], rng.integers((3, 2), size=(5, 2))])
    y = numeric.sum(axis=1) + np.take(true_effects, level_indices + np.array([0, 3])).sum(axis=1)
    history = History(
        OptimizationConfig(), np.hstack([numeric, level_indices]), y[:, None], np.zeros(9, bool)
    )
    effects = CategoricalEffects(history, history.x[:0], np.arange(4) < 2, levels)
    assert effects.propose_level_trial(rng) is None
    np.testing.assert_array_equal(effects.x[:, :2], numeric[3:])
    min_effect = min(true_effects[:3]) + min(true_effects[3:])
    np.testing.assert_allclose(4 * effects.y, numeric[3:].sum(axis=1) + min_effect, atol=1e-9)
    assert (
        true_effects[int(effects.best_point[2])] + true_effects[3 + int(effects.best_point[3])] == min_effect
    )


def test_default_finds_a_distant_global_minimum_in_two_dimensions():
    def evaluate_two_gaussians(x):
        return float(-np.exp(-4 * np.sum((x - 0.1) ** 2)) - 2 * np.exp(-6 * np.sum((x - (-0.7, 0.7)) ** 2)))

    best_values = [run_default(evaluate_two_gaussians, [(-1, 1)] * 2, 15, seed).best for seed in range(5)]
    assert np.median(best_values) < -1.9


def test_batches_reach_an_optimum_with_two_active_constraints():
    def evaluate_design(x):
        return x @ [2, 4 / 3, 2], {"area": x[0] * x[1], "stress": 1 / (x[0] * x[2])}

    result = minimize_in_batches(
        evaluate_design, [(1, 10)] * 3, 16, constraints=["area >= 12", "stress <= 0.1"]
    )
    assert result.fun < 17.3  # the minimum is 17, at (4, 3, 2.5)


def propose_on_unit_interval(optimization_config, x, outcomes, **columns):
    history = History(optimization_config, x, outcomes, np.zeros(len(x), bool), **columns)
    return propose_first_point(Task(Space([(0, 1)]), 1, optimization_config.constraints, history))[0]


@pytest.mark.parametrize("column_name", ["weight", "errors"])
def test_low_precision_outlier_does_not_attract_the_proposal(column_name):
    x, user_counts = np.array([[0, 0.15, 0.4, 0.55, 0.7, 0.85, 1]]).T, np.array([1e5] * 5 + [20, 1e5])
    y = np.where(x == 0.85, -3, 4 * (x - 0.3) ** 2)
    columns = {"weight": user_counts, "errors": 10 / np.sqrt(user_counts)[:, None]}
    proposal = propose_on_unit_interval(OptimizationConfig(), x, y, **{column_name: columns[column_name]})
    assert proposal == pytest.approx(0.3, abs=0.1)


def test_row_with_a_missing_outcome_informs_the_other_outcomes():
    x = np.array([[0, 0.1, 0.2, 0.55, 0.65, 0.8, 1]]).T
    optimization_config = OptimizationConfig(constraints=(Constraint("c", "<=", 5),))
    outcomes = np.hstack([-np.exp(-(((x - 0.7) / 0.1) ** 2)), np.where((x > 0.5) & (x < 0.9), np.nan, x)])
    assert propose_on_unit_interval(optimization_config, x, outcomes) == pytest.approx(0.7, abs=0.07)


def test_control_rows_disable_the_space_filling_design():
    x = np.random.default_rng(0).uniform(0.3, 0.7, (7, 3))
    y = np.square(x - 0.53).sum(axis=1, keepdims=True)

    def compute_distance_to_optimum(**columns):
        history = History(OptimizationConfig(), x, y, np.zeros(7, bool), **columns)
        return np.linalg.norm(propose_first_point(Task(Space([(0, 1)] * 3), 30, earlier=history)) - 0.53)

    assert compute_distance_to_optimum(control=np.arange(7) == 0) < 0.25 < compute_distance_to_optimum()


def test_long_episode_resumes_identically_between_refits():
    task = Task(Space(CUBE), 200)
    policy, buffer = create_policy(task), ObservationBuffer(task)
    for x in np.random.default_rng(0).uniform(-1, 1, (64, 3)):
        buffer.add_evaluation(x, evaluate_sphere(x))
    for _ in range(3):
        x = policy.act(buffer.get_observation())
        buffer.add_evaluation(x, evaluate_sphere(x))
    observation = buffer.get_observation()
    assert policy.act(observation).tolist() == create_policy(task).act(observation).tolist()


@pytest.mark.parametrize(
    ("keys", "is_expected"),
    [
        ({}, True),
        ({"baseline": np.zeros(1)}, False),
        ({"baseline": np.zeros(1), "concurrent_control": True}, True),
    ],
)
def test_control_is_concurrent_unless_it_is_a_single_declared_baseline(keys, is_expected):
    task = Task(Space([(0, 1)]), 4, **keys)
    rows = History(task.optimization_config, np.zeros((1, 1)), np.ones((1, 1)), np.zeros(1, bool))
    assert not task.has_concurrent_control(rows)
    assert task.has_concurrent_control(replace(rows, control=np.ones(1, bool))) == is_expected
