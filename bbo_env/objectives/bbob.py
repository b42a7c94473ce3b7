"""The 24 noiseless BBOB functions, from `ioh`."""

import copyreg
from collections.abc import Sequence
from typing import Any

import ioh
import numpy as np

from bbo_env.env import BlackBoxEnv, Instance, Objective, choose_instance_number, make_cube_task
from bbo_env.errors import InputError

# Larger ids overflow inside BBOB's generator and repeat. A multiple of 4 keeps the splits disjoint.
IOH_INSTANCES = 200_000


def to_ioh_instance(seed: int) -> int:
    """Return the 1-based `ioh` instance id for the instance number `seed`."""
    return 1 + seed % IOH_INSTANCES


class BBOBEnv(BlackBoxEnv):
    """One BBOB function, with `ioh`'s values, offset included. Seed n is `ioh`'s instance n + 1."""

    def __init__(
        self, function: int = 1, dim: int = 8, budget: int | None = None, batch_size: int | None = None
    ) -> None:
        if function not in range(1, 25):
            raise InputError(f"`function` must be a BBOB function number from 1 to 24: got {function!r}.")
        if dim < 2:
            raise InputError(f"BBOB requires 2 or more dimensions: got dim={dim}.")
        super().__init__(make_cube_task(dim, budget, batch_size))
        self.function = function

    def draw(self, seed: int) -> Instance:
        """Return the `ioh` problem for `seed`, with its known optimum."""
        problem = self._make_problem(seed)
        return Instance(lambda x: (x, problem(x), ()), optimum=problem.optimum.y)

    def draw_batch(self, rngs: Sequence[np.random.Generator], seeds: Sequence[int | None]) -> Objective:
        """Draw one instance for each seed, and return an objective that maps (n, dim) to (n,)."""
        numbers = [choose_instance_number(rng, seed) for rng, seed in zip(rngs, seeds, strict=True)]
        problems = [self._make_problem(number) for number in numbers]
        return lambda points: np.array([f(x) for f, x in zip(problems, points.tolist(), strict=True)])

    def _make_problem(self, seed: int) -> ioh.problem.BBOB:
        problem = _create_ioh_problem(self.function, to_ioh_instance(seed), self.task.dim)
        copyreg.pickle(type(problem), _reduce_ioh_problem)
        return problem


def _create_ioh_problem(function: int, instance: int, dim: int) -> ioh.problem.BBOB:
    return ioh.problem.BBOB.create(function, instance, dim)


def _reduce_ioh_problem(problem: ioh.problem.BBOB) -> tuple[Any, ...]:
    """Pickle an `ioh` problem, which has no pickle support, as its function, instance and dimension."""
    metadata = problem.meta_data
    return _create_ioh_problem, (metadata.problem_id, metadata.instance, metadata.n_variables)
