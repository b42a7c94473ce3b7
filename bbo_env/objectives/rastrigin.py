"""Rastrigin without rotation. A language model may recognise it, so reports list it separately."""

import numpy as np

from bbo_env.env import Objective, make_cube_task
from bbo_env.objectives.formula import FormulaEnv
from bbo_env.space import Array


def evaluate_rastrigin(z: Array) -> Array:
    """Return the Rastrigin function at points `z` (..., dim). Its minimum is 0, at the origin."""
    return (z * z + 10 * (1 - np.cos(2 * np.pi * z))).sum(axis=-1)


class RastriginEnv(FormulaEnv):
    """Rastrigin with its minimum shifted uniformly within [-4, 4]^D."""

    def __init__(self, dim: int = 8, budget: int | None = None, batch_size: int | None = None) -> None:
        super().__init__(make_cube_task(dim, budget, batch_size))
        self.block_size = dim

    def make_objective(self, block: Array) -> Objective:
        """Return the Rastrigin function with the shift that `block` determines."""
        shift = 8 * block - 4
        return lambda x: evaluate_rastrigin(x - shift)
