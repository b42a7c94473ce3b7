"""Shared fixtures and pytest hooks."""

import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_terminal_summary(terminalreporter):
    """List the skipped tests in the file that CI names, which runs them again with the extras."""
    if path := os.environ.get("BBO_SKIPPED_TESTS_FILE"):
        test_ids = {report.nodeid for report in terminalreporter.stats.get("skipped", [])}
        Path(path).write_text("".join(f"{test_id}\n" for test_id in sorted(test_ids)))


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an empty temporary directory, and return its path."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
