"""The control policies `random` and `centre`, and helper functions that other policies share."""

import numpy as np

from bbo_env.history import History
from bbo_env.policies.base import Policy
from bbo_env.space import Array
from bbo_env.task import Observation, Task


class RandomSearch(Policy):
    """Samples points uniformly from the search space."""

    stateless = True

    def act(self, observation: Observation) -> Array:
        return self.task.space.sample(self.step_rng(observation))


class Centre(RandomSearch):
    """Evaluates the centre of the search space first, then continues as random search."""

    def act(self, observation: Observation) -> Array:
        if observation["count"] == 0:
            return (self.task.lower + self.task.upper) / 2
        return super().act(observation)


def sample_unseen_point(task: Task, history: History, rng: np.random.Generator) -> Array:
    """Sample a point that is neither in `history` nor pending.

    Returns:
        A point, shape (dim,). It is the centre if there are no evaluated or pending points, and a duplicate
        only if all of 100 uniform samples are duplicates.
    """
    seen_points = np.vstack([history.x, task.pending_points])
    if not len(seen_points):
        return task.space.snap((task.lower + task.upper) / 2)
    samples = task.space.sample(rng, 100)
    return next((point for point in samples if not task.space.is_duplicate(seen_points, point)), samples[0])


def has_prefix(history: History, prefix: History) -> bool:
    """Return whether the first rows of `history` have the points and objective values of `prefix`."""
    head = history[: len(prefix)]
    return np.array_equal(head.x, prefix.x) and np.array_equal(head.y, prefix.y, equal_nan=True)
