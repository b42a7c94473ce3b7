"""Measurement of whole commands, and table output. Requires Linux or macOS."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

BBO_EXECUTABLE = str(Path(sys.executable).with_name("bbo"))
MAXRSS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def measure_command(*command: object, **environment: str) -> ResourceUsage:
    """Run `command` with the additional `environment` variables, and discard its output."""
    start, streams = time.perf_counter(), dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    process = subprocess.Popen(list(map(str, command)), env=os.environ | environment, **streams)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed with exit code {os.waitstatus_to_exitcode(status)}.")
    wall_seconds = time.perf_counter() - start
    return ResourceUsage(usage.ru_utime + usage.ru_stime, wall_seconds, usage.ru_maxrss / MAXRSS_PER_MEGABYTE)


def print_table(title: str, table: pd.DataFrame, decimals: int = 2) -> None:
    print(f"\n{title}\n{table.round(decimals).to_string()}", flush=True)
