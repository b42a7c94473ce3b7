"""The wheel's contents, imports without symlinks, start-up imports and declared dependencies."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY_ROOT = Path(__file__).parents[1]
SYMLINK_NAMES = ("policies", "protocols", "cli")
PACKAGE_PATHS = {"bbo_env": "bbo_env", **{name: f"bbo_env/{name}" for name in SYMLINK_NAMES}}


@pytest.fixture(name="clone_directory")
def create_clone(tmp_path):
    """Copy the sources as Git clones them on Windows, where each symlink is a text file."""
    clone_directory = tmp_path / "clone"
    for directory in PACKAGE_PATHS:
        shutil.copytree(
            REPOSITORY_ROOT / directory,
            clone_directory / directory,
            ignore=shutil.ignore_patterns(*PACKAGE_PATHS),
        )
    for link in SYMLINK_NAMES:
        (clone_directory / "bbo_env" / link).write_text(f"../{link}")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, clone_directory)
    return clone_directory


def test_a_clone_without_symlinks_imports_from_its_root(clone_directory):
    code = "import bbo_env.cli, bbo_env.policies; print(bbo_env.policies.__file__)"
    # An editable install would resolve the missing symlinks, so `-S` disables its import hook.
    env = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    process = subprocess.run(
        [sys.executable, "-Sc", code], cwd=clone_directory, env=env, capture_output=True, text=True
    )
    assert process.stdout.strip() == str(clone_directory / "policies" / "__init__.py"), process.stderr


def test_wheel_contains_every_file_and_does_not_shadow_a_user_policies_module(clone_directory, tmp_path):
    user_directory = tmp_path / "user"
    expected = {
        f"{package}/{path.relative_to(clone_directory / directory).as_posix()}"
        for directory, package in PACKAGE_PATHS.items()
        for path in (clone_directory / directory).rglob("*")
        if path.is_file() and path.suffix != ".pyc" and path.name not in SYMLINK_NAMES
    }
    subprocess.run([sys.executable, "-m", "build", "-wn", clone_directory], check=True, capture_output=True)
    with zipfile.ZipFile(next((clone_directory / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
        wheel.extractall(tmp_path / "site")

    user_directory.mkdir()
    (user_directory / "policies.py").write_text(
        "from bbo_env.policies.controls import Centre as UserPolicy\n"
    )
    command = [
        sys.executable,
        "-m",
        "bbo_env.cli",
        "bench",
        "-p",
        "policies:UserPolicy",
        "-p",
        "coordinate",
        "-n",
        "2",
    ]
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    process = subprocess.run(command, cwd=user_directory, env=env, capture_output=True, text=True)
    assert "policies:UserPolicy" in process.stdout, process.stderr


def test_cli_import_loads_no_slow_dependency():
    slow_imports = {
        "scipy",
        "pandas",
        "pydantic",
        "torch",
        "optuna",
        "matplotlib",
        "anthropic",
        "openai",
        "ioh",
    }
    code = "import sys, bbo_env.cli; print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout
    assert not slow_imports & set(loaded_modules.split())


def test_each_required_dependency_is_imported_and_has_a_minimum_version():
    code = "\n".join(
        path.read_text("utf-8")
        for directory in PACKAGE_PATHS
        for path in (REPOSITORY_ROOT / directory).rglob("*.py")
    )
    modules = set(re.findall(r"^ *(?:lazy )?(?:from|import) (\w+)", code, re.MULTILINE))
    distributions_by_module = packages_distributions()
    imported = {
        canonicalize_name(name)
        for module in modules
        for name in [module, *distributions_by_module.get(module, [])]
    }
    for line in tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        assert canonicalize_name(Requirement(line).name) in imported
        assert ">=" in line
