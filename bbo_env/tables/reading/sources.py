"""Open a table that is passed as a Python argument: a path, a DataFrame or a list of dicts."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bbo_env.errors import InputError
from bbo_env.tables.reading.files import read_bytes
from bbo_env.tables.reading.options import SheetOptions
from bbo_env.tables.reading.sheet import Sheet
from bbo_env.tables.write import format_csv


def open_table(source: Any, expected_columns: list[str], argument_name: str) -> Sheet:
    """Read `source` as a sheet.

    Args:
        source: A path, an object with a DataFrame's `to_csv` method, or a list of dicts.
        expected_columns: Names that identify the header row.
        argument_name: Replaces the path in messages about an in-memory table, whose rows count from 1.
    """
    if isinstance(source, str | os.PathLike):
        sheet = Sheet(Path(source), read_bytes(Path(source)), expected_columns)
        names = [
            name for name in expected_columns if sheet.has_column(name) and sheet.has_percent_format(name)
        ]
        if names:
            sheet.notes.append(
                f"{sheet.path}: the percentages in {', '.join(map(repr, names))} are read as displayed, "
                "so 5% is 5. The objective function must take and return them on that scale."
            )
        return sheet
    if hasattr(source, "to_csv"):
        text = source.to_csv(index=False)
    elif isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = list(dict.fromkeys(name for row in source for name in row)) or expected_columns
        text = format_csv([names, *([row.get(name) for name in names] for row in source)])
    else:
        raise InputError(
            f"`{argument_name}` must be a path, a DataFrame or a list of dicts, got {type(source).__name__}."
        )
    sheet = Sheet(Path(argument_name), text.encode(), expected_columns, SheetOptions(decimal="."))
    sheet.row_numbers = sheet.row_numbers - 1
    return sheet
