"""Normalising wrappers, so that one reinforcement learning agent can train on any bounds and scale.

env = learnable(FromSplit(gym.make("bbo/Quadratic-v0"), "practice"))

To use a trained agent as a policy, call `scale_free` and `point_from_action`.
"""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import ArrayLike

from bbo_env.env import BlackBoxEnv, validate_point
from bbo_env.errors import make_unknown_name_error
from bbo_env.history import History
from bbo_env.sampling import sample_allowed_points
from bbo_env.space import Array
from bbo_env.splits import MAX_INSTANCES, SPLIT_ROWS, SPLITS, RowSelection, Split, instance_numbers
from bbo_env.task import Observation, Task

Env = gym.Env[Any, Any]
REFERENCE_POINT_COUNT = 16


def learnable(env: Env) -> Env:
    """Wrap `env` in `UnitActions`, `ScaleFreeObservations` and `ScaleFreeRewards`."""
    return ScaleFreeRewards(ScaleFreeObservations(UnitActions(env)))


def point_from_action(task: Task, action: ArrayLike) -> Array:
    """Map `action` from [-1, 1] to the box of `task`.

    Args:
        task: The task whose box is the target.
        action: One point (dim,), or a batch: (batch_size, dim), or flattened to (batch_size * dim,).

    Returns:
        A point (dim,) or a batch (batch_size, dim).
    """
    values = np.asarray(action, dtype=np.float64)
    if task.batch_size > 1 and values.shape in (task.action_shape, (task.batch_size * task.dim,)):
        return np.array([point_from_action(task, row) for row in values.reshape(task.action_shape)])
    return task.space.from_unit((validate_point(values, task.dim) + 1) / 2)


def scale_free(task: Task, observation: Observation) -> Observation:
    """Return `observation` in float32, invariant to the bounds and to f -> a f + b with a > 0.

    `x` holds the points in [-1, 1], flattened. `y` holds the values, min-max scaled to [0, 1]; with several
    goals it is (budget, goals), flattened. `status` is 1 for a feasible point, -1 for an infeasible or failed
    one, and 0 for an unused row. `best_x` is the feasible point with the lowest sum of scaled values, or the
    centre. `spent` is the fraction of the budget consumed. With a baseline, `baseline_x` is its point.
    """
    history = History.from_observation(task.optimization_config, observation)
    count, goals = len(history), task.optimization_config.goals
    x = np.zeros((task.budget, task.dim), dtype=np.float32)
    y, status = np.zeros((task.budget, len(goals))), np.zeros(task.budget, dtype=np.float32)
    x[:count] = _to_action(task, history.x)
    for column, goal in enumerate(goals):
        losses = goal.compute_loss(history.get_outcome(goal.outcome))
        y[:count, column] = _scale_min_max(np.where(np.isnan(history.y), np.nan, losses))
    status[:count] = np.where(history.feasible, 1, -1)
    best_index = np.where(status > 0, y.sum(axis=1), np.inf).argmin()
    result = {
        "x": x.ravel(),
        "y": y.ravel().astype(np.float32),
        "status": status,
        "best_x": x[best_index].copy() if status[best_index] > 0 else np.zeros(task.dim, dtype=np.float32),
        "spent": np.array([count / task.budget], dtype=np.float32),
    }
    if task.baseline is not None:
        result["baseline_x"] = _to_action(task, task.baseline)
    return result


def _to_action(task: Task, points: Array) -> Any:
    return np.clip(2 * task.space.to_unit(points) - 1, -1, 1).astype(np.float32)


def _scale_min_max(values: Array) -> Array:
    """Scale `values` to [0, 1]. NaN, which marks a failed evaluation, maps to 1."""
    observed = values[~np.isnan(values)]
    low, span = (observed.min(), np.ptp(observed)) if len(observed) else (0.0, 0.0)
    return np.fmin((values - low) / (span or 1.0), 1.0)


def _get_base_env(env: Env) -> BlackBoxEnv:
    return cast(BlackBoxEnv, env.unwrapped)


class UnitActions(gym.ActionWrapper, RecordConstructorArgs):
    """Rescales the action space to float32 in [-1, 1]. A batch is flattened to (batch_size * dim,)."""

    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._task = _get_base_env(env).task
        self.action_space = Box(-1, 1, (self._task.batch_size * self._task.dim,))

    def action(self, action: ArrayLike) -> Array:
        """Map `action` from [-1, 1] to the task's box."""
        return point_from_action(self._task, action)


class ScaleFreeObservations(gym.ObservationWrapper, RecordConstructorArgs):
    """Transforms each observation with `scale_free`."""

    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._base_env = _get_base_env(env)
        task = self._base_env.task
        subspaces: dict[str, gym.Space] = {
            "x": Box(-1, 1, (task.budget * task.dim,)),
            "y": Box(0, 1, (task.budget * len(task.optimization_config.goals),)),
            "status": Box(-1, 1, (task.budget,)),
            "best_x": Box(-1, 1, (task.dim,)),
            "spent": Box(0, 1, (1,)),
        }
        if task.baseline is not None:
            subspaces["baseline_x"] = Box(-1, 1, (task.dim,))
        self.observation_space = Dict(list(subspaces.items()))

    def observation(self, observation: Observation) -> Observation:
        """Return the scale-free version of `observation`."""
        return scale_free(self._base_env.task, observation)  # `reset` may replace the task


class ScaleFreeRewards(gym.Wrapper, RecordConstructorArgs):
    """Normalises rewards to sum to the best value's improvement on the median, in mean absolute deviations.

    The normalisation must not depend on the agent, which would otherwise gain from a poor first point. Each
    reset therefore evaluates `REFERENCE_POINT_COUNT` fixed points without noise, outside the budget and the
    observation. On a table, where that would consume rows, the reference is the instance's fallback value and
    the unit is its scale. The return exceeds -1 once a point is feasible. With several goals it is the
    hypervolume, divided by the volume between the reference point and the ideal point of the fixed points.
    """

    def __init__(self, env: Env) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._base_env = _get_base_env(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment, and compute the normalisation for the new instance."""
        result = self.env.reset(seed=seed, options=options)
        self._reference_value, self._value_scale = self._compute_normalization()
        self._total_reward = 0.0
        return result

    def step(self, action: Any) -> Any:
        """Step the environment, and replace the reward with the change in the normalised return."""
        observation, _, terminated, truncated, info = self.env.step(action)
        total_reward = self._compute_return(self._base_env.best)
        reward = total_reward - self._total_reward
        self._total_reward = total_reward
        return observation, reward, terminated, truncated, info

    def _compute_normalization(self) -> tuple[float, float]:
        """Return the reference value, at which the return is 0, and the scale of the values."""
        instance, task = self._base_env.instance, self._base_env.task
        points = sample_allowed_points(self._base_env, REFERENCE_POINT_COUNT)
        values = np.array([instance.evaluate_truth(x)[0] for x in points])
        values = values[[bool(np.isfinite(value).all()) for value in values]]
        if len(task.goals) > 1:
            if not len(values):
                return 0.0, 1.0
            return 0.0, float(np.abs(np.prod(task.reference_point - values.min(axis=0)))) or 1.0
        if len(values):
            median = float(np.median(values))
            return median, float(np.abs(values - median).mean()) or 1.0
        # Only a table's `scale` is read: a family's may compute a lazy optimum.
        return instance.fallback_value or 0.0, 1.0 if len(points) else instance.scale

    def _compute_return(self, best_value: float | None) -> float:
        if best_value is None:
            return -1.0
        gain = (self._reference_value - best_value) / self._value_scale
        return gain if gain >= 0 else gain / (1 - gain)


class FromSplit(gym.Wrapper, RecordConstructorArgs):
    """Selects a random instance of `split` at each reset, so that training never uses a test instance.

    A wrapped table uses only the rows of `split`, regardless of its `rows` argument.
    """

    def __init__(self, env: Env, split: Split = "practice") -> None:
        if split not in SPLITS:
            raise make_unknown_name_error("split", split, SPLITS)
        RecordConstructorArgs.__init__(self, split=split)
        super().__init__(env)
        self._instance_numbers = instance_numbers(split, 0, MAX_INSTANCES)
        self._rng = np.random.default_rng()
        self._selection = RowSelection(SPLIT_ROWS[split])
        self._select_rows()

    def _select_rows(self) -> None:
        if isinstance(self.unwrapped, BlackBoxEnv):
            self.unwrapped.select_rows(self._selection)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Start an episode. `seed` seeds the choice of instance, and is not an instance number."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._select_rows()  # another wrapper may share the environment
        instance_number = self._instance_numbers[self._rng.integers(MAX_INSTANCES)]
        return self.env.reset(seed=instance_number, options=options)
