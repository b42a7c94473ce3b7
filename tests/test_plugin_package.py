"""A separate package adds a policy and a problem through entry points."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from bbo_env.problem_checker import check_problem

PLUGIN_DIRECTORY = Path(__file__).parents[1] / "examples" / "plugin"


def test_installed_plugin_is_listed_and_benchmarked(tmp_path):
    source_directory, site_directory = (
        shutil.copytree(PLUGIN_DIRECTORY, tmp_path / "source"),
        tmp_path / "site",
    )
    paths = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))

    def run_module(*arguments):
        command = [sys.executable, "-m", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": paths}
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    run_module(
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site_directory,
        source_directory,
    )
    assert {"sobol", "constrained-quadratic"} <= set(run_module("bbo_env.cli", "list").split())
    run_module(
        "bbo_env.cli",
        "bench",
        "-psobol",
        "-pcobyla",
        "-fconstrained-quadratic",
        "--instances=3",
        "--out=run",
    )
    episodes = [json.loads(line) for line in (tmp_path / "run" / "episodes.jsonl").read_text().splitlines()]
    assert sorted(episode["arm"] for episode in episodes) == ["cobyla"] * 3 + ["sobol"] * 3
    for episode in episodes:
        assert (episode["problem"], len(episode["slacks"])) == ("constrained-quadratic", 20)
        assert (episode["batch_size"], len(episode["true_ys"])) == (4, 20)
        assert 0 <= episode["regret"] < 2.33  # the largest possible gap of the baseline


def test_plugin_problem_passes_the_checks():
    make_instance = runpy.run_path(str(PLUGIN_DIRECTORY / "bbo_toy.py"))["make_constrained_quadratic"]
    assert check_problem(make_instance) is None
