"""The specs of the built-in problems, and the suites that group them."""

from typing import Any

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.objectives.generated import KINDS
from bbo_env.objectives.ranges import parse_function_numbers
lazy from bbo_env.objectives.coco import COCO_FUNCTION_COUNTS, list_coco_functions
lazy from bbo_env.objectives.multiobjective import MULTIOBJECTIVE_PROBLEMS
lazy from bbo_env.objectives.production.registry import PRODUCTION_PROBLEMS

BBOB_FUNCTION_COUNT = 24
PAPER_SUITE = ("quadratic", "bbob:12", "bbob:15", "bbob:21", "rastrigin")

# A Gymnasium id and its keyword arguments.
type EnvArguments = tuple[str, dict[str, Any]]

STANDALONE_PROBLEMS: dict[str, EnvArguments] = {
    "quadratic": ("bbo/Quadratic-v0", {}),
    "rastrigin": ("bbo/Rastrigin-v0", {}),
    **{kind: ("bbo/Generated-v0", {"kind": kind}) for kind in KINDS},
}


def list_suite_names() -> list[str]:
    """Return the name of every built-in suite."""
    coco_suites = [f"coco:{suite}" for suite in COCO_FUNCTION_COUNTS]
    return ["paper", "bbob", "production", "multiobjective", *coco_suites]


def select_built_in_problems(spec: str) -> dict[str, EnvArguments]:
    """Return the environment of each built-in problem that `spec` selects, by the problem's own spec.

    Args:
        spec: A problem, a suite or a range, without `@DIM`.

    Returns:
        An empty dict if `spec` is not built in.

    Raises:
        InputError: `spec` starts with a suite's name, but selects no problem of it.
    """
    if spec in STANDALONE_PROBLEMS:
        return {spec: STANDALONE_PROBLEMS[spec]}
    match spec.split(":", 1):
        case ["paper"]:
            return {name: select_built_in_problems(name)[name] for name in PAPER_SUITE}
        case ["bbob", *selector]:
            numbers = _parse_bbob_numbers(*selector)
            return {f"bbob:{number}": ("bbo/BBOB-v0", {"function": number}) for number in numbers}
        case ["production", *name]:
            return _select_by_name("production", "bbo/Production-v0", list(PRODUCTION_PROBLEMS), *name)
        case ["multiobjective", *name]:
            valid_names = list(MULTIOBJECTIVE_PROBLEMS)
            return _select_by_name("multiobjective", "bbo/Multiobjective-v0", valid_names, *name)
        case ["coco", *selector]:
            return _select_coco_problems(*selector)
    return {}


def _parse_bbob_numbers(selector: str = f"1-{BBOB_FUNCTION_COUNT}") -> list[int]:
    """Return the function numbers in `selector`, such as `1-5,12`."""
    if numbers := parse_function_numbers(selector, BBOB_FUNCTION_COUNT):
        return numbers
    raise InputError(
        f"Unknown problem {f'bbob:{selector}'!r}. BBOB specs range from 'bbob:1' to "
        f"'bbob:{BBOB_FUNCTION_COUNT}'. Select several as 'bbob:1-5,12'."
    )


def _select_by_name(
    suite: str, env_id: str, valid_names: list[str], name: str | None = None
) -> dict[str, EnvArguments]:
    if name is not None and name not in valid_names:
        raise make_unknown_name_error(f"{suite} problem", name, valid_names)
    names = valid_names if name is None else [name]
    return {f"{suite}:{selected}": (env_id, {"name": selected}) for selected in names}


def _select_coco_problems(selector: str = "") -> dict[str, EnvArguments]:
    """Return the problems in `selector`, which is `SUITE` or `SUITE:FUNCTIONS`."""
    suite, colon, functions = selector.partition(":")
    if suite not in COCO_FUNCTION_COUNTS:
        raise make_unknown_name_error("COCO suite", suite, COCO_FUNCTION_COUNTS)
    numbers = list_coco_functions(suite, functions) if colon else range(1, COCO_FUNCTION_COUNTS[suite] + 1)
    return {
        f"coco:{suite}:{number}": ("bbo/COCO-v0", {"suite": suite, "function": number}) for number in numbers
    }
