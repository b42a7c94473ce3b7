"""The practice family: shifted, rotated quadratics."""

import numpy as np

from bbo_env.env import Instance, Objective, make_cube_task
from bbo_env.objectives.formula import FormulaEnv
from bbo_env.space import Array

EIGENVALUE_RANGE = (0.3, 10.0)
MAX_SHIFT = 4.0
_MAX_PREFETCHED_NUMBERS = 5000


def get_block_size(dim: int) -> int:
    """Return the count of uniform numbers that determine one quadratic of dimension `dim`."""
    return 2 * dim + 2 * dim * dim


def make_quadratic_parameters(block: Array, dim: int) -> tuple[Array, Array]:
    """Convert the uniform numbers `block` (..., block_size) to the parameters of f(x) = |R (x - c)|^2.

    Returns:
        The centre c, shape (..., dim), and the matrix root R of A = R'R, shape (..., dim, dim).
    """
    centre = MAX_SHIFT * (2 * block[..., :dim] - 1)
    low, high = EIGENVALUE_RANGE
    eigenvalues = low * (high / low) ** block[..., dim : 2 * dim]
    pairs = block[..., 2 * dim :].reshape(*block.shape[:-1], 2, dim, dim)
    normal = np.sqrt(-2 * np.log(1 - pairs[..., 0, :, :])) * np.cos(2 * np.pi * pairs[..., 1, :, :])
    # Q is Haar up to the signs of its columns, which cancel in Q diag(eigenvalues) Q'.
    rotation = np.linalg.qr(normal).Q
    return centre, np.sqrt(eigenvalues)[..., None] * rotation.mT


def evaluate_quadratic(x: Array, centre: Array, root: Array) -> Array:
    """Return |root (x - centre)|^2, broadcasting over leading axes."""
    if x.ndim == 1 and root.ndim == 2:  # for one point, `dot` gives the same result twice as fast
        z = root.dot(x - centre)
        return z.dot(z)
    z = np.matvec(root, x - centre)
    return np.vecdot(z, z)


class QuadraticEnv(FormulaEnv):
    """(x - c)'A(x - c): c uniform in [-4, 4]^D, a Haar rotation, eigenvalues log-uniform in [0.3, 10]."""

    def __init__(self, dim: int = 8, budget: int | None = None, batch_size: int | None = None) -> None:
        super().__init__(make_cube_task(dim, budget, batch_size))
        self.block_size = get_block_size(dim)
        self._prefetch_rng: np.random.Generator | None = None
        self._prefetched: list[tuple[Array, Array]] = []

    def make_objective(self, block: Array) -> Objective:
        """Return the quadratic whose centre, eigenvalues and rotation `block` determines."""
        centre, root = make_quadratic_parameters(block, self.task.dim)
        return lambda x: evaluate_quadratic(x, centre, root)

    def _draw_on_reset(self, seed: int | None) -> Instance:
        """Convert consecutive blocks of one generator together, which amortises the overhead of `qr`."""
        if type(self) is not QuadraticEnv:  # a subclass may override `make_objective` or use `np_random`
            return super()._draw_on_reset(seed)
        rng = self.np_random
        is_new_rng = rng is not self._prefetch_rng
        if is_new_rng or not self._prefetched:
            count = 1 if is_new_rng else max(1, _MAX_PREFETCHED_NUMBERS // self.block_size)
            parameters = make_quadratic_parameters(rng.random((count, self.block_size)), self.task.dim)
            self._prefetch_rng, self._prefetched = rng, list(zip(*parameters, strict=True))[::-1]
        centre, root = self._prefetched.pop()
        return Instance(lambda x: (x, float(evaluate_quadratic(x, centre, root)), ()), optimum=0.0)
