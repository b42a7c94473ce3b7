"""Constraint parsing, slacks, and the operations of `History`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, Goal, OptimizationConfig, parse_constraints
from bbo_env.history import History

PROPERTY_SETTINGS = settings(derandomize=True, max_examples=60, deadline=None)
NUMBERS = st.floats(-1e9, 1e9)
NAMES = st.sampled_from(["pH", "Latency-", "Y2 (nm)", "baseline cost", "size>5um", "2020 sales"])
RELATIONS = {">=": np.greater_equal, "<=": np.less_equal, ">": np.greater, "<": np.less}


@PROPERTY_SETTINGS
@given(NAMES, st.sampled_from(list(RELATIONS)), NUMBERS, NUMBERS)
def test_constraint_slack_sign_matches_relation(name, relation, threshold, value):
    (constraint,) = parse_constraints(f"{name} {relation} {threshold!r}")
    assert constraint.outcome == name
    assert parse_constraints(constraint.format_exact()) == (constraint,)
    for outcome_value in (value, threshold):
        assert (constraint.compute_slack(outcome_value) >= 0) == RELATIONS[relation](outcome_value, threshold)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("6 <= pH < 8", [Constraint("pH", ">=", 6), Constraint("pH", "<", 8)]),
        ("8 > pH \u2265 6", [Constraint("pH", "<", 8), Constraint("pH", ">=", 6)]),
        ("0.5 > impurity", [Constraint("impurity", "<", 0.5)]),
        ("r >= 0.997 * baseline", [Constraint("r", ">=", 0, 0.997)]),
        ("r>=Baseline*2 - 1", [Constraint("r", ">=", -1, 2)]),
    ],
)
def test_parse_constraints_reads_ranges_and_baselines(text, expected):
    assert list(parse_constraints(text)) == expected
    assert list(parse_constraints(map(str, expected))) == expected


@pytest.mark.parametrize(
    "text", ["a", "a >= b", "1 < a > 2", "a >= 1e999", "a == 3", "a => 3", ">= 3", "a < " + "1" * 999]
)
def test_parse_constraints_rejects_malformed_text(text):
    with pytest.raises(InputError, match="is not of the form"):
        parse_constraints(text)


def test_relative_constraint_requires_resolved_baseline():
    (constraint,) = parse_constraints("r >= 0.5 * baseline + 1")
    assert constraint.resolve_baseline(10).compute_slack(6) == 0
    with pytest.raises(InputError, match="needs a control"):
        constraint.compute_slack(6)


def test_history_marks_row_with_missing_outcome_as_pending():
    config = OptimizationConfig((Goal("yield", "max"),), parse_constraints(["1 <= pH <= 2", "yield < 95"]))
    outcomes = np.array([[50, 1.5], [90, np.nan], [99, 1.5], [np.nan, np.nan], [60, 1.0], [np.nan, np.nan]])
    history = History(config, np.zeros((6, 1)), outcomes, np.arange(6) == 3)
    assert history.pending.tolist() == [False, True, False, False, False, True]
    assert history.has_result.tolist() == [True, True, True, True, True, False]
    assert history.feasible.tolist() == [True, False, False, False, True, False]
    assert (history.best, history.get_outcome("yield")[1]) == (4, 90)


@PROPERTY_SETTINGS
@given(st.lists(NUMBERS, min_size=1, max_size=30), st.integers(0, 30), st.integers(2, 30))
def test_history_concatenates_slices_and_subsample_keeps_best_row(values, split_index, max_rows):
    y = np.array(values)
    history = History.from_scores(OptimizationConfig(), np.arange(len(y))[:, None], y, np.empty((len(y), 0)))
    weighted = History.from_scores(OptimizationConfig(), history.x, y, history.slack, weight=np.ones(len(y)))
    concatenated = history[:split_index] + weighted[split_index:]
    assert np.array_equal(concatenated.y, y)
    assert np.isnan(concatenated.weight).sum() == min(split_index, len(y))
    subsample = history.subsample(max_rows)
    assert len(subsample) == min(max_rows, len(y))
    assert subsample.y.min() == y.min()
    assert (np.diff(subsample.x[:, 0]) > 0).all()


def test_history_subsample_keeps_pareto_front_extremes():
    config, rng = OptimizationConfig((Goal("a"), Goal("b", "max"))), np.random.default_rng(0)
    outcomes = np.vstack([rng.random((50, 2)), [[-1, 0], [2, 2]]])[::-1]
    subsample = History(config, np.zeros((52, 1)), outcomes, np.zeros(52, bool)).subsample(15)
    assert (subsample.get_outcome("a").min(), subsample.get_outcome("b").max()) == (-1, 2)
