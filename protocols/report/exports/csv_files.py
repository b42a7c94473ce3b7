"""Helpers shared by the exports: validation of the output directory, and escaped CSV output."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bbo_env.errors import InputError
from bbo_env.protocols.report.parts.formatting import to_single_line
from bbo_env.tables.write import format_csv

CsvRow = dict[str, object]


def require_empty_directory(output_directory: Path) -> None:
    """Raise `InputError` unless `output_directory` is absent or empty, so an export overwrites nothing."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory} is not an empty directory. Name a new one, or remove it.")


def write_csv(path: Path, rows: Iterable[CsvRow], header: list[str] | None = None) -> None:
    """Write `rows` to `path`, escaping text that a spreadsheet would evaluate as a formula.

    Args:
        path: Output file. It is not created if there are no columns.
        rows: Mappings from column name to value. Missing columns are left blank.
        header: Column names. If None, `rows` is loaded into memory to collect them.
    """
    if header is None:
        rows = list(rows)
        header = list(dict.fromkeys(name for row in rows for name in row))
    if not header:
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(format_csv([header]))
        for row in rows:
            cells = [to_single_line(cell) if isinstance(cell, str) else cell for cell in map(row.get, header)]
            file.write(format_csv([cells]))


def flatten_fields(fields: dict[str, Any], prefix: str = "") -> CsvRow:
    """Flatten nested dictionaries into one row, joining the keys with underscores after `prefix`."""
    row: CsvRow = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            row |= flatten_fields(value, f"{prefix}{name}_")
        else:
            row[prefix + name] = value
    return row
