"""Crash-safe appending of evaluations to a log, under a file lock."""

import csv
import io
import os
import re
import warnings
from pathlib import Path

import numpy as np
lazy from filelock import BaseFileLock, FileLock, Timeout

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.io import write_atomically
from bbo_env.policies.ask_tell.log.format import (
    GOALS_COLUMN,
    format_error_column,
    format_goals,
    list_required_columns,
)
from bbo_env.policies.ask_tell.log.metadata import LogMetadata
from bbo_env.settings import Setting
from bbo_env.tables.write import format_csv
lazy from bbo_env.policies.ask_tell.log.reader import LoggedEvaluations, LogReader


class LogWriter:
    """The exclusive writer of a log. The file has only complete lines after `append_row`, even on failure."""

    def __init__(self, path: Path, problem: OptimizationProblem) -> None:
        self._path = path
        self._task = problem.task
        self._metadata = LogMetadata.from_problem(problem)
        self._columns = list_required_columns(problem.task)  # None stands for a column that a user added
        self._lock: BaseFileLock | None = None
        self._row_count = 0
        self._file_size = -1  # in bytes, after this writer's last complete write
        self._has_partial_write = False

    def open_or_resume(self) -> LoggedEvaluations | None:
        """Lock the log, and return its evaluations, or None if it is new.

        Raises:
            InputError: If the log is locked, not writable, or for another problem. It is then unchanged.
        """
        header = format_csv([self._columns]).encode()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self.acquire_lock()
            with self._path.open("a+b") as file:
                file.seek(0)
                prefix = file.read(len(header) + 1)
                is_new = header.startswith(prefix)  # empty, or at most the header was written
                if is_new:
                    file.write(header[len(prefix) :])
            evaluations = None if is_new else self._read_and_repair()
            self._file_size = self._path.stat().st_size
            self._metadata.save_sidecar(self._path)
        except BaseException as error:
            self.release_lock()
            if isinstance(error, OSError):
                raise InputError(f"Cannot write to {self._path}: {error.strerror}.") from None
            raise
        return evaluations

    def acquire_lock(self) -> None:
        """Acquire the file lock, unless it is held already. Two runs on one log would duplicate evaluations.

        Raises:
            InputError: If another run holds the lock, or has changed the log since this writer's last write.
        """
        if self._lock:
            return
        try:
            self._lock = FileLock(f"{self._path}.lock", blocking=False, thread_local=False).acquire().lock
        except Timeout:
            raise InputError(
                f"Another run is writing to {self._path}. End it, or close its Optimizer."
            ) from None
        if (
            self._file_size >= 0
            and not self._has_partial_write
            and self._file_size != self._path.stat().st_size
        ):
            self.release_lock()
            raise InputError(f"Another run has written to {self._path}. Resume it with a new Optimizer.")

    def release_lock(self) -> None:
        """Release the file lock, if it is held."""
        if self._lock:
            self._lock.release()
        self._lock = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None}

    def append_row(self, setting: Setting, row: History, exception: BaseException | None) -> None:
        """Append one evaluation and sync it to disk.

        Args:
            setting: The evaluated setting.
            row: Its result, as a history of one row.
            exception: The exception that the evaluation raised, if any.
        """
        self.acquire_lock()
        outcome_names = self._task.optimization_config.outcome_names
        errors: dict[str, float] = {}
        if row.errors is not None:
            pairs = zip(outcome_names, row.errors[0].tolist(), strict=True)
            errors = {format_error_column(name): error for name, error in pairs if not np.isnan(error)}
        cells = {
            "evaluation": self._row_count + 1,
            GOALS_COLUMN: format_goals(self._task.goals),
            **errors,
            **{name: "None" if value is None else value for name, value in setting.items()},
            **dict(zip(outcome_names, row.outcomes[0].tolist(), strict=True)),
            "status": _format_status(row, exception),
        }
        self._truncate_partial_line()
        for column in errors:
            if column not in self._columns:
                self._insert_column(column)
        line = format_csv([[cells.get(name or "") for name in self._columns]]).encode(errors="replace")
        self._has_partial_write = True
        try:
            with self._path.open("ab") as file:
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
                self._file_size = file.tell()
                self._has_partial_write = False
        finally:
            self._truncate_partial_line()
        self._row_count += 1

    def _truncate_partial_line(self) -> None:
        """Remove the bytes of a failed write, so that a retry does not concatenate two rows."""
        if self._has_partial_write:
            os.truncate(self._path, self._file_size)
            self._has_partial_write = False

    def _insert_column(self, name: str) -> None:
        """Insert an empty column before the last one, the only column whose cell is safe to truncate."""
        rows = list(csv.reader(io.StringIO(self._path.read_text("utf-8-sig"))))
        header = next(row for row in rows if "status" in (cell.strip().casefold() for cell in row))
        for row in filter(None, rows):
            row.insert(len(self._columns) - 1, name if row is header else "")
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(rows)
        write_atomically(self._path.resolve(), buffer.getvalue())
        self._columns.insert(-1, name)
        self._file_size = self._path.stat().st_size

    def _read_and_repair(self) -> LoggedEvaluations:
        """Read the evaluations, then remove a partial last line or add a missing final newline."""
        reader = LogReader(self._path, tuple(self._task.space.factors))
        evaluations = reader.read_evaluations(self._task)
        self._columns = reader.match_columns(self._task)
        self._row_count = len(reader.sheet)
        if reader.partial_line:
            warnings.warn(
                f"{self._path}: dropped a truncated last line: {reader.partial_line!r}", stacklevel=2
            )
            os.truncate(self._path, len(reader.content))
        elif not reader.content.endswith(b"\n"):
            with self._path.open("ab") as file:
                file.write(b"\n")
        return evaluations


def _format_status(row: History, exception: BaseException | None) -> str:
    if exception is None:
        return "failed" if row.failed[0] else "ok"
    # Only the type is logged, because the message may contain a credential. The cell has no newline and needs
    # no quotes, so that a truncated row cannot corrupt the next one.
    return re.sub(r'[\s,"]+', " ", f"failed: {type(exception).__name__}")
