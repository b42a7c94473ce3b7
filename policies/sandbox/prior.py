"""Scoring points with a user's `prior(setting)`. A prior given as source code runs only in the sandbox."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.policies.sandbox.interpreter import MAX_SOURCE_CHARACTERS, CodeError, Interpreter, ReturnValue
from bbo_env.space import Array, Space
from bbo_env.task import Prior


def make_prior_scorer(prior: Prior, space: Space) -> Callable[[Array], Array]:
    """Wrap `prior` as a function of points in the box coordinates of `space`.

    Args:
        prior: A callable, or source code that defines `prior(setting)`. Higher scores are better.
        space: The search space, which decodes each point to a setting.

    Returns:
        A function from points, shape (n, dim), to scores, shape (n,). It raises `InputError` if the prior
        raises, times out or returns anything but a finite number.
    """

    def score_points(points: Array) -> Array:
        settings = [space.to_argument(point) for point in points]
        if isinstance(prior, str):
            scores = _evaluate_source_prior(prior, settings)
        else:
            scores = _evaluate_callable_prior(prior, settings)
        for setting, score in zip(settings, scores, strict=True):
            if not (isinstance(score, int | float | np.number | np.bool_) and -math.inf < score < 1e308):
                actual = repr(score)[:80] if isinstance(score, float | str | None) else type(score).__name__
                raise InputError(f"The prior must return a finite number: for {setting} it gave {actual}.")
        return np.array(scores, dtype=float)

    return score_points


def _evaluate_callable_prior(prior: Callable[[Any], Any], settings: list[Any]) -> list[Any]:
    if not callable(prior):
        raise InputError(f"A prior is a function of a setting, higher for better: got {prior!r}.")
    try:
        return list(map(prior, settings))
    except Exception as error:
        raise InputError(f"The prior failed: {type(error).__name__}: {error}") from error


def _evaluate_source_prior(source: str, settings: list[Any]) -> list[Any]:
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise InputError(f"The prior is longer than the limit of {MAX_SOURCE_CHARACTERS:,} characters.")
    inputs = [setting if isinstance(setting, dict) else setting.tolist() for setting in settings]
    with closing(Interpreter(seed=0)) as interpreter:
        try:
            state = interpreter.start(f"{source}\n\n[prior(_one) for _one in _settings]", _settings=inputs)
        except CodeError as error:
            raise InputError(f"The prior, `def prior(setting)`, failed: {error}") from None
    scores = state.value if isinstance(state, ReturnValue) else None
    if not (isinstance(scores, list) and len(scores) == len(inputs)):
        raise InputError("The prior must define `def prior(setting)`, and change nothing else.")
    return scores
