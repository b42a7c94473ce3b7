"""Run every code block of the documentation that needs no API key, page by page, in an empty directory."""

import doctest
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bbo_env.errors import InputError

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
DOCTEST_MODULES = sorted(
    ".".join(["bbo_env", *path.relative_to(REPOSITORY_ROOT).with_suffix("").parts]).replace(
        "bbo_env.bbo_env", "bbo_env"
    )
    for package in ("bbo_env", "policies", "protocols", "cli")
    for path in (REPOSITORY_ROOT / package).rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
CODE_BLOCK_PATTERN = re.compile(r"^```(\w+)(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
MISSING_EXTRA_PATTERN = re.compile(
    r"No module named '(?:torch|pytorch_optimizer|stable_baselines3|nevergrad|pybobyqa|distributed)'"
    r"|needs .* the extra `\w+`"
)


def skip_if_extra_is_missing(output):
    if missing := MISSING_EXTRA_PATTERN.search(output):
        pytest.skip(missing[0])


@pytest.mark.parametrize("page", PAGE_PATHS, ids=lambda page: page.name)
def test_code_blocks_run_without_error(page, tmp_path):
    """One script runs the page, so that its Python blocks share a namespace."""
    statements = ["import pathlib, subprocess"]
    for language, info_string, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if title := re.search(r'title="(.+)"', info_string):
            statements.append(f"__import__('pathlib').Path({title[1]!r}).write_text({code!r})")
        elif language == "python" and "no-run" not in info_string:
            statements.append(code)
        elif language == "sh" and "no-run" not in info_string:
            statements.append(f"subprocess.run(['bash', '-ec', {code!r}], check=True)")
    if len(statements) == 1:
        pytest.skip("no block to run")
    shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    (tmp_path / "page_script.py").write_text("\n".join(statements))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        [sys.executable, "page_script.py"], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=170
    )
    skip_if_extra_is_missing(result.stderr)
    assert result.returncode == 0, result.stderr[-3000:]


def run_docstring_examples(name):
    """Run the examples of module `name`, and skip if one needs an extra that is not installed."""
    runner, output = doctest.DocTestRunner(verbose=False), []
    try:
        for test in doctest.DocTestFinder().find(importlib.import_module(name)):
            runner.run(test, out=output.append)
    except (ImportError, InputError) as error:
        skip_if_extra_is_missing(str(error))
        raise
    skip_if_extra_is_missing("".join(output))
    assert runner.tries
    assert not runner.failures, "".join(output)


@pytest.mark.parametrize("name", DOCTEST_MODULES)
def test_docstring_examples_run(name, working_directory):
    run_docstring_examples(name)


def test_a_docstring_example_skips_without_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "nevergrad", None)
    with pytest.raises(pytest.skip.Exception, match="the extra `rivals`"):
        run_docstring_examples("bbo_env.policies.adapters.from_nevergrad")


def list_anchors(page):
    """Return the anchors that GitHub gives to the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", CODE_BLOCK_PATTERN.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", CODE_BLOCK_PATTERN.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page", [*PAGE_PATHS, REPOSITORY_ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve_to_files_and_anchors(page):
    assert find_broken_links(page) == []


def test_broken_file_and_anchor_links_are_detected(tmp_path):
    (tmp_path / "other.md").write_text("# Title\n## Ask and `tell`\n```sh\n# comment\n```\n")
    links = ["other.md#ask-and-tell", "#own", "other.md#comment", "#title", "missing.md"]
    (tmp_path / "page.md").write_text("# Own\n" + " ".join(f"[text]({link})" for link in links))
    assert find_broken_links(tmp_path / "page.md") == links[2:]
