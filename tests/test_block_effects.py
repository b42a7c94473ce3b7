"""Removal of time and stratum effects from a history, and constraints relative to the control."""

import numpy as np
import pytest

from bbo_env.errors import InputError
from bbo_env.goals import Goal, parse_constraints
from bbo_env.history import History
from bbo_env.policies.surrogate.block_effects.adjustment import remove_block_effects
from bbo_env.space import Space
from bbo_env.task import Task

TASK = Task(Space([(0, 1)] * 2), 20, goals=(Goal("watch", "max"),))
WEEKLY_OFFSETS = np.array([0, 3, -2, 1])


def evaluate_objective(x):
    return 30 - 3 * np.square(x - 0.3).sum(axis=1)


def make_history(x, values, task=TASK, **columns):
    return History(task.optimization_config, x, values[:, None], np.zeros(len(x), bool), **columns)


def make_weekly_design():
    """Return the points, week indices and control mask of four weeks, each with a control and five others."""
    x, week = np.random.default_rng(0).random((24, 2)), np.repeat(np.arange(4), 6)
    is_control = np.arange(24) % 6 == 0
    x[is_control] = 0.5
    return x, week, is_control


def compute_adjusted_values(history):
    _, adjusted = remove_block_effects(TASK, history)
    return adjusted.outcomes[:, 0]


@pytest.mark.parametrize(("column", "expected_offset"), [("time", 1), ("group", 0.5)])
def test_replicated_control_identifies_block_offsets(column, expected_offset):
    x, week, is_control = make_weekly_design()
    values = evaluate_objective(x) + WEEKLY_OFFSETS[week]
    history = make_history(x, values, control=is_control, **{column: week})
    residuals = compute_adjusted_values(history) - evaluate_objective(x)
    assert residuals == pytest.approx(expected_offset, abs=0.05)


def test_multiplicative_stratum_effects_are_removed():
    x, week, _ = make_weekly_design()
    values = evaluate_objective(x) * np.array([1, 5, 20, 0.3])[week]
    history = make_history(x, values, group=week, errors=np.full((24, 1), 0.001))
    ratios = compute_adjusted_values(history) / evaluate_objective(x)
    assert np.ptp(ratios) < 0.005 * ratios.mean()


def test_time_effect_without_replicates_is_modelled_as_drift():
    x, time = np.random.default_rng(1).random((40, 2)), np.arange(40.0)
    history = make_history(x, evaluate_objective(x) + 0.05 * time, time=time)
    residuals = compute_adjusted_values(history) - evaluate_objective(x)
    assert residuals.std() < 0.2 * np.std(0.05 * time)


def test_optimization_progress_is_not_attributed_to_drift():
    rng, week = np.random.default_rng(2), np.repeat(np.arange(4.0), 6)
    x = 0.3 + rng.uniform(-0.3, 0.7, (24, 2)) / (1 + week[:, None])
    values = evaluate_objective(x)
    residuals = compute_adjusted_values(make_history(x, values, time=week)) - values
    assert np.abs(residuals).max() < 0.1 * values.std()


def test_baseline_constraint_resolves_to_latest_control():
    task = Task(TASK.space, 20, parse_constraints("watch >= 0.99 * baseline"), goals=TASK.goals)
    x, week, is_control = make_weekly_design()
    values = evaluate_objective(x) + WEEKLY_OFFSETS[week]
    history = make_history(x, values, task, control=is_control, time=week * 7.0)
    resolved_task, adjusted = remove_block_effects(task, history)
    assert resolved_task.constraints[0].threshold == pytest.approx(0.99 * values[18], abs=0.03)
    assert adjusted.feasible[is_control].all()
    with pytest.raises(InputError, match="no row of the control"):
        remove_block_effects(task, make_history(x, values, task))
    unobserved_task, _ = remove_block_effects(task, make_history(x, values * np.nan, task))
    assert not unobserved_task.constraints[0].baseline_multiplier
