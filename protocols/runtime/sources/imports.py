"""The files that a script or a module imports, found without executing any of them."""

import ast
import importlib.util
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import all_suffixes
from pathlib import Path

from bbo_env.protocols.runtime.sources.libraries import is_library_file

SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".jl", ".R", ".r", ".rb", ".pl", ".lua", ".m")
_MAX_SCRIPT_BYTES = 5_000_000


@dataclass(frozen=True)
class CodeFile:
    """A source file. `module` is its absolute import name, or empty for a script."""

    path: Path
    module: str = ""


def find_top_level_module(name: str, directories: Sequence[Path] = ()) -> tuple[Path | None, list[Path]]:
    """Return a top-level module's file and its package directories. `directories` are searched first."""
    file, packages = _search_directories(name, directories)
    if file:
        return file, packages
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        spec = None
    if spec is None:
        return None, packages
    search_locations = [Path(entry).resolve() for entry in spec.submodule_search_locations or ()]
    if spec.has_location and spec.origin:
        return Path(spec.origin).resolve(), search_locations
    return None, packages + search_locations


def find_module(name: str, directories: Sequence[Path] = ()) -> Iterator[CodeFile]:
    """Yield the files that `import name` executes: those of the parent packages, then the module's."""
    parts = name.split(".")
    if parts[0] == "bbo_env" or not all(map(str.isidentifier, parts)):
        return
    if parts[0] in sys.stdlib_module_names and not _search_directories(parts[0], directories)[0]:
        return
    packages: list[Path] = []
    for depth, part in enumerate(parts):
        file, packages = (
            _search_directories(part, packages) if depth else find_top_level_module(part, directories)
        )
        if file:
            yield CodeFile(file, ".".join(parts[: depth + 1]))


def collect_code(entries: Sequence[CodeFile], directories: Sequence[Path], is_main: bool) -> list[CodeFile]:
    """Return `entries` and their transitive imports, at any nesting level, without libraries.

    `is_main` says that the entries run as scripts, so that `if __name__ == "__main__"` blocks count.
    """
    own_packages = {entry.module.partition(".")[0] for entry in entries if entry.module}
    collected = {entry.path: entry for entry in entries}
    queue, libraries = list(collected.values()), set()
    for file in queue:
        for imported in _find_imports(file, directories, is_main and file in entries):
            if imported.path in collected or imported.path in libraries:
                continue
            if imported.module.partition(".")[0] in own_packages or not is_library_file(imported.path):
                collected[imported.path] = imported
                queue.append(imported)
            else:
                libraries.add(imported.path)
    return queue


def _search_directories(name: str, directories: Iterable[Path]) -> tuple[Path | None, list[Path]]:
    namespaces = []
    for directory in directories:
        package = directory / name
        if (package / "__init__.py").is_file():
            return (package / "__init__.py").resolve(), [package.resolve()]
        for suffix in all_suffixes():
            if (file := directory / f"{name}{suffix}").is_file():
                return file.resolve(), []
        if package.is_dir():
            namespaces.append(package.resolve())
    return None, namespaces


def _find_imports(file: CodeFile, directories: Sequence[Path], is_main: bool) -> Iterator[CodeFile]:
    source = _read_script(file.path)
    if not _is_python(file.path, source) and (file.path.suffix in SCRIPT_SUFFIXES or source[:2] == b"#!"):
        for word in set(re.findall(r"[\w./-]+", source.decode(errors="replace"))):
            yield from _find_scripts(word, file.path, directories)
    package = file.module.split(".")[: None if file.path.stem == "__init__" else -1]
    for node in walk_python(file.path, is_main):
        for name in _list_imported_names(node, package):
            yield from find_module(name, directories)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _find_scripts(node.value, file.path, directories)


def _read_script(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES else b""


def _is_python(path: Path, source: bytes) -> bool:
    return path.suffix == ".py" or bool(re.match(rb"#!.*python", source))


def walk_python(path: Path, is_main: bool) -> Iterator[ast.AST]:
    """Yield the syntax nodes that can execute, or nothing if `path` is not valid Python."""
    source = _read_script(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source if _is_python(path, source) else "")
    except SyntaxError, ValueError, RecursionError:
        return
    for statement in tree.body:
        is_guard = isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
        if isinstance(statement, ast.If) and is_guard and not is_main:
            yield from (node for branch in statement.orelse for node in ast.walk(branch))
        else:
            yield from ast.walk(statement)


def _list_imported_names(node: ast.AST, package: list[str]) -> list[str]:
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module, names, level):
            parent = _resolve_import_name(module or "", level, package)
            return [parent, *(f"{parent}.{alias.name}" for alias in names)]
        case ast.Call(ast.Name(function) | ast.Attribute(_, function), [ast.Constant(str(name)), *_]):
            if function in ("import_module", "__import__"):
                return [_resolve_import_name(name.lstrip("."), len(name) - len(name.lstrip(".")), package)]
    return []


def _resolve_import_name(name: str, level: int, package: list[str]) -> str:
    parents = package[: len(package) - level + 1] if level else []
    return ".".join(filter(None, [*parents, name]))


def _find_scripts(word: str, referrer: Path, directories: Sequence[Path]) -> Iterator[CodeFile]:
    """Yield the scripts that `word` names, as in `source lib.sh`, `require("./lib")` or a subprocess call."""
    if not re.fullmatch(r"[\w./-]{1,200}", word):
        return
    name = word + referrer.suffix if word.startswith(("./", "../")) and not Path(word).suffix else word
    if name.endswith(SCRIPT_SUFFIXES):
        for directory in (referrer.parent, *directories):
            for path in (directory / name, directory / name.lstrip("/")):  # `"$DIR"/lib.sh`
                if path.is_file():
                    yield CodeFile(path.resolve())
                    return
