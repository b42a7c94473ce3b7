"""Kills `bbo run` at random times, resumes it, and compares the result with an uninterrupted run."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

import psutil
from loopback import Loopback
from scripted import SMALL_STUDY, make_scripted_model, run_cli, write_study

BBO_COMMAND = [sys.executable, "-m", "bbo_env.cli"]
TIMEOUT_SECONDS = 120
MARKER_VARIABLE = "BBO_TEST_PROCESS_MARKER"
# The files of a run, in order of creation. Each kill is timed from one of them, so every stage is covered.
STAGE_FILES = [
    "manifest.json",
    "practice.jsonl",
    "gate.json",
    "distillation.json",
    "seal.json",
    "episodes.jsonl",
]


def wait_until(condition, timeout=TIMEOUT_SECONDS):
    """Poll `condition()` until it is true. Fails the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def find_marked_processes(marker):
    """Return the live processes whose `MARKER_VARIABLE` equals `marker`, including orphaned ones."""
    return [
        process
        for process in psutil.process_iter(["environ", "status"])
        if (process.info["environ"] or {}).get(MARKER_VARIABLE) == marker
        and process.info["status"] != "zombie"
    ]


def read_recorded_calls(run_directory):
    """Return the complete lines of `calls.jsonl`, as bytes."""
    path = run_directory / "calls.jsonl"
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def start_run(study_path, run_directory, job_count):
    """Start `bbo run` in a subprocess, with `run_directory` as its marker."""
    command = [*BBO_COMMAND, "run", str(study_path), "--out", str(run_directory), "--jobs", str(job_count)]
    env = os.environ | {MARKER_VARIABLE: str(run_directory), "PYTHONHASHSEED": "random"}
    # A shell starts its background jobs with SIGINT ignored, and child processes would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, env=env, stdout=DEVNULL, stderr=DEVNULL, preexec_fn=restore_sigint)


def kill_and_resume(directory, kill_count, seed=0, signum=signal.SIGKILL):
    """Interrupt runs `kill_count` times in total, and assert that resuming loses and repeats nothing.

    Returns:
        A `Counter` of the kills, keyed by the last of `STAGE_FILES` that existed after each.
    """
    rng = random.Random(seed)
    kills_by_stage = Counter()
    study_path = write_study(SMALL_STUDY, name=directory / "study.toml")
    reference_directory = directory / "reference"
    with Loopback(make_scripted_model(), delay=0.02) as server:
        run_cli("run", study_path, "--out", reference_directory)
        expected_call_count = len(server.preflight_calls + server.calls)
        while kills_by_stage.total() < kill_count:
            run_directory = Path(tempfile.mkdtemp(dir=directory))
            stage_files = rng.choices(STAGE_FILES, k=min(5, kill_count - kills_by_stage.total()))
            for stage_file in sorted(stage_files, key=STAGE_FILES.index):
                previous_calls = read_recorded_calls(run_directory)
                if _start_and_kill(study_path, run_directory, stage_file, rng, signum):
                    existing_files = [name for name in STAGE_FILES if (run_directory / name).exists()]
                    kills_by_stage[existing_files[-1]] += 1
                wait_until(lambda marker=str(run_directory): not find_marked_processes(marker), timeout=15)
                assert read_recorded_calls(run_directory)[: len(previous_calls)] == previous_calls
            time.sleep(0.1)  # requests of the killed process may still be arriving
            recorded_count = len(read_recorded_calls(run_directory))
            sent_count = len(server.preflight_calls + server.calls)
            run_cli("run", study_path, "--out", run_directory)
            resumed_count = len(server.preflight_calls + server.calls) - sent_count
            assert resumed_count == expected_call_count - recorded_count
            assert len(read_recorded_calls(run_directory)) == expected_call_count
            for name in ("seal.json", "episodes.jsonl"):
                assert (run_directory / name).read_bytes() == (reference_directory / name).read_bytes()
            run_cli("verify", run_directory)
    return kills_by_stage


def _start_and_kill(study_path, run_directory, stage_file, rng, signum):
    """Start a run, and signal it soon after `stage_file` exists. Returns whether it was interrupted."""
    lock_path = run_directory / ".lock"
    lock_path.unlink(missing_ok=True)
    process = start_run(study_path, run_directory, job_count=rng.choice([1, 1, 2]))
    wait_until(
        lambda: (lock_path.exists() and (run_directory / stage_file).exists()) or process.poll() is not None
    )
    time.sleep(rng.expovariate(1 / 0.04))
    process.send_signal(signum)
    return process.wait(TIMEOUT_SECONDS) != 0
