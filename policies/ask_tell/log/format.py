"""The columns of a log."""

from bbo_env.errors import InputError
from bbo_env.goals import Goal
from bbo_env.task import Task

GOALS_COLUMN = "goals"


def list_required_columns(task: Task) -> list[str | None]:
    """Return the header of a new log for `task`.

    Goals other than the default, minimising `value`, are written to every row, because a log may be copied
    without its sidecar file.

    Raises:
        InputError: If a factor or an outcome has a reserved column name.
    """
    outcome_names = task.optimization_config.outcome_names
    goal_columns = [] if task.goals == (Goal(),) else [GOALS_COLUMN]
    columns = ["evaluation", *task.space.factors, *outcome_names, *goal_columns, "status"]
    all_columns = columns + list(map(format_error_column, outcome_names))
    if duplicates := [name for name in columns if all_columns.count(name) > 1]:
        raise InputError(f"The log has its own column {duplicates[0]!r}. Rename that factor or outcome.")
    return list(columns)


def format_error_column(outcome: str) -> str:
    """Return the name of the column for the standard error of `outcome`."""
    return f"{outcome} (standard error)"


def format_goals(goals: tuple[Goal, ...]) -> str:
    """Return the cell of the goals column, such as `yield=max; pH=7.0`."""
    return "; ".join(f"{goal.outcome}={goal.direction}" for goal in goals)
