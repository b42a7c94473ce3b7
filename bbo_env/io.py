"""Atomic writes, canonical JSON and SHA-256 digests."""

import hashlib
import json
import os
import stat
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

_WRITE_LOCK = Lock()  # the threads of a process share the name of the temporary file


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` with `text` in UTF-8, so that readers never see a partially written file.

    An existing file keeps its permissions. A symbolic link at `path` is replaced, not followed.
    """
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    with _WRITE_LOCK:
        mode = stat.S_IMODE(path.stat().st_mode) if path.is_file(follow_symlinks=False) else None
        try:
            temporary_path.unlink(missing_ok=True)  # never write through a link with this name
            with open(temporary_path, "xb", opener=partial(os.open, mode=mode or 0o666)) as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            if mode is not None:
                temporary_path.chmod(mode)  # restores the bits that the umask cleared
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def to_canonical_json(data: Any) -> str:
    """Serialise `data` with sorted keys and fixed indentation, for both storage and hashing."""
    return json.dumps(data, indent=1, sort_keys=True) + "\n"


def compute_digest(data: str | bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `data`. A string is encoded as UTF-8."""
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`. A missing file counts as empty."""
    if not path.is_file():
        return compute_digest(b"")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
