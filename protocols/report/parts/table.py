"""Tables of formatted cells, and line wrapping for a terminal of `TERMINAL_WIDTH` columns."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from tabulate import tabulate

from bbo_env.protocols.report.parts.formatting import MISSING_VALUE, to_single_line

TERMINAL_WIDTH = 110
_MIN_COLUMN_WIDTH = 12  # fits every badge, such as [CANDIDATE]


@dataclass(frozen=True)
class ReportTable:
    """A table of formatted cells. The first column and `text_columns` hold text; the others hold numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_columns: Collection[str] = ()

    @classmethod
    def from_rows(
        cls,
        title: str,
        header: list[str],
        rows: list[list[str]],
        note: str,
        text_columns: Collection[str] = (),
    ) -> Self:
        """Create a table in which every text is on one line, with its control characters escaped."""
        header, *rows = (list(map(to_single_line, row)) for row in [header, *rows])
        return cls(to_single_line(title), header, rows, to_single_line(note), text_columns)

    @property
    def alignments(self) -> list[str]:
        """The alignment of each column: `left` for text and `right` for numbers."""
        return ["left", *("left" if name in self.text_columns else "right" for name in self.header[1:])]

    def format_text(self) -> str:
        """Format the table for a terminal, wrapping the widest text columns to fit `TERMINAL_WIDTH`."""
        widths = [
            min(TERMINAL_WIDTH, max(len(name) + 2, *map(len, column)))
            for name, column in zip(self.header, zip(*self.rows, strict=True), strict=True)
        ]
        text_indices = [index for index, alignment in enumerate(self.alignments) if alignment == "left"]
        for _ in range(sum(widths) + 2 * (len(widths) - 1) - TERMINAL_WIDTH):
            widest_index = max(text_indices, key=widths.__getitem__)
            widths[widest_index] = max(widths[widest_index] - 1, _MIN_COLUMN_WIDTH)
        rows = [list(map(textwrap.fill, row, widths, strict=True)) for row in self.rows]
        body = tabulate(rows, self.header, disable_numparse=True, colalign=self.alignments)
        return "\n".join(filter(None, [wrap_lines(self.title), body, wrap_lines(self.note)]))


def build_tables(
    title: str, records: list[dict[str, str]], note: str = "", *, text_columns: Collection[str] = ()
) -> list[ReportTable]:
    """Build a table from `records`, dropping the columns that are empty in every record.

    Args:
        title: Text above the table.
        records: One mapping from column name to formatted cell per row. All have the same keys.
        note: Text below the table.
        text_columns: Names of the columns, besides the first, that hold text instead of numbers.

    Returns:
        A list with the table, or an empty list if `records` is empty.
    """
    if not records:
        return []
    columns = [name for name in records[0] if any(row[name] not in ("", MISSING_VALUE) for row in records)]
    rows = [[record[name] for name in columns] for record in records]
    return [ReportTable.from_rows(title, columns, rows, note, text_columns)]


def wrap_lines(*lines: str) -> str:
    """Wrap each non-empty line to `TERMINAL_WIDTH` with a hanging indent, and join the results."""
    wrapper = textwrap.TextWrapper(TERMINAL_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(wrapper.fill(to_single_line(line)) for line in lines if line)
