"""Construction of environments from the problem specs that `bbo bench -f` and study files accept."""

import copy
import inspect
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from bbo_env.env import BlackBoxEnv
from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.objectives.suites import STANDALONE_PROBLEMS, list_suite_names, select_built_in_problems
from bbo_env.plugins import find_plugins, load_object
from bbo_env.splits import SPLIT_ROWS, RowSelection, Split, apply_selection
from bbo_env.task import DEFAULT_BUDGET
lazy from bbo_env.family import make_declared_env
lazy from bbo_env.problem import Problem


def list_problem_names() -> list[str]:
    """Return the built-in and plugin problem names, and an example of each parameterised spec."""
    return [
        *STANDALONE_PROBLEMS,
        *find_plugins("problems"),
        *expand_problem_specs(["bbob:12", "production", "multiobjective"]),
        "coco:SUITE:FUNCTION",
        "table:SPEC.toml",
        "family.py:make",
    ]


def split_dimension(spec: str) -> tuple[str, int | None]:
    """Return `spec` without its `@DIM` suffix, and that dimension, or None if there is no suffix."""
    match = re.fullmatch(r"(.+)@([0-9]{1,9})", spec)
    return (match[1], int(match[2])) if match else (spec, None)


def is_built_in(spec: str) -> bool:
    """Return whether `spec` is built in, and so depends on no user file or code."""
    try:
        return bool(select_built_in_problems(split_dimension(spec)[0]))
    except InputError:
        return False


def has_free_dimension(spec: str) -> bool:
    """Return whether `make_problem`'s `dim` applies to the single problem `spec`, ignoring its `@DIM`."""
    factory, arguments = _resolve_spec(split_dimension(spec)[0])
    return _accepts_dimension(factory, arguments)


def expand_problem_specs(specs: Iterable[str]) -> list[str]:
    """Replace each suite, range and directory in `specs` by its problems, in order and without duplicates.

    A suite's `@DIM` is appended to each of its problems. Other specs are returned unchanged.
    """
    expanded: list[str] = []
    for spec in specs:
        name, dim = split_dimension(spec)
        members = list(select_built_in_problems(name)) or _list_table_specs(name) or [name]
        expanded += members if dim is None else [f"{member}@{dim}" for member in members]
    return list(dict.fromkeys(expanded))


def _list_table_specs(name: str) -> list[str]:
    """Return a `table:` spec for each table spec in the directory `name`; none if it is not a directory."""
    directory = name.removeprefix("table:")
    if name in find_plugins("problems") or not directory or not Path(directory).is_dir():
        return []
    paths = [path for path in sorted(Path(directory).glob("*.toml")) if _is_table_spec(path)]
    if not paths:
        raise InputError(f"Directory {directory!r} contains no table spec (a .toml file with a `table` key).")
    return [f"table:{path.as_posix()}" for path in paths]


def _is_table_spec(path: Path) -> bool:
    try:
        return "table" in tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError, ValueError:
        return True  # loading the spec reports the error, so that no table is skipped silently


def make_problem(
    spec: str,
    dim: int = 8,
    budget: int | None = None,
    split: Split | RowSelection | None = None,
    batch_size: int | None = None,
) -> BlackBoxEnv:
    """Build the unwrapped environment for the spec of a single problem.

    Args:
        spec: A built-in or plugin name, a Gymnasium id, `table:SPEC.toml` or `family.py:make`. The suffix
            `@DIM` overrides `dim`.
        dim: The dimension. It is ignored by problems whose dimension is fixed.
        budget: The number of evaluations in an episode. None selects the problem's own, or else 20.
        split: Selects the rows of every table in the environment, however `spec` constructs it.
        batch_size: The number of evaluations in a step. None selects the problem's own, or else 1.
    """
    selection = RowSelection(SPLIT_ROWS[split]) if isinstance(split, str) else split
    name, spec_dim = split_dimension(spec)
    factory, arguments = _resolve_spec(name)
    parameters = inspect.signature(factory).parameters
    if _accepts_dimension(factory, arguments):
        arguments["dim"] = dim if spec_dim is None else spec_dim
    elif spec_dim is not None:
        raise InputError(f"Problem {name!r} has a fixed dimension. Remove '@{spec_dim}'.")
    if budget is not None:
        arguments["budget"] = budget
    elif "budget" not in parameters or parameters["budget"].default is inspect.Parameter.empty:
        arguments.setdefault("budget", DEFAULT_BUDGET)
    if batch_size is not None and (batch_size != 1 or _accepts_argument(factory, "batch_size")):
        arguments["batch_size"] = batch_size
    try:
        with apply_selection(selection):
            env = factory(**arguments).unwrapped
    except TypeError as error:
        if "batch_size" in arguments and "'batch_size'" in str(error):
            raise InputError(f"Problem {spec!r} does not accept `batch_size`: got {batch_size}.") from error
        raise InputError(f"Problem {spec!r} cannot be built from its name alone: {error}.") from error
    if not isinstance(env, BlackBoxEnv):
        raise InputError(f"Problem {spec!r} is not a bbo_env.env.BlackBoxEnv.")
    if selection:
        env = copy.copy(env)  # a factory may return the same object for every split
        env.select_rows(selection)
    return env


def _accepts_dimension(factory: Any, arguments: Mapping[str, Any]) -> bool:
    return "dim" in inspect.signature(factory).parameters and "dim" not in arguments


def _accepts_argument(factory: Any, name: str) -> bool:
    parameters = inspect.signature(factory).parameters
    return name in parameters or any(item.kind is item.VAR_KEYWORD for item in parameters.values())


def _resolve_spec(spec: str) -> tuple[Any, dict[str, Any]]:
    """Return the environment factory for `spec`, and its keyword arguments."""
    if problems := select_built_in_problems(spec):
        if spec not in problems:
            raise InputError(
                f"{spec!r} is a suite. Give one of its problems, such as {next(iter(problems))!r}."
            )
        return _resolve_env_id(*problems[spec])
    if spec in gym.registry:
        return _resolve_env_id(spec, {})
    if spec in find_plugins("problems"):
        target = load_object(find_plugins("problems")[spec])
        is_factory = inspect.isclass(target) or (callable(target) and _accepts_argument(target, "budget"))
        return (target, {}) if is_factory else _resolve_declaration(spec, target)
    if spec.startswith("table:"):
        return _resolve_env_id("bbo/CandidateList-v0", {"spec": spec.removeprefix("table:")})
    if ".py:" in spec:
        return _resolve_declaration(spec, load_object(spec))
    raise make_unknown_name_error("problem", spec, [*list_suite_names(), *list_problem_names()])


def _resolve_declaration(spec: str, target: Any) -> tuple[Any, dict[str, Any]]:
    """Return the factory and arguments for `target`: problem keys, or a `make(seed)` function."""
    if not (callable(target) or isinstance(target, Mapping | Problem)):
        raise InputError(
            f"Problem {spec!r} must be a dict of problem keys or a `make(seed)` function: got {target!r:.80}."
        )
    return make_declared_env, {"declaration": target}


def _resolve_env_id(env_id: str, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    env_spec = gym.spec(env_id)
    entry_point = env_spec.entry_point
    factory = load_object(entry_point) if isinstance(entry_point, str) else entry_point
    return factory, {**env_spec.kwargs, **arguments}
