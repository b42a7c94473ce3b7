"""Calling a user's objective function, and validation of its return values."""

import inspect
import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.goals import Goal, OptimizationConfig
from bbo_env.schema import Percent
from bbo_env.task import Task

FALLBACK_GOAL_NAME = "objective"  # used if a constraint takes the default name, "value"


def bind_batch_index(fn: Callable[..., Any]) -> Callable[[Any, int], Any]:
    """Return a function of `(argument, batch_index)` that passes the index if `fn` has that parameter."""
    try:
        has_parameter = "batch_index" in inspect.signature(fn).parameters
    except TypeError, ValueError:  # a function of an extension module may have no signature
        has_parameter = False
    if has_parameter:
        return lambda argument, batch_index: fn(argument, batch_index=batch_index)
    return lambda argument, _: fn(argument)


def read_outcomes(result: Any, config: OptimizationConfig) -> list[float]:
    """Convert the return value of an objective function to one number for each of `config.outcome_names`.

    Args:
        result: `value`, `(value, {outcome: number})` or `{outcome: number}`.
        config: The goals and constraints.

    Returns:
        The outcomes. If any is not finite, the evaluation has failed and the first is NaN. If the first is
        not finite, `result` may omit the others.
    """
    names = config.outcome_names
    try:
        if isinstance(result, tuple):
            value, other_values = result
            values_by_name = {**other_values, names[0]: value}
        else:
            values_by_name = result if hasattr(result, "keys") else {names[0]: result}
        if not math.isfinite(value := _to_float(values_by_name[names[0]])):
            return [math.nan] * len(names)
        other_values = [_to_float(values_by_name[name]) for name in names[1:]]
    except KeyError, IndexError, TypeError, ValueError:
        if isinstance(result, tuple) and len(result) == 2 and result[0] != result[0]:  # the value is NaN
            return [math.nan] * len(names)
        raise _make_return_type_error(result, config) from None
    if all(map(math.isfinite, other_values)):
        return [value, *other_values]
    return [math.nan, *(other if math.isfinite(other) else math.nan for other in other_values)]


def _to_float(value: Any) -> float:
    return value if type(value) is float else float(value.item() if isinstance(value, np.ndarray) else value)


def _make_return_type_error(result: Any, config: OptimizationConfig) -> InputError:
    fields = [f"{name!r}: number" for name in config.outcome_names]
    if config.goals[0].outcome not in (Goal.outcome, FALLBACK_GOAL_NAME):
        expected = f"{{{', '.join(fields)}}}"
    else:
        expected = f"(value, {{{', '.join(fields[1:])}}})" if fields[1:] else "a number"
    message = f"The evaluator must return {expected}: got {result!r}."
    if isinstance(result, tuple | list | np.ndarray) and not any(hasattr(item, "keys") for item in result):
        message += (
            " Give a standard error as Optimizer.tell(setting, value, error=0.1), or pass noisy=True."
            ' For several goals, return a dict and name them: goals={"a": "min", "b": "max"}.'
        )
    return InputError(message)


def read_errors(error: Any, config: OptimizationConfig) -> list[float]:
    """Return a standard error for each of `config.outcome_names`, NaN where unknown.

    Args:
        error: `{outcome: standard error}`, or one number, which applies to the first goal.
        config: The goals and constraints.
    """
    names = config.outcome_names
    errors_by_name = dict(error) if hasattr(error, "keys") else {names[0]: error}
    for name, value in errors_by_name.items():
        if name not in names:
            raise make_unknown_name_error("outcome", str(name), names)
        if not isinstance(value, Real) or value < 0 or value == math.inf:
            raise InputError(f"A standard error must be a finite number, 0 or more: got {value!r}.")
    return [float(errors_by_name.get(name, math.nan)) for name in names]


def check_no_percentages(task: Task, outcomes: Iterable[str]) -> None:
    """Raise if one of `outcomes` is compared with a percentage: the function may return it as a fraction."""
    for name in outcomes:
        for number in task.optimization_config.get_thresholds(name):
            if number and isinstance(number, Percent):
                raise InputError(
                    f"{name!r} is compared with {number:g}%, but its scale is unknown. Write {number:g} "
                    f"if the function returns percentages, or {number / 100:g} if it returns fractions."
                )
