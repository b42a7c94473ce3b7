"""A Nevergrad optimiser as a policy."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from bbo_env.errors import make_unknown_name_error
from bbo_env.history import History
from bbo_env.policies.adapters.population import BatchGenerator, PopulationPolicy
from bbo_env.policies.adapters.solver import SolverContext, validate_step_size
from bbo_env.policies.extras import require_extra
from bbo_env.space import Array
from bbo_env.task import Observation, Task

INITIAL_SIGMA = 0.2  # as a fraction of each factor's range


class NevergradPolicy(PopulationPolicy):
    """A Nevergrad optimiser as a policy.

    `optimizer` is a name in Nevergrad's registry, or a callable `(parametrization, budget)`. In batches
    it also gets `num_workers`, the batch size. `sigma` is the initial step, as a fraction of each range.

    >>> policy = NevergradPolicy("TwoPointsDE")
    """

    def __init__(self, optimizer: str | Callable[..., Any], sigma: float = INITIAL_SIGMA) -> None:
        self._sigma = validate_step_size("sigma", sigma)
        require_extra("nevergrad", "rivals", str(optimizer).lower())
        from nevergrad.optimization import metamodel, registry

        # Nevergrad 1.0.12's meta-model calls float() on arrays of one element, which numpy 2.4 rejects.
        vars(metamodel)["float"] = lambda value: float(np.asarray(value).item())
        if isinstance(optimizer, str) and optimizer not in registry:
            raise make_unknown_name_error("Nevergrad optimiser", optimizer, sorted(registry))
        self._optimizer_factory = registry[optimizer] if isinstance(optimizer, str) else optimizer

    def reset(self, task: Task, seed: int) -> None:
        super().reset(task, seed)
        self._global_state = np.random.RandomState(seed % 2**32).get_state()

    def act(self, observation: Observation) -> Array:
        # Nevergrad draws from numpy's global generator even when seeded, so its state is swapped.
        caller_state = np.random.get_state()
        np.random.set_state(self._global_state)
        try:
            return super().act(observation)
        finally:
            self._global_state = np.random.get_state()
            np.random.set_state(caller_state)

    def solve(self, context: SolverContext) -> None:
        optimizer = self._create_optimizer(context.start, context.rng, context.earlier)
        for _ in range(self.task.budget + len(context.earlier)):
            candidate = optimizer.ask()
            result = context.evaluate(candidate.value)
            optimizer.tell(candidate, float(result.y[0]))
            if self.task.projected:
                _tell_external_results(optimizer, result)

    def generate_batches(
        self, start: Array, rng: np.random.Generator, earlier: History | None
    ) -> BatchGenerator:
        batch_size = self.task.batch_size
        np.random.seed(rng.integers(2**32))
        optimizer = self._create_optimizer(start, rng, earlier, num_workers=batch_size)
        while True:
            candidates = [optimizer.ask() for _ in range(batch_size)]
            values = yield np.array([candidate.value for candidate in candidates])
            np.random.seed(rng.integers(2**32))  # `reset` has replaced the state since the last batch
            for candidate, value in zip(candidates, values[-batch_size:].tolist(), strict=True):
                optimizer.tell(candidate, value)

    def _create_optimizer(
        self, start: Array, rng: np.random.Generator, earlier: History | None, **options: int
    ) -> Any:
        import nevergrad as ng

        # Nevergrad passes these settings to scipy itself, so a user cannot act on the warning.
        warnings.filterwarnings("ignore", "COBYLA: Invalid (RHOEND|MAXFUN)")
        parametrization = ng.p.Array(init=start)
        parametrization.random_state = np.random.RandomState(rng.integers(2**32))
        parametrization.set_mutation(sigma=self._sigma).set_bounds(0, 1)
        # Known points cost no evaluation, so they are added to the budget.
        optimizer = self._optimizer_factory(parametrization, self.task.budget + len(earlier or ()), **options)
        if earlier:
            _tell_external_results(optimizer, earlier)
        return optimizer


def _tell_external_results(optimizer: Any, rows: History) -> None:
    """Tell `optimizer` results that it did not ask for, if it supports that."""
    from nevergrad.common.errors import TellNotAskedNotSupportedError

    for x, y in zip(rows.x, rows.y.tolist(), strict=True):
        with suppress(TellNotAskedNotSupportedError):
            optimizer.tell(optimizer.parametrization.spawn_child(new_value=x), y)
