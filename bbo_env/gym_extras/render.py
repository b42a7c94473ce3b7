"""Text rendering of an episode, and the `render_mode` constructor argument."""

from collections.abc import Callable
from functools import wraps
from typing import Any

lazy from tabulate import tabulate

from bbo_env.errors import make_unknown_name_error
from bbo_env.history import History
from bbo_env.task import Task

RENDER_MODES = ["ansi"]


def add_render_mode_argument(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap the constructor `init`, so that it also accepts and validates `render_mode`."""

    @wraps(init)
    def __init__(self: Any, *args: Any, render_mode: str | None = None, **kwargs: Any) -> None:
        if render_mode is not None and render_mode not in RENDER_MODES:
            raise make_unknown_name_error("render mode", render_mode, RENDER_MODES)
        init(self, *args, **kwargs)
        self.render_mode = render_mode

    return __init__


def format_episode(task: Task, history: History, *, maximize: bool) -> str:
    """Return a text table with one row for each evaluation, in the user's units and sign."""
    best_index = history.best if len(task.goals) == 1 else None
    # The columns of several goals, or of one with a target, hold the outcomes themselves.
    config = task.optimization_config
    goal_names = [goal.outcome for goal in config.goals if len(config.goals) > 1 or config.has_target]
    values = (
        history.outcomes[:, : len(goal_names)]
        if goal_names
        else (-history.y if maximize else history.y)[:, None]
    )
    rows = []
    for row, (failed, feasible) in enumerate(zip(history.failed, history.feasible, strict=True)):
        if failed:
            status = "failed"
        elif not feasible:
            status = "infeasible"
        else:
            status = "best" if row == best_index else ""
        levels = task.space.decode(history.x[row]).values()
        cells = ["" if failed else f"{value:.6g}" for value in values[row]]
        rows.append([row + 1, *map(_format_cell, levels), *cells, status])
    headers = ["step", *map(_format_cell, [*task.space.factors, *(goal_names or ["value"])]), ""]
    table = tabulate(rows, headers, disable_numparse=True, stralign="right")
    return f"{table}\n{len(history)} of {task.budget} evaluations\n"


def _format_cell(level: object) -> str:
    """Format a level or a name, escaping any terminal control characters from a user's table."""
    text = f"{level:.4g}" if isinstance(level, float) else str(level)
    return text if text.isprintable() else repr(text)
