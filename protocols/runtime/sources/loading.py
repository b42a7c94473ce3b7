"""What loading a problem or a policy reads and imports, and reloading it after an edit."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bbo_env.plugins import clear_caches
from bbo_env.protocols.runtime.sources.imports import CodeFile
from bbo_env.protocols.store.storage import file_digest


@dataclass
class Accesses:
    """The files that were opened for reading and for writing, and the modules that were imported.

    `read` pairs each file with the module whose import opened it, or with None outside an import.
    """

    read: set[tuple[Path, Path | None]] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)
    modules: set[CodeFile] = field(default_factory=set)
    caller: Path | None = None  # a module whose import started the recording, and so is no reader


_recording: ContextVar[Accesses | None] = ContextVar("recording", default=None)
_accesses: dict[tuple[Path, str], Accesses] = {}
_loaded_digests: dict[Path, str] = {}
_added_search_paths: set[Path] = set()


def get_accesses(spec: str) -> Accesses:
    """Return all that was recorded for `spec` in this process: a module is executed only once."""
    return _accesses.setdefault((Path.cwd(), spec), Accesses())


def is_added_search_path(directory: Path) -> bool:
    """Return whether `directory` is on `sys.path` only because loading some spec put it there."""
    return directory in _added_search_paths


@contextmanager
def record_accesses(spec: str) -> Iterator[None]:
    """Attribute to `spec` the files and modules that the block opens."""
    _install_audit_hook()
    accesses, known_modules, known_paths = get_accesses(spec), set(sys.modules), set(sys.path)
    accesses.caller = _find_importing_module()
    token = _recording.set(accesses)
    try:
        yield
    finally:
        _recording.reset(token)
        _added_search_paths.update(Path(entry).resolve() for entry in set(sys.path) - known_paths)
        for name in sys.modules.keys() - known_modules:
            if path := _get_module_path(name):
                accesses.modules.add(CodeFile(path, name))


def watch_files(paths: Iterable[Path]) -> None:
    """Remember the contents with which `paths` are loaded, for `unload_if_edited`."""
    _loaded_digests.update({path: file_digest(path) for path in paths if path not in _loaded_digests})


def unload_if_edited() -> None:
    """Unload the user's modules if a watched file has changed, so that a long-lived process runs new code."""
    importlib.invalidate_caches()
    edited = [path for path, sha256 in _loaded_digests.items() if file_digest(path) != sha256]
    if not edited:
        return
    for name in list(sys.modules):
        path = _get_module_path(name)
        if name != "__main__" and path in _loaded_digests and path.suffix == ".py":
            del sys.modules[name]
    for path in edited:
        if path.suffix == ".py":  # bytecode counts as fresh after an edit of equal size in the same second
            with suppress(OSError):
                Path(importlib.util.cache_from_source(path)).unlink()
    _loaded_digests.clear()
    _accesses.clear()
    clear_caches()


def _get_module_path(name: str) -> Path | None:
    try:  # `getattr` would execute a lazily loaded module
        file = object.__getattribute__(sys.modules.get(name), "__dict__").get("__file__")
    except AttributeError:
        return None
    return Path(file).resolve() if isinstance(file, str) else None


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_open)


def _record_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (accesses := _recording.get()) and not isinstance(arguments[0], int):
        path = Path(os.fsdecode(arguments[0])).absolute()
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            accesses.written.add(path)
        elif path.suffix != ".pyc":
            reader = _find_importing_module()
            accesses.read.add((path, None if reader == accesses.caller else reader))


def _find_importing_module() -> Path | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return Path(frame.f_code.co_filename)
    return None
