"""Tests of the `exec:COMMAND` policy."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from bbo_env.errors import InputError
from bbo_env.policies import check_policy, make_policy, minimize, run_episode
from bbo_env.policies.external.policy import ExternalPolicy
from bbo_env.problems import make_problem

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples" / "external"
SPAWN_CHILD_AND_HANG = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)"])
open(sys.argv[1] + ".part", "w").write(f"{os.getpid()} {child.pid}")
os.rename(sys.argv[1] + ".part", sys.argv[1])
time.sleep(100)
"""
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs process groups")


def make_python_command(code, *arguments):
    return shlex.join([sys.executable, "-S", "-c", code, *map(str, arguments)])


def run_quadratic_episode(policy):
    return run_episode(make_problem("quadratic", dim=2, budget=4), policy, 0)


def wait_until(condition, timeout=30):
    """Poll `condition()` for up to `timeout` seconds, and return its final value."""
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def has_exited(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_example_passes_contract_and_leaks_no_process():
    initial_children = set(psutil.Process().children())
    check_policy("exec:" + shlex.join([sys.executable, "-S", str(EXAMPLES_DIRECTORY / "hill_climber.py")]))
    assert set(psutil.Process().children()) <= initial_children


def test_serve_scales_points_and_redirects_prints():
    code = """
import sys; sys.path.insert(0, sys.argv[1])
from serve import serve
class Halver:
    def __init__(self, dim, seed): print("a banner")
    def tell(self, point, value): self.point = point
    def ask(self): return [u / 2 for u in self.point]
serve(Halver)
"""
    assert [
        x[0] for x in run_quadratic_episode(ExternalPolicy(make_python_command(code, EXAMPLES_DIRECTORY))).xs
    ] == [0, -2.5, -3.75, -4.375]


def test_request_contains_task_and_history(tmp_path):
    code = """
import sys
for line in sys.stdin:
    open(sys.argv[1], "w").write(line)
    print('{"points": [[-1, 0, 1]]}', flush=True)
"""
    path = tmp_path / "$HOME; *.json"  # shell metacharacters must be passed literally
    factors = {"rate": {"low": 0.01, "high": 1, "log": True}, "kind": {"values": ["a", "b"]}}
    results = iter([(2.0, {"cost": 1.0}), float("nan"), float("nan")])
    minimize(
        lambda s: next(results),
        factors,
        3,
        "exec:" + make_python_command(code, path),
        7,
        constraints=["cost <= 5"],
    )
    assert json.loads(path.read_text()) == {
        "protocol": 1,
        "batch_size": 1,
        "noisy": False,
        "rules": [],
        "goals": [{"outcome": "value", "direction": "min"}],
        "baseline": None,
        "seed": 7,
        "budget": 3,
        "remaining": 1,
        "lower": [-2, 0, 0],
        "upper": [0, 1, 1],
        "factors": [
            {"name": "rate", "axis": 0, "low": 0.01, "high": 1, "log": True},
            {"name": "kind", "axis": 1, "values": ["a", "b"]},
        ],
        "constraints": ["cost <= 5"],
        "x": [[-1, 0, 1]] * 2,
        "y": [2, None],
        "slack": [[4], None],
        "pending": [],
    }


def test_empty_point_list_ends_episode_after_a_batch():
    code = """input(); print('{"points": [[1, 2], [3, 4]]}', flush=True); input(); print('{"points": []}')"""
    result = run_quadratic_episode(ExternalPolicy(make_python_command(code)))
    assert (result.xs, result.stopped_early, result.error) == ([[1, 2], [3, 4]], True, None)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import no_such_module", "status 1 before its reply. Its standard error ends: Traceback"),
        ("print('Loading...')", "It wrote 'Loading...'"),
        ("""print('{"points": [[1, NaN]]}')""", "finite number"),
        ("""print('{"point": [1, 2]}')""", "Did you mean 'points'"),
        ("""print('{"points": [[1, 2, 3]]}')""", "3 numbers for 2 axes"),
        ("import sys; sys.stdout.buffer.write(bytes([255, 10]))", "must reply"),
        ("print('x' * 10_000_001)", "more than 10,000,000 bytes"),
    ],
)
def test_invalid_reply_is_reported(code, message):
    assert message in run_quadratic_episode(ExternalPolicy(make_python_command(code))).error


@pytest.mark.parametrize(
    ("spec", "message"),
    [("exec:", "needs a command"), ("exec:no-such-program x", "no such"), ("exec:python 'x", "quotation")],
)
def test_invalid_command_raises_at_construction(spec, message):
    with pytest.raises(InputError, match=message):
        make_policy(spec)


def test_invalid_timeout_raises_input_error(monkeypatch):
    monkeypatch.setenv("BBO_EXEC_TIMEOUT", "soon")
    with pytest.raises(InputError, match="BBO_EXEC_TIMEOUT"):
        ExternalPolicy(make_python_command("pass"))


@requires_posix
def test_timeout_kills_the_command_and_its_children(tmp_path):
    pid_path = tmp_path / "pid_path"
    assert (
        "no reply in 3 s"
        in run_quadratic_episode(
            ExternalPolicy(make_python_command(SPAWN_CHILD_AND_HANG, pid_path), timeout=3)
        ).error
    )
    assert wait_until(lambda: all(map(has_exited, pid_path.read_text().split())))


@requires_posix
def test_killing_the_parent_leaks_no_process(tmp_path):
    pid_path = tmp_path / "pid_path"
    code = "import sys; from bbo_env.policies import minimize; minimize(sum, [(0, 1)], policy=sys.argv[1])"
    with subprocess.Popen(
        [sys.executable, "-c", code, "exec:" + make_python_command(SPAWN_CHILD_AND_HANG, pid_path)]
    ) as parent:
        has_started = wait_until(pid_path.exists)
        parent.kill()
    assert has_started
    assert wait_until(lambda: all(map(has_exited, pid_path.read_text().split())))
