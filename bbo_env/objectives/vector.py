"""The vectorised environment that `gymnasium.make_vec` returns for analytic problems."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from bbo_env.env import NO_EPISODE_MESSAGE
from bbo_env.errors import InputError
from bbo_env.gym_extras.pickling import Picklable
from bbo_env.history import History
from bbo_env.observations import ObservationBuffer
from bbo_env.space import Array
from bbo_env.task import Observation

_SYNC_MODE_HINT = 'Pass vectorization_mode="sync" to make_vec instead.'


class BatchedVectorEnv(Picklable, VectorEnv):
    """A batch of copies of an environment that has `draw_batch`, with the same results as `SyncVectorEnv`.

    All episodes end on the same step. The step after that ignores its actions and resets them.
    """

    def __init__(
        self, env_id: str, num_envs: int = 1, max_episode_steps: int | None = None, **arguments: Any
    ) -> None:
        if num_envs < 1:
            raise InputError(f"num_envs must be 1 or more: got {num_envs}.")
        self._single_env = cast(Any, gym.make(env_id, max_episode_steps, **arguments).unwrapped)
        self.task = self._single_env.task
        self._evaluation_limit = max_episode_steps and max_episode_steps * self.task.batch_size
        self.num_envs = num_envs
        self.render_mode = self._single_env.render_mode
        self.metadata = {**self._single_env.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_action_space = self._single_env.action_space
        self.single_observation_space = self._single_env.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self._rngs = np.random.default_rng().spawn(num_envs)
        self._buffer: ObservationBuffer | None = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start all episodes. Seed s selects instances s, s + 1, ...; a list has one seed per environment."""
        if options and "reset_mask" in options:
            raise InputError(f"`reset_mask` is not supported: all episodes reset together. {_SYNC_MODE_HINT}")
        seeds: Sequence[int | None] = [None] * self.num_envs
        if seed is not None:
            seeds = range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed
            if len(seeds) != self.num_envs:
                raise InputError(f"A `seed` list must have {self.num_envs} entries: got {len(seeds)}.")
            pairs = zip(self._rngs, seeds, strict=True)
            self._rngs = [rng if number is None else np.random.default_rng(number) for rng, number in pairs]
        self._objective = self._single_env.draw_batch(self._rngs, seeds)
        self._buffer = ObservationBuffer(self.task, self.num_envs)
        self._best_values = np.zeros(self.num_envs)
        return self._buffer.get_observation(), {}

    def step(self, actions: Array) -> tuple[Observation, Array, Any, Any, dict[str, Any]]:
        """Evaluate `actions` (num_envs, *task.action_shape), or reset all episodes if they have ended."""
        buffer, task = self._buffer, self.task
        if buffer is None:
            raise gym.error.ResetNeeded(NO_EPISODE_MESSAGE)
        all_false = np.zeros(self.num_envs, dtype=bool)
        if buffer.count in (task.budget, self._evaluation_limit):
            return self.reset()[0], np.zeros(self.num_envs), all_false.copy(), all_false, {}
        previous_best_values = self._best_values
        batches = self._validate_actions(actions).reshape(self.num_envs, task.batch_size, task.dim)
        for index in range(task.batch_size):
            x = task.space.snap(batches[:, index])
            y = self._objective(x)
            self._best_values = np.minimum(self._best_values, y) if buffer.count else y
            buffer.add_batch(x, y)
        rewards = previous_best_values - self._best_values
        terminated = all_false | (buffer.count == task.budget)
        truncated = all_false | (buffer.count == self._evaluation_limit)
        return buffer.get_observation(), rewards, terminated, truncated, {}

    def render(self) -> Any:
        """Return one text table for each episode."""
        if self._buffer is None:
            raise gym.error.ResetNeeded(NO_EPISODE_MESSAGE)
        batch = self._buffer.get_observation()
        observations = ({key: array[i] for key, array in batch.items()} for i in range(self.num_envs))
        config = self.task.optimization_config
        histories = (History.from_observation(config, observation) for observation in observations)
        return tuple(map(self._single_env.render_history, histories))

    def _validate_actions(self, actions: Array) -> Array:
        points = np.asarray(actions, dtype=np.float64)
        if points.shape != self.action_space.shape:
            raise ValueError(f"`actions` must have shape {self.action_space.shape}: got {points.shape}.")
        if not np.isfinite(points).all():
            raise ValueError("`actions` must be finite: got NaN or inf.")
        return points


make_quadratic_envs = partial(BatchedVectorEnv, "bbo/Quadratic-v0")
make_rastrigin_envs = partial(BatchedVectorEnv, "bbo/Rastrigin-v0")
make_bbob_envs = partial(BatchedVectorEnv, "bbo/BBOB-v0")
