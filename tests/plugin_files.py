"""Installing a plugin for one test, and running `bbo` in a process of its own."""

import importlib
import inspect
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from bbo_env.plugins import clear_caches


def write_files(directory, files):
    for name, text in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def write_distribution(directory, name, files, entry_points=""):
    """Write `files` and their metadata into `directory`, as an installer does."""
    metadata = {
        f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/entry_points.txt": entry_points,
        f"{name}-1.dist-info/RECORD": "".join(f"{path},,\n" for path in files),
    }
    write_files(directory, files | metadata)


@contextmanager
def add_search_path(directory):
    """Make the distributions in `directory` visible, and unload their modules afterwards."""
    directory = str(Path(directory).resolve())
    sys.path.insert(0, directory)
    importlib.invalidate_caches()
    clear_caches()
    try:
        yield
    finally:
        sys.path.remove(directory)
        for name, module in list(sys.modules.items()):
            if str(inspect.getattr_static(module, "__file__", None)).startswith(directory):
                del sys.modules[name]
        clear_caches()


def run_in_subprocess(*arguments, search_path, status=0):
    paths = os.pathsep.join(filter(None, [str(Path(search_path).resolve()), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "bbo_env.cli", *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result
