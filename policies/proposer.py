"""Calls of a policy, with validation of its proposals and conversion of its exceptions."""

import traceback
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from bbo_env.env import validate_point
from bbo_env.errors import InputError, RunInterruptedError
from bbo_env.policies.base import Finished, Policy, PolicyError
from bbo_env.space import Array
from bbo_env.task import Observation, Task


class Proposer:
    """Context manager that queues a policy's batches and returns their points one at a time.

    The policy is reset before the first proposal, and closed on exit.
    """

    def __init__(self, policy: Policy, task: Task, seed: int) -> None:
        self.policy = policy
        self._task = task
        self._seed = seed
        self._queue: deque[Array] = deque()
        self._is_started = False

    @property
    def has_queued_points(self) -> bool:
        """Whether the next point comes from an earlier call of the policy's `act`."""
        return bool(self._queue)

    def propose_point(self, observation: Observation) -> Array:
        """Return the next queued point, shape (dim,), calling the policy's `act` if the queue is empty.

        Raises:
            PolicyError: The policy returned an invalid proposal, or raised an exception other than
                `Finished`, `RunInterruptedError` or `InputError`, which propagate unchanged.
        """
        if not self._queue:
            try:
                if not self._is_started:
                    self._is_started = True
                    self.policy.reset(self._task, self._seed)
                self._queue.extend(_validate_proposal(self.policy.act(observation), self._task.dim))
            except Finished, PolicyError, RunInterruptedError, InputError:
                raise
            except Exception as error:
                raise PolicyError(
                    f"{type(error).__name__}: {error}{_format_error_location(error, self.policy)}",
                    timed_out=isinstance(error, TimeoutError),
                ) from error
        if not self._queue:
            raise PolicyError("The policy returned no point.")
        return self._queue.popleft()

    def get_counters(self) -> dict[str, int]:
        """Return the policy's event counts since its reset."""
        return getattr(self.policy, "counters", dict)()

    def __enter__(self) -> Proposer:
        return self

    def __exit__(self, *_: object) -> None:
        if close := getattr(self.policy, "close", None):
            close()


def _validate_proposal(proposal: Any, dim: int) -> list[Array]:
    """Convert the return value of `act` to a list of validated points of shape (dim,)."""
    requirement = f"act must return one point ({dim},) or several (n, {dim})"
    if proposal is None or isinstance(proposal, dict):
        raise PolicyError(f"{requirement}: got {'None' if proposal is None else 'a dict'}.")
    points = np.atleast_2d(np.array(proposal, dtype=float))
    if len(points) > 1 and points.shape[1:] != (dim,):
        raise PolicyError(f"{requirement}: got shape {points.shape}.")
    return [validate_point(point, dim) for point in points]


def _format_error_location(error: Exception, policy: Policy) -> str:
    """Format the innermost traceback frame in a user module that defines the policy's class or a base class.

    The directory is omitted, because the message is stored. Returns "" if there is no such frame.
    """
    user_modules = {
        cls.__module__ for cls in type(policy).__mro__ if not cls.__module__.startswith("bbo_env.")
    }
    locations = [
        f" ({Path(frame.f_code.co_filename).name}, line {line_number})"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") in user_modules
    ]
    return locations[-1] if locations else ""
