"""A cache of the most recently fitted surrogate."""

import numpy as np

from bbo_env.history import History
from bbo_env.policies.surrogate.config import SurrogateConfig
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.task import Task

_RNG_STREAM = 0xF1  # separates the surrogate's random numbers from the policy's


def compute_history_key(history: History) -> tuple[bytes, ...]:
    """Return a cache key that is equal for histories with identical arrays."""
    columns = (getattr(history, name) for name in History.__dataclass_fields__)
    return tuple(column.tobytes() if isinstance(column, np.ndarray) else b"" for column in columns)


class SurrogateCache:
    """Reuses one surrogate while the history is unchanged, as it is throughout a batch.

    A fit is a function of the seed and the history, so caching changes no proposal.
    """

    def __init__(self, task: Task, seed: int, config: SurrogateConfig) -> None:
        self._task = task
        self._seed = seed
        self._config = config
        self._key: object = None

    def get_or_fit(self, history: History, *, explore_globally: bool = False) -> Surrogate:
        """Return the surrogate of `history`. `explore_globally` selects non-smooth priors for the goals."""
        key = (compute_history_key(history), explore_globally)
        if key != self._key:
            rng = np.random.default_rng([self._seed, len(history), _RNG_STREAM])
            self._surrogate = Surrogate(
                self._task, history, rng, explore_globally=explore_globally, config=self._config
            )
            self._key = key
        return self._surrogate
