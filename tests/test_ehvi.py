"""Expected hypervolume improvement: several goals and target values in the default optimiser."""

import moocore
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bbo_env.goals import Goal
from bbo_env.history import History
from bbo_env.policies import Optimizer, minimize
from bbo_env.policies.acquisition.hypervolume import PartialExpectations, decompose_nondominated_region
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.space import Space
from bbo_env.task import Task

UNIT_SQUARE = {"a": (0, 1), "b": (0, 1)}
TWO_GOALS = {"left": "min", "right": "max"}


def evaluate_two_quadratics(setting):
    """Return outcomes whose Pareto set is the segment from a = 0.1 to a = 0.9, at b = 0.3."""
    a, penalty = setting["a"], (setting["b"] - 0.3) ** 2
    return {"left": (a - 0.1) ** 2 + penalty, "right": -((a - 0.9) ** 2) - penalty, "cost": a}


def to_columns(points):
    return np.array([[setting["a"], setting["b"]] for setting in points]).T


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.intp, st.tuples(st.integers(0, 8), st.integers(1, 4)), elements=st.integers(1, 5)))
def test_boxes_partition_the_nondominated_region(front):
    reference_point = np.full(front.shape[1], 5)
    lower, upper = decompose_nondominated_region(front, reference_point)
    cells = np.indices(reference_point).reshape(len(reference_point), -1).T[:, None]
    box_counts = ((lower <= cells) & (cells < upper)).all(axis=2).sum(axis=1)
    assert (box_counts == ~(front <= cells).all(axis=2).any(axis=1)).all()


@pytest.mark.parametrize("direction", ["min", "max", 2.0])
def test_partial_expectations_match_monte_carlo_estimates(direction):
    rng, goal = np.random.default_rng(0), Goal("y", direction)
    task, x = Task(Space([(0, 1)] * 2), 20, goals=(goal,)), rng.random((7, 2))
    y = np.exp(x[:, :1] + np.sin(3 * x[:, 1:]))
    history = History(task.optimization_config, x, y, np.zeros(7, bool))
    posterior = Surrogate(task, history, rng).get_posterior("y")
    points, thresholds = rng.uniform(-1, 1, (5, 2)), np.sort(goal.compute_loss(y[:, 0]))
    mean, variance = posterior.predict(points)
    samples = [posterior.unwarp_values(rng.normal(mean, np.sqrt(variance))) for _ in range(500)]
    losses = goal.compute_loss(np.array(samples))
    expected = [
        posterior.weights @ np.maximum(threshold - losses, 0).mean(axis=0) for threshold in thresholds
    ]
    actual = PartialExpectations(goal, posterior, thresholds)(points)[1:]
    assert actual == pytest.approx(np.array(expected), abs=0.03 * np.ptp(y))


def test_two_goals_attain_most_of_the_optimal_hypervolume():
    def compute_hypervolume(points):
        losses = [(row["left"], -row["right"]) for row in map(evaluate_two_quadratics, points)]
        return moocore.hypervolume(losses, ref=[0.7, 0.7])

    result = minimize(evaluate_two_quadratics, UNIT_SQUARE, 14, goals=TWO_GOALS)
    pareto_set = [{"a": a, "b": 0.3} for a in np.linspace(0.1, 0.9, 200)]
    assert compute_hypervolume(result.xs) > 0.92 * compute_hypervolume(pareto_set)


def test_batch_is_distributed_along_the_pareto_set():
    with Optimizer(UNIT_SQUARE, 20, goals=TWO_GOALS) as optimizer:
        for a, b in np.random.default_rng(0).random((12, 2)):
            optimizer.tell({"a": a, "b": b}, evaluate_two_quadratics({"a": a, "b": b}))
        a, b = to_columns([optimizer.ask() for _ in range(4)])
    assert np.abs(b - 0.3).max() < 0.1
    assert np.diff(np.sort(a)).min() > 0.04


def test_late_points_satisfy_a_constraint_that_the_first_points_violate():
    result = minimize(evaluate_two_quadratics, UNIT_SQUARE, 14, goals=TWO_GOALS, constraints=["cost >= 0.7"])
    a, b = to_columns(result.xs[-6:])
    assert (a >= 0.7).sum() >= 5
    assert np.median(np.abs(b - 0.3)) < 0.1


@pytest.mark.parametrize("scale", [1e-9, 1.0, -1e9])
def test_target_is_reached_at_any_outcome_scale(scale):
    def compute_viscosity(setting):
        return {"y": scale * 50 * np.exp(setting["a"] + setting["b"] ** 2)}

    result = minimize(compute_viscosity, UNIT_SQUARE, 10, goals={"y": scale * 220})
    assert min(abs(compute_viscosity(setting)["y"] / scale - 220) for setting in result.xs) < 1


def test_batch_for_a_target_is_distributed_along_the_level_set():
    with Optimizer(UNIT_SQUARE, 20, goals={"y": 1.0}) as optimizer:
        for a, b in np.random.default_rng(0).random((8, 2)):
            optimizer.tell({"a": a, "b": b}, {"y": a + np.sin(b)})
        a, b = to_columns([optimizer.ask() for _ in range(3)])
    assert np.abs(a + np.sin(b) - 1).max() < 0.05
    assert np.diff(np.sort(a)).min() > 0.04


def test_four_goals_with_a_target_a_categorical_factor_and_failures_give_distinct_settings():
    def evaluate_setting(setting):
        if setting["b"] > 0.8:
            raise RuntimeError("simulated evaluation failure")
        return evaluate_two_quadratics(setting) | {"tint": setting["b"] + (setting["dye"] == "red")}

    factors = UNIT_SQUARE | {"dye": {"values": ["red", "blue"]}}
    goals = TWO_GOALS | {"cost": "min", "tint": 1.2}
    result = minimize(evaluate_setting, factors, 12, goals=goals, catch=RuntimeError)
    assert result.success
    assert len({tuple(setting.values()) for setting in result.xs}) == 12
