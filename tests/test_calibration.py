"""Intervals and probabilities assume no bound on an outcome, and include the variance between blocks."""

import numpy as np
import pytest

from bbo_env.goals import Goal, parse_constraints
from bbo_env.history import History
from bbo_env.policies import Optimizer
from bbo_env.policies.analysis.gains import estimate_gains
from bbo_env.policies.analysis.recommendation import Recommender
from bbo_env.policies.surrogate.calibration.ties import has_point_mass
from bbo_env.space import Space
from bbo_env.task import Task

BLOCK_INDICES = np.arange(6).repeat(6)
BLOCK_OFFSETS = np.array([4.0, -5, 1, 6, -3, -2])


def make_linear_optimizer(constraint, compute_outcome, max_x=5.5):
    """Return an optimiser over [0, 10] with observations of an increasing goal on [0, `max_x`]."""
    optimizer = Optimizer({"x": (0, 10)}, 30, maximize=True, constraints=[constraint], noisy=True)
    rng = np.random.default_rng(0)
    for x in np.linspace(0, max_x, 14):
        optimizer.tell({"x": x}, (3 * x + rng.normal(0, 0.2), {"c": compute_outcome(x, rng.normal(0, 0.1))}))
    return optimizer


def make_blocked_recommender(column, offsets, constraints=()):
    """Return a recommender for six blocks with `offsets`, labelled in `column`, each with one control."""
    task = Task(
        Space([(0, 1)] * 2), 40, parse_constraints(constraints), goals=(Goal("y", "max"),), noisy=True
    )
    rng, is_control = np.random.default_rng(0), np.arange(36) % 6 == 0
    x = np.where(is_control[:, None], 0.2, rng.random((36, 2)))
    y = 70 - 30 * np.square(x - 0.6).sum(axis=1) + offsets[BLOCK_INDICES] + rng.normal(0, 0.3, 36)
    return Recommender(
        task,
        History(
            task.optimization_config,
            x,
            y[:, None],
            np.zeros(36, bool),
            control=is_control,
            **{column: BLOCK_INDICES},
        ),
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_prediction_crosses_zero_when_all_observations_have_one_sign(sign):
    optimizer = make_linear_optimizer(
        "c >= 0" if sign > 0 else "c <= 0", lambda x, noise: sign * (7 - x + noise)
    )
    prediction = optimizer.predict({"x": 10})
    assert prediction["chance"] < 0.3
    assert sign * prediction["predicted"]["c"]["mean"] < 0
    assert 5 < optimizer.best()["setting"]["x"] < 7


def test_largest_observed_count_is_not_an_upper_bound():
    optimizer = make_linear_optimizer("c <= 1", lambda x, noise: round(x * x / 22))
    assert optimizer.predict({"x": 4.5})["chance"] > 0.85
    assert optimizer.predict({"x": 10})["chance"] < 0.6
    assert optimizer.best()["setting"]["x"] < 6.5


def test_constant_outcome_gives_probability_one_half_far_from_data():
    optimizer = make_linear_optimizer("c <= 0", lambda x, noise: 0, max_x=4)
    assert optimizer.predict({"x": 2})["chance"] > 0.9
    assert optimizer.predict({"x": 10})["chance"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("constraint", "expected"), [("c <= 0", 1), ("c > 0", 0)])
def test_ties_at_threshold_respect_strictness_of_constraint(constraint, expected):
    optimizer = make_linear_optimizer(constraint, lambda x, noise: max(x - 6 + noise, 0), max_x=10)
    probabilities = [optimizer.predict({"x": x})["chance"] for x in (2, 9)]
    assert probabilities == pytest.approx([expected, 1 - expected], abs=0.15)


def test_rounded_measurements_have_no_point_mass():
    values = np.random.default_rng(0).normal(size=2000).round(1)
    assert not has_point_mass(values, 0)
    assert has_point_mass(values.clip(0), 0)


@pytest.mark.parametrize("column", ["group", "time"])
def test_between_block_variance_widens_intervals_but_not_gains(column):
    widths = []
    for offsets in (0 * BLOCK_OFFSETS, BLOCK_OFFSETS):
        recommender = make_blocked_recommender(column, offsets)
        _, low, high = recommender.model.predict(np.full((1, 2), 0.6))["y"][:, 0]
        widths.append(high - low)
        gain = estimate_gains(recommender.model, np.full(2, 0.6), np.full(2, 0.2))["y"]
        assert 8 < gain.low < gain.high < 11
    assert widths[0] < 2.5
    assert 3.3 * BLOCK_OFFSETS.std() < widths[1] < 7 * BLOCK_OFFSETS.std()


def test_threshold_shifts_with_block_only_if_relative_to_control():
    point = np.full((1, 2), 0.6)
    assert (
        0.55
        < make_blocked_recommender("time", BLOCK_OFFSETS, ["y >= 66"]).model.predict_feasibility(point)["y"]
        < 0.9
    )
    assert (
        make_blocked_recommender("time", BLOCK_OFFSETS, ["y >= baseline + 6"]).model.predict_feasibility(
            point
        )["y"]
        > 0.99
    )
