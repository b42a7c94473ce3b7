"""CMA-ES, through the ask-and-tell interface of the `cma` package."""

import math

import cma
import numpy as np

from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.policies.adapters.population import BatchGenerator, PopulationPolicy
from bbo_env.policies.adapters.solver import SolverContext, validate_step_size
from bbo_env.space import Array

INITIAL_SIGMA = 0.15  # step size, in the unit cube
MIN_POPULATION_SIZE = 3


class CmaEsPolicy(PopulationPolicy):
    """CMA-ES, started at the centre or the best warm-start point.

    Args:
        sigma: The initial step size, as a fraction of each factor's range.
        popsize: The population size; by default the package's. It is rounded to a multiple of the batch size.
    """

    def __init__(self, sigma: float = INITIAL_SIGMA, popsize: int | None = None) -> None:
        if popsize is not None and (not isinstance(popsize, int) or popsize < MIN_POPULATION_SIZE):
            raise InputError(
                f"`popsize` must be an integer of at least {MIN_POPULATION_SIZE}, got {popsize!r}."
            )
        self._sigma, self._population_size = validate_step_size("sigma", sigma), popsize

    def solve(self, context: SolverContext) -> None:
        """Run generations until one of the package's termination criteria holds."""
        strategy = self._create_strategy(context.start, context.rng, self._population_size)
        while not strategy.stop():
            points = strategy.ask()
            results = [context.evaluate(point) for point in points]
            if self.task.projected:
                points = [result.x[0] for result in results]
            strategy.tell(points, [result.y[0] for result in results])

    def generate_batches(
        self, start: Array, rng: np.random.Generator, earlier: History | None
    ) -> BatchGenerator:
        """Yield each generation as a whole number of batches. Restart at a random point on termination."""
        batch_size = self.task.batch_size
        requested_size = self._population_size or int(4 + 3 * math.log(len(start)))
        batch_count = max(round(requested_size / batch_size), math.ceil(MIN_POPULATION_SIZE / batch_size))
        while True:
            strategy = self._create_strategy(start, rng, batch_count * batch_size)
            while not strategy.stop():
                points = strategy.ask()
                for batch in np.split(np.array(points), batch_count):
                    values = yield batch
                strategy.tell(points, values[-len(points) :].tolist())
            start = rng.random(len(start))

    def _create_strategy(
        self, start: Array, rng: np.random.Generator, population_size: int | None
    ) -> cma.CMAEvolutionStrategy:
        options = {
            "bounds": [0, 1],
            "seed": np.nan,  # any other value reseeds NumPy's global generator
            "randn": lambda *shape: rng.standard_normal(shape),
            "maxstd": np.inf,  # the default upper bound can raise an exception in one dimension
            "tolfun": 0,  # `tolfun` and `tolfunhist` are absolute, and the objective's scale is unknown
            "tolfunhist": 0,
            "verbose": -10,
        }
        if population_size:
            options["popsize"] = population_size
        return cma.CMAEvolutionStrategy(start, self._sigma, options)
