"""The data files that Python source reads by a literal name, even if only during an evaluation."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

_READ_FUNCTION = re.compile(r"read.*|load.*|open|genfromtxt|fromfile")
_WRITE_MODE = re.compile(r"[rbt]*[wax+][bt+]*")


def find_data_reads(nodes: Sequence[ast.AST], directories: Sequence[Path]) -> Iterator[Path]:
    """Yield the existing files that a reading call among `nodes` names, directly or through variables."""
    assignments = {
        ast.unparse(target): node.value
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    }
    for node in nodes:
        match node:
            case ast.Call(ast.Name(function) | ast.Attribute(_, function)) if _READ_FUNCTION.fullmatch(
                function
            ):
                literals = list(_list_literals(node, assignments, set()))
                if not (function == "open" and any(map(_WRITE_MODE.fullmatch, literals))):
                    yield from _find_files(literals, directories)


def _list_literals(node: ast.AST, assignments: dict[str, ast.expr], visited: set[str]) -> Iterator[str]:
    """Yield the strings of an expression in source order, with variables replaced by their values."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Name | ast.Attribute) and (name := ast.unparse(node)) in assignments:
        if name not in visited:
            visited.add(name)
            yield from _list_literals(assignments[name], assignments, visited)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _list_literals(child, assignments, visited)


def _find_files(literals: list[str], directories: Sequence[Path]) -> Iterator[Path]:
    """Yield the existing files whose paths are up to three consecutive `literals`, joined."""
    for start, count, directory in product(range(len(literals)), (1, 2, 3), directories):
        path = directory.joinpath(*literals[start : start + count])
        if os.path.isfile(path):  # noqa: PTH113 (any string)
            yield path.resolve()
