"""Py-BOBYQA: a trust-region method with a quadratic interpolation model."""

from collections.abc import Callable

import numpy as np

from bbo_env.policies.adapters.from_scipy import ScipyPolicy
from bbo_env.policies.adapters.solver import validate_step_size
from bbo_env.policies.extras import require_extra
from bbo_env.space import Array
from bbo_env.task import MAX_BUDGET

INITIAL_RADIUS = 0.2  # of the trust region, in the unit cube


def make_bobyqa(radius: float = INITIAL_RADIUS) -> ScipyPolicy:
    """Create the `bobyqa` policy, which requires the extra `rivals`."""
    require_extra("pybobyqa", "rivals", "bobyqa")
    return ScipyPolicy(_run_bobyqa, radius=validate_step_size("radius", radius))


def _run_bobyqa(fun: Callable[[Array], float], x0: Array, radius: float) -> None:
    import pybobyqa

    dim = len(x0)
    # The default of 2 * dim + 1 interpolation points would spend most of a small budget on the first model.
    pybobyqa.solve(
        fun,
        x0,
        bounds=(np.zeros(dim), np.ones(dim)),
        npt=dim + 2,
        rhobeg=radius,
        maxfun=MAX_BUDGET,
        do_logging=False,
    )
