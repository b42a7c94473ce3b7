"""The SHA-256 of the user's files, keyed by locations that are portable between machines.

| location | resolves to |
|---|---|
| `dir/file.py` | a path from the run's base directory |
| `import:NAME:dir/file.py` | a path from the directory of the installed top-level module NAME |
| `entry-point:KIND/NAME` | the target of a plugin's entry point |
"""

import os
from collections.abc import Iterable
from pathlib import Path

from bbo_env.io import compute_digest, compute_file_digest
from bbo_env.paths import to_stored_path
from bbo_env.plugins import find_plugins
from bbo_env.protocols.design.plan import SourceDigests
from bbo_env.protocols.runtime.sources.discovery import SourceFiles, find_source_files
from bbo_env.protocols.runtime.sources.imports import SCRIPT_SUFFIXES, find_top_level_module
from bbo_env.protocols.runtime.sources.loading import is_added_search_path, watch_files


def hash_sources(specs: Iterable[str]) -> SourceDigests:
    """Hash the files that each spec depends on. The working directory is the run's base directory."""
    sources = {}
    for spec in specs:
        files = find_source_files(spec)
        watch_files(files.paths)
        module_roots = _list_module_roots(files)
        digests = {_make_location(path, module_roots): compute_file_digest(path) for path in files.paths}
        digests |= {
            f"entry-point:{name}": compute_digest(target) for name, target in files.entry_points.items()
        }
        if digests:
            sources[spec] = dict(sorted(digests.items()))
    return sources


def hash_location(location: str, base_directory: Path) -> str | None:
    """Return the current SHA-256 at `location`, or None if it is absent here. No code is executed."""
    scheme, _, argument = location.partition(":")
    if scheme == "entry-point":
        kind, _, name = argument.partition("/")
        return compute_digest(target) if (target := find_plugins(kind).get(name)) else None
    paths = [base_directory / location]
    if scheme == "import":
        name, _, relative = argument.partition(":")
        paths = [directory / relative for directory in _find_directories(name)]
    try:
        return next((compute_file_digest(path) for path in paths if path.is_file()), None)
    except OSError:
        return None


def is_data_location(location: str) -> bool:
    """Return whether `location` is a file that the user's code could rewrite, such as a cache or a log."""
    return not (location.endswith(SCRIPT_SUFFIXES) or location.startswith("entry-point:"))


def find_change(
    stored: SourceDigests, current: SourceDigests, base_directory: Path, outputs: Iterable[str] = ()
) -> str | None:
    """Describe the first file of `stored` that differs in `current`, as `SPEC (LOCATION)`.

    A file may have moved, as when a plugin is installed in another way. `outputs` are not compared.
    """
    current_digests = {sha256 for digests in current.values() for sha256 in digests.values()}
    for spec, digests in stored.items():
        for location, sha256 in digests.items():
            if location in current.get(spec, {}):
                is_same = current[spec][location] == sha256
            else:  # data that a shared module reads on import is attributed to the first spec only
                is_same = sha256 in current_digests or (
                    is_data_location(location) and hash_location(location, base_directory) == sha256
                )
            if not is_same and location not in outputs:
                return describe_source(spec, location)
    stored_digests = {sha256 for digests in stored.values() for sha256 in digests.values()}
    for spec in stored:  # a new module, which an unchanged `import` now finds
        for location, sha256 in current.get(spec, {}).items():
            if location.endswith(".py") and sha256 not in stored_digests:
                return describe_source(spec, location)
    return None


def describe_source(spec: str, location: str) -> str:
    """Format a spec and one of its files for a message."""
    return f"{spec} ({location})"


def _find_directories(name: str) -> list[Path]:
    file, packages = find_top_level_module(name) if name.isidentifier() else (None, [])
    return packages or ([file.parent] if file else [])


def _list_module_roots(files: SourceFiles) -> list[tuple[Path, str]]:
    """Return the directory and name of each top-level module that is found through its installation."""
    names = sorted({file.module.partition(".")[0] for file in files.code if file.module})
    return [
        (directory, name)
        for name in names
        for directory in _find_directories(name)
        if not is_added_search_path(directory.parent if directory.name == name else directory)
        and (
            files.entry_points
            or "site-packages" in directory.parts
            or not directory.is_relative_to(Path.cwd())
        )
    ]


def _make_location(path: Path, module_roots: list[tuple[Path, str]]) -> str:
    """Return the location of `path`, relative to the innermost root or base directory that contains it.

    Among roots in the same directory, the module that is `path` itself takes precedence.
    """
    base_directory = Path.cwd()
    containers = [
        (len(directory.parts), name == path.name.partition(".")[0], name, directory)
        for directory, name in module_roots
        if path.is_relative_to(directory)
    ]
    if containers:
        depth, is_module, name, directory = max(containers)
        if is_module or depth > len(base_directory.parts) or not path.is_relative_to(base_directory):
            return f"import:{name}:{to_stored_path(path, directory)}"
    # A project's data may lie beside its package.
    if module_roots and not path.is_relative_to(base_directory):
        directory, name = min(module_roots, key=lambda root: _count_parent_steps(path, root[0]))
        if _count_parent_steps(path, directory) < _count_parent_steps(path, base_directory):
            return f"import:{name}:{to_stored_path(path, directory)}"
    return to_stored_path(path, base_directory)


def _count_parent_steps(path: Path, directory: Path) -> int:
    """Count the `..` components in the relative path from `directory` to `path`."""
    return to_stored_path(path, directory).count(os.pardir)
