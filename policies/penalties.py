"""Penalty values for failed evaluations and constraint violations, for optimisers that model neither."""

import numpy as np

from bbo_env.goals import compute_normalized_violation
from bbo_env.history import History
from bbo_env.space import Array, Mask


def impute_failures(history: History) -> tuple[Array, Array]:
    """Impute pessimistic results for failed evaluations, so that an optimiser learns to avoid them.

    A failed row gets the worst objective value plus 10% of the range, and each constraint's lowest slack.

    Returns:
        Objective values, shape (n,), and slacks, shape (n, constraint count). Both are 0 if all rows failed.
    """
    failed = history.failed
    if failed.all():
        return np.zeros_like(history.y), np.zeros_like(history.slack)
    lowest_slack = history.slack[~failed].min(0)
    return _impute_losses(history.y, failed), np.where(failed[:, None], lowest_slack, history.slack)


def impute_goal_losses(history: History) -> Array:
    """Return the minimised value of each goal, shape (n, goals), imputed as by `impute_failures`."""
    goals = history.optimization_config.goals
    if history.failed.all():
        return np.zeros((len(history), len(goals)))
    losses = (goal.compute_loss(history.get_outcome(goal.outcome)) for goal in goals)
    return np.column_stack([_impute_losses(loss, history.failed) for loss in losses])


def _impute_losses(losses: Array, failed: Mask) -> Array:
    known = losses[~failed]
    return np.where(failed, known.max() + 0.1 * (np.ptp(known) or abs(known[0]) or 1.0), losses)


def compute_penalized_objective(history: History) -> Array:
    """Return one finite value per row, shape (n,). Infeasible and failed rows rank below feasible ones."""
    y, slack = impute_failures(history)
    violation = compute_normalized_violation(slack)
    y_range = np.ptp(y) or abs(y[0]) or 1.0
    return np.where(violation > 0, y.max() + y_range * (0.1 + violation + history.failed), y)
