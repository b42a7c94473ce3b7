"""Convert a worksheet of an xlsx, xls or ods workbook to CSV."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.tables.reading.files import MAX_BYTES, check_size
from bbo_env.tables.reading.header import HEADER_SEARCH_ROWS, count_matching_columns
from bbo_env.tables.reading.number_formats import find_percent_cells, parse_column_index
from bbo_env.tables.reading.versions import ReaderConfig

MAX_WORKSHEET_CELLS = 20_000_000  # from A1 to the last non-empty row and column, all of which are allocated

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NON_EMPTY_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,10})"[^<>/]*>')


def is_workbook(content: bytes) -> bool:
    """Return whether `content` starts with the signature of a zip archive or an xls file."""
    return content.startswith(_WORKBOOK_SIGNATURES)


def load_worksheets(path: Path, content: bytes, *, include_hidden: bool = False) -> dict[str, CalamineSheet]:
    """Return the workbook's worksheets by title."""
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            _check_uncompressed_size(path, zipfile.ZipFile(io.BytesIO(content)))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
            and (include_hidden or sheet.visible == SheetVisibleEnum.Visible)
        ]
        return {title: workbook.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is not a readable workbook: {error}.") from None


def count_expected_columns(worksheet: CalamineSheet, expected_columns: Sequence[str]) -> int:
    """Return the largest number of `expected_columns` that one of the worksheet's first rows contains."""
    rows = worksheet.to_python(nrows=HEADER_SEARCH_ROWS) if worksheet.height else []
    return max((count_matching_columns(list(map(str, row)), expected_columns) for row in rows), default=0)


def convert_worksheet_to_csv(
    path: Path, content: bytes, expected_columns: Sequence[str], sheet_title: str | None, config: ReaderConfig
) -> tuple[bytes, set[int]]:
    """Return a worksheet as CSV, and the indexes of the columns with numbers in a percent format.

    The worksheet is `sheet_title`, or else the visible one with the most `expected_columns`.
    """
    include_hidden = sheet_title is not None or not config.skip_hidden_worksheets
    worksheets = load_worksheets(path, content, include_hidden=include_hidden)
    if sheet_title is not None and sheet_title not in worksheets:
        raise make_unknown_name_error(f"sheet of {path}:", sheet_title, worksheets)
    scores = {
        title: count_expected_columns(worksheet, expected_columns)
        for title, worksheet in worksheets.items()
        if worksheet.height and sheet_title in (None, title)
    }
    titles = [title for title, score in scores.items() if score == max(scores.values())]
    if len(titles) > 1:
        raise InputError(
            f'{path} has several sheets that match equally: {titles}. Add sheet = "{titles[0]}".'
        )
    if not titles:
        return b"", set()
    rows: list[list[Any]] = worksheets[titles[0]].to_python(
        skip_empty_area=False, preserve_errors=config.preserve_error_cells
    )
    percent_cells = find_percent_cells(path, content, titles[0]) if config.parse_percentages else {}
    percent_columns = set()
    for column, spans in percent_cells.items():
        for row in (row for span in spans for row in rows[span.start : span.stop]):
            if column < len(row) and type(row[column]) in (int, float):
                # A spreadsheet keeps 15 digits, so 0.0147 becomes exactly 1.47.
                row[column] = _format_number(float(f"{100 * row[column]:.15g}"), config) + "%"
                percent_columns.add(column)
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        (
            _format_number(cell, config)
            if isinstance(cell, float)
            else cell.value
            if isinstance(cell, CellError)
            else cell
            for cell in row
        )
        for row in rows
    )
    return buffer.getvalue().encode(), percent_columns


def _check_uncompressed_size(path: Path, archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    check_size(path, sum(member.file_size for member in members), MAX_BYTES, "bytes when unpacked")
    for member in members:
        column_names, row_count = set(), 0
        for cell in _NON_EMPTY_CELL.finditer(archive.read(member)):
            column_names.add(cell[1].decode())
            row_count = max(row_count, int(cell[2]))
        last_column = max(column_names, key=lambda name: (len(name), name), default="A")
        if row_count * (parse_column_index(last_column) + 1) > MAX_WORKSHEET_CELLS:
            raise InputError(
                f"{path} has a sheet that reaches row {row_count:,} and column {last_column}, past the limit "
                f"of {MAX_WORKSHEET_CELLS:,} cells. Delete any stray cell there, or save the table as CSV."
            )


def _format_number(value: float, config: ReaderConfig) -> str:
    """Format 1.234 as 1.2340, so that its decimal point cannot be read as a thousands separator."""
    text = str(value).removesuffix(".0")
    needs_padding = text[-4:-3] == "." and "e" not in text and config.detect_workbook_decimal_mark
    return text + "0" if needs_padding else text
