"""Distinguishing the user's files from library files, which may differ between machines."""

import json
import os
import re
import sys
import sysconfig
from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path

import bbo_env

_PACKAGE = Path(bbo_env.__file__).parent
_RUNTIME_DIRECTORIES = [
    Path(sysconfig.get_path("stdlib")).resolve(),
    *((_PACKAGE / name).resolve() for name in ("", "cli", "policies", "protocols")),
]


def is_library_file(path: Path) -> bool:
    """Return whether `path` belongs to Python, to bbo-env, or to a third-party package."""
    for root in {Path(entry).resolve() for entry in sys.path}:
        if path.is_relative_to(root):
            is_library = _index_files(root, _get_mtime(root)).get(path.relative_to(root).as_posix())
            if is_library is not None:
                return is_library
    if "site-packages" in path.parts:  # no installer lists it, so it was copied there
        return path.is_relative_to(_PACKAGE.resolve())
    return "dist-packages" in path.parts or any(map(path.is_relative_to, _RUNTIME_DIRECTORIES))


def _get_mtime(directory: Path) -> int:
    return directory.stat().st_mtime_ns if os.access(directory, os.R_OK) else 0


@cache
def _index_files(root: Path, mtime: int) -> dict[str, bool]:
    """Map each file installed under `root` to whether it is a library's. `mtime` invalidates the cache."""
    index: dict[str, bool] = {}
    for distribution in distributions(path=[str(root)]):
        names = (line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines())
        index |= dict.fromkeys(names, _is_library(distribution))
    return {name: is_library or name.startswith("bbo_env/") for name, is_library in index.items()}


def _is_library(distribution: Distribution) -> bool:
    """Return False for a plugin, and for a package installed from a local path or a repository."""
    if "[bbo_env." in (distribution.read_text("entry_points.txt") or ""):
        return False
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    is_local_build = "vcs_info" in origin or origin.get("url", "").startswith("file:")
    if not is_local_build or (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return True
    requirements = [line for package in distributions(name="bbo-env") for line in package.requires or ()]
    return _normalize_name(distribution.name) in map(_normalize_name, requirements)


def _normalize_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")
