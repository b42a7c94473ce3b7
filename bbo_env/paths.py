"""Portable path strings, so that a run directory written on one operating system is readable on another."""

import os
from pathlib import PurePath


def to_stored_path(path: str | PurePath, start: str | PurePath) -> str:
    """Return `path` relative to the directory `start`, with `/` as the separator."""
    try:
        return to_forward_slashes(os.path.relpath(path, start))
    except ValueError:  # on Windows, no relative path leads to another drive
        return to_forward_slashes(os.path.abspath(path))  # noqa: PTH100


def to_forward_slashes(text: str) -> str:
    """Replace the platform's path separator in `text` with `/`."""
    return text.replace(os.path.sep, "/")
