"""Transfer learning from source tasks and from a user prior, through the default policy."""

from dataclasses import replace

import numpy as np
import pytest

from bbo_env.errors import InputError
from bbo_env.goals import Goal, parse_constraints
from bbo_env.history import History
from bbo_env.observations import ObservationBuffer
from bbo_env.policies import make_policy
from bbo_env.policies.episode import Proposer
from bbo_env.policies.surrogate.transfer.priors import get_transfer_priors
from bbo_env.space import Space
from bbo_env.task import Task

SPACE = Space({"a": (0, 1), "b": (0, 1), "c": (0, 1), "kind": {"values": ["p", "q", "r", "s"]}})
TASK = Task(SPACE, 20)


def compute_loss(x, shift=0.0):
    return np.square(x[..., :3] - np.array([0.8, 0.2, 0.7]) - shift).sum(-1) + x[..., 3:] @ [0.4, 0.3, 0, 0.5]


def add_source_tasks(task=TASK, transform_loss=lambda y: y, task_count=4, row_count=20):
    """Return `task` with related rows, scaled per source. A constrained outcome is factor `a`."""
    rng = np.random.default_rng(0)
    x, task_numbers = (
        SPACE.sample(rng, task_count * row_count),
        np.repeat(np.arange(1, task_count + 1), row_count),
    )
    y = (
        transform_loss(compute_loss(x, rng.normal(0, 0.04, (task_count + 1, 3))[task_numbers]))
        * 10.0**task_numbers
    )
    outcomes = np.column_stack([y, x[:, 0]])[:, : len(task.optimization_config.outcome_names)]
    return replace(
        task,
        related=History(task.optimization_config, x, outcomes, np.zeros(len(x), bool), task=task_numbers),
    )


def propose_points(task, step_count):
    """Run the default policy on `task` and return its points."""
    buffer, points = ObservationBuffer(task), []
    with Proposer(make_policy("default"), task, 0) as proposer:
        for _ in range(step_count):
            points.append(x := proposer.propose_point(buffer.get_observation()))
            buffer.add_evaluation(
                x, compute_loss(x), [constraint.compute_slack(x[0]) for constraint in task.constraints]
            )
    return np.array(points)


def test_source_tasks_in_different_units_lead_to_optimum_in_three_steps():
    assert (
        compute_loss(propose_points(add_source_tasks(), 3)).min()
        < 0.02
        < 0.1
        < compute_loss(propose_points(TASK, 3)).min()
    )


def test_constraint_learnt_from_source_tasks_holds_at_first_point():
    points = propose_points(add_source_tasks(replace(TASK, constraints=parse_constraints("reach <= 0.5"))), 6)
    assert points[0, 0] <= 0.5
    assert compute_loss(points[points[:, 0] <= 0.5]).min() < 0.3**2 + 0.03


def test_uninformative_source_rows_do_not_change_proposals():
    shuffled_task = add_source_tasks(transform_loss=np.random.default_rng(1).permutation)
    assert get_transfer_priors(shuffled_task) is None
    assert np.array_equal(propose_points(shuffled_task, 4), propose_points(TASK, 4))


def test_policy_recovers_from_negatively_correlated_source_tasks():
    assert compute_loss(propose_points(add_source_tasks(transform_loss=np.negative), 12)).min() < 0.05


PRIOR_SOURCE_CODE = (
    "def prior(s):\n    return (s['kind'] == 'r') - abs(s['a'] - 0.8) - abs(s['b'] - 0.2) - abs(s['c'] - 0.7)"
)


@pytest.mark.parametrize(
    "prior", [PRIOR_SOURCE_CODE, lambda setting: np.exp(-50 * compute_loss(SPACE.encode(setting)))]
)
def test_user_prior_is_used_only_through_its_ranking(prior):
    assert compute_loss(propose_points(replace(TASK, prior=prior), 1)) < 0.05


def test_user_prior_guides_first_point_of_target_goal():
    task = replace(TASK, prior=PRIOR_SOURCE_CODE, goals=(Goal("value", 3.0),))
    empty_history = History(
        task.optimization_config, np.empty((0, SPACE.dim)), np.empty((0, 1)), np.empty(0, bool)
    )
    with Proposer(make_policy("default"), task, 0) as proposer:
        assert compute_loss(proposer.propose_point({"count": 0, "history": empty_history})) < 0.1


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("def prior(s):\n    return s['missing']", "KeyError"),
        ("def prior(s):\n    return float('nan')", "finite number.*nan"),
        ("def prior(s):\n    return 'good'", "finite number"),
        ("def prior(s):\n    while True:\n        pass", "TimeoutError"),
        ("def prior(s):\n    return open('secret').read()", "failed"),
        ("def other(s):\n    return 1", "prior"),
        (lambda setting: 1 / 0, "ZeroDivisionError"),
        (3, "function of a setting"),
    ],
)
def test_invalid_user_prior_raises_input_error_before_first_point(prior, message, monkeypatch):
    monkeypatch.setattr("bbo_env.policies.sandbox.interpreter.MAX_SECONDS", 0.2)
    with pytest.raises(InputError, match=message):
        propose_points(replace(TASK, prior=prior), 1)


@pytest.mark.parametrize(("task_count", "row_count"), [(1, 1), (1, 4), (30, 1), (2, 5)])
def test_tiny_source_tasks_give_finite_proposals(task_count, row_count):
    assert np.isfinite(propose_points(add_source_tasks(task_count=task_count, row_count=row_count), 4)).all()
