"""Writing of report pages without overwriting a user's file or the report on another source.

A page's second line is a marker with the name of its source and the SHA-256 of the remaining content.
A page that does not match its hash has been edited, and is treated as a user's file.
"""

import os
import re
import sys
from collections.abc import Iterator
from hashlib import sha256
from itertools import count
from pathlib import Path
from urllib.parse import quote, unquote

from bbo_env.errors import InputError
from bbo_env.io import write_atomically
from bbo_env.protocols.report.parts.formatting import slugify, to_single_line

_DOCTYPE = "<!doctype html>\n"
_HEAD_BYTES = 4096
_MARKER_PATTERN = re.compile(rb"<!doctype html>\n<!-- bbo-env source=([\w.%~-]+) sha256=([0-9a-f]{64}) -->\n")
# Up to version 0.4.0, pages had no marker.
_LEGACY_HEAD_PATTERN = re.compile(
    rb'<!doctype html>\s+<html lang="en">\s+<head>\s+(<(meta|link) [^>]*>\s+){4}'
    rb"<title>[^<]* \xc2\xb7 bbo-env</title>\s+<style>"
)


def save_page(page: str, default_path: Path, source: str) -> Path:
    """Write the report on `source` to `default_path` or, if a user's file is there, to a sibling path.

    An existing report on another source is renamed first. So is a legacy report without a marker, which
    may have been edited.

    Returns:
        The path that was written.
    """
    path, previous_source = default_path, _read_source(default_path)
    if previous_source not in (None, source):
        new_path = _find_alternative_path(default_path, previous_source)
        default_path.replace(new_path)
        _print_note(f"The report on {previous_source} is now {new_path}.")
    elif _LEGACY_HEAD_PATTERN.match(_read_head(default_path)):
        candidates = _generate_paths(default_path, "old")
        new_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
        default_path.rename(new_path)
        _print_note(f"The report of an earlier version is now {new_path}.")
    elif previous_source is None and os.path.lexists(default_path):
        path = _find_alternative_path(default_path, source)
        _print_note(f"{default_path} is not an unedited report of bbo-env, so it is kept.")
    write_page(page, path, source)
    if (outdated_path := _find_alternative_path(default_path, source)) != path:
        outdated_path.unlink(missing_ok=True)
    return path


def check_replaceable(path: Path) -> None:
    """Raise `InputError` unless `path` is unused, an empty file, or a report of bbo-env."""
    is_empty = not path.is_symlink() and path.is_file() and not path.stat().st_size
    if os.path.lexists(path) and not (
        is_empty or _read_source(path) or _LEGACY_HEAD_PATTERN.match(_read_head(path))
    ):
        raise InputError(
            f"{path} exists and is not a page as bbo-env wrote it. Remove it, or give --out another name."
        )


def write_page(page: str, path: Path, source: str) -> None:
    """Write `page` to `path`, with the marker by which a later report recognises it."""
    body = page.removeprefix(_DOCTYPE)
    name = quote(source, safe="", errors="surrogateescape")
    marker = f"<!-- bbo-env source={name} sha256={sha256(body.encode()).hexdigest()} -->\n"
    write_atomically(path, _DOCTYPE + marker + body)


def _read_source(path: Path) -> str | None:
    """Return the source that the page's marker names, or None if `path` is not an unedited page."""
    marker = _MARKER_PATTERN.match(_read_head(path))
    if marker and sha256(path.read_bytes()[marker.end() :]).hexdigest() == marker[2].decode():
        return unquote(marker[1], errors="surrogateescape")
    return None


def _read_head(path: Path) -> bytes:
    """Return the first bytes of a readable regular file, or no bytes for a symlink or any other path."""
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _find_alternative_path(default_path: Path, source: str) -> Path:
    """Return the first path named after `source` that is unused or holds its unedited report."""
    paths = _generate_paths(default_path, slugify(source) or "page")
    return next(path for path in paths if not os.path.lexists(path) or _read_source(path) == source)


def _generate_paths(default_path: Path, label: str) -> Iterator[Path]:
    yield default_path.with_suffix(f".{label}.html")
    for number in count(2):
        yield default_path.with_suffix(f".{label}.{number}.html")


def _print_note(text: str) -> None:
    print(to_single_line(text), file=sys.stderr)
