"""Read-only parsing of a log, which may be truncated, manually edited, or written for another problem."""

import csv
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError
from bbo_env.goals import Goal, parse_constraints
from bbo_env.history import History
from bbo_env.policies.ask_tell.control_schedule import ControlSchedule
from bbo_env.policies.ask_tell.log.format import (
    GOALS_COLUMN,
    format_error_column,
    format_goals,
    list_required_columns,
)
from bbo_env.policies.ask_tell.log.metadata import LogMetadata
from bbo_env.problem import parse_goals
from bbo_env.settings import Setting
from bbo_env.space import Array, Mask, Space
from bbo_env.space.candidates import snap_nearby_values
from bbo_env.tables.earlier import partition_rows
from bbo_env.tables.factors import infer_space
from bbo_env.tables.reading.files import read_bytes
from bbo_env.tables.reading.options import SheetOptions
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.reading.versions import LOG_READER_CONFIG
from bbo_env.tables.rows import read_rows
from bbo_env.task import MAX_BUDGET, Task

_MAX_HEADER_LINES = 20  # leading lines that are searched for the header


class LoggedEvaluations(NamedTuple):
    """The rows of a log, partitioned for a resumed run.

    Attributes:
        results: The rows within the current search space, which count towards the budget.
        settings: The setting of each of `results`, exactly as it was logged.
        out_of_bounds: The other rows of this task.
        related: The rows of source tasks.
    """

    results: History
    settings: list[Setting]
    out_of_bounds: History
    related: History | None


def read_log_problem(path: Path) -> OptimizationProblem:
    """Reconstruct a problem from a log, with the logged rows as its history.

    Without a sidecar file, the bounds are the ranges of the rows and there are no constraints.
    """
    reader = LogReader(path)
    metadata = reader.metadata
    goals = reader.read_goals()
    factors = metadata.factors if metadata else {name: {} for name in reader.read_factor_names()}
    task = Task(infer_space(factors, [reader.sheet]), 1, goals=goals)
    if metadata:
        constraints = parse_constraints(metadata.constraints)
        task = replace(task, constraints=constraints, noisy=metadata.noisy, description=metadata.description)
    problem = OptimizationProblem.from_task(task, metadata.rules if metadata else ())
    if metadata and metadata.candidates:
        try:
            candidates = metadata.candidates.to_candidates(task.dim)
        except ValueError as error:
            raise InputError(
                f"The candidates in {path}.json are corrupt ({error}). Resume the run to rewrite them."
            ) from None
        candidate_task = replace(task, has_candidate_list=True, is_experimental=True)
        problem = replace(problem, task=candidate_task, candidates=candidates)
    history, in_bounds = reader.read_history(task)
    if metadata and metadata.baseline is not None:
        history = _label_controls(history, task, metadata)
    rows = partition_rows(reader.sheet, task.space, history, in_bounds)
    problem = problem.add_warm_start(rows.current, rows.in_bounds, rows.related)
    return replace(problem, notes=rows.notes, row_numbers=rows.row_numbers)


def _label_controls(history: History, task: Task, metadata: LogMetadata) -> History:
    """Return `history` with the `control` and `time` columns that the logged run derived."""
    if len(metadata.baseline or ()) != task.dim:
        raise InputError(f"The log's metadata is corrupt: `baseline` needs {task.dim} numbers.")
    task = replace(
        task,
        budget=MAX_BUDGET,
        baseline=np.array(metadata.baseline),
        batch_size=metadata.batch_size,
        concurrent_control=metadata.concurrent_control,
    )
    return ControlSchedule(task, int(not metadata.has_earlier_baseline)).label_results(history)


class LogReader:
    """Parses a log file.

    Attributes:
        partial_line: A last line that ends before its status cell, as after a crash. Otherwise empty.
        content: The bytes of the file without `partial_line`.
        sheet: `content` as a table.
        metadata: The content of the sidecar file, if there is one.
    """

    def __init__(self, path: Path, factor_names: tuple[str, ...] = ()) -> None:
        self.content, self.partial_line = _split_partial_line(read_bytes(path))
        expected_columns = ["evaluation", *factor_names, "status"]
        self.sheet = Sheet(path, self.content, expected_columns, SheetOptions(decimal="."), LOG_READER_CONFIG)
        self.sheet.get_column_index("evaluation")  # raises if the file is not a log
        self.metadata = LogMetadata.load_sidecar(path)

    def read_goals(self) -> tuple[Goal, ...]:
        """Return the goals in the goals column or, without that column, the default goal."""
        sheet = self.sheet
        # A column with this name that precedes `value` is a factor.
        has_goals_column = sheet.has_column(GOALS_COLUMN) and not (
            sheet.has_column("value")
            and sheet.get_column_index(GOALS_COLUMN) < sheet.get_column_index("value")
        )
        cells = (
            [cell for cell in sheet.read_labels(GOALS_COLUMN)[0] if "=" in cell] if has_goals_column else []
        )
        if len(cells) > 1:
            raise InputError(f"{sheet.path} mixes the goals {cells[0]!r} and {cells[1]!r}.")
        pairs = (part.rpartition("=") for cell in cells for part in cell.split("; "))
        directions = {name: _parse_direction(direction) for name, _, direction in pairs}
        return parse_goals(directions or None) or (Goal(),)

    def read_factor_names(self) -> list[str]:
        """Return the factors in the metadata or, without it, the complete columns before the first goal."""
        if self.metadata:
            return list(self.metadata.factors)
        sheet = self.sheet
        start = sheet.get_column_index("evaluation") + 1
        stop = sheet.get_column_index(self.read_goals()[0].outcome)
        return [name for name in sheet.header[start:stop] if name and not sheet.find_blank_cells(name).any()]

    def match_columns(self, task: Task) -> list[str | None]:
        """Return the canonical name of each column of the file, or None for a column that a user added."""
        sheet = self.sheet
        error_columns = filter(
            sheet.has_column, map(format_error_column, task.optimization_config.outcome_names)
        )
        names_by_index = {
            sheet.get_column_index(name or ""): name
            for name in [*list_required_columns(task), *error_columns]
        }
        return [names_by_index.get(index) for index in range(len(sheet.header))]

    def read_history(self, task: Task) -> tuple[History, Mask]:
        """Return all rows, and a mask of those that are within the bounds and on the levels.

        A row whose status is `failed` has failed, regardless of its values.
        """
        sheet, config = self.sheet, task.optimization_config
        history, in_bounds = read_rows(sheet, task.space, config)
        in_bounds &= ~self._find_off_level_rows(task.space, history.x, in_bounds)
        errors = np.full_like(history.outcomes, np.nan)
        for index, column in enumerate(map(format_error_column, config.outcome_names)):
            errors[:, index] = sheet.read_numbers(column) if sheet.has_column(column) else np.nan
        failed = np.isnan(history.y) | sheet.find_status_cells("status", "failed")
        return replace(history, failed=failed, errors=None if np.isnan(errors).all() else errors), in_bounds

    def read_evaluations(self, task: Task) -> LoggedEvaluations:
        """Return the rows from which a run of `task` resumes.

        Raises:
            InputError: If the file is not standard CSV, or its goals, factors or steps differ from `task`'s.
        """
        sheet, space = self.sheet, task.space
        if not sheet.is_standard_csv:
            raise InputError(f"To add to {sheet.path}, save it as UTF-8 CSV with commas and decimal points.")
        if len(sheet) and set(logged_goals := self.read_goals()) != set(task.goals):
            raise self._make_mismatch_error(
                f"has the goals {format_goals(logged_goals)!r}, not {format_goals(task.goals)!r}"
            )
        factor_indices = {sheet.get_column_index(name) for name in space.factors}
        for name in self.read_factor_names() if len(sheet) else ():
            if sheet.has_column(name) and sheet.get_column_index(name) not in factor_indices:
                raise self._make_mismatch_error(f"also has the factor {name!r}, on which its results depend")
        history, in_bounds = self.read_history(task)
        rows = partition_rows(sheet, space, history, in_bounds)
        uses_budget = np.isin(sheet.row_numbers, rows.row_numbers[rows.in_bounds])
        if not uses_budget.all():
            message = sheet.describe_rows(
                ~uses_budget, "outside the current bounds, and not counted in the budget"
            )
            warnings.warn(message, stacklevel=2)
        settings = self._read_exact_settings(space, history.x, uses_budget)
        return LoggedEvaluations(history[uses_budget], settings, rows.current[~rows.in_bounds], rows.related)

    def _find_off_level_rows(self, space: Space, points: Array, in_bounds: Mask) -> Mask:
        """Return a mask of the rows with a value between the levels of `space`. Raise if a `step` changed."""
        valid_points = np.where(in_bounds[:, None], points, space.lower)
        is_off_level = snap_nearby_values(space, valid_points) != space.snap(valid_points)
        for name, factor in space.factors.items():
            logged_factor = self.metadata and self.metadata.factors.get(name)
            if logged_factor and logged_factor.get("step") != factor.step and len(points):
                raise self._make_mismatch_error(
                    f"has step = {logged_factor.get('step')} for {name!r}, not {factor.step}"
                )
            if factor.step and not logged_factor and is_off_level[:, space.axes[name]].any():
                raise self._make_mismatch_error(
                    f"has values of {name!r} that do not match step = {factor.step}"
                )
        return np.any(is_off_level, axis=1)

    def _read_exact_settings(self, space: Space, points: Array, row_mask: Mask) -> list[Setting]:
        """Decode the selected rows, with each numeric value exactly as it is in the file."""
        settings = [space.decode(point) for point in points[row_mask]]
        for name in (name for name, factor in space.factors.items() if not factor.is_categorical):
            for setting, value in zip(
                settings, self.sheet.read_numbers(name)[row_mask].tolist(), strict=True
            ):
                if setting[name] != value:  # the round trip through a log scale can change the last digit
                    setting[name] = value
        return settings

    def _make_mismatch_error(self, difference: str) -> InputError:
        return InputError(
            f"{self.sheet.path} {difference}. Declare the problem as it was, or name a new log: "
            "`earlier=` can read the old one."
        )


def _split_partial_line(content: bytes) -> tuple[bytes, bytes]:
    """Split off the last line if it ends before the status column. Otherwise the second item is empty."""
    head, _, last_line = content.replace(b"\r", b"\n").rpartition(b"\n")
    leading_rows = map(_parse_cells, head.split(b"\n", _MAX_HEADER_LINES)[:_MAX_HEADER_LINES])
    status_index = next((cells.index("status") for cells in leading_rows if "status" in cells), -1)
    if len(_parse_cells(last_line)) <= status_index:
        return content[: len(head) + 1], last_line
    return content, b""


def _parse_cells(line: bytes) -> list[str]:
    return [cell.strip().casefold() for cell in next(csv.reader([line.decode(errors="replace")]), [])]


def _parse_direction(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text
