"""Detect the delimiter and the header row, which may follow title rows."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from bbo_env.errors import InputError

HEADER_SEARCH_ROWS = 100
DELIMITERS = ",;\t|"

# Matches more than the number parser accepts: 45%, (1.5) and <0.1 are not column names or levels either.
NUMBER_LIKE = re.compile(r"[-+\u2212(<>~$€£\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%$€£\s]*")


class HeaderRow(NamedTuple):
    """A row interpreted as the header.

    Attributes:
        names: The column names.
        delimiter: The delimiter with which the row was split.
        row_count: Number of rows before the data, including this one.
        line_count: Number of lines before the data. It exceeds `row_count` if a cell has a line break.
    """

    names: list[str]
    delimiter: str
    row_count: int
    line_count: int


def normalize_text(text: str) -> str:
    """Apply NFC normalisation, collapse whitespace and remove a byte-order mark."""
    return " ".join(unicodedata.normalize("NFC", text).split()).removeprefix("\ufeff")


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return a comparison key for `name` that ignores whitespace, underscores and letter case."""
    return re.sub(r"[\s_]|^'", "", unicodedata.normalize("NFKC", normalize_text(name))).casefold()


def count_matching_columns(cells: Sequence[str], expected_columns: Sequence[str]) -> int:
    """Count the `expected_columns` that occur among `cells`, after normalisation."""
    return len(set(map(normalize_column_name, cells)) & set(map(normalize_column_name, expected_columns)))


def find_header(
    lines: Sequence[str], expected_columns: Sequence[str], declared_columns: Sequence[str] | None
) -> HeaderRow:
    """Find the row that contains the most `expected_columns`, or else infer the header from the layout.

    Args:
        lines: The first lines of the file.
        expected_columns: Names that the header should contain.
        declared_columns: All column names, for a file without a header.

    Returns:
        The header. Its `names` is empty if none was found.
    """
    rows_by_delimiter = {delimiter: _split_rows(lines, delimiter) for delimiter in DELIMITERS}
    if declared_columns:
        return _build_declared_header(rows_by_delimiter.values(), declared_columns)
    all_rows = (row for rows in rows_by_delimiter.values() for row in rows)
    best = max(
        all_rows, key=lambda row: (count_matching_columns(row.names, expected_columns), -row.row_count)
    )
    match_count = count_matching_columns(best.names, expected_columns)
    if match_count >= (2 if len(expected_columns) > 1 else 1):
        return best
    inferred = _infer_header(max(rows_by_delimiter.values(), key=_score_delimiter))
    return best if match_count and not inferred.names else inferred


def _build_declared_header(
    rows_per_delimiter: Iterable[list[HeaderRow]], columns: Sequence[str]
) -> HeaderRow:
    """Build the header of a file without one. The data start at the first full-width or numeric row."""
    rows = max(
        rows_per_delimiter,
        key=lambda rows: (sum(len(row.names) == len(columns) for row in rows), _score_delimiter(rows)),
    )
    max_width = max((len(row.names) for row in rows if any(row.names)), default=0)
    if 0 < max_width < len(columns):
        raise InputError(f"`columns` lists {len(columns)} names, but the table has {max_width} columns.")
    last_title_row = HeaderRow([], rows[0].delimiter, 0, 0)
    for row in rows:
        if len(row.names) >= len(columns) or any(map(NUMBER_LIKE.fullmatch, row.names)):
            break
        last_title_row = row
    return last_title_row._replace(names=list(columns))


def _split_rows(lines: Sequence[str], delimiter: str) -> list[HeaderRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [
        HeaderRow(list(map(normalize_text, cells)), delimiter, row_number, reader.line_num)
        for row_number, cells in enumerate(islice(reader, HEADER_SEARCH_ROWS), 1)
    ]


def _score_delimiter(rows: list[HeaderRow]) -> tuple[int, bool]:
    """Count the rows of the most frequent width. A comma ranks last in a tie: it may be a decimal mark."""
    widths = [len(row.names) for row in rows if len(row.names) > 1]
    return max(map(widths.count, widths), default=0), bool(widths) and rows[0].delimiter != ","


def _infer_header(rows: list[HeaderRow]) -> HeaderRow:
    """Return the row with the most distinct non-numeric cells before the first full row with a number."""
    width = max(sum(map(bool, row.names)) for row in rows)
    best = HeaderRow([], rows[0].delimiter, 0, 0)
    max_distinct_count = width / 2
    for row in rows:
        cells = list(filter(None, row.names))
        if any(map(NUMBER_LIKE.fullmatch, cells)):
            if best.names or len(cells) == width:
                break
        elif len(set(cells)) > max_distinct_count:
            best, max_distinct_count = row, len(set(cells))
    return best
