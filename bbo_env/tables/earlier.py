"""Partition warm-start data into the rows of the current task and those of source tasks."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.space import Mask, Space
from bbo_env.space.grid import factorize_rows
from bbo_env.tables.labels import read_merged_labels
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.reading.sources import open_table
from bbo_env.tables.rows import read_rows

_MAX_LISTED_VALUES = 5  # in a note


@dataclass(frozen=True)
class PartitionedRows:
    """The rows of a table, partitioned by task.

    Attributes:
        current: The rows of the current task.
        in_bounds: Marks the rows of `current` that are within the bounds.
        related: The results of source tasks, in the format of `Task.related`.
        row_numbers: The number in the file of each row of `current`.
        notes: All notes about the table.
        related_task_notes: The entries of `notes` that report rows with another value of a pinned factor.
    """

    current: History
    in_bounds: Mask
    related: History | None
    row_numbers: NDArray[np.intp]
    notes: list[str]
    related_task_notes: list[str] = field(default_factory=list)

    @property
    def warning_notes(self) -> list[str]:
        """The notes that merit a warning. Rows of related tasks are an intended use of `earlier`."""
        return [note for note in self.notes if note not in self.related_task_notes]


class RelatedRows(NamedTuple):
    """The rows that do not belong to the current task.

    Attributes:
        results: Those that are included and have a result, in the format of `Task.related`.
        row_mask: Marks all of them among the rows of the table.
        notes: The notes that report rows with another value of a pinned factor.
    """

    results: History | None
    row_mask: Mask
    notes: list[str]


def read_earlier(source: Any, space: Space, config: OptimizationConfig) -> PartitionedRows:
    """Read and partition a `Sheet` or a source of `open_table`, with a column per factor and outcome."""
    columns = [*space.factors, *config.outcome_names]
    sheet = source if isinstance(source, Sheet) else open_table(source, columns, "earlier")
    return partition_rows(sheet, space, *read_rows(sheet, space, config))


def partition_rows(
    sheet: Sheet, space: Space, rows: History, in_bounds: Mask, is_included: Mask | bool = True
) -> PartitionedRows:
    """Partition the output of `read_rows` by task, and omit the rows that `is_included` does not mark."""
    related = find_related_rows(sheet, space, rows, is_included)
    is_current = is_included & ~related.row_mask
    return PartitionedRows(
        current=rows[is_current],
        in_bounds=in_bounds[is_current],
        related=related.results,
        row_numbers=sheet.row_numbers[is_current],
        notes=sheet.notes,
        related_task_notes=related.notes,
    )


def find_related_rows(sheet: Sheet, space: Space, rows: History, is_included: Mask | bool) -> RelatedRows:
    """Find the rows with another value of a pinned factor or an undeclared level, and add notes on them."""
    is_related = np.any(np.isnan(rows.x), axis=1)
    if not (space.pinned_names or is_related.any()):
        return RelatedRows(None, is_related, [])
    x = rows.x.copy()
    label_codes, notes = [], []
    for name, factor in space.factors.items():
        axes = space.axes[name]
        if factor.is_pinned:
            is_different = ~np.isclose(x[:, axes.start], space.upper[axes.start], rtol=1e-15, atol=0)
            x[~is_different | factor.is_categorical, axes] = space.upper[axes]
            is_related |= is_different
            if factor.is_categorical:
                label_codes.append(np.where(is_different, read_merged_labels(sheet, name)[1] + 1, 0))
            reason = f"belong to related tasks, with another {name!r}"
            if note := _add_related_rows_note(sheet, name, is_different & is_included, reason):
                notes.append(note)
        elif factor.is_categorical:
            reason = f"have a level of {name!r} that is not declared"
            _add_related_rows_note(sheet, name, np.isnan(x[:, axes.start]) & is_included, reason)
    # A leading row of zeros reserves the index 0 for the current task.
    task_keys = np.pad(np.reshape(label_codes, (len(label_codes), len(x))).T, [(1, 0), (0, 0)])
    task_indexes = factorize_rows(task_keys)[1:]
    results = replace(rows, x=x, task=task_indexes)[is_related & is_included & rows.has_result]
    return RelatedRows(results or None, is_related, notes)


def _add_related_rows_note(sheet: Sheet, name: str, row_mask: Mask, reason: str) -> str | None:
    """Add and return a note that lists the values of column `name` in `row_mask`, if any row is marked."""
    if not row_mask.any():
        return None
    labels, codes = read_merged_labels(sheet, name)
    unique_codes = np.unique(codes[row_mask])
    examples = [repr(labels[code][:40]) for code in unique_codes[:_MAX_LISTED_VALUES]]
    if len(unique_codes) > _MAX_LISTED_VALUES:
        examples.append("...")
    description = f"{reason} ({', '.join(examples)}), and count as far as they prove relevant"
    sheet.add_row_note(row_mask, description)
    return sheet.describe_rows(row_mask, description)
