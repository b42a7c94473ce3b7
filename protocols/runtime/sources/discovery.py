"""Finding the user's files that a spec depends on. Paths are relative to the working directory."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym

from bbo_env.plugins import find_plugins
from bbo_env.policies.registry import list_policy_names
from bbo_env.problems import is_built_in
from bbo_env.protocols.runtime.sources.data_reads import find_data_reads
from bbo_env.protocols.runtime.sources.imports import (
    SCRIPT_SUFFIXES,
    CodeFile,
    collect_code,
    find_module,
    walk_python,
)
from bbo_env.protocols.runtime.sources.libraries import is_library_file
from bbo_env.protocols.runtime.sources.loading import get_accesses

_INTERPRETER = re.compile(r"(python|pypy|node|deno|julia|Rscript|bash|sh|java|ruby|perl|uv)[\d.tw]*(\.exe)?")
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr", "/System", "/Library", "C:/Windows")
_METADATA_SUFFIXES = (".dist-info", ".egg-info", "__pycache__")


@dataclass
class SourceFiles:
    """The files that a spec depends on. `entry_points` maps `kind/name` to its target."""

    code: list[CodeFile] = field(default_factory=list)
    data: list[Path] = field(default_factory=list)
    entry_points: dict[str, str] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        """The paths of the code files, then those of the data files."""
        return [*(file.path for file in self.code), *self.data]


def runs_user_code(spec: str) -> bool:
    """Return whether the problem or policy `spec` is implemented outside bbo-env."""
    name, colon, _ = spec.partition(":")
    if is_built_in(spec):
        return False
    if name + colon in find_plugins("policies") or spec in find_plugins("problems") or name == "exec":
        return True
    return name + colon not in (*list_policy_names(), "table:", "bbob:")


def find_source_files(spec: str) -> SourceFiles:
    """Return the code that `spec` can import, and the data that it names or has read."""
    if spec.startswith("program:"):
        return SourceFiles(data=[Path(spec.removeprefix("program:")).resolve()])
    if not runs_user_code(spec):
        return SourceFiles()
    if spec.startswith("exec:"):
        return _find_command_files(spec.removeprefix("exec:"))
    name = "".join(spec.partition(":")[:2])
    entry_points = {
        f"{kind}/{key}": find_plugins(kind)[key]
        for kind, key in [("problems", spec), ("policies", name)]
        if key in find_plugins(kind)
    }
    sources = [target.rpartition(":")[0] for target in entry_points.values() or _list_targets(spec)]
    scripts = [CodeFile(Path(source).resolve()) for source in sources if source.endswith(".py")]
    directories = [script.path.parent for script in scripts] or ([] if entry_points else [Path.cwd()])
    modules = [name for name in sources if not name.endswith(".py")]
    entries = [*scripts, *(file for name in modules for file in find_module(name, directories))]
    accesses = get_accesses(spec)
    imported = sorted(
        (file for file in accesses.modules if _is_user_module(file)), key=lambda file: file.module
    )
    code = collect_code([*imported, *entries], directories, is_main=False)
    code_paths = {file.path for file in code}
    opened = {
        path.resolve() for path, reader in accesses.read if not reader or reader.resolve() in code_paths
    }
    opened |= _find_named_data(code, [])
    opened -= {path.resolve() for path in accesses.written} | code_paths
    return SourceFiles(code, sorted(filter(_is_user_data, opened)), entry_points)


def _find_named_data(code: list[CodeFile], main_files: list[CodeFile]) -> set[Path]:
    return {
        path
        for file in code
        for path in find_data_reads(
            list(walk_python(file.path, file in main_files)), [file.path.parent, Path.cwd()]
        )
    }


def _list_targets(spec: str) -> list[str]:
    """Return the `module:name` or `file.py:name` targets of a spec that is not an entry point."""
    if spec not in gym.registry:
        return [spec]
    registered = gym.spec(spec)
    values = [registered.entry_point, *filter(callable, registered.kwargs.values())]
    names = [
        value.partition(":")[0] if isinstance(value, str) else getattr(value, "__module__", "")
        for value in values
    ]
    return [f"{name}:" for name in names if name and any(map(_is_user_module, find_module(name)))]


def _find_command_files(command: str) -> SourceFiles:
    executable, *arguments = shlex.split(command.replace("\\", "/") if os.name == "nt" else command) or [""]
    words = [*arguments, *(word.partition("=")[2] for word in arguments)]
    paths = [Path(word).resolve() for word in words if os.path.isfile(word)]  # noqa: PTH113 (any length)
    scripts = [path for path in paths if path.suffix in SCRIPT_SUFFIXES]
    if not _INTERPRETER.fullmatch(Path(executable).name) and (executable_path := shutil.which(executable)):
        path = Path(executable_path).resolve()
        if "/" in executable or not (_is_system_file(path) or path.is_relative_to(sys.prefix)):
            scripts.append(path)
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    directories = [*(script.parent for script in scripts), Path.cwd(), *map(Path, python_path)]
    entries = list(map(CodeFile, scripts))
    if "-m" in arguments[:-1]:
        entries += find_module(f"{arguments[arguments.index('-m') + 1]}.__main__", directories)
    code = collect_code(entries, directories, is_main=True)
    data = {*paths, *filter(_is_user_data, _find_named_data(code, entries))}
    return SourceFiles(code, sorted(data - {file.path for file in code}))


def _is_user_module(file: CodeFile) -> bool:
    return file.path.is_file() and not is_library_file(file.path)


def _is_system_file(path: Path) -> bool:
    directories = [*map(Path, _SYSTEM_DIRECTORIES), Path(sys.base_prefix).resolve()]
    return any(map(path.is_relative_to, directories)) and not path.is_relative_to(Path.cwd())


def _is_user_data(path: Path) -> bool:
    """Return whether `path` is a data file of the user's.

    Hidden files and directories are excluded, because they contain caches and credentials. Only the part of
    `path` below a search path counts, because an installed plugin may be under `.venv`.
    """
    roots = [root for entry in ["", *sys.path] if path.is_relative_to(root := Path(entry).resolve())]
    parts = min((path.relative_to(root).parts for root in roots), key=len, default=path.parts)
    if any(part.startswith(".") or part.endswith(_METADATA_SUFFIXES) for part in parts):
        return False
    return (
        path.is_file()
        and not is_library_file(path)
        and ("site-packages" in path.parts or not _is_system_file(path))
    )
