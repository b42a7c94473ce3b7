"""The interface that every optimiser implements."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from bbo_env.task import Observation, Task


class Finished(Exception):
    """Raised by `act` to end the episode early. The episode is scored on the best result so far."""


class PolicyError(Exception):
    """The policy failed in this episode. The message is stored as the trajectory's `error`.

    Attributes:
        timed_out: Whether the cause was a `TimeoutError`, such as the sandbox's time limit.
    """

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Policy(ABC):
    """Base class of optimisers. Subclassing is optional: only `reset` and `act` are required.

    Attributes:
        stateless: Whether `act` depends only on the task, the seed and the observation. If true, a resumed
            run skips the replay of earlier steps.
        reads_outcomes: Whether the policy models the history's named outcomes. If true, it may be given
            several goals, and rows with missing outcomes.
        reads_goals: Whether the policy models several goals, although it does not set `reads_outcomes`.
            Other policies see one fixed scalarisation.
        reads_pending: Whether the policy avoids `task.pending`. If true and `task.batch_size` is above 1, it
            is reset with the pending points of a batch, like a stateless policy, and sees no imputed results.
    """

    stateless = False
    reads_outcomes = False
    reads_goals = False
    reads_pending = False

    def reset(self, task: Task, seed: int) -> None:
        """Start an episode on `task`. All randomness must be derived from `seed`."""
        self.task = task
        self.seed = seed

    @abstractmethod
    def act(self, observation: Observation) -> ArrayLike:
        """Propose the next point or batch.

        The episode loop evaluates the points in order, within the budget, and then calls `act` again.
        Return `task.batch_size` points to fill a batch in one call.
        A proposal may be clipped, snapped or projected before evaluation, so read the evaluated points from
        `task.history(observation)`, which also includes the warm-start data.

        Returns:
            One point, shape (dim,), or a batch, shape (n, dim), in the task's box coordinates.

        Raises:
            Finished: The policy has no further proposal.
        """

    def step_rng(self, observation: Observation) -> np.random.Generator:
        """Return a generator determined by the seed and the step index, for use in stateless policies."""
        earlier_count = 0 if self.task.earlier is None else len(self.task.earlier)
        pending_count = 0 if self.task.pending is None else len(self.task.pending)
        step_index = earlier_count + pending_count + int(observation["count"])
        # The constant 0xB0 separates this stream from the one that samples the instance from the same seed.
        return np.random.default_rng([self.seed, step_index, 0xB0])

    def counters(self) -> dict[str, int]:
        """Return event counts to store with the episode, such as the number of random fallback steps."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release threads and processes. Called after every episode; `reset` may be called afterwards."""
