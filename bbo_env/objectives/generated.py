"""Generated families for practice, so that all BBOB functions can be held out."""

from collections.abc import Callable

import numpy as np

from bbo_env.env import BlackBoxEnv, Instance, make_cube_task
from bbo_env.errors import make_unknown_name_error
from bbo_env.objectives.quadratic import get_block_size, make_quadratic_parameters
from bbo_env.space import Array

# A function of the offset from the minimiser. Its value at offset 0 is 0.
Landscape = Callable[[Array], float]


def _make_ill_conditioned_landscape(matrix_root: Array, rng: np.random.Generator) -> Landscape:
    """Return a rotated quadratic whose curvatures span up to five orders of magnitude."""
    axis_scales = 10 ** rng.uniform(0, 2.5, len(matrix_root))
    return lambda offset: float(np.sum((axis_scales * (matrix_root @ offset)) ** 2))


def _make_rugged_landscape(matrix_root: Array, rng: np.random.Generator) -> Landscape:
    """Return a rotated quadratic plus cosine terms of random direction and frequency."""
    dim = len(matrix_root)
    frequencies = rng.normal(size=(2 * dim, dim)) * rng.uniform(2, 8, (2 * dim, 1)) / np.sqrt(dim)
    amplitude = rng.uniform(3, 12)
    return lambda offset: float(
        np.sum((matrix_root @ offset) ** 2) + amplitude * np.sum(1 - np.cos(frequencies @ offset))
    )


def _make_funnel_landscape(matrix_root: Array, rng: np.random.Generator) -> Landscape:
    """Return the logarithm of a quadratic, whose gradient vanishes far from the minimiser."""
    width = rng.uniform(1, 6) * len(matrix_root)
    return lambda offset: float(np.log1p(np.sum((matrix_root @ offset) ** 2) / width))


KINDS = {
    "ill-conditioned": _make_ill_conditioned_landscape,
    "rugged": _make_rugged_landscape,
    "funnel": _make_funnel_landscape,
}


class GeneratedEnv(BlackBoxEnv):
    """A generated family from `KINDS`, with its minimiser uniform in [-4, 4]^D."""

    def __init__(
        self, kind: str = "rugged", dim: int = 8, budget: int | None = None, batch_size: int | None = None
    ) -> None:
        if kind not in KINDS:
            raise make_unknown_name_error("kind", kind, KINDS)
        super().__init__(make_cube_task(dim, budget, batch_size))
        self.kind = kind

    def draw(self, seed: int) -> Instance:
        """Return instance `seed`. The random streams of different kinds are independent."""
        rng = np.random.default_rng([seed, *self.kind.encode()])
        centre, matrix_root = make_quadratic_parameters(
            rng.random(get_block_size(self.task.dim)), self.task.dim
        )
        landscape = KINDS[self.kind](matrix_root, rng)
        return Instance(lambda x: (x, landscape(x - centre), ()), optimum=0.0)
