"""The fixed scalarisation of several goals, for policies that minimise one value."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.history import History
from bbo_env.space import Array

SCALARIZED_GOAL = Goal("scalarized goals")


def scalarize_losses(losses: Array, reference_point: ArrayLike) -> Array:
    """Return one value per row that is lower for a point with a larger hypervolume of its own.

    A margin is the distance from a loss to `reference_point`, in units of that coordinate's magnitude, or
    of 1 if it is 0. The value is minus the geometric mean of the margins if all are positive, and otherwise
    the sum of the deficits.

    >>> scalarize_losses(np.array([[0.0, 3.0], [1.0, 6.0]]), [1, 4]).tolist()
    [-0.5, 0.5]

    Args:
        losses: The minimised goal values, shape (n, goals). A row that contains NaN gives NaN.
        reference_point: The worst minimised values that count towards the hypervolume, shape (goals,).
    """
    reference = np.asarray(reference_point, float)
    margins = (reference - losses) / np.where(reference == 0, 1, abs(reference))
    volumes = np.maximum(margins, 0).prod(axis=1)
    return np.maximum(-margins, 0).sum(axis=1) - volumes ** (1 / len(reference))


def compute_losses(history: History) -> Array:
    """Return the minimised value of each goal, shape (n, goals); NaN where a row failed or is pending."""
    goals = history.optimization_config.goals
    losses = np.column_stack([goal.compute_loss(history.get_outcome(goal.outcome)) for goal in goals])
    return np.where(np.isnan(history.y)[:, None], np.nan, losses)


def scalarize_history(history: History, reference_point: ArrayLike) -> History:
    """Return `history` with `SCALARIZED_GOAL` as its only goal, and without standard errors."""
    config = OptimizationConfig((SCALARIZED_GOAL,), history.optimization_config.constraints)
    values = scalarize_losses(compute_losses(history), reference_point)
    outcomes = np.column_stack([values, *map(history.get_outcome, config.outcome_names[1:])])
    return replace(history, optimization_config=config, outcomes=outcomes, errors=None)
