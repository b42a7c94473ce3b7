"""A parsed spreadsheet, with column access by name and messages that give the row and the column."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.space import Array, Mask
from bbo_env.tables.reading import files, non_data_rows, numerals, workbooks
from bbo_env.tables.reading.cells import read_cells, to_mask
from bbo_env.tables.reading.header import HeaderRow, find_header, normalize_column_name, normalize_text
from bbo_env.tables.reading.non_data_rows import SAMPLE_ROWS
from bbo_env.tables.reading.options import CellStatus, SheetOptions
from bbo_env.tables.reading.quantities import Quantities, is_quantity, parse_quantities
from bbo_env.tables.reading.versions import CURRENT_READER_CONFIG, ReaderConfig
from bbo_env.tables.write import unescape_formula

_HEADER_SEARCH_BYTES = 1_000_000
_STATUS_PATTERNS: dict[CellStatus, str] = {
    "pending": r"(?i)^(|pending|waiting|tb[ad]|to ?do)$",
    "failed": r"(?i)^((fail(ed|ure)?|error)\b.*|[-+]?(nan|inf|infinity)|#[A-Z].*|Err:\d+)$",
}
_RESULT_WORD = re.compile(r"n\.?[dr]\.?|traces?|bdl|< ?lo[dq]|running", re.IGNORECASE)  # never a unit


class Sheet:
    """The data rows of a CSV, TSV or workbook file. Methods take a column's `name`.

    Args:
        path: Identifies the table in messages.
        content: The bytes of the file.
        expected_columns: Names that identify the header row.
        options: The user's parsing options.
        reader_config: The reader's features, which depend on the run format.

    Attributes:
        header: The column names.
        row_numbers: The one-based number in the file of each data row.
        notes: Messages for the user, such as which rows were skipped and why.
        is_standard_csv: Whether the file is UTF-8 and comma-separated.
    """

    def __init__(
        self,
        path: Path,
        content: bytes,
        expected_columns: Sequence[str],
        options: SheetOptions | None = None,
        reader_config: ReaderConfig = CURRENT_READER_CONFIG,
    ) -> None:
        options = options or SheetOptions()
        self.path = path
        self.reader_config = reader_config
        self.notes: list[str] = []
        self._declared_mark = options.decimal
        self._is_workbook = workbooks.is_workbook(content)
        self._words = {normalize_text(word).casefold(): meaning for word, meaning in options.words.items()}
        self._percent_columns: set[int] = set()
        if self._is_workbook:
            text, self._percent_columns = workbooks.convert_worksheet_to_csv(
                path, content, expected_columns, options.sheet, reader_config
            )
            encoding = "workbook"
        else:
            text, encoding = files.convert_to_utf8(path, content)
        if options.sheet and not self._is_workbook:
            self.notes.append(f"`sheet` does not apply: {path} is not a workbook.")
        if not encoding.startswith(("utf", "workbook")):
            self.notes.append(f"{path} is not UTF-8, and was read as {encoding}.")
        header, self._table, self.row_numbers = _parse_csv(path, text, expected_columns, options.columns)
        self.header = list(map(unescape_formula, header.names))
        self._headings = self.header
        self.is_standard_csv = header.delimiter == "," and encoding == "utf-8"
        self._default_mark = "," if header.delimiter == ";" else "."
        self._quantities_cache: dict[int, Quantities] = {}
        self._drop_non_data_rows(header.names, expected_columns)

    def __len__(self) -> int:
        return len(self._table)

    def has_column(self, name: str) -> bool:
        """Return whether a column matches `name`, ignoring whitespace, underscores and letter case."""
        return bool(self._find_column_indexes(name))

    def get_column_index(self, name: str) -> int:
        """Return the index of the column, or raise `InputError` unless exactly one matches `name`."""
        indexes = self._find_column_indexes(name)
        if not indexes:
            raise make_unknown_name_error(f"column of {self.path}:", name, filter(None, self.header))
        if len(indexes) > 1:
            raise InputError(f"{self.path} has {len(indexes)} columns that could be {name!r}. Rename one.")
        return indexes[0]

    def get_heading(self, name: str) -> str:
        """Return the column's header, followed by its cells in any rows of units."""
        return self._headings[self.get_column_index(name)]

    def get_cell_text(self, row_index: int, name: str) -> str:
        """Return the trimmed text of one cell."""
        return str(self._get_cells(name)[row_index].as_py())

    def has_percent_format(self, name: str) -> bool:
        """Return whether the workbook stores the column as fractions and displays it as percentages."""
        return self.get_column_index(name) in self._percent_columns and self.read_quantities(name).unit == "%"

    def find_numeric_tokens(self, name: str) -> dict[str, float]:
        """Return the entries of `words` that represent a number and occur in the column."""
        used_indexes = set(np.unique(self._find_word_indexes(name)).tolist()) if self._words else set()
        entries = (entry for index, entry in enumerate(self._words.items()) if index in used_indexes)
        return {token: value for token, value in entries if not isinstance(value, str)}

    def find_blank_cells(self, name: str) -> Mask:
        """Mark the empty cells."""
        return to_mask(pc.equal(self._get_cells(name), ""))

    def find_digitless_cells(self, name: str) -> Mask:
        """Mark the cells that cannot be mistyped numbers: those without digits, and spreadsheet errors."""
        return to_mask(pc.match_substring_regex(self._get_cells(name), r"^(\P{N}*|#.*)$"))

    def find_status_cells(self, name: str, status: CellStatus) -> Mask:
        """Mark the cells that denote `status`, by a built-in word or by `words`. An empty cell is pending."""
        is_builtin = to_mask(pc.match_substring_regex(self._get_cells(name), _STATUS_PATTERNS[status]))
        if not self._words:
            return is_builtin
        word_indexes = self._find_word_indexes(name)
        is_declared = np.take([meaning == status for meaning in self._words.values()], word_indexes)
        return np.where(word_indexes < 0, is_builtin, is_declared)

    def read_quantities(self, name: str) -> Quantities:
        """Parse the column as numbers with optional units, errors and relations. The result is cached."""
        index = self.get_column_index(name)
        if index not in self._quantities_cache:
            try:
                self._quantities_cache[index] = self._parse_column(name)
            except numerals.AmbiguousNumberError as error:
                message = (
                    'has a decimal mark or a thousands separator. Say which: decimal = "," or decimal = "."'
                )
                raise self._make_cell_error(error.row_index, name, message) from None
        return self._quantities_cache[index]

    def read_numbers(self, name: str) -> Array:
        """Return the column's values, NaN where a cell is not a finite number. Raise if scales are mixed."""
        quantities = self.read_quantities(name)
        if ambiguity := quantities.ambiguity:
            message = f"{ambiguity.message}, or give its number under `words`"
            raise self._make_cell_error(ambiguity.row_index, name, message)
        if quantities.relations is not None:
            is_censored = quantities.relations != ""
            self.add_row_note(is_censored, f"give {name!r} as a bound, which is taken for the value")
        return quantities.values

    def read_labels(self, name: str) -> tuple[list[str], NDArray[np.intp]]:
        """Factorise the column into its sorted distinct labels and each row's index among them."""
        cells = self._get_cells(name)
        unique_cells = pc.unique(cells)
        labels = [unescape_formula(normalize_text(text)) for text in unique_cells.to_pylist()]
        code_by_label = {label: code for code, label in enumerate(sorted(dict.fromkeys(labels)))}
        codes = np.array([code_by_label[label] for label in labels], dtype=np.intp)
        return list(code_by_label), codes[np.asarray(pc.index_in(cells, unique_cells), dtype=np.intp)]

    def raise_for_rows(self, row_mask: Mask, name: str, message: str) -> None:
        """Raise `InputError` for the first row in `row_mask`, if any. `message` follows the cell's text."""
        if row_mask.any():
            raise self._make_cell_error(int(row_mask.argmax()), name, message)

    def require_non_blank(self, name: str, row_mask: Mask | bool = True) -> None:
        """Raise `InputError` for the first empty cell among the rows in `row_mask`."""
        self.raise_for_rows(self.find_blank_cells(name) & row_mask, name, "")

    def describe_rows(self, row_mask: Mask, description: str) -> str:
        """Return a message with the count of the rows in `row_mask`, `description` and five row numbers."""
        numbers = self.row_numbers[row_mask]
        examples = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
        return f"{self.path}: {len(numbers):,} of {len(self):,} rows {description} (row {examples})."

    def add_row_note(self, row_mask: Mask, description: str) -> None:
        """Append the `describe_rows` message to `notes`, unless no row is marked or it is a duplicate."""
        if row_mask.any() and (note := self.describe_rows(row_mask, description)) not in self.notes:
            self.notes.append(note)

    def _make_cell_error(self, row_index: int, name: str, message: str) -> InputError:
        cell = self.get_cell_text(row_index, name)
        detail = f"{cell[:60]!r} {message}" if cell else "the cell is empty"
        return InputError(f"{self.path}, row {self.row_numbers[row_index]}, column {name!r}: {detail}.")

    def _get_cells(self, name: str) -> pa.ChunkedArray:
        return self._table.column(self.get_column_index(name))

    def _find_column_indexes(self, name: str) -> list[int]:
        """Return the exact matches of `name`, or else the matches after normalisation."""
        text, key = normalize_text(name), normalize_column_name(name)
        exact = [index for index, column in enumerate(self.header) if column == text]
        return exact or [i for i, column in enumerate(self.header) if normalize_column_name(column) == key]

    @cached_property
    def _file_decimal_marks(self) -> set[str]:
        chunks = [chunk for cells in self._table[:SAMPLE_ROWS].columns for chunk in cells.chunks]
        cells = pa.chunked_array(chunks, pa.string())
        if self._is_workbook:
            cells = cells.filter(pc.match_substring(cells, ","))
        return numerals.detect_decimal_marks(cells)

    def _parse_numbers(self, cells: pa.ChunkedArray) -> Array:
        if self._is_workbook and self.reader_config.detect_workbook_decimal_mark:
            return numerals.parse_workbook_numbers(cells, self._declared_mark, self._file_decimal_marks)
        mark = "." if self._is_workbook else self._declared_mark
        return numerals.parse_numbers(cells, mark, self._default_mark, self._file_decimal_marks)

    def _parse_column(self, name: str) -> Quantities:
        cells, heading = self._get_cells(name), self.header[self.get_column_index(name)]
        if not self.reader_config.parse_quantities:
            values = self._parse_numbers(cells)
            return Quantities(values, ~np.isnan(values))
        if not self._words:
            return parse_quantities(cells, self._parse_numbers, heading)
        word_values = [np.nan if isinstance(meaning, str) else meaning for meaning in self._words.values()]
        word_indexes = self._find_word_indexes(name)
        quantities = parse_quantities(pc.if_else(word_indexes < 0, cells, ""), self._parse_numbers, heading)
        values = np.where(word_indexes < 0, quantities.values, np.take(word_values, word_indexes))
        return replace(quantities, values=values)

    def _find_word_indexes(self, name: str) -> NDArray[np.intp]:
        """Return each cell's index in `words`, or -1."""
        cells = self._get_cells(name)
        unique_cells = pc.unique(cells)
        index_by_word = {word: index for index, word in enumerate(self._words)}
        indexes = [
            index_by_word.get(normalize_text(text).casefold(), -1) for text in unique_cells.to_pylist()
        ]
        return np.array(indexes, dtype=np.intp)[np.asarray(pc.index_in(cells, unique_cells), dtype=np.intp)]

    def _drop_non_data_rows(self, header_names: list[str], expected_columns: Sequence[str]) -> None:
        matches = [self._find_column_indexes(name) for name in expected_columns]
        # A row with only a run number or a comment also counts as empty.
        has_all_columns = len(matches) > 1 and all(matches)
        key_columns = [indexes[0] for indexes in matches] if has_all_columns else range(len(header_names))
        is_empty = non_data_rows.find_empty_or_header_rows(self._table, header_names, key_columns)
        if is_empty.any():
            self._drop_rows(is_empty)
        self._drop_units_rows()
        if len(self) > 1 and non_data_rows.has_totals_row(self._table):
            self.notes.append(f"{self.path}: row {self.row_numbers[-1]} was taken for totals, and skipped.")
            self._table, self.row_numbers = self._table[:-1], self.row_numbers[:-1]
        if self.reader_config.skip_annotation_rows:
            required_columns = [index for indexes in matches for index in indexes]
            is_annotation = non_data_rows.find_annotation_rows(self._table, required_columns)
            if is_annotation.any():
                self.add_row_note(is_annotation, "are labelled as ranges or statistics, and were skipped")
                self._drop_rows(is_annotation)
                self._drop_units_rows()

    def _drop_rows(self, row_mask: Mask) -> None:
        self._table, self.row_numbers = self._table.filter(~row_mask), self.row_numbers[~row_mask]

    def _drop_units_rows(self) -> None:
        for _ in range(2):
            if len(self) > 1 and non_data_rows.has_units_row(self._table, self._is_result):
                self.notes.append(f"{self.path}: row {self.row_numbers[0]} was taken for units, and skipped.")
                pairs = zip(self._headings, self._table.columns, strict=True)
                self._headings = [f"{heading} {cells[0]}" for heading, cells in pairs]
                self._table, self.row_numbers = self._table[1:], self.row_numbers[1:]

    def _is_result(self, cell: str) -> bool:
        return self.reader_config.parse_quantities and bool(
            cell.casefold() in self._words
            or re.fullmatch(_STATUS_PATTERNS["pending"], cell)
            or _RESULT_WORD.fullmatch(cell)
            or is_quantity(cell)
        )


class MissingHeaderError(InputError):
    """The file has no header row. `column_count` is 0 if the file is empty."""

    def __init__(self, path: Path, lines: list[str], delimiter: str) -> None:
        rows = csv.reader(lines[:SAMPLE_ROWS], delimiter=delimiter)
        self.column_count = max((len(row) for row in rows if any(map(str.strip, row))), default=0)
        message = f"{path} has no row of column names. Add one, or list them in the spec: columns = [...]."
        super().__init__(message if self.column_count else f"{path} is empty.")


def _parse_csv(
    path: Path, text: bytes, expected_columns: Sequence[str], declared_columns: Sequence[str] | None
) -> tuple[HeaderRow, pa.Table, NDArray[np.intp]]:
    """Return the header of the UTF-8 `text`, the cells below it and their row numbers."""
    files.check_size(path, text.count(b"\n" if b"\n" in text else b"\r") - 1, files.MAX_ROWS, "rows")
    encoded_lines = text[:_HEADER_SEARCH_BYTES].splitlines(keepends=True) or [b"\n"]
    lines = [line.decode(errors="ignore") for line in encoded_lines]
    try:
        header = find_header(lines, expected_columns, declared_columns)
        if not header.names:
            raise MissingHeaderError(path, lines, header.delimiter)
        files.check_size(path, len(header.names), files.MAX_COLUMNS, "columns")
        start_offset = sum(map(len, encoded_lines[: header.line_count]))
        return header, *read_cells(path, text, start_offset, header)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is not a readable table: {error}.") from None
