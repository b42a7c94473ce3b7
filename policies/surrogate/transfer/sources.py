"""Source tasks for transfer learning, built from `Task.related` and `Task.prior`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbo_env.history import History
from bbo_env.space import Array, Space
from bbo_env.task import Task
lazy from bbo_env.policies.sandbox.prior import make_prior_scorer

MIN_TASK_ROWS = 4
_MAX_TASK_COUNT = 100
_TOTAL_ROW_BUDGET = 6000  # divided equally among the tasks
_TASK_ROW_BUDGET_RANGE = (60, 600)
_USER_PRIOR_POINT_COUNT = 300


class SourceTask(NamedTuple):
    """One source task's points `x`, shape (n, dim), and its values `y` of one outcome, shape (n,)."""

    x: Array
    y: Array


def split_source_tasks(space: Space, related: History) -> list[NDArray[np.intp]]:
    """Return subsampled row indices for each source task in `related`, largest task first.

    A task is a combination of a task number and the values of the pinned factors. Tasks with fewer than
    `MIN_TASK_ROWS` rows are pooled, first by task number and then all together.
    """
    task_numbers = np.zeros(len(related), int) if related.task is None else related.task
    pinned_values = related.x[:, space.lower == space.upper]
    _, labels = np.unique(np.column_stack([task_numbers, pinned_values]), axis=0, return_inverse=True)
    for pooled_labels in (-2 - task_numbers, -1):
        _, labels, row_counts = np.unique(labels, return_inverse=True, return_counts=True)
        labels = np.where(row_counts[labels] < MIN_TASK_ROWS, pooled_labels, labels)
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    tasks = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    tasks = sorted(tasks, key=len, reverse=True)[:_MAX_TASK_COUNT]
    max_rows = np.clip(_TOTAL_ROW_BUDGET // len(tasks), *_TASK_ROW_BUDGET_RANGE)
    return [row_indices[:max_rows] for row_indices in tasks]


def extract_source_task(rows: History, outcome: str, direction: str | float | None) -> SourceTask:
    """Return the observed values of `outcome`. If `direction` is "min" or "max", failures get the worst."""
    values = np.where(rows.failed, np.nan, rows.get_outcome(outcome))
    if isinstance(direction, str) and np.isfinite(values).any():
        worst_value = np.nanmin(values) if direction == "max" else np.nanmax(values)
        values = np.where(rows.failed, worst_value, values)
    is_observed = np.isfinite(values)
    return SourceTask(rows.x[is_observed], values[is_observed])


def evaluate_user_prior(task: Task) -> SourceTask | None:
    """Score random feasible points with `task.prior`. Return None if all scores are equal."""
    assert task.prior is not None
    points = task.space.sample(np.random.default_rng(0), 4 * _USER_PRIOR_POINT_COUNT)
    if task.landing is not None:
        points = task.landing(points)
    points = select_unique_points(points, _USER_PRIOR_POINT_COUNT)
    scores = make_prior_scorer(task.prior, task.space)(points)
    return SourceTask(points, scores) if np.ptp(scores) > 0 else None


def select_unique_points(points: Array, max_count: int) -> Array:
    """Return the first `max_count` distinct rows of `points`, in their original order."""
    _, first_indices = np.unique(points, axis=0, return_index=True)
    return points[np.sort(first_indices)[:max_count]]
