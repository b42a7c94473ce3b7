"""The sequence of batches in a run, and the evaluations of the baseline within it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem, find_baseline_rows
from bbo_env.history import History
from bbo_env.space import Array
from bbo_env.task import Task


@dataclass(frozen=True)
class ControlSchedule:
    """Assigns each evaluation index to a batch, and determines which evaluations are controls.

    A run starts with the baseline alone, unless the warm-start rows contain it. With `concurrent_control`,
    every batch then consists of the baseline and `batch_size` proposals.

    Attributes:
        task: Its budget includes the controls.
        initial_count: The number of evaluations before the first batch: 1 or 0.
    """

    task: Task
    initial_count: int

    @classmethod
    def from_problem(cls, problem: OptimizationProblem) -> Self:
        """Create the schedule of `problem`."""
        return cls(problem.task, int(problem.task.baseline is not None and not problem.history.has_control))

    @property
    def proposal_budget(self) -> int:
        """The number of evaluations that are not controls."""
        return self.task.budget - self.count_controls(self.task.budget)

    def get_batch_index(self, index: int) -> int:
        """Return the batch of the evaluation `index`. The initial baseline belongs to batch 0."""
        return max(index - self.initial_count, 0) // self._batch_length

    def get_batch_end(self, index: int) -> int:
        """Return the index that follows the last evaluation of the batch of `index`."""
        if index < self.initial_count:
            return self.initial_count
        return self.initial_count + (self.get_batch_index(index) + 1) * self._batch_length

    def count_controls(self, evaluation_count: int) -> int:
        """Return the number of controls among the first `evaluation_count` evaluations, which is positive."""
        last_index = min(evaluation_count, self.task.budget - 1) - 1  # a control needs a proposal after it
        if not self.task.concurrent_control or last_index < self.initial_count:
            return self.initial_count
        return self.initial_count + self.get_batch_index(last_index) + 1

    def label_results(self, results: History) -> History:
        """Return `results` with a `control` column and, with concurrent controls, the batch as `time`.

        A row at the baseline beyond the scheduled number of controls is an ordinary replicate.
        """
        if self.task.baseline is None:
            return results
        is_control = np.zeros(len(results), bool)
        for index in self._find_baseline_indices(results.x):
            is_control[index] = is_control.sum() < self.count_controls(self.get_batch_end(index))
        batch_indices = np.array([self.get_batch_index(index) for index in range(len(results))], float)
        return replace(
            results, control=is_control, time=batch_indices if self.task.concurrent_control else None
        )

    def select_pending_proposals(self, results: History, pending_points: Array) -> Array | None:
        """Return `pending_points` (n, dim) without the controls, or None if a control must be asked next.

        Args:
            results: The output of `label_results`.
        """
        if self.task.baseline is None:
            return pending_points
        completed_count = 0 if results.control is None else int(results.control.sum())
        missing_count = max(self.count_controls(len(results) + len(pending_points) + 1) - completed_count, 0)
        indices = self._find_baseline_indices(pending_points)[:missing_count]
        return None if len(indices) < missing_count else np.delete(pending_points, indices, axis=0)

    @property
    def _batch_length(self) -> int:
        return self.task.batch_size + self.task.concurrent_control

    def _find_baseline_indices(self, points: Array) -> list[int]:
        return np.flatnonzero(find_baseline_rows(self.task, points)).tolist()
