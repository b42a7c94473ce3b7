"""Plugin discovery through entry points, and import of `module:name` and `file.py:name` targets."""

import importlib
import importlib.util
import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from bbo_env.errors import InputError, make_unknown_name_error


@cache
def find_plugins(kind: str) -> dict[str, str]:
    """Return the `module:name` target of each name in the entry point group `bbo_env.<kind>`."""
    return {entry.name: entry.value for entry in entry_points(group=f"bbo_env.{kind}")}


def load_object(target: str) -> Any:
    """Import `module:name` or `file.py:name`. The working directory is searched last."""
    source, _, name = target.rpartition(":")
    try:
        module = _load_file(Path(source).resolve()) if source.endswith(".py") else _load_module(source)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {source!r}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public_names = (attribute for attribute in vars(module) if not attribute.startswith("_"))
        raise make_unknown_name_error(f"name in {source}", name, public_names)
    return getattr(module, name)


def clear_caches() -> None:
    """Make the next calls read the entry points, and execute each `file.py`, again."""
    find_plugins.cache_clear()
    _load_file.cache_clear()


def _append_to_sys_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))


def _load_module(name: str) -> Any:
    _append_to_sys_path(Path.cwd())
    return importlib.import_module(name)


@cache
def _load_file(path: Path) -> Any:
    _append_to_sys_path(path.parent)
    spec = importlib.util.spec_from_file_location(f"_bbo_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
