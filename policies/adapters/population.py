"""The base class of solvers that can propose a whole batch before they receive any of its results."""

from abc import abstractmethod
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from bbo_env.history import History
from bbo_env.policies.adapters.solver import SolverPolicy
from bbo_env.policies.controls import has_prefix, sample_unseen_point
from bbo_env.policies.penalties import compute_penalized_objective
from bbo_env.space import Array
from bbo_env.task import Observation, Task

# Yields batches (batch_size, free axes), and receives the penalised values (n,) of all its points so far.
type BatchGenerator = Generator[Array, Array]


@dataclass
class _BatchRun:
    """A suspended solver, which has consumed `history` and then proposed `batch`."""

    task: Task
    key: tuple[int, ...]
    generator: BatchGenerator
    history: History
    batch: Array


class PopulationPolicy(SolverPolicy):
    """A `SolverPolicy` that, if `task.batch_size` is above 1, runs `generate_batches` instead of `solve`.

    The solver then receives measured results only, and never an imputed one for a pending point.
    """

    _run: _BatchRun | None = None  # a cache that outlives `reset`, which is called for each pending point

    @abstractmethod
    def generate_batches(
        self, start: Array, rng: np.random.Generator, earlier: History | None
    ) -> BatchGenerator:
        """Yield batches indefinitely. The arguments are those of `SolverContext`."""

    def act(self, observation: Observation) -> Array:
        task = self.task
        if task.batch_size == 1 or not self._is_free_axis.any():
            return super().act(observation)
        history = task.history(observation)
        run = self._advance_run(history, len(history) - int(observation["count"]))
        index = len(history) - len(run.history) + len(task.pending_points)
        if index < task.batch_size:
            point = self._from_unit_cube(run.batch[index])
            if not task.space.is_duplicate(np.vstack([history.x, task.pending_points]), point):
                return point
        return sample_unseen_point(task, history, self.step_rng(observation))

    def _advance_run(self, history: History, earlier_count: int) -> _BatchRun:
        """Return the run that has consumed every complete batch after the first `earlier_count` rows."""
        task, run = self.task, self._run
        key = (self.seed, task.budget, task.batch_size, earlier_count)
        self._run = None  # discards the cache if the solver raises below
        if not (
            run
            and run.key == key
            and task.is_same_problem(run.task)
            and has_prefix(history, run.history)
            and np.array_equal(history.slack[: len(run.history)], run.history.slack, equal_nan=True)
        ):
            earlier = history[:earlier_count]
            has_result = not earlier.failed.all()
            center = (task.lower + task.upper) / 2
            generator = self.generate_batches(
                self._to_start(
                    earlier.x[compute_penalized_objective(earlier).argmin()] if has_result else center
                ),
                np.random.default_rng([self.seed, earlier_count, 0x502]),
                self._normalize_history(earlier) if has_result else None,
            )
            run = _BatchRun(task, key, generator, earlier, next(generator))
        while len(run.history) + task.batch_size <= len(history):
            run.history = history[: len(run.history) + task.batch_size]
            run.batch = run.generator.send(compute_penalized_objective(run.history)[earlier_count:])
        self._run = run
        return run
