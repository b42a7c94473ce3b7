"""Write CSV whose text cells a spreadsheet does not evaluate as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

_FORMULA_START = re.compile(r"^(?=\s*[=+\-@])(?!-\d[\d.]*(e-?\d+)?%\Z)")  # -5% is a number
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+\-@])")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV, with numbers at full precision and an apostrophe before formula-like text."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [_FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()


def add_percent_signs(setting: Mapping[str, Any], thresholds: Mapping[str, float]) -> dict[str, Any]:
    """Append a percent sign to each number whose magnitude is below its column's entry in `thresholds`."""
    return {
        name: f"{value:.15g}%" if name in thresholds and abs(value) < thresholds[name] else value
        for name, value in setting.items()
    }


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `format_csv` adds before formula-like text."""
    return _FORMULA_ESCAPE.sub("", cell) if cell.startswith("'") else cell
