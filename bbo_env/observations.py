"""The observation space, and the buffer from which an episode's observations are copied."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bbo_env.space import Array
from bbo_env.task import Observation, Task

# Gymnasium requires finite bounds; this is the widest range that it can still sample.
_MAX_MAGNITUDE = float(np.finfo(np.float64).max) / 4


def make_value_space(*shape: int) -> spaces.Box:
    """Return the Gymnasium space of unbounded arrays of `shape`."""
    return spaces.Box(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, shape, dtype=np.float64)


def make_observation_space(task: Task) -> spaces.Dict:
    """Return the Gymnasium space of the observations of `task`."""
    shape = (task.budget, task.dim)
    low, high = np.minimum(task.lower, 0), np.maximum(task.upper, 0)  # padding is 0
    subspaces: dict[str, spaces.Space] = {
        "x": spaces.Box(np.full(shape, low), np.full(shape, high), dtype=np.float64),
        "y": make_value_space(task.budget, *_get_goal_shape(task)),
        "failed": spaces.MultiBinary(task.budget),
        "count": spaces.Discrete(task.budget + 1),
    }
    if task.projected:
        subspaces["asked"] = subspaces["x"]
    if task.constraints:
        subspaces["slack"] = make_value_space(task.budget, len(task.constraints))
    return spaces.Dict(subspaces)


def _get_goal_shape(task: Task) -> tuple[int, ...]:
    return (len(task.goals),) if len(task.goals) > 1 else ()


class ObservationBuffer:
    """Zero-padded arrays with one row for each evaluation of the budget.

    With `episode_count`, each array has a leading axis for that many synchronous episodes.
    """

    def __init__(self, task: Task, episode_count: int | None = None) -> None:
        self.count = 0
        self._episode_count = episode_count
        shape = (task.budget,) if episode_count is None else (episode_count, task.budget)
        self._x = np.zeros((*shape, task.dim))
        self._asked = np.zeros_like(self._x) if task.projected else None
        self._y = np.zeros(shape + _get_goal_shape(task))
        self._has_several_goals = len(task.goals) > 1
        self._failed = np.zeros(shape, dtype=np.int8)
        self._slack = np.zeros((*shape, len(task.constraints))) if task.constraints else None

    def add_evaluation(
        self, x: Array, y: Any, slack: Sequence[float] | Array = (), asked: Array | None = None
    ) -> bool:
        """Record one evaluation, and return whether it is feasible.

        Args:
            x: The evaluated point, shape (dim,).
            y: Its minimised value, a float or (goals,). NaN or inf, here or in `slack`, marks a failure.
            slack: One slack for each constraint.
            asked: The proposed point before projection; `x` by default.
        """
        row = self.count
        self.count += 1
        self._x[row] = x
        if self._asked is not None:
            self._asked[row] = x if asked is None else asked
        is_finite = np.isfinite(y).all() if self._has_several_goals else math.isfinite(y)
        if not is_finite or (len(slack) and not all(map(math.isfinite, slack))):
            self._failed[row] = 1
            return False
        self._y[row] = y
        if self._slack is None:
            return True
        self._slack[row] = slack
        return bool(min(slack) >= 0)

    def add_batch(self, x: Array, y: Array) -> None:
        """Record `x` (episodes, dim) and `y` (episodes,) for an unconstrained objective that cannot fail."""
        self._x[:, self.count], self._y[:, self.count] = x, y
        self.count += 1

    def get_observation(self) -> Observation:
        """Return a copy of the arrays, and the evaluation count."""
        observation = {
            "x": self._x.copy(),
            "y": self._y.copy(),
            "failed": self._failed.copy(),
            "count": self.count if self._episode_count is None else np.full(self._episode_count, self.count),
        }
        if self._asked is not None:
            observation["asked"] = self._asked.copy()
        if self._slack is not None:
            observation["slack"] = self._slack.copy()
        return observation
