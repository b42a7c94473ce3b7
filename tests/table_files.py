"""Helpers that write small tables and specs, and the paths of the real benchmark tables."""

from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
REAL_TABLE_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "tables"
REAL_SPEC_PATHS = sorted((REPOSITORY_ROOT / "benchmarks" / "tables").glob("*.toml"))

requires_real_tables = pytest.mark.skipif(
    not REAL_TABLE_DIRECTORY.is_dir(), reason=f"{REAL_TABLE_DIRECTORY} does not exist"
)


def write_spec(directory, table, spec, name="runs.csv"):
    """Write `table` to the file `name`, and `spec` to spec.toml, whose path is returned.

    `table` is text, bytes, or None to leave the table's file unchanged.
    """
    if table is not None:
        (directory / name).write_bytes(table if isinstance(table, bytes) else table.encode())
    (directory / "spec.toml").write_text(f'table = "{name}"\n{spec}', encoding="utf-8")
    return directory / "spec.toml"


def make_csv(header, rows):
    """Join the `header` line and `rows` as CSV, without quoting."""
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"
