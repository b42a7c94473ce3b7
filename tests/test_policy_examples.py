"""The examples that plug in an optimiser and tune a model."""

import runpy
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def parse_trailing_numbers(output, line_count):
    return [float(line.split()[-1]) for line in output.splitlines()[-line_count:]]


def test_custom_optimizer_example_has_lower_regret_than_random_search(capsys):
    runpy.run_path(str(EXAMPLES_DIRECTORY / "own_optimiser.py"), run_name="__main__")
    custom_regret, random_regret = parse_trailing_numbers(capsys.readouterr().out, 2)
    assert custom_regret < random_regret


def test_sklearn_example_reaches_a_low_error_with_every_tuner(capsys):
    pytest.importorskip("sklearn")
    runpy.run_path(str(EXAMPLES_DIRECTORY / "tune_sklearn.py"))["main"](1)
    assert max(parse_trailing_numbers(capsys.readouterr().out, 3)) < 0.06
