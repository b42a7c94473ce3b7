"""Detect rows that are not experiments: empty rows, repeated headers, units, ranges and statistics."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bbo_env.space import Mask
from bbo_env.tables.reading.cells import to_mask
from bbo_env.tables.reading.header import NUMBER_LIKE

SAMPLE_ROWS = 1000

_TOTAL_LABEL = re.compile(r"(grand |sub-?)?totals?:?", re.IGNORECASE)
# A label outside the `unambiguous` group could also name a run, so it is not sufficient on its own.
_ANNOTATION_LABEL = re.compile(
    r"(?:(?P<unambiguous>stop|step(?:[ _]?size)?|increment|resolution|(?:lower|upper)[ _]?(?:bound|limit)s?"
    r"|mean|average|avg|median|sd|std|st\.? ?dev|standard deviation|sem|variance|sum|count|total)"
    r"|start|end|from|to|min(?:imum)?|max(?:imum)?|low(?:er)?|high(?:er)?|upper|units?)[.:]?",
    re.IGNORECASE,
)
_MAX_ANNOTATION_ROWS = 12
_MISSING_RESULT = re.compile(r"|nan?|n/a|-|#.*|fail.*|error|pending", re.IGNORECASE)


def find_empty_or_header_rows(
    table: pa.Table, header_names: Sequence[str], key_columns: Iterable[int]
) -> Mask:
    """Mark the rows that repeat `header_names`, or are empty in all the columns indexed by `key_columns`."""

    def match_rows(expected_cells: Iterable[tuple[int, str]]) -> Mask:
        return to_mask(
            reduce(pc.and_, (pc.equal(table.column(index), cell) for index, cell in expected_cells))
        )

    return match_rows((index, "") for index in key_columns) | match_rows(enumerate(header_names))


def has_units_row(table: pa.Table, is_result: Callable[[str], bool]) -> bool:
    """Return whether the first row of `table` contains units.

    Such a row has no number and no cell that satisfies `is_result`. It has a word in a numeric column, and
    none of its words recurs in the same column, as a categorical level would.
    """
    first_row = [cells[0].as_py() for cells in table.columns]
    if any(NUMBER_LIKE.fullmatch(cell) or is_result(cell) for cell in first_row if cell):
        return False
    columns = [cells.to_pylist() for cells in table[:SAMPLE_ROWS].columns]
    if set(first_row) <= {"", "-"}:
        return not any("-" in cells[1:] for cells in columns if cells[0])
    word_columns = [cells for cells in columns if not _MISSING_RESULT.fullmatch(cells[0])]
    has_numbers = any(any(map(NUMBER_LIKE.fullmatch, cells)) for cells in word_columns)
    return has_numbers and not any(cells[0] in cells[1:] for cells in word_columns)


def find_annotation_rows(table: pa.Table, required_columns: Sequence[int]) -> Mask:
    """Mark the blocks at the top and the bottom whose rows are labelled `start`, `stop`, `mean` and so on.

    A label is the row's first non-empty cell, is unique in its column, and is not in `required_columns`.
    A block needs an unambiguous label, or else two rows with an empty required cell.
    """
    is_annotation = np.zeros(len(table), dtype=bool)
    for indexes in (range(len(table)), range(len(table))[::-1]):
        labelled_rows, incomplete_rows = [], []
        is_unambiguous = False
        for index in indexes[:_MAX_ANNOTATION_ROWS]:
            cells = [column[index].as_py() for column in table.columns]
            label_column = next(column for column, cell in enumerate(cells) if cell)
            label = _ANNOTATION_LABEL.fullmatch(cells[label_column])
            if not label or label_column in required_columns:
                break
            if pc.sum(pc.equal(table.column(label_column), cells[label_column])).as_py() > 1:
                break
            labelled_rows.append(index)
            if not all(cells[column] for column in required_columns):
                incomplete_rows.append(index)
            is_unambiguous |= bool(label["unambiguous"])
        if is_unambiguous:
            is_annotation[labelled_rows] = True
        elif len(incomplete_rows) > 1:
            is_annotation[incomplete_rows] = True
    return is_annotation


def has_totals_row(table: pa.Table) -> bool:
    """Return whether the last row starts with a label such as `Total` that is unique in its column."""
    cells = next(cells for cells in table.columns if cells[-1].as_py())
    is_total = bool(_TOTAL_LABEL.fullmatch(cells[-1].as_py()))
    return is_total and pc.index(cells, cells[-1]).as_py() == len(table) - 1
