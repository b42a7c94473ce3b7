"""SciPy's COBYLA: a trust-region method with linear models of the objective and the constraints."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import NonlinearConstraint, minimize

from bbo_env.policies.adapters.from_scipy import ScipyPolicy
from bbo_env.policies.adapters.solver import validate_step_size
from bbo_env.space import Array
from bbo_env.task import MAX_BUDGET

INITIAL_RADIUS = 0.2  # of the trust region, in the unit cube


def make_cobyla(radius: float = INITIAL_RADIUS) -> ScipyPolicy:
    """Create the `cobyla` policy, which models constraints instead of penalising violations."""
    return ScipyPolicy(_run_cobyla, constrained=True, radius=validate_step_size("radius", radius))


def _run_cobyla(
    fun: Callable[[Array], float],
    x0: Array,
    bounds: list[tuple[float, float]],
    radius: float,
    constraints: Sequence[NonlinearConstraint] = (),
) -> None:
    # COBYLA's initial simplex extends in the positive direction regardless of `bounds`, so each axis on
    # which `x0` is within `radius` of the upper bound is reflected.
    is_reflected = x0 > 1 - radius

    def reflect_point(x: Array) -> Array:
        return np.where(is_reflected, 1 - x, x)

    minimize(
        lambda x: fun(reflect_point(x)),
        reflect_point(x0),
        method="COBYLA",
        bounds=bounds,
        constraints=[
            {"type": "ineq", "fun": lambda x, slack=constraint.fun: slack(reflect_point(x))}
            for constraint in constraints
        ],
        options={"rhobeg": radius, "tol": 1e-7, "maxiter": MAX_BUDGET},
    )
