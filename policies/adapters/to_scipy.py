"""Any policy as a `method=` for `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.policies.adapters.constraints import clip_infinite_constraints
from bbo_env.policies.ask_tell.optimizer import Optimizer
from bbo_env.policies.base import Finished, Policy
from bbo_env.space import Array
from bbo_env.task import MAX_BUDGET
lazy from bbo_env.policies.providers.base import Provider

_IGNORED_OPTIONS = ("jac", "hess", "hessp", "tol", "disp")


def scipy_method(
    policy: str | Policy = "default", *, model: str | Provider | None = None
) -> Callable[..., OptimizeResult]:
    """Return a `method` for `scipy.optimize.minimize` that runs `policy`.

    `x0` is evaluated first. Finite bounds are required; the options are `maxfev` (20) and `seed` (0).

    An iteration is one evaluation, so `maxiter` means the same as `maxfev`.

    >>> from scipy.optimize import minimize
    >>> minimize(sum, [0.5], bounds=[(0, 1)], method=scipy_method("random"), options={"maxfev": 5}).nfev
    5
    """

    def run_policy(
        fun: Callable[..., Any],
        x0: Array,
        args: tuple[Any, ...] = (),
        bounds: Any = None,
        constraints: Any = (),
        callback: Callable[..., Any] | None = None,
        maxfev: int | None = None,
        maxiter: int | None = None,
        seed: int = 0,
        **other_options: Any,
    ) -> OptimizeResult:
        for option in other_options.keys() - set(_IGNORED_OPTIONS):
            raise make_unknown_name_error("option", option, ("maxfev", "maxiter", "seed"))
        box = _parse_bounds(bounds, len(x0))
        constraint_list = (
            constraints if isinstance(constraints, list | tuple) else [constraints] if constraints else []
        )
        x = np.clip(x0, *box.T)
        slack_rows = np.array([_compute_slacks(constraint_list, x)], dtype=float)
        names = [f"constraint {index + 1}" for index in range(slack_rows.shape[1])]
        constraint_texts = [f"{name} >= 0" for name in names]
        budget = min(
            (min(maximum, MAX_BUDGET) for maximum in (maxfev, maxiter) if maximum is not None), default=20
        )
        optimizer = Optimizer(box.tolist(), budget, policy, seed, constraints=constraint_texts, model=model)
        with optimizer, suppress(Finished):
            while True:
                value = np.asarray(fun(x.copy(), *args)).item()
                slacks = clip_infinite_constraints(slack_rows)[-1]
                optimizer.tell(x, (value, dict(zip(names, slacks, strict=True))))
                if callback and _invoke_callback(callback, optimizer.result()):
                    break
                x = optimizer.ask()
                slack_rows = np.vstack([slack_rows, _compute_slacks(constraint_list, x)])
        result = optimizer.result()
        result.update(nit=result.nfev, status=int(not result.success))
        return result

    return run_policy


def _parse_bounds(bounds: Any, dim: int) -> Array:
    pairs = np.column_stack([bounds.lb, bounds.ub]) if isinstance(bounds, Bounds) else bounds
    box = np.array(pairs, dtype=float)  # None becomes NaN
    if box.shape not in ((dim, 2), (1, 2)) or not np.isfinite(box).all():
        raise InputError(f"`bounds` must give finite bounds for each of the {dim} variables, got {bounds!r}.")
    return np.broadcast_to(box, (dim, 2))


def _compute_slacks(constraints: Any, x: Array) -> list[float]:
    """Return the slack at `x` of each finite bound of `constraints`; 0 or more is feasible."""
    slacks: list[float] = []
    for constraint in constraints:
        if isinstance(constraint, dict):
            value = constraint["fun"](x, *constraint.get("args", ()))
            low, high = 0, 0 if constraint["type"].lower() == "eq" else np.inf
        else:
            value = constraint.A @ x if isinstance(constraint, LinearConstraint) else constraint.fun(x)
            low, high = constraint.lb, constraint.ub
        value, lows, highs = np.broadcast_arrays(np.atleast_1d(value), low, high)
        if (lows == highs).any():
            raise InputError(
                f"Equality constraints are not supported, got lb={low} and ub={high} in `constraints`. "
                "Use an interval, or eliminate a variable."
            )
        has_low, has_high = np.isfinite(lows), np.isfinite(highs)
        slacks += [*(value[has_low] - lows[has_low]), *(highs[has_high] - value[has_high])]
    return slacks


def _invoke_callback(callback: Callable[..., Any], result: OptimizeResult) -> bool:
    """Call `callback` in either SciPy style if `result` is feasible. Return whether it requests a stop."""
    try:
        if result.success and set(inspect.signature(callback).parameters) == {"intermediate_result"}:
            callback(intermediate_result=result)
        elif result.success:
            callback(result.x)
    except StopIteration:
        return True
    return False
