"""Parse CSV text into columns of trimmed cells, with the row numbers that a spreadsheet displays."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.space import Mask
from bbo_env.tables.reading.header import HeaderRow


def to_mask(flags: pa.ChunkedArray) -> Mask:
    """Convert a boolean Arrow array to NumPy."""
    return np.asarray(flags, dtype=bool)


def read_cells(
    path: Path, text: bytes, start_offset: int, header: HeaderRow
) -> tuple[pa.Table, NDArray[np.intp]]:
    """Parse the rows of `text` from byte `start_offset`, each padded or truncated to the header's width.

    Returns:
        A table of strings, and the one-based row number in the file of each of its rows.
    """
    schema = pa.schema({str(index): pa.string() for index in range(len(header.names))})
    ragged_lines: dict[int, str] = {}

    def collect_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_lines[row.number - 1] = row.text
        return "skip"

    table = schema.empty_table()
    if start_offset < len(text):
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text).slice(start_offset),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=schema.names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=collect_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=schema),
        )
    row_numbers = np.arange(len(table) + len(ragged_lines)) + header.row_count + 1
    if ragged_lines:
        rows = [
            _parse_ragged_row(f"{path}, row {row_numbers[index]}", line, header)
            for index, line in ragged_lines.items()
        ]
        table = pa.concat_tables([table, pa.table(list(zip(*rows, strict=True)), schema=schema)])
        ragged_indexes = list(ragged_lines)
        file_indexes = np.append(np.delete(np.arange(len(table)), ragged_indexes), ragged_indexes)
        table = table.take(np.argsort(file_indexes))
    columns = table.columns
    del table
    quote_count = text.count(b'"', start_offset) if b'"' in text else 0
    for index, cells in enumerate(columns):
        if (
            quote_count % 2
            and (row := pc.index(pc.match_substring_regex(cells, "[\r\n]"), True).as_py()) >= 0
        ):
            raise InputError(f"{path}, row {row_numbers[row]}: a quotation mark is opened and never closed.")
        if quote_count:  # Arrow treats quotes that follow a space as part of the cell
            cells = pc.replace_substring_regex(cells, '^ +"(.*)"$', r"\1")
        columns[index] = pc.utf8_trim_whitespace(cells)
    return pa.table(columns, schema=schema), row_numbers


def _parse_ragged_row(location: str, line: str, header: HeaderRow) -> list[str]:
    """Split `line` to the header's width, since editors drop or add trailing empty cells."""
    cells = next(csv.reader([line], delimiter=header.delimiter, skipinitialspace=True), [])
    width = len(header.names)
    if any(map(str.strip, cells[width:])):
        raise InputError(
            f"{location} has {len(cells)} cells for {width} columns. "
            f"A cell that contains {header.delimiter!r} needs quotation marks."
        )
    return (cells + [""] * width)[:width]
