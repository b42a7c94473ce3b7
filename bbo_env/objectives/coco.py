"""COCO's constrained, mixed-integer, noisy and bi-objective suites, from `coco-experiment`."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
lazy import cocoex

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.family import FamilyEnv
from bbo_env.objectives.pareto_front import approximate_best_hypervolume
from bbo_env.objectives.ranges import parse_function_numbers
from bbo_env.space import Array

COCO_FUNCTION_COUNTS = {"bbob-constrained": 54, "bbob-mixint": 24, "bbob-noisy": 30, "bbob-biobj": 55}
FEW_CONSTRAINTS_SELECTOR = "few-constraints"
# Each objective of `bbob-constrained` has six functions. The first two have 1 and 3 constraints.
FEW_CONSTRAINTS_FUNCTIONS = tuple(function for function in range(1, 55) if function % 6 in (1, 2))
# Ids above about 214,000 overflow inside COCO's generator, and a `bbob-biobj` instance uses two ids.
# A multiple of 4 keeps the splits disjoint.
COCO_INSTANCE_COUNT = 100_000

_DIMENSIONS = (2, 3, 5, 10, 20, 40)
_MIXINT_DIMENSIONS = (5, 10, 20, 40, 80, 160)
_BIOBJ_COMPONENTS = tuple(combinations_with_replacement((1, 2, 6, 8, 13, 14, 15, 17, 20, 21), 2))
_CAUCHY_OFFSET = 1000.0
_NOISE_THRESHOLD = 1e-8  # COCO adds no noise to a value that is closer than this to the optimum
_REFERENCE_SAMPLE_SIZE = 32


def list_coco_functions(suite: str, selector: str | None = None) -> list[int]:
    """Return the 1-based function numbers that `selector` names, without duplicates.

    Args:
        suite: A key of `COCO_FUNCTION_COUNTS`.
        selector: Numbers and inclusive ranges, such as "1-6,10", or "few-constraints" for the functions of
            `bbob-constrained` with one or three constraints. None or "" selects all functions.

    >>> list_coco_functions("bbob-mixint", "1-3,10")
    [1, 2, 3, 10]
    """
    if suite not in COCO_FUNCTION_COUNTS:
        raise make_unknown_name_error("COCO suite", str(suite), COCO_FUNCTION_COUNTS)
    function_count = COCO_FUNCTION_COUNTS[suite]
    if suite == "bbob-constrained" and selector == FEW_CONSTRAINTS_SELECTOR:
        return list(FEW_CONSTRAINTS_FUNCTIONS)
    if functions := parse_function_numbers(selector or f"1-{function_count}", function_count):
        return functions
    alternative = f", or {FEW_CONSTRAINTS_SELECTOR}" if suite == "bbob-constrained" else ""
    raise InputError(
        f"The functions of {suite} are 1 to {function_count}. Give numbers and ranges, such as "
        f"1-6,10{alternative}: got {selector!r}."
    )


def to_coco_instance(seed: int) -> int:
    """Return the 1-based COCO instance id for the instance number `seed`."""
    return 1 + seed % COCO_INSTANCE_COUNT


class COCOEnv(FamilyEnv):
    """One function of a COCO suite. Seed n is COCO's instance n + 1, modulo `COCO_INSTANCE_COUNT`.

    Args:
        suite: A key of `COCO_FUNCTION_COUNTS`.
        function: The 1-based index in the suite. In `bbob-noisy`, 1 to 30 are COCO's f101 to f130.
        dim: 2, 3, 5, 10, 20 or 40; in `bbob-mixint`, 5, 10, 20, 40, 80 or 160.
        budget: The number of evaluations in an episode; 20 if None.
        batch_size: The number of evaluations in a step; 1 if None.
    """

    def __init__(
        self,
        suite: str = "bbob-constrained",
        function: int = 1,
        dim: int = 5,
        budget: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        functions = list_coco_functions(suite)
        if function not in functions:
            raise InputError(f"`function` must be from 1 to {len(functions)} in {suite}: got {function!r}.")
        dimensions = _MIXINT_DIMENSIONS if suite == "bbob-mixint" else _DIMENSIONS
        if dim not in dimensions:
            raise InputError(
                f"The dimension of {suite} must be one of {', '.join(map(str, dimensions))}: got {dim!r}. "
                f"Pass --dim 5 or dim=5, or write coco:{suite}@5."
            )
        if find_spec("cocoex") is None:
            raise InputError(
                "A COCO suite needs coco-experiment, from the extra `coco`: pip install 'bbo-env[coco]'."
            )
        self.suite, self.function = suite, function
        self.checks_optimum = suite != "bbob-biobj"
        self.normalizes_regret = suite == "bbob-constrained"
        super().__init__(partial(_DECLARATION_BUILDERS[suite], int(function), int(dim)), budget, batch_size)


@lru_cache(maxsize=1024)
def _load_problem(suite_name: str, function: int, dim: int, instance: int) -> Any:
    """Return a `cocoex.Problem`. It cannot be pickled, so closures hold these arguments instead."""
    suite = cocoex.Suite(suite_name, f"instances:{instance}", f"dimensions:{dim} function_indices:{function}")
    return suite[0]  # the problem keeps a reference to its suite


@lru_cache(maxsize=1024)
def _load_bbob_problem(function: int, dim: int, instance: int) -> Any:
    """Return a `cocoex.BareProblem`, which also has the minimiser."""
    return cocoex.BareProblem("bbob", function, dim, instance)


def _make_box(dim: int) -> list[tuple[float, float]]:
    return [(-5.0, 5.0)] * dim


def _make_constrained_declaration(function: int, dim: int, seed: int) -> dict[str, Any]:
    load_problem = partial(_load_problem, "bbob-constrained", function, dim, to_coco_instance(seed))
    problem = load_problem()
    names = [f"g{index + 1}" for index in range(problem.number_of_constraints)]

    def evaluate_point(x: Array) -> tuple[float, dict[str, float]]:
        problem = load_problem()
        return problem(x), dict(zip(names, problem.constraint(x).tolist(), strict=True))

    return {
        "fn": evaluate_point,
        "bounds": _make_box(dim),
        "constraints": [f"{name} <= 0" for name in names],
        "baseline": problem.initial_solution.tolist(),
        "optimum": problem._best_value,
    }


def _make_mixint_declaration(function: int, dim: int, seed: int) -> dict[str, Any]:
    load_problem = partial(_load_problem, "bbob-mixint", function, dim, to_coco_instance(seed))
    problem = load_problem()
    bounds = {}
    for index, (low, high) in enumerate(zip(problem.lower_bounds, problem.upper_bounds, strict=True)):
        is_integer = index < problem.number_of_integer_variables
        factor = {"low": int(low), "high": int(high)}
        bounds[f"x{index + 1}"] = {**factor, "step": 1} if is_integer else factor
    return {
        "fn": lambda setting: load_problem()(list(setting.values())),
        "bounds": bounds,
        "optimum": problem._best_value,
    }


def _make_noisy_declaration(function: int, dim: int, seed: int) -> dict[str, Any]:
    """Declare a `bbob-noisy` function with seeded noise; COCO's own noise uses a process-wide generator.

    Each base function has three consecutive functions, with Gaussian, uniform and Cauchy noise.
    """
    noise_model = (function - 1) % 3
    severity = 0.01 if function <= 6 else 1.0
    cauchy_function = function + 2 - noise_model
    load_problem = partial(_load_problem, "bbob-noisy", cauchy_function, dim, to_coco_instance(seed))
    optimum = load_problem()._best_value
    rng = np.random.default_rng([seed, function])

    def evaluate_true_value(x: Array) -> float:
        # Cauchy noise is a constant offset, plus an outlier with probability 0.2 or less. Outliers are
        # continuous, so a value that occurs three times in succession has only the offset.
        problem = load_problem()
        while not (value := problem(x)) == problem(x) == problem(x):
            pass
        return max(value - severity * _CAUCHY_OFFSET - 1.01 * _NOISE_THRESHOLD, optimum)

    def evaluate_noisy_value(x: Array) -> float:
        return optimum + _add_noise(evaluate_true_value(x) - optimum, noise_model, severity, dim, rng)

    return {
        "fn": evaluate_noisy_value,
        "true_fn": evaluate_true_value,
        "noisy": True,
        "bounds": _make_box(dim),
        "optimum": optimum,
    }


def _add_noise(gap: float, noise_model: int, severity: float, dim: int, rng: np.random.Generator) -> float:
    """Apply a noise model of Hansen et al. (2009, INRIA RR-6869) to `gap`, the value minus the optimum.

    Args:
        gap: The noise-free value minus the optimum.
        noise_model: 0 for Gaussian, 1 for uniform and 2 for Cauchy noise.
        severity: 0.01 for moderate noise, or 1 for severe noise.
        dim: The dimension, on which uniform noise depends.
        rng: Advances by the same number of draws in every call.
    """
    (normal, second_normal), (uniform, second_uniform) = rng.standard_normal(2), rng.random(2)
    if gap < _NOISE_THRESHOLD:
        return gap
    if noise_model == 0:
        return gap * math.exp(severity * normal)
    if noise_model == 1:
        return (
            gap * uniform**severity * max(1.0, (1e9 / gap) ** (severity * (0.49 + 1 / dim) * second_uniform))
        )
    outlier = normal / abs(second_normal) if uniform < (0.2 if severity == 1 else 0.05) else 0.0
    return gap + severity * max(0.0, _CAUCHY_OFFSET + outlier)


def _make_biobj_declaration(function: int, dim: int, seed: int) -> dict[str, Any]:
    """Declare a `bbob-biobj` function from its two BBOB functions, with COCO's rule for new instances.

    The suite itself prints a warning for each instance above 15, and does not expose the two minimisers.
    """
    first_function, second_function = _BIOBJ_COMPONENTS[function - 1]
    first_instance = 2 * to_coco_instance(seed) + 1
    second_instance = first_instance + 1

    def load_problems() -> tuple[Any, Any]:
        first = _load_bbob_problem(first_function, dim, first_instance)
        return first, _load_bbob_problem(second_function, dim, second_instance)

    def evaluate_goals(x: Array) -> tuple[float, float]:
        first, second = load_problems()
        return first(x), second(x)

    while True:  # COCO rejects a pair whose minimisers, or whose ideal and nadir points, nearly coincide
        minimizers = np.array([problem.best_parameter() for problem in load_problems()])
        extremes = np.array([evaluate_goals(x) for x in minimizers])
        if math.dist(*minimizers) >= 1e-4 and math.dist(*extremes) >= 0.1:
            break
        second_instance += 1

    # Few points dominate the nadir point: on a small budget, its hypervolume would usually be 0.
    sample = np.random.default_rng(0).uniform(-5, 5, (_REFERENCE_SAMPLE_SIZE, dim))
    median = np.median([evaluate_goals(x) for x in sample], axis=0)
    reference_point = np.maximum(median, extremes.max(axis=0))
    return {
        "fn": lambda x: dict(zip(("f1", "f2"), evaluate_goals(x), strict=True)),
        "bounds": _make_box(dim),
        "goals": {"f1": "min", "f2": "min"},
        "reference_point": dict(zip(("f1", "f2"), reference_point.tolist(), strict=True)),
        "optimum": partial(
            approximate_best_hypervolume, evaluate_goals, minimizers, reference_point, (-5, 5)
        ),
    }


_DECLARATION_BUILDERS: dict[str, Callable[[int, int, int], dict[str, Any]]] = {
    "bbob-constrained": _make_constrained_declaration,
    "bbob-mixint": _make_mixint_declaration,
    "bbob-noisy": _make_noisy_declaration,
    "bbob-biobj": _make_biobj_declaration,
}
