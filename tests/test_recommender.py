"""`Recommender`, and the diagnostics, sensitivity analysis and Pareto fronts that build on it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bbo_env.goals import Goal, parse_constraints
from bbo_env.history import History
from bbo_env.policies.analysis.diagnostics import compute_accuracy, find_outliers
from bbo_env.policies.analysis.gains import estimate_regret
from bbo_env.policies.analysis.pareto import find_pareto_front, select_diverse_subset
from bbo_env.policies.analysis.recommendation import Recommender
from bbo_env.policies.analysis.sensitivity import compute_effect_curve, compute_importance
from bbo_env.space import Space
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.task import Task

BOUNDS = {"a": (0, 1), "b": (0, 1), "inert": (0, 1)}
MAXIMIZE_Y = (Goal("y", "max"),)


def evaluate_quadratic(x):
    return 90 - 60 * (x[:, 0] - 0.7) ** 2 - 30 * (x[:, 1] - 0.3) ** 2


def fit_recommender(
    compute_outcomes,
    x=30,
    goals=MAXIMIZE_Y,
    constraints=(),
    bounds=BOUNDS,
    noise_std=0.0,
    is_experimental=True,
    rules=(),
    **kwargs,
):
    """`compute_outcomes(x)` returns one array per outcome. `x` is the points, or how many to sample."""
    task = Task(
        Space(bounds),
        20,
        parse_constraints(constraints),
        goals=goals,
        has_candidate_list=is_experimental,
        is_experimental=is_experimental,
    )
    config, rng = task.optimization_config, np.random.default_rng(0)
    x = task.space.sample(rng, x) if isinstance(x, int) else np.array(x, dtype=float)
    values = np.reshape(compute_outcomes(x), (len(config.outcome_names), len(x))).T
    values = values + noise_std * rng.normal(size=values.shape)
    history = History(config, x, values, np.isinf(values).any(axis=1))
    return Recommender(task, history, ParameterConstraints.from_rules(rules, task.space), **kwargs)


@pytest.fixture(scope="module")
def recommender():
    return fit_recommender(evaluate_quadratic, 40, noise_std=1.5)


def test_prediction_intervals_cover_most_new_observations(recommender):
    rng = np.random.default_rng(1)
    points = rng.random((400, 3))
    observed = evaluate_quadratic(points) + 1.5 * rng.normal(size=400)
    mean, low, high = recommender.model.predict(points)["y"]
    assert 0.8 < np.mean((low <= observed) & (observed <= high)) < 0.99
    assert np.abs(mean - evaluate_quadratic(points)).mean() < 1.5


def test_recommendation_is_near_optimum_and_inert_factor_ranks_last(recommender):
    best = recommender.recommend_best()
    assert evaluate_quadratic(best.point[None]) > 89
    assert best.prediction["predicted"]["y"]["mean"] == pytest.approx(90, abs=1.5)
    assert recommender.recommend_front() == []
    importance = compute_importance(recommender.model, recommender.feasible_set)["y"]
    assert list(importance) == ["a", "b", "inert"]
    assert sum(importance.values()) == pytest.approx(1)
    curve = compute_effect_curve(recommender.model, recommender.feasible_set, "y", "a", best.point)
    assert curve.values[curve.reference_index] == best.setting["a"]
    assert curve.values[curve.mean.argmax()] == pytest.approx(0.7, abs=0.1)
    assert compute_accuracy(recommender.model)["y"].is_predictable
    assert estimate_regret(recommender.model, recommender.search_scores)["y"].mean < 2


def test_recommendation_ignores_noisy_maximum_and_replicates_go_to_top_settings():
    results = [70, 95, 68, 71, 88, 89, 90, 88, 87, 91, 20, 22]
    recommender = fit_recommender(
        lambda x: results, np.eye(4)[[0] * 4 + [1] * 4 + [2, 2, 3, 3]], bounds={"k": {"values": list("pqrs")}}
    )
    best = recommender.recommend_best(evaluated_only=True)
    assert best.setting["k"] in "qr"
    assert 80 < best.prediction["predicted"]["y"]["mean"] < 92
    assert {4, 8} <= set(recommender.select_replicates(8)) <= {0, 4, 8}


def test_prediction_interval_is_narrow_for_noise_free_results():
    best = fit_recommender(evaluate_quadratic, 25, is_experimental=False).recommend_best()
    predicted = best.prediction["predicted"]["y"]
    assert predicted["high"] - predicted["low"] < 1
    assert evaluate_quadratic(best.point[None]) > 89.9


def test_accuracy_rarely_marks_pure_noise_as_predictable():
    recommenders = [
        fit_recommender(lambda x, seed=seed: np.random.default_rng(seed).normal(size=15), 15)
        for seed in range(8)
    ]
    assert sum(compute_accuracy(recommender.model)["y"].is_predictable for recommender in recommenders) <= 1


def test_find_outliers_detects_misplaced_decimal_point():
    recommender = fit_recommender(
        lambda x: evaluate_quadratic(x) * np.where(np.arange(30) == 11, 0.1, 1), noise_std=1
    )
    assert find_outliers(recommender.model)[0][:2] == (11, "y")


def test_recommendation_handles_two_sided_constraint_target_and_missing_outcomes():
    def compute_outcomes(x):
        return [200 + 100 * x[:, 0], np.where(np.arange(len(x)) % 4, 4 + 6 * x[:, 1], np.nan)]

    recommender = fit_recommender(
        compute_outcomes, goals=(Goal("viscosity", 220),), constraints=["6 <= pH <= 8"], noise_std=0.1
    )
    best = recommender.recommend_best()
    assert best.setting["a"] == pytest.approx(0.2, abs=0.02)
    assert 1 / 3 < best.setting["b"] < 2 / 3
    probabilities = [
        prediction["chance"]
        for prediction in recommender.predict(np.array([[0.5, b, 0.5] for b in (0.1, 0.5, 0.9)]))
    ]
    assert probabilities == pytest.approx([0, 1, 0], abs=0.05)


def test_recommend_front_spans_trade_off_and_contains_balanced_member():
    goals = (Goal("y", "max"), Goal("cost"))
    recommender = fit_recommender(
        lambda x: [x[:, 0] - (x[:, 1] - 0.5) ** 2, x[:, 0]], goals=goals, noise_std=0.005
    )
    a_values = [member.setting["a"] for member in recommender.recommend_front()]
    assert a_values[0] > 0.9 > 0.1 > a_values[-1]
    assert recommender.recommend_best().setting["a"] == pytest.approx(0.5, abs=0.15)
    assert recommender.recommend_best().setting in [
        member.setting for member in recommender.recommend_front()
    ]
    assert all(member.row_index is not None for member in recommender.recommend_front(evaluated_only=True))


def test_recommendation_respects_rules_candidates_and_failure_region():
    setting = (
        fit_recommender(evaluate_quadratic, 20, rules=["a + b + inert == 1", "a <= 0.5"])
        .recommend_best()
        .setting
    )
    assert sum(setting.values()) == pytest.approx(1, abs=1e-12)
    assert 0.4 < setting["a"] <= 0.5
    candidates = np.array([[0.1, 0.1, 0], [0.7, 0.3, 0.5]])
    x = np.random.default_rng(0).random((15, 3))
    assert (
        fit_recommender(evaluate_quadratic, x, candidate_points=candidates, excluded_points=x)
        .recommend_best()
        .point.tolist()
        == candidates[1].tolist()
    )
    assert (
        fit_recommender(lambda x: np.where(x[:, 0] > 0.6, np.inf, x[:, 0])).recommend_best().setting["a"]
        < 0.62
    )


@pytest.mark.parametrize("row_count", [0, 1, 2, 3])
def test_recommender_handles_up_to_three_rows(row_count):
    recommender = fit_recommender(
        lambda x: [evaluate_quadratic(x), 0 * x[:, 0]], row_count, constraints=["cost <= 1"]
    )
    (prediction,) = recommender.predict(np.full((1, 3), 0.5))
    assert list(prediction["predicted"]) == ["y", "cost"][: max(row_count - 1, 0)]
    assert (
        ("chance" in prediction)
        == (recommender.recommend_best() is not None)
        == bool(recommender.select_replicates(1))
        == (row_count > 0)
    )
    assert not any(accuracy.is_predictable for accuracy in compute_accuracy(recommender.model).values())


def test_prediction_intervals_stay_bounded_for_skewed_outcome():
    recommender = fit_recommender(lambda x: np.exp(8 * x[:, 0] + x[:, 1]), 12, goals=(Goal("y"),))
    mean, low, high = recommender.model.predict(np.random.default_rng(1).random((100, 3)))["y"]
    assert ((low > -1e4) & (low <= mean) & (mean <= high) & (high < 1e5)).all()


def test_prediction_is_not_biased_by_subsampling_large_table(monkeypatch):
    monkeypatch.setattr("bbo_env.policies.surrogate.calibration.row_selection.MAX_SETTINGS", 60)
    recommender = fit_recommender(evaluate_quadratic, 1500, noise_std=4)
    best = recommender.recommend_best()
    assert recommender.model.training_mask.sum() == 60
    assert best.prediction["predicted"]["y"]["mean"] - evaluate_quadratic(best.point[None]) < 4
    assert compute_accuracy(recommender.model)["y"].row_count == 1500


def test_prediction_interval_keeps_observation_noise_when_replicates_are_averaged(monkeypatch):
    monkeypatch.setattr("bbo_env.policies.surrogate.calibration.cross_validation.MAX_SETTINGS", 60)
    points = np.random.default_rng(0).random((7, 3))
    _, low, high = fit_recommender(evaluate_quadratic, points.repeat(10, axis=0), noise_std=8).model.predict(
        points
    )["y"]
    assert np.mean(high - low) == pytest.approx(2 * 1.645 * 8, rel=0.3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(float, st.tuples(st.integers(1, 12), st.integers(1, 4)), elements=st.integers(0, 3)))
def test_find_pareto_front_returns_exactly_the_nondominated_rows(losses):
    nondominated = {tuple(a) for a in losses if not any((b <= a).all() and (b < a).any() for b in losses)}
    front = losses[find_pareto_front(losses)]
    assert sorted(map(tuple, front)) == sorted(nondominated)
    first_indices = [losses.tolist().index(list(row)) for row in sorted(nondominated)]
    assert find_pareto_front(losses).tolist() == first_indices
    assert sorted(select_diverse_subset(front, 99)) == list(range(len(front)))
