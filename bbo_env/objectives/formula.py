"""The base class of analytic families, whose instances can be drawn and evaluated in batches."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from bbo_env.env import BlackBoxEnv, Instance, Objective
from bbo_env.space import Array


class FormulaEnv(BlackBoxEnv):
    """A family whose instance is determined by a block of `block_size` uniform random numbers.

    A subclass sets `block_size` and implements `make_objective`. The minimum of every instance is 0.

    Instance n is the first block of the generator seeded with n. `reset()` takes that generator's next
    block, since seeding a generator costs more than all the steps of a batched episode.
    """

    block_size: int

    @abstractmethod
    def make_objective(self, block: Array) -> Objective:
        """Return the objective, over points (..., dim), for the uniform numbers `block` (..., block_size)."""

    def draw(self, seed: int) -> Instance:
        """Return the instance for the first block of a generator seeded with `seed`."""
        return self._draw_instance(np.random.default_rng(seed))

    def draw_batch(self, rngs: Sequence[np.random.Generator], seeds: Sequence[int | None]) -> Objective:
        """Draw one instance from each of `rngs`, and return an objective that maps (n, dim) to (n,)."""
        blocks = np.empty((len(rngs), self.block_size))
        for rng, block in zip(rngs, blocks, strict=True):
            rng.random(out=block)
        return self.make_objective(blocks)

    def _draw_on_reset(self, seed: int | None) -> Instance:
        return self._draw_instance(self.np_random)

    def _draw_instance(self, rng: np.random.Generator) -> Instance:
        objective = self.make_objective(rng.random(self.block_size))
        return Instance(lambda x: (x, float(objective(x)), ()), optimum=0.0)
