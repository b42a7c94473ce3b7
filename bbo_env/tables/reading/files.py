"""Read a table's file within the size limits, and decode text as UTF-8."""

import codecs
from pathlib import Path

lazy from bs4.dammit import UnicodeDammit

from bbo_env.errors import InputError

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 2_000


def require_regular_file(path: Path) -> Path:
    """Return `path`, or raise if it is not a regular file. Reading a pipe or a device could block forever."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot read {path}: it is not a regular file.")
    return path


def read_bytes(path: Path) -> bytes:
    """Read a regular file of at most `MAX_BYTES`, or raise `InputError`."""
    try:
        check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
        return require_regular_file(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def check_size(path: Path, count: int, max_count: int, unit: str) -> None:
    """Raise `InputError` if `count` exceeds `max_count`. `unit` names the counted quantity."""
    if count > max_count:
        raise InputError(f"{path} is larger than the limit of {max_count:,} {unit}.")


def convert_to_utf8(path: Path, content: bytes) -> tuple[bytes, str]:
    """Return `content` as UTF-8 without a byte-order mark, and its original encoding."""
    content = content.removeprefix(codecs.BOM_UTF8)
    if content.isascii() and b"\0" not in content[:2]:  # this fast path avoids two copies of a large file
        return content, "utf-8"
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup
    if text is None or decoded.contains_replacement_characters or "\0" in text[:2]:
        raise InputError(f"{path} is not a workbook, nor text in a known encoding. Save it as UTF-8 CSV.")
    return text.encode(), decoded.original_encoding or "utf-8"
