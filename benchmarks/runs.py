"""Throughput, start-up time and scaling of whole commands, each as a ratio measured in one run.

python benchmarks/runs.py [steps] [calls] [jobs] [help] [scale]    (all by default; Linux or macOS)
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import steps
from common import BBO_EXECUTABLE, measure_command

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from loopback import MODELS, Loopback


def benchmark_model_calls(output_directory: Path) -> None:
    """Print the throughput from the first episode's request to the last reply, for each mock provider."""
    episode_count, budget, delay = 64, 40, 0.2
    for index, spec in enumerate(MODELS):
        reply_times: list[float] = []

        def make_reply(system: str, prompt: str, reply_times: list[float] = reply_times) -> str:
            reply_times.append(time.perf_counter())
            return '{"points": [[1, 2, 3, 4, 0, 0, 0, 0]]}'

        with Loopback(make_reply, delay=delay):
            options = ["-n", episode_count, "--budget", budget, "--concurrency", episode_count]
            run_directory = output_directory / f"calls-{index}"
            measure_command(
                BBO_EXECUTABLE, "bench", "-p", "llm", "--model", spec, *options, "-o", run_directory
            )
        del reply_times[0]  # the preflight call, which precedes the run
        efficiency = budget * delay / (max(reply_times) - min(reply_times) + delay)
        provider = spec.partition(":")[0]
        print(f"{provider}: {episode_count} episodes reach {efficiency:.0%} of the ideal throughput")


def benchmark_parallel_jobs(output_directory: Path) -> None:
    """Print the speed-up of two worker processes over one."""

    def time_benchmark(instance_count: int, job_count: int) -> float:
        run_directory = output_directory / f"{instance_count}-{job_count}"
        options = ["-n", instance_count, "-j", job_count, "-o", run_directory]
        return measure_command(BBO_EXECUTABLE, "bench", "-p", "gp", *options).wall_seconds

    instance_count = round(60 * 100 / (time_benchmark(110, 1) - time_benchmark(10, 1)))  # about 60 seconds
    serial_seconds = time_benchmark(instance_count, 1)
    speedup = serial_seconds / time_benchmark(instance_count, 2)
    print(
        f"{instance_count} GP episodes: {serial_seconds:.0f} s with one job, "
        f"{speedup:.2f} times as fast with two"
    )


def benchmark_startup() -> None:
    """Print the time of `bbo --help` relative to an import of NumPy, each the minimum of 15 runs."""
    commands = [BBO_EXECUTABLE, "--help"], [sys.executable, "-c", "import numpy"]
    timings = [[measure_command(*command).wall_seconds for command in commands] for _ in range(15)]
    help_seconds, numpy_seconds = map(min, zip(*timings, strict=True))
    print(f"bbo --help: {help_seconds:.3f} s, {help_seconds / numpy_seconds:.2f} times an import of numpy")


def benchmark_large_runs(output_directory: Path) -> None:
    """Print each command's time and memory on 100,000 episodes, and its time relative to 10,000."""
    results = []
    for episode_count in (10_000, 100_000):
        run_directory = output_directory / f"scale-{episode_count}"
        options = ["-n", episode_count // 2, "-o", run_directory]
        command = [BBO_EXECUTABLE, "bench", "-p", "random", "-p", "centre", *options]
        usage = {"bench": measure_command(*command)}
        # Simulate a kill just before the end: a partial last line, and no final ledger entry.
        for name in ("episodes.jsonl", "ledger.jsonl"):
            os.truncate(run_directory / name, (run_directory / name).stat().st_size - 10)
        usage["resume"] = measure_command(*command)
        for name in ("verify", "report"):
            usage[name] = measure_command(BBO_EXECUTABLE, name, run_directory)
        results.append(usage)
    for name, (_, seconds, megabytes) in results[1].items():
        growth = seconds / results[0][name].wall_seconds
        print(f"{name}: {seconds:.0f} s, {megabytes * 1e6 / 2**20:.0f} MB, grown {growth:.1f} times")
    print(f"report.html: {(run_directory / 'report.html').stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    benchmarks = {
        "steps": lambda _: steps.main(),
        "calls": benchmark_model_calls,
        "jobs": benchmark_parallel_jobs,
        "help": lambda _: benchmark_startup(),
        "scale": benchmark_large_runs,
    }
    with tempfile.TemporaryDirectory() as directory:
        for benchmark_name in sys.argv[1:] or benchmarks:
            benchmarks[benchmark_name](Path(directory))
