"""A policy that runs a sandboxed program, `def optimize(f, dim, budget, lower, upper)`."""

import math
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeIs

import numpy as np

from bbo_env.env import validate_point
from bbo_env.policies.base import Finished, Policy, PolicyError
from bbo_env.policies.sandbox.interpreter import (
    MAX_SOURCE_CHARACTERS,
    CodeError,
    HostCall,
    Interpreter,
    ReturnValue,
    load_packaged_program,
)
from bbo_env.schema import read_text
from bbo_env.space import Array
from bbo_env.task import MAX_BUDGET, Observation, Task

_EVALUATE_POINT = "_host_evaluate"
_EVALUATE_BATCH = "_host_evaluate_batch"


def compute_max_host_calls(budget: int) -> int:
    """Return the number of host calls that a program may make in an episode of `budget` evaluations."""
    return 1000 + 100 * budget


class Program(Policy):
    """Runs `source` as a coroutine: `f(x)` and `evaluate_batch(points)` suspend it until the results arrive.

    The value of a failed evaluation is inf. The program is not resumed after the last evaluation.

    Attributes:
        host_functions: The names of the host functions that the sandboxed code may call.
        preludes: The names of the packaged programs that run before `source`.
    """

    host_functions: tuple[str, ...] = (
        _EVALUATE_POINT,
        _EVALUATE_BATCH,
        "_host_history",
        "_host_project",
        "_host_task",
    )
    preludes: tuple[str, ...] = ("prelude",)

    def __init__(self, source: str) -> None:
        self.source = source
        self._interpreter: Interpreter | None = None
        self._history_rows: list[dict[str, Any]] = []
        self._submitted_count: int | None = None  # the size of the suspended batch; None for a call of `f`

    def reset(self, task: Task, seed: int) -> None:
        super().reset(task, seed)
        self.close()

    def act(self, observation: Observation) -> Any:
        try:
            if self._interpreter is None:
                max_host_calls = compute_max_host_calls(self.task.budget)
                interpreter = self._interpreter = Interpreter(self.seed, self.host_functions, max_host_calls)
                state = self._start_program(interpreter)
            else:
                interpreter = self._interpreter
                latest_ys = self.task.history(observation).y[-(self._submitted_count or 1) :]
                values = [_replace_nan_with_inf(y) for y in latest_ys]
                state = interpreter.resume(values[0] if self._submitted_count is None else values)
            while isinstance(state, HostCall) and state.name not in (_EVALUATE_POINT, _EVALUATE_BATCH):
                state = interpreter.resume(self.handle_host_call(state, observation))
        except CodeError as error:
            raise PolicyError(str(error), timed_out=error.timed_out) from None
        if isinstance(state, HostCall):
            if state.name == _EVALUATE_POINT:
                self._submitted_count = None
                return [self.to_task_point(validate_point_argument(state, "f"))]
            points = self.read_points_argument(state, "evaluate_batch")
            if not len(points):
                raise PolicyError("ValueError: evaluate_batch takes at least one point.")
            self._submitted_count = len(points)
            return points
        if observation["count"] == 0:
            raise PolicyError("The program returned without evaluating any point.")
        raise Finished

    def handle_host_call(self, call: HostCall, observation: Observation) -> Any:
        """Return the result of `project(x)`, `get_task()` or `history()`."""
        task = self.task
        if call.name == "_host_project":
            point = task.space.snap(self._to_validated_point(validate_point_argument(call, "project")))
            return self.to_program_points(task.landing(point) if task.landing else point).tolist()
        if call.name == "_host_task":
            return self._describe_task()
        return self._list_history_rows(observation)

    def read_points_argument(self, call: HostCall, function_name: str) -> Array:
        """Return the first argument of `call` as points in the task's coordinates, shape (n, dim).

        Raises:
            PolicyError: The argument is not a list of at most `MAX_BUDGET` valid points.
        """
        points = call.arguments[0] if call.arguments else None
        message = f"ValueError: {function_name} takes a list of at most {MAX_BUDGET:,} flat lists of numbers."
        if not (isinstance(points, list) and len(points) <= MAX_BUDGET):
            raise PolicyError(message)
        task_points = np.empty((len(points), self.task.dim))
        for index, point in enumerate(points):
            if not _is_flat_list(point):
                raise PolicyError(message)
            task_points[index] = self._to_validated_point(point)
        return task_points

    def _to_validated_point(self, point: list[float]) -> Array:
        return validate_point(self.to_task_point(point), self.task.dim)

    def _describe_task(self) -> dict[str, Any]:
        task = self.task
        return {
            "batch_size": int(task.batch_size),
            "noisy": task.noisy,
            "has_rules": bool(task.rules),
            "baseline": None if task.baseline is None else self.to_program_points(task.baseline).tolist(),
        }

    def _list_history_rows(self, observation: Observation) -> list[dict[str, Any]]:
        history = self.task.history(observation)
        columns = (
            self.to_program_points(history.x),
            history.y,
            self.to_program_slacks(history.slack),
            history.feasible,
        )
        rows = [
            {"x": x, "y": _replace_nan_with_inf(y), "slack": _intern_nan(slack), "feasible": is_feasible}
            for x, y, slack, is_feasible in zip(*(column.tolist() for column in columns), strict=True)
        ]
        # The interpreter retains every result for replay, so equal rows and equal lists share one object.
        if rows != self._history_rows:
            row_pairs = zip_longest(rows, self._history_rows[: len(rows)])
            self._history_rows = [previous if previous == row else row for row, previous in row_pairs]
        return self._history_rows

    # Subclasses override these three conversions if the program expects another factor or constraint order.
    def to_program_points(self, points: Array) -> Array:
        """Convert points, shape (..., dim), from the task's coordinates to the program's."""
        return points

    def to_task_point(self, point: list[float]) -> Any:
        """Convert one point from the program's coordinates to the task's."""
        return point

    def to_program_slacks(self, slack: Array) -> Array:
        """Convert slacks, shape (n, constraint count), to the program's constraint order."""
        return slack

    def _start_program(self, interpreter: Interpreter) -> HostCall | ReturnValue:
        for name in self.preludes:
            interpreter.start(load_packaged_program(name))
        lower = self.to_program_points(self.task.lower).tolist()
        upper = self.to_program_points(self.task.upper).tolist()
        code = f"{self.source}\n\noptimize(_host_f, *_host_arguments)\nNone"
        return interpreter.start(code, _host_arguments=[len(lower), self.task.budget, lower, upper])

    def close(self) -> None:
        if self._interpreter is not None:
            self._interpreter.close()
            self._interpreter = None


def validate_point_argument(call: HostCall, function_name: str) -> list[float]:
    """Return the first argument of `call`, or raise `PolicyError` if it is not a flat list of numbers.

    Call this before converting to NumPy: nested lists with shared references can expand to any size.
    """
    point = call.arguments[0] if call.arguments else None
    if not _is_flat_list(point):
        raise PolicyError(f"ValueError: {function_name} takes one flat list of numbers.")
    return point


def _is_flat_list(point: Any) -> TypeIs[list[float]]:
    return isinstance(point, list) and all(isinstance(value, int | float) for value in point)


def _intern_nan(values: list[float]) -> list[float]:
    """Replace every NaN with `math.nan`, as lists that contain NaN compare equal only by its identity."""
    return [math.nan if math.isnan(value) else value for value in values]


def _replace_nan_with_inf(y: float) -> float:
    return math.inf if math.isnan(y) else float(y)


def load_program(path: str) -> Program:
    """Build the `program:PATH` policy from the source file at `path`."""
    return Program(read_text(Path(path), MAX_SOURCE_CHARACTERS))


def make_coordinate_search() -> Program:
    """Build the `coordinate` policy from its packaged program."""
    return Program(load_packaged_program("coordinate"))
