"""Tests of recovery from killed worker processes. Only workers that these tests start are killed."""

import os
import shlex
import sys
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest

from bbo_env.errors import RunInterruptedError
from bbo_env.function import FunctionEnv
from bbo_env.policies import minimize, run_episode
from bbo_env.policies.external.policy import ExternalPolicy
from bbo_env.policies.sandbox import interpreter
from bbo_env.policies.sandbox.prior import make_prior_scorer
from bbo_env.policies.sandbox.program import Program
from bbo_env.policies.specialist.champion import Specialist
from bbo_env.policies.specialist.experience import Experience
from bbo_env.problems import make_problem
from bbo_env.protocols.runtime.examiner_env import ExaminerEnv
from bbo_env.space import Space

RANDOM_WALK = """
import random

def optimize(f, dim, budget, lower, upper):
    x = [0.0] * dim
    while True:
        y = f(x)
        x = [v + random.gauss(0, 0.1) + y / 1000 + len(history()) / 100 for v in x]
"""
FOLLOW_SUGGESTIONS = """
def optimize(f, dim, budget, lower, upper):
    while True:
        f([v * 0.9 for v in suggest()])
"""
# Stateful, so that a restart without a replay gives other points. It kills itself at its third request.
SELF_KILLING_COMMAND = """
import json, os, random, signal, sys
random.seed(1)
for index, line in enumerate(sys.stdin):
    if index == 2 and os.path.getsize(sys.argv[1]) < int(sys.argv[2]):
        with open(sys.argv[1], "a") as kills: kills.write("x")
        os.kill(os.getpid(), signal.SIGKILL)
    print(json.dumps({"points": [[random.random(), len(json.loads(line)["x"])]]}), flush=True)
"""


def kill_worker(sandbox):
    with suppress(psutil.NoSuchProcess):
        psutil.Process(sandbox._session.worker_pid).kill()


@pytest.fixture
def kill_before_steps(monkeypatch):
    """Return a function that kills the worker before the given steps, which are counted from 0."""

    def schedule_kills(*step_indices):
        run_step = interpreter.Interpreter._run_step
        step_count = 0
        remaining_kills = set(step_indices)

        def kill_and_run_step(self, step):
            nonlocal step_count
            if step_count in remaining_kills:
                remaining_kills.remove(step_count)
                kill_worker(self)
            step_count += 1
            return run_step(self, step)

        monkeypatch.setattr(interpreter.Interpreter, "_run_step", kill_and_run_step)
        return remaining_kills

    return schedule_kills


def run_quadratic(policy):
    return run_episode(make_problem("quadratic", dim=2, budget=5), policy, 3)


def run_program():
    return run_quadratic(Program(RANDOM_WALK))


def run_specialist():
    experience = Experience.from_histories(make_problem("quadratic", dim=2, budget=5).task, ())
    return run_quadratic(Specialist(FOLLOW_SUGGESTIONS, experience))


def run_prior():
    score = make_prior_scorer("def prior(setting): return setting['a'] * 2", Space({"a": (0, 1)}))
    return score(np.array([[0.25], [0.5]])).tolist()


def run_examiner_objective():
    source = "import random\ndef objective(x, seed): return sum(x) + random.random()"
    return run_episode(ExaminerEnv(source, 2, 3), Program(RANDOM_WALK), 0)


@pytest.mark.parametrize(
    ("run", "step_indices"),
    [
        (run_program, [0]),
        (run_program, [1]),
        (run_program, [4]),
        (run_program, [2, 9]),
        (run_specialist, [6]),
        (run_prior, [0]),
        (run_examiner_objective, [2]),
    ],
)
def test_killed_worker_does_not_change_results(run, step_indices, kill_before_steps):
    expected = run()
    remaining_kills = kill_before_steps(*step_indices)
    assert run() == expected
    assert not remaining_kills


def test_minimize_repeats_no_evaluation_after_worker_crash():
    policy, evaluated = Program(RANDOM_WALK), []

    def kill_and_evaluate(x):
        kill_worker(policy._interpreter)
        evaluated.append(x.tolist())
        return sum(x)

    expected = minimize(sum, [(-1, 1)] * 2, budget=6, policy=Program(RANDOM_WALK))
    minimize(kill_and_evaluate, [(-1, 1)] * 2, budget=6, policy=policy)
    assert evaluated == np.array(expected.xs).tolist()


def test_second_crash_at_same_step_is_a_program_error(kill_before_steps):
    kill_before_steps(2, 5)  # steps 3 and 4 replay steps 0 and 1
    episode = run_program()
    assert episode.error == "MemoryError: it needed more than 64 MB, or crashed the interpreter."
    assert len(episode.ys) == 1


def test_crash_during_replay_interrupts_the_run(kill_before_steps):
    kill_before_steps(2, 4)
    with pytest.raises(RunInterruptedError, match="Run the command again"):
        run_program()


def test_worker_start_failure_interrupts_the_run(monkeypatch, tmp_path):
    with closing(interpreter.Interpreter(0)) as sandbox:
        kill_worker(sandbox)
        monkeypatch.setenv("MONTY_BIN", str(tmp_path / "missing"))
        with pytest.raises(RunInterruptedError, match="could not start"):
            sandbox.start("1")


def test_replay_log_shares_history_rows():
    policy = Program("def optimize(f, *rest):\n    while True: f([len(history()) / 100])")
    histories, handle_host_call = [], policy.handle_host_call
    policy.handle_host_call = lambda *arguments: (
        histories.append(handle_host_call(*arguments)) or histories[-1]
    )
    results = iter([(1.0, {"load": 0.0}), (1.0, {"load": np.nan})] * 15)
    env = FunctionEnv(lambda x: next(results), [(-1, 1)], budget=30, constraints=["load <= 1"])
    run_episode(env, policy, 0)
    assert len({id(row) for history in histories for row in history}) == len(histories[-1]) == 29


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_external_command_is_restarted_once_after_a_signal(tmp_path):
    def run_command(kill_count):
        counter_path = tmp_path / str(kill_count)
        counter_path.touch()
        command = [sys.executable, "-S", "-c", SELF_KILLING_COMMAND, str(counter_path), str(kill_count)]
        return run_quadratic(ExternalPolicy(shlex.join(command)))

    expected = run_command(0)
    assert (len(expected.ys), expected.error) == (5, None)
    assert run_command(1) == expected
    assert "ended with status -9" in run_command(2).error
