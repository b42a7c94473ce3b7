"""Behaviour on Windows and on a Dask cluster, simulated so that the tests run on any platform."""

import ntpath
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from bbo_env import paths
from bbo_env.errors import RunInterruptedError
from bbo_env.protocols.runtime import schedule


@pytest.mark.parametrize(
    ("path", "expected"), [(r"C:\work\data\spec.toml", "../../data/spec.toml"), (r"D:\data", "D:/data")]
)
def test_windows_path_is_stored_with_forward_slashes(path, expected, monkeypatch):
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=ntpath))
    assert paths.to_stored_path(path, r"C:\work\runs\one") == expected


def test_cli_prints_characters_outside_cp1252(working_directory):
    Path("spec.toml").write_text(
        'table = "runs.csv"\nminimize = "y"\n[factors]\n"λ" = { low = 0, high = 1 }\n', encoding="utf-8"
    )
    command = [sys.executable, "-m", "bbo_env.cli", "suggest", "spec.toml", "-p", "random"]
    process = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert process.stdout.decode().splitlines()[0] == "λ", process.stderr


def test_worker_count_is_capped_on_windows(monkeypatch):
    monkeypatch.setattr(schedule, "sys", SimpleNamespace(platform="win32"))
    with mock.patch.object(schedule, "ProcessPoolExecutor") as pool, schedule.open_executor(job_count=200):
        assert pool.call_args.args[0] == 61


def test_job_that_kills_dask_workers_interrupts_run():
    distributed = pytest.importorskip("distributed")
    options = {"dashboard_address": None, "host": "127.0.0.1", "scheduler_kwargs": {"allowed_failures": 0}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        pytest.raises(RunInterruptedError, match="worker process died"),
        schedule.open_executor(cluster_address=cluster.scheduler_address) as executor,
    ):
        executor.submit(os._exit, 1).result()
