"""Time to load a large table and run 30 resamples of `random`, relative to `pandas.read_csv`.

Each figure is the CPU time of a fresh process on one thread, after its imports; the minimum of three.
ResourceUsage: python benchmarks/table_scale.py [ROWS...]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import MAXRSS_PER_MEGABYTE, print_table
from threadpoolctl import threadpool_limits

from bbo_env.policies import make_policy, run_episode
from bbo_env.tables.benchmark.env import CandidateListEnv

FACTORS = [f"w{i}" for i in range(1, 8)]
SPEC_TEXT = f'table = "rows.csv"\nmaximize = "y"\nconstraints = ["rating >= 0.3"]\nfactors = {FACTORS}\n'


def write_table(directory: Path, row_count: int, decimals: int) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((row_count, len(FACTORS))), columns=FACTORS)
    table = table.assign(y=-((table - 0.3) ** 2).sum(axis=1), rating=rng.random(row_count))
    table.round(decimals).to_csv(directory / "rows.csv", index=False)
    (directory / "spec.toml").write_text(SPEC_TEXT)


def read_with_pandas(directory: Path) -> None:
    pd.read_csv(directory / "rows.csv")


def run_table_episodes(directory: Path) -> None:
    env = CandidateListEnv(directory / "spec.toml")
    for instance in range(30):
        run_episode(env, make_policy("random"), instance)


def measure_workload(workload: Callable[[Path], None], directory: Path) -> tuple[float, float]:
    """Return the CPU seconds of `workload(directory)`, and the process's peak memory in MB."""
    with threadpool_limits(1):
        start = time.process_time()
        workload(directory)
        seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAXRSS_PER_MEGABYTE


def main(row_counts: list[int]) -> None:
    records = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for row_count, decimals in product(row_counts, (6, 17)):
            with tempfile.TemporaryDirectory() as directory_name:
                pool.apply(write_table, (directory := Path(directory_name), row_count, decimals))
                (pandas_seconds, _), (seconds, peak_megabytes) = (
                    min(pool.apply(measure_workload, (workload, directory)) for _ in range(3))
                    for workload in (read_with_pandas, run_table_episodes)
                )
                file_megabytes = (directory / "rows.csv").stat().st_size / 1e6
            records.append((row_count, decimals, file_megabytes, pandas_seconds, seconds, peak_megabytes))
    table = pd.DataFrame(records, columns=["rows", "decimals", "file_mb", "pandas", "bbo", "peak_mb"])
    print_table("CPU seconds", table.assign(ratio=table.bbo / table.pandas))


if __name__ == "__main__":
    main([int(row_count) for row_count in sys.argv[1:]] or [100_000, 1_000_000])
