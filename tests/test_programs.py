"""Tests of the `Program` policy and the sandboxed interpreter."""

import math
import os
import signal
import threading
from contextlib import closing

import numpy as np
import pytest

from bbo_env.errors import InputError, RunInterruptedError
from bbo_env.function import FunctionEnv
from bbo_env.policies import make_policy, run_episode
from bbo_env.policies.sandbox import interpreter
from bbo_env.policies.sandbox.program import Program
from bbo_env.policies.specialist.champion import Champion
from bbo_env.problems import make_problem
from bbo_env.space import Space
from bbo_env.splits import instance_numbers

SIGNATURE = "def optimize(f, dim, budget, lower, upper):\n"


def run_program_body(body, env=None, header=SIGNATURE, instance=0):
    """Run one episode of the program that consists of `header` and the indented `body`."""
    source = header + "".join(f"    {line}\n" for line in body.splitlines())
    return run_episode(env or make_problem("quadratic", dim=2, budget=5), Program(source), instance)


@pytest.mark.parametrize(
    ("body", "evaluation_count", "error"),
    [
        ("while True: pass", 0, "TimeoutError"),
        ("f(lower); f(upper)\nwhile True: pass", 2, "TimeoutError"),
        ("while True: print('x' * 100)", 0, "TimeoutError"),
        ("while True:\n    try:\n        while True: pass\n    except Exception: pass", 0, "TimeoutError"),
        ("while True: history()", 0, "limit"),
        ("x = [0] * 10**10", 0, "MemoryError"),
        ("optimize(f, dim, budget, lower, upper)", 0, "RecursionError"),
        ("x = (", 0, "SyntaxError"),
        ("import numpy", 0, "numpy"),
        ("f([float('nan')] * dim)", 0, "finite"),
        ("f([0.0])", 0, "2 numbers"),
        ("f([lower, upper])", 0, "ValueError"),
        ("f(['a', 'b'])", 0, "ValueError"),
        ("pass", 0, "without evaluating"),
        ("open('secret.txt').read()", 0, "PermissionError"),
        ("import os\nf([len(os.environ['PATH'])] * dim)", 0, "Error"),
    ],
)
def test_failing_program_ends_episode_with_its_error(body, evaluation_count, error, monkeypatch, capfd):
    monkeypatch.setattr(interpreter, "MAX_SECONDS", 0.15)
    episode = run_program_body(body)
    assert len(episode.ys) == evaluation_count
    assert error in episode.error
    assert episode.timed_out == (error == "TimeoutError")
    assert "timed_out" not in episode.model_dump()
    assert capfd.readouterr().out == ""


def test_top_level_infinite_loop_times_out(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_SECONDS", 0.15)
    assert "TimeoutError" in run_program_body("pass", header="while True:\n").error


def test_catching_exceptions_does_not_extend_the_budget():
    episode = run_program_body("while True:\n    try: f(lower)\n    except Exception: f(upper)")
    assert (len(episode.ys), episode.error) == (5, None)


@pytest.mark.parametrize(
    "call", ["min(ps, key=f)", "max(*ps, key=f)", "sorted(ps, key=f)", "list(map(f, ps))", "filter(f, ps)"]
)
def test_builtins_can_call_the_objective(call):
    episode = run_program_body(f"ps = [lower, upper]\n{call}")
    assert episode.xs == [[-5, -5], [5, 5]]
    assert episode.stopped_early
    assert episode.best == min(episode.ys)


def test_history_contains_evaluated_points_failures_and_slacks():
    def evaluate_point(x):
        return (math.nan if x[0] < 0 else x[0]), {"c": 3.0}

    env = FunctionEnv(evaluate_point, [(-1, 10)], budget=5, constraints=["c <= 5"])
    body = "f([99])\nbad = f([-1])\nr = history()[0]\nf([r['x'][0] - r['slack'][0]])\nf([int(bad > 1e300)])"
    assert run_program_body(body, env).xs == [[10], [-1], [8], [1]]


def test_random_module_is_seeded():
    body = "import random\nf([random.random(), random.Random().random()])"
    assert run_program_body(body).xs == run_program_body(body).xs != run_program_body(body, instance=1).xs


def test_coordinate_search_reproduces_published_regret():
    env, policy = make_problem("quadratic"), make_policy("coordinate")
    regrets = [run_episode(env, policy, i).regret for i in instance_numbers("bench", 7, 1000)]
    assert 17 <= np.mean(regrets) <= 18.5


@pytest.mark.parametrize(
    "top_level_code",
    [
        "def _f(x): return 1",
        "def _pick(a): return a",
        "_min = _max = _sorted = _arguments = history = 1",
        "if __name__ == '__main__':\n    import numpy",
        'if __name__=="__main__": 1 / 0\nelse: pass',
    ],
)
def test_top_level_definitions_do_not_shadow_the_prelude(top_level_code):
    body = "f(min([lower, upper])); f(max(sorted([lower, upper]), key=sum))"
    source = f"{SIGNATURE}    {body}\n{top_level_code}\n"
    episode = run_episode(make_problem("quadratic", dim=2, budget=5), Program(source), 0)
    assert (episode.xs, episode.error) == ([[-5, -5], [5, 5]], None)


@pytest.mark.parametrize(
    "body",
    [
        "f(['a' * 10**7, 1])",
        "f([f, 1])",
        "_host_evaluate()",
        "x = [1.0]\nfor _ in range(60): x = [x, x]\nf(x)",
    ],
)
def test_malformed_point_gives_fixed_error_message(body):
    assert run_program_body(body).error == "ValueError: f takes one flat list of numbers."


@pytest.mark.parametrize(
    "expression",
    ["next(filter(lambda v: v > 2, [1, 3, 4]))", "next(map(abs, [-3, 4]))", "next(v for v in [3, 4])",
     "next(filter(None, [0]), 3)", "next(iter([3]))"],
)  # fmt: skip
def test_next_accepts_filters_maps_and_generator_expressions(expression):
    assert run_program_body(f"rest = map(abs, [1, 2])\nnext(rest)\nf([{expression}, next(rest)])").xs == [
        [3, 2]
    ]


def test_class_inheritance_is_supported():
    classes = "class A:\n    def go(self, f): f([1, 2])\nclass B(A): pass\n"
    assert run_program_body("B().go(f)", header=classes + SIGNATURE).xs == [[1, 2]]


@pytest.mark.skipif(not interpreter.COUNTS_CPU_TIME, reason="the interpreter has only the wall clock here")
def test_suspended_worker_time_is_not_counted(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_SECONDS", 0.5)
    with closing(interpreter.Interpreter(0)) as sandbox:
        worker_pid = sandbox._session.worker_pid
        for delay, signum in [(0.02, signal.SIGSTOP), (0.9, signal.SIGCONT)]:
            threading.Timer(delay, os.kill, (worker_pid, signum)).start()
        assert sandbox.start("n = 0\nwhile n < 10**6: n += 1\nn").value == 10**6


def test_wall_clock_timeout_interrupts_the_run(monkeypatch):
    run_program_body("pass")  # creates the shared pool with the default timeout
    monkeypatch.setattr(interpreter, "MAX_SECONDS", 0.05)
    monkeypatch.setattr(interpreter, "_WALL_CLOCK_TIMEOUT_SECONDS", 0.04)
    with pytest.raises(RunInterruptedError, match="wall-clock timeout"):
        run_program_body("while True: pass")


def test_general_champion_receives_factors_in_sealed_order():
    source, factors = f"{SIGNATURE}    f([1, 20])", {"a": (0, 1), "b": (10, 20)}
    reordered_env = FunctionEnv(lambda setting: 0.0, dict(reversed(factors.items())))
    champion = Champion(source, list(Space(factors).factors.items()))
    assert run_episode(reordered_env, champion, 0).xs == [[20, 1]]
    assert run_episode(FunctionEnv(sum, [(0, 50)] * 2), champion, 0).xs == [[1, 20]]
    with pytest.raises(InputError, match="another order"):  # a seal of format 1 has ranges, and no names
        run_episode(reordered_env, Champion(source, (), [([0, 10], [1, 20])]), 0)
