"""The evaluation log: resuming, locking, metadata and recovery from partial writes."""

import errno
import itertools
import json
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bbo_env.errors import InputError
from bbo_env.goals import Goal
from bbo_env.policies import Optimizer, minimize
from bbo_env.policies.ask_tell.log.reader import read_log_problem
from bbo_env.policies.ask_tell.log.writer import LogWriter
from bbo_env.policies.controls import RandomSearch

FACTORS = {"a": (0, 1), "b": {"low": 0, "high": 1, "step": 0.1}}
LEGACY_LOG = (
    "evaluation,a,b,value,status\n1,0.5,0.3,0.25,ok\n2,0.25,0.7,nan,failed: KeyError: 3\n3,1.0,0.1,0.5,ok\n"
)


def sum_values(setting):
    return sum(setting.values())


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.csv"


def test_log_without_metadata_resumes(log_path):
    log_path.write_text(LEGACY_LOG)
    result = minimize(lambda setting: 9, FACTORS, 4, "random", log=log_path)
    assert (result.nfev, result.x, result.fun) == (4, {"a": 0.5, "b": 0.3}, 0.25)
    assert log_path.read_text().startswith(LEGACY_LOG) and log_path.read_text().endswith(",9.0,ok\n")


@pytest.mark.parametrize("has_metadata", [False, True])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"a": (0, 1)}}, "also has the factor 'b'"),
        ({"bounds": FACTORS | {"b": {"low": 0, "high": 1, "step": 0.25}}}, "step"),
        ({"maximize": True}, "has the goals 'value=min'"),
    ],
)
def test_log_of_different_problem_is_rejected_and_unchanged(log_path, has_metadata, options, message):
    log_path.write_text(LEGACY_LOG)
    if has_metadata:
        minimize(sum_values, FACTORS, 3, log=log_path)
    with pytest.raises(InputError, match=message):
        minimize(**{"fn": sum_values, "bounds": FACTORS, "log": log_path} | options)
    assert log_path.read_text() == LEGACY_LOG and minimize(sum_values, FACTORS, 3, log=log_path).nfev == 3


def test_copied_log_keeps_goal_direction(log_path, tmp_path):
    result = minimize(sum_values, FACTORS, 3, "random", maximize=True, log=log_path)
    assert pd.read_csv(log_path)["value"].max() == pytest.approx(result.fun)
    copy_path = shutil.copy(log_path, tmp_path / "copy.csv")
    with pytest.raises(InputError, match="has the goals 'value=max'"):
        minimize(sum_values, FACTORS, 3, log=copy_path)
    assert minimize(sum_values, FACTORS, 3, maximize=True, log=copy_path).fun == result.fun
    assert read_log_problem(copy_path).task.goals == (Goal("value", "max"),)


def test_failed_or_off_level_row_is_never_best(log_path):
    log_path.write_text(LEGACY_LOG.replace("0.25,ok", "0.25,Failed"))
    assert minimize(sum_values, FACTORS, 3, log=log_path).fun == 0.5
    log_path.write_text(LEGACY_LOG)
    log_path.with_suffix(".csv.json").unlink()
    with pytest.warns(UserWarning, match="1 of 3 rows outside"):
        assert minimize(sum_values, FACTORS | {"b": {"values": [0.1, 0.7]}}, 2, log=log_path).fun == 0.5


def test_goals_constraints_and_errors_round_trip(log_path):
    options = {"goals": {"y": "max", "size, mm": 3}, "constraints": ["1 <= c < 2"], "rules": ["a <= 0.9"]}
    for error in (None, {"c": 0.1}, 0.2):
        with Optimizer(FACTORS, 9, "random", log=log_path, **options) as optimizer:
            optimizer.tell(optimizer.ask(), {"y": 1, "size, mm": 2, "c": 1.5}, error=error)
    problem = read_log_problem(log_path)
    assert (problem.task.optimization_config, problem.rules.factor_names) == (
        optimizer.task.optimization_config,
        ["a"],
    )
    assert pd.DataFrame(problem.history.errors).fillna(0).values.tolist() == [
        [0, 0, 0],
        [0, 0, 0.1],
        [0.2, 0, 0],
    ]


def test_user_added_column_does_not_mark_last_row_as_truncated(log_path):
    log_path.write_text(LEGACY_LOG.replace("status", "status,note").strip())
    assert minimize(sum_values, FACTORS, 4, "random", log=log_path).ys[2] == 0.5


def test_log_rejects_second_writer(log_path):
    first = Optimizer(FACTORS, 5, "random", log=log_path)
    with pytest.raises(InputError, match="Another run is writing"):
        Optimizer(FACTORS, 5, "random", log=log_path)
    first.close()
    minimize(sum_values, FACTORS, 2, "random", log=log_path)
    with pytest.raises(InputError, match="Another run has written"):
        first.ask()


def test_unpickled_optimizer_reacquires_log(log_path):
    with Optimizer(FACTORS, 2, log=log_path) as optimizer:
        setting, saved = optimizer.ask(), pickle.dumps(optimizer)
    with pickle.loads(saved) as restored:
        restored.tell(setting, 1.0)
        restored.tell(restored.ask(), 2.0)
    assert restored.done and pd.read_csv(log_path)["value"].tolist() == [1, 2]


def test_failed_write_leaves_no_partial_line(log_path, monkeypatch):
    def raise_disk_full(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size - 9)
        raise OSError(errno.ENOSPC, "No space left on device")

    with Optimizer(FACTORS, 2, "random", log=log_path) as optimizer:
        setting = optimizer.ask()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", raise_disk_full)
            optimizer.tell(setting, 1.0)
        optimizer.tell(setting, 1.0)
    assert log_path.read_text().splitlines()[1:] == [f"1,{setting['a']},{setting['b']},1.0,ok"]


@pytest.mark.parametrize("name", ["format-1.csv", "format-2.csv"])
def test_logs_of_released_versions_open_and_resume(name, tmp_path):
    log_path = shutil.copytree(Path(__file__).parent / "fixtures" / "logs", tmp_path / "logs") / name
    original = log_path.read_text()
    problem = read_log_problem(log_path)
    assert (len(problem.history), problem.candidate_points) == (8, None)
    assert problem.rules.factor_names == (["rate", "layers"] if name == "format-2.csv" else [])
    factors = {
        "rate": {"low": 0.001, "high": 1, "log": True},
        "layers": {"low": 1, "high": 5, "step": 1},
        "method": {"values": ["adam", "sgd"]},
    }
    result = minimize(
        lambda _: (9, {"memory": 1}), factors, 9, "random", constraints="memory <= 8", log=log_path
    )
    assert (result.nfev, result.fun) == (9, pd.read_csv(log_path).query("memory <= 8")["value"].min())
    assert log_path.read_text().startswith(original) and len(read_log_problem(log_path).history) == 9


def test_log_records_exception_type_without_message(log_path):
    def raise_connection_error(setting):
        raise ConnectionError("https://example.invalid/?token=s3cr3t")

    minimize(raise_connection_error, FACTORS, 1, "random", log=log_path, catch=OSError)
    with Optimizer(FACTORS, 2, "random", log=log_path) as optimizer:
        optimizer.tell(optimizer.ask(), KeyError("s3cr3t"))
    assert pd.read_csv(log_path)["status"].tolist() == ["failed: ConnectionError", "failed: KeyError"]
    assert not any("s3cr3t" in path.read_text() for path in log_path.parent.iterdir())


@pytest.mark.parametrize("blocker", ["policy", "callback"])
def test_evaluation_is_logged_while_main_thread_is_blocked(log_path, blocker, monkeypatch):
    blocked = threading.Event()
    written = threading.Semaphore(0)
    all_started = threading.Barrier(4, timeout=20)
    call_numbers = itertools.count()
    row_counts = []
    append_row = LogWriter.append_row

    def append_and_signal(*arguments):
        append_row(*arguments)
        written.release()

    def wait_for_rows(row_count):
        blocked.set()
        if not row_counts:
            all(written.acquire(timeout=20) for _ in range(row_count))
            row_counts.append(len(pd.read_csv(log_path)))

    class SlowPolicy(RandomSearch):
        def act(self, observation):
            if blocker == "policy" and len(self.task.pending_points) == 3:
                wait_for_rows(3)
            return super().act(observation)

    def evaluate_setting(setting):
        if blocker == "callback":
            all_started.wait()
        if blocker == "policy" or next(call_numbers):  # one evaluation must end to trigger the callback
            assert blocked.wait(20)
        return sum_values(setting)

    monkeypatch.setattr(LogWriter, "append_row", append_and_signal)
    callback = (lambda result: wait_for_rows(4)) if blocker == "callback" else None
    result = minimize(evaluate_setting, FACTORS, 4, SlowPolicy(), log=log_path, workers=4, callback=callback)
    assert row_counts == [3 if blocker == "policy" else 4]
    assert pd.read_csv(log_path)["value"].tolist() == pytest.approx(result.ys)


def test_large_candidate_list_round_trips_exactly(log_path):
    points = np.random.default_rng(0).random((80_000, 16))
    candidates = pd.DataFrame(points).add_prefix("x").assign(price=np.arange(len(points)))
    factors = dict.fromkeys(candidates.columns[:-1], (0, 1))
    Optimizer(factors, 1, "random", candidates=candidates, constraints="price < 70000", log=log_path).close()
    stored = read_log_problem(log_path).candidates
    assert np.array_equal(stored.allowed, np.unique(points[:70_000], axis=0))
    assert np.array_equal(stored.rejected, points[70_000:])


@pytest.mark.parametrize("encoded", ["", "AAAA", "not base64"])
def test_corrupt_candidates_are_reported_and_rewritten_on_resume(log_path, encoded):
    options = {"candidates": [[0.5, 0.1], [0.25, 0.3]], "log": log_path}
    minimize(sum_values, FACTORS, 2, "random", **options)
    sidecar = Path(f"{log_path}.json")
    sidecar.write_text(
        json.dumps(json.loads(sidecar.read_text()) | {"candidates": {"allowed": encoded, "refused": encoded}})
    )
    with pytest.raises(InputError, match="are corrupt"):
        read_log_problem(log_path)
    minimize(sum_values, FACTORS, 2, "random", **options)
    assert len(read_log_problem(log_path).candidate_points) == 2
