"""Parse numbers with a decimal point or comma, and with optional thousands separators."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bbo_env.space import Array, Mask
from bbo_env.tables.reading.cells import to_mask

_THOUSANDS_MARKS = {".": ",", ",": "."}  # by decimal mark
_NUMBER_PATTERNS = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    for mark, group in _THOUSANDS_MARKS.items()
}


class AmbiguousNumberError(Exception):
    """The cell at `row_index`, such as 1,234, has a different value under each decimal mark."""

    def __init__(self, row_index: int) -> None:
        super().__init__(row_index)
        self.row_index = row_index


def detect_decimal_marks(cells: pa.ChunkedArray) -> set[str]:
    """Return each decimal mark that is the only valid one for at least one cell."""
    return _find_required_marks(_match_number_patterns(_normalize_characters(cells)))


def parse_numbers(
    cells: pa.ChunkedArray, declared_mark: str | None, default_mark: str, file_marks: set[str]
) -> Array:
    """Parse a column, with NaN for each cell that is not a finite number.

    Args:
        cells: The column's strings.
        declared_mark: The decimal mark from the spec. If None, the mark that the column requires is used.
        default_mark: The decimal mark that is conventional for the file's delimiter.
        file_marks: `detect_decimal_marks` of the whole file, used if the column requires no mark.
    """
    if declared_mark == "." or (declared_mark is None and default_mark == "." and "," not in file_marks):
        try:
            return _cast_to_floats(cells, pc.not_equal(cells, ""))
        except pa.ArrowInvalid:
            pass
    cells = _normalize_characters(cells)
    matches = _match_number_patterns(cells)
    if declared_mark or _find_required_marks(matches):
        mark = declared_mark or max(matches, key=lambda mark: matches[mark].sum())
    else:
        mark = _infer_decimal_mark(cells, matches["."], default_mark, file_marks)
    digits = pc.replace_substring_regex(cells, f"[{_THOUSANDS_MARKS[mark]} '+]", "")
    return _cast_to_floats(pc.replace_substring(digits, mark, "."), pa.array(matches[mark]))


def parse_workbook_numbers(cells: pa.ChunkedArray, declared_mark: str | None, file_marks: set[str]) -> Array:
    """Parse a workbook's column. Numeric cells always have a point, but text cells may have either mark."""
    if declared_mark != "," and "," not in file_marks and not pc.any(pc.match_substring(cells, ",")).as_py():
        return parse_numbers(cells, ".", ".", file_marks)
    may_be_text = _match_number_patterns(_normalize_characters(cells))[","]
    text_values = parse_numbers(pc.if_else(may_be_text, cells, ""), declared_mark, ".", file_marks)
    return np.where(may_be_text, text_values, parse_numbers(cells, ".", ".", file_marks))


def _infer_decimal_mark(
    cells: pa.ChunkedArray, is_numeric: Mask, default_mark: str, file_marks: set[str]
) -> str:
    """Infer the decimal mark. A thousands separator needs `default_mark` and `file_marks` to agree."""
    if file_marks == {default_mark}:
        return default_mark
    mark = next(iter(file_marks)) if len(file_marks) == 1 else "."
    pattern = "[.,]" if len(file_marks) != 1 and default_mark == "," else f"[{_THOUSANDS_MARKS[mark]}]"
    is_ambiguous = is_numeric & to_mask(pc.match_substring_regex(cells, pattern))
    if is_ambiguous.any():
        raise AmbiguousNumberError(int(is_ambiguous.argmax()))
    return mark


def _normalize_characters(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace the Unicode minus sign and spaces by their ASCII equivalents."""
    return pc.replace_substring_regex(pc.replace_substring(cells, "\u2212", "-"), r"\p{Zs}", " ")


def _match_number_patterns(cells: pa.ChunkedArray) -> dict[str, Mask]:
    """Mark the cells that are valid numbers, for each decimal mark."""
    return {
        mark: to_mask(pc.match_substring_regex(cells, pattern)) for mark, pattern in _NUMBER_PATTERNS.items()
    }


def _find_required_marks(matches: dict[str, Mask]) -> set[str]:
    return {mark for mark, other in _THOUSANDS_MARKS.items() if (matches[mark] & ~matches[other]).any()}


def _cast_to_floats(cells: pa.ChunkedArray, is_numeric: pa.ChunkedArray) -> Array:
    values = np.asarray(pc.if_else(is_numeric, cells, None).cast(pa.float64()))
    return np.where(np.isfinite(values), values, np.nan)
