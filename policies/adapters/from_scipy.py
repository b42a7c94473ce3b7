"""A minimiser in scipy's style as a policy."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from scipy.optimize import NonlinearConstraint

from bbo_env.history import History
from bbo_env.policies.adapters.solver import SolverContext, SolverPolicy
from bbo_env.space import Array


class ScipyPolicy(SolverPolicy):
    """Runs `minimizer(fun, x0=, bounds=, **options)` on the unit cube.

    It is given `x0`, `bounds` and `rng` if its signature names them. With `constrained=True` it also gets
    `constraints`; otherwise infeasible points are penalised.

    >>> import scipy.optimize
    >>> policy = ScipyPolicy(scipy.optimize.minimize, method="Powell")
    """

    def __init__(self, minimizer: Callable[..., Any], *, constrained: bool = False, **options: Any) -> None:
        self._minimizer, self.constrained, self._options = minimizer, constrained, options
        self._parameters = inspect.signature(minimizer).parameters

    def solve(self, context: SolverContext) -> None:
        # The objective and the constraints are separate calls, but a point must be evaluated once.
        @cache
        def evaluate_cached(*x: float) -> History:
            return context.evaluate(np.array(x))

        def compute_objective(x: Array) -> float:
            return float((evaluate_cached(*x) if self.constrained else context.evaluate(np.array(x))).y[0])

        available_arguments = {
            "x0": context.start,
            "bounds": [(0.0, 1.0)] * len(context.start),
            "rng": context.rng,
        }
        arguments: dict[str, Any] = {
            name: value for name, value in available_arguments.items() if name in self._parameters
        }
        if self.constrained and self.task.constraints:
            arguments["constraints"] = [
                NonlinearConstraint(lambda x: evaluate_cached(*x).slack[0], 0, np.inf)
            ]
        self._minimizer(compute_objective, **(arguments | self._options))
