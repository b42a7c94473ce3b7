"""The base class of all environments, which implements the Gymnasium interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from bbo_env.errors import InputError
from bbo_env.gym_extras.pickling import Picklable
from bbo_env.gym_extras.render import RENDER_MODES, add_render_mode_argument, format_episode
from bbo_env.history import History
from bbo_env.instance import EpisodeScore, Instance, check_optimum, compute_hypervolume_loss
from bbo_env.instance import Evaluator as Evaluator
from bbo_env.instance import OptimumError as OptimumError
from bbo_env.instance import compute_optimum_tolerance as compute_optimum_tolerance
from bbo_env.observations import ObservationBuffer, make_observation_space
from bbo_env.settings import read_batch, read_point
from bbo_env.settings import validate_point as validate_point
from bbo_env.space import MAX_DIM, Array, Space
from bbo_env.splits import RowSelection, apply_selection, get_active_selection
from bbo_env.task import Observation, Task, make_task

__all__ = ["BlackBoxEnv", "Instance", "Objective", "OptimumError", "make_cube_task"]

UNDECLARED_WORST = 1e15
NO_EPISODE_MESSAGE = "No episode is running: call reset()."

# Maps points (..., dim) to objective values (...).
Objective = Callable[[Array], Array]


def make_cube_task(dim: int, budget: int | None, batch_size: int | None = None) -> Task:
    """Return a task on the paper's search space, [-5, 5]^dim. By default, 20 evaluations in batches of 1."""
    if not isinstance(dim, int | np.integer) or not 1 <= dim <= MAX_DIM:
        raise InputError(f"The dimension must be an integer from 1 to {MAX_DIM:,}: got {dim!r}.")
    return make_task(Space([(-5.0, 5.0)] * dim), budget, batch_size)


def choose_instance_number(rng: np.random.Generator, seed: int | None) -> int:
    """Return the instance number for `reset(seed=seed)`: `seed` itself, or else a draw from `rng`."""
    return int(rng.integers(2**62) if seed is None else seed)


class BlackBoxEnv(Picklable, gym.Env[Observation, Array], ABC):
    """Minimise an unknown objective within a budget. A subclass implements `draw`.

    - `reset(seed=n)` selects instance n; `reset()` selects another one deterministically.
    - An action is a point in the box or a named setting; with `task.batch_size` above 1, that many of them.
      A point is clipped, and snapped to the factors' levels. A wrong shape, NaN or inf raises `ValueError`
      and consumes no budget.
    - The observation is the whole history, zero-padded: `x`, `y`, `failed`, `count` and, with constraints,
      `slack` (0 or more is feasible). If proposals may be projected, `asked` holds the original proposals.
    - Rewards sum to minus the best feasible value. The last step sets `terminated`. While there is
      no such value and no declared worst, they are 0, until the last step gives minus `UNDECLARED_WORST`.
      With several goals, rewards sum to the dominated hypervolume.
    - A feasible value below the instance's `optimum` raises `OptimumError`, unless `checks_optimum` is false.
    - Every subclass's constructor also takes `render_mode="ansi"`, without declaring it.

    Policies receive `task`. `instance` is for scoring only.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 4}  # noqa: RUF012
    instance: Instance
    maximize = False  # whether values are displayed with the opposite sign
    resampled = False  # whether instances are resamples of one data set, and so not independent
    checks_optimum = True
    _row_selection: RowSelection | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__init__ = add_render_mode_argument(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, task: Task) -> None:
        if len(task.goals) > 1 and task.reference_point is None:
            raise InputError(
                f"An environment with {len(task.goals)} goals needs `reference_point`: the worst value of "
                "each goal that counts towards the hypervolume. A table as a benchmark has one objective: "
                "keep one goal, and make the others constraints."
            )
        if task.budget % task.batch_size:
            raise InputError(
                f"The budget must be a multiple of the batch size: got budget={task.budget} and "
                f"batch_size={task.batch_size}."
            )
        self.task = task
        low, high = (np.full(task.action_shape, bound) for bound in (task.lower, task.upper))
        self.action_space = gym.spaces.Box(low, high, dtype=np.float64)
        self.observation_space = make_observation_space(task)
        self._buffer: ObservationBuffer | None = None

    @abstractmethod
    def draw(self, seed: int) -> Instance:
        """Return instance number `seed`, in its state before the first evaluation."""

    def task_of(self, seed: int) -> str:
        """Return the name of the task that instance `seed` resamples; empty except on a multi-task table."""
        return ""

    def select_rows(self, selection: RowSelection) -> None:
        """Restrict every table that later resets draw from, including tables nested in this environment."""
        self._row_selection = selection

    def _draw_on_reset(self, seed: int | None) -> Instance:
        return self.draw(choose_instance_number(self.np_random, seed))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode on instance `seed`, or on a random instance if `seed` is None."""
        super().reset(seed=None if seed is None else int(seed))
        if selection := get_active_selection() or self._row_selection:
            with apply_selection(selection):
                self.instance = self._draw_on_reset(seed)
        else:
            self.instance = self._draw_on_reset(seed)
        instance = self.instance
        self.task = instance.get_task(self.task)
        self._observed_optimum = optimum = instance.observed_optimum if self.checks_optimum else None
        if optimum is not None and (fallback_value := instance.fallback_value) is not None:
            check_optimum("worst or deployed", fallback_value, optimum, maximize=self.maximize)
        self._buffer = ObservationBuffer(self.task)
        self._best_value = instance.baseline
        self._feasible_losses = instance.get_baseline_losses()
        self._total_reward = 0.0
        return self._buffer.get_observation(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Evaluate `action`: a point (dim,) or a named setting, or a sequence of `batch_size` of them."""
        buffer, task = self._buffer, self.task
        if buffer is None or buffer.count == task.budget:
            raise gym.error.ResetNeeded(NO_EPISODE_MESSAGE)
        space = task.space
        if task.batch_size == 1:
            distance: Any = self._evaluate_proposal(space.snap(read_point(space, action)), buffer)
        else:
            proposals = space.snap(read_batch(space, action, task.batch_size))
            distance = np.array([self._evaluate_proposal(proposal, buffer) for proposal in proposals])
        if task.reference_point is not None:
            self._best_value = compute_hypervolume_loss(self._feasible_losses, task.reference_point)
        terminated = buffer.count == task.budget
        if (best_value := self._best_value) is not None or (best_value := self.instance.worst) is not None:
            total_reward = -best_value
        else:
            total_reward = -UNDECLARED_WORST if terminated else 0.0
        reward = total_reward - self._total_reward
        self._total_reward = total_reward
        info = {"distance": distance} if task.projected else {}
        return buffer.get_observation(), reward, terminated, False, info

    def _evaluate_proposal(self, proposal: Array, buffer: ObservationBuffer) -> float:
        """Evaluate and record `proposal` (dim,). Return its distance from the evaluated point."""
        x, y, slack = self.instance.evaluate(proposal)
        if buffer.add_evaluation(x, y, slack, proposal):
            if self.task.reference_point is not None:
                self._feasible_losses.append(y)
            elif self._best_value is None or y < self._best_value:
                self._best_value = float(y)
                if (optimum := self._observed_optimum) is not None and y < optimum:
                    check_optimum("feasible", self._best_value, optimum, maximize=self.maximize)
        if x is proposal or not self.task.projected:
            return 0.0
        return math.dist(self.task.space.to_unit(proposal), self.task.space.to_unit(x))

    def score_episode(self) -> EpisodeScore:
        """Return the true scores of the current episode. Policies must not see them."""
        if self._buffer is None:
            raise gym.error.ResetNeeded(NO_EPISODE_MESSAGE)
        return self.instance.score_episode(self.best)

    def _get_observation(self) -> Observation:
        if self._buffer is None:
            raise gym.error.ResetNeeded(NO_EPISODE_MESSAGE)
        return self._buffer.get_observation()

    def render(self) -> Any:
        """Return the current episode as a text table, or None without a `render_mode`."""
        return self.render_history(
            History.from_observation(self.task.optimization_config, self._get_observation())
        )

    def render_history(self, history: History) -> str | None:
        """Return `history` as a text table, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        return format_episode(self.task, history, maximize=self.maximize)

    @property
    def best(self) -> float | None:
        """The lowest observed feasible value, including the baseline; `instance.worst` if there is none.

        With several goals, it is minus the observed hypervolume.
        """
        return self.instance.worst if self._best_value is None else self._best_value
