"""Read the task column of a table, and check that its tasks overlap enough for transfer learning."""

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.space import Array, Mask, Space
from bbo_env.tables.labels import read_merged_labels
from bbo_env.tables.reading.sheet import Sheet


def read_tasks(sheet: Sheet, column: str | None) -> tuple[list[str], NDArray[np.intp]]:
    """Return the task names and each row's index among them. Without `column`, the only name is empty."""
    if column is None:
        return [""], np.zeros(len(sheet), dtype=np.intp)
    sheet.require_non_blank(column)
    return read_merged_labels(sheet, column)


def require_multiple_tasks(
    sheet: Sheet, column: str, task_names: list[str], task_ids: NDArray[np.intp], is_usable: Mask
) -> None:
    """Raise `InputError` unless at least two tasks have usable rows."""
    usable_ids = np.unique(task_ids[is_usable])
    if len(usable_ids) < 2:
        actual = f"only {task_names[usable_ids[0]]!r}" if len(usable_ids) else "no task with usable rows"
        raise InputError(
            f"{sheet.path}: column {column!r} holds {actual}, and `tasks` needs two or more: some to "
            "practise on, and others to test on. Add the rows of other tasks, or remove `tasks`."
        )


def check_factor_overlap(
    sheet: Sheet, space: Space, x: Array, task_names: list[str], task_ids: NDArray[np.intp], is_usable: Mask
) -> None:
    """Raise if the tasks' values of a factor are disjoint, and add a note if a task covers only a part.

    All tasks share one search space, so proposals outside a task's part are projected onto its rows.
    """
    points_by_task = {
        task_id: x[is_usable & (task_ids == task_id)] for task_id in np.unique(task_ids[is_usable])
    }
    task_count = len(points_by_task)
    for name, factor in space.factors.items():
        axes = space.axes[name]
        low = np.array([points[:, axes].min(axis=0) for points in points_by_task.values()])
        high = np.array([points[:, axes].max(axis=0) for points in points_by_task.values()])
        if factor.is_categorical:
            domain = "levels"
            is_partial = (high < high.max(axis=0)).any(axis=1)
            is_disjoint = (high.sum(axis=0) <= 1).all()
        else:
            domain = "range"
            is_partial = (high - low < (high.max() - low.min()) / 2)[:, 0]
            is_disjoint = low.max() > high.min() and (task_count == 2 or is_partial.all())
        if is_disjoint and not factor.is_pinned:
            raise InputError(
                f"{sheet.path}: the tasks share no {domain} of {name!r}, so its effect cannot transfer "
                "between them. Remove it from the factors, or keep only tasks whose values overlap."
            )
        if is_partial.any():
            example = task_names[list(points_by_task)[int(is_partial.argmax())]]
            sheet.notes.append(
                f"{sheet.path}: {is_partial.sum()} of {task_count} tasks, such as {example!r}, have only "
                f"part of the {domain} of {name!r}. A proposal gets the task's nearest row."
            )
