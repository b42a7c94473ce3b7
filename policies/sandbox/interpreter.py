"""The only module that executes model-written code. It uses Monty, with no file, network or clock access."""

import atexit
import datetime
import re
import sys
import time
from collections.abc import Callable, Container
from contextlib import ExitStack
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import pydantic_monty as monty

from bbo_env.errors import RunInterruptedError

MAX_SOURCE_CHARACTERS = 50_000
MAX_SECONDS = 5.0  # execution time per episode, excluding host calls
MAX_MEMORY_BYTES = 64_000_000
COUNTS_CPU_TIME = sys.platform == "linux"  # on other platforms, `MAX_SECONDS` is wall-clock time
_WALL_CLOCK_TIMEOUT_SECONDS = 600.0  # bounds the wait for a worker process that gets no CPU time
_MAX_ERROR_CHARACTERS = 600
_MAIN_GUARD = re.compile(r"""^if +__name__ *== *(["'])__main__\1 *:""", re.MULTILINE)
_WORKER_START_ERRORS = (monty.MontyError, OSError, RuntimeError)

type _Step = Callable[[], Any]  # one `start` or `resume`, applied to the current session


class CodeError(Exception):
    """The sandboxed code failed. The message is deterministic, because it is stored in sealed records.

    Attributes:
        timed_out: Whether the code ended with a `TimeoutError`, as it does when it exceeds `MAX_SECONDS`.
    """

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class _WorkerCrashError(CodeError):
    """The worker process terminated, either because of the code or from an external signal."""


class HostCall(NamedTuple):
    """A call to a host function. The code is suspended until `Interpreter.resume` supplies the result."""

    name: str
    arguments: tuple[Any, ...]


class ReturnValue(NamedTuple):
    """The value of the last expression of code that ran to completion."""

    value: Any


@cache
def load_packaged_program(name: str) -> str:
    """Return the source code of `programs/<name>.py`."""
    return (files(__package__) / "programs" / f"{name}.py").read_text(encoding="utf-8")


def _create_pool() -> monty.Monty:
    clock: Any = "cpu" if COUNTS_CPU_TIME else "wall"
    return monty.Monty(max_processes=1024, request_timeout=_WALL_CLOCK_TIMEOUT_SECONDS, execution_clock=clock)


@cache
def _get_shared_pool() -> monty.Monty:
    pool = _create_pool().__enter__()
    atexit.register(pool.__exit__, None, None, None)
    return pool


class Interpreter:
    """One sandbox session, which is suspended whenever the code calls a host function.

    Execution is deterministic, given `seed` and the arguments of `start` and `resume`. If the worker process
    terminates, those calls are replayed transparently in a new one, so the caller must not mutate their
    arguments. A crash raises `CodeError` only if the same call crashes again.

    Args:
        seed: The seed of the sandbox's `random` module.
        host_functions: The names of the functions whose calls are returned as a `HostCall`.
        max_host_calls: The maximum number of suspensions.
    """

    def __init__(self, seed: int, host_functions: Container[str] = (), max_host_calls: int = 1000) -> None:
        self._seed = seed
        self._host_functions = host_functions
        self._max_host_calls = max_host_calls
        self._exit_stack = ExitStack()
        self._completed_steps: list[_Step] = []
        try:
            self._open_session(_get_shared_pool())
        except _WORKER_START_ERRORS:
            self._restart_worker()

    def start(self, code: str, **inputs: Any) -> HostCall | ReturnValue:
        """Run `code` until it calls a host function or completes.

        `inputs` become global variables. Definitions from earlier calls of `start` remain in scope.
        """
        code = _MAIN_GUARD.sub("if False:", code)  # emulates an import, as Monty's `__name__` cannot be set
        return self._run_step_with_recovery(
            lambda: self._session.feed_start(code, inputs=inputs, print_callback=_discard_output)
        )

    def resume(self, value: Any) -> HostCall | ReturnValue:
        """Return `value` from the suspended host call, and run until the next one or until completion."""
        return self._run_step_with_recovery(lambda: self._suspended_call.resume({"return_value": value}))

    def close(self) -> None:
        """End the session and release its worker process."""
        self._completed_steps.clear()  # the steps reference `self`, so this breaks a reference cycle
        self._exit_stack.close()

    def _open_session(self, pool: monty.Monty) -> None:
        self._session = self._exit_stack.enter_context(
            pool.checkout(
                script_name="program.py",
                limits={
                    "max_feed_duration_secs": MAX_SECONDS,
                    "max_memory": MAX_MEMORY_BYTES,
                    "max_suspensions": self._max_host_calls,
                },
                os_policy={
                    "datetime": datetime.datetime(2000, 1, 1),
                    "sleep": "zero",
                    "random_start": {"seed": self._seed},
                },
            )
        )

    def _restart_worker(self) -> None:
        """Replay the completed steps in a new worker process. A crash here raises `RunInterruptedError`."""
        self._exit_stack.close()
        try:
            # A private pool, as the shared pool's idle workers may have been killed at the same time.
            self._open_session(self._exit_stack.enter_context(_create_pool()))
        except _WORKER_START_ERRORS as error:
            self.close()
            raise RunInterruptedError(
                f"The interpreter could not start: {error}. Run the command again."
            ) from None
        try:
            for step in self._completed_steps:
                self._run_step(step)
        except _WorkerCrashError:
            raise RunInterruptedError(
                "The interpreter's worker process was killed twice. Run the command again."
            ) from None

    def _run_step_with_recovery(self, step: _Step) -> HostCall | ReturnValue:
        try:
            state = self._run_step(step)
        except _WorkerCrashError:
            self._restart_worker()
            state = self._run_step(step)
        self._completed_steps.append(step)
        return state

    def _run_step(self, step: _Step) -> HostCall | ReturnValue:
        start_time = time.monotonic()
        try:
            state = step()
            while not isinstance(state, monty.MontyComplete):
                if not isinstance(state, monty.FunctionSnapshot):
                    state = state.resume_auto()
                elif state.is_os_function:
                    state = state.resume_not_handled()
                elif state.function_name in self._host_functions:
                    self._suspended_call = state
                    return HostCall(str(state.function_name), state.args)
                else:
                    state = state.resume(
                        {"exception": NameError(f"name {state.function_name!r} is not defined")}
                    )
            return ReturnValue(state.output)
        except monty.MontyError as error:
            # A wall-clock timeout is caused by the machine, so it must not be recorded as a `CodeError`.
            if time.monotonic() - start_time >= _WALL_CLOCK_TIMEOUT_SECONDS:
                raise RunInterruptedError(
                    f"The interpreter exceeded its wall-clock timeout of {_WALL_CLOCK_TIMEOUT_SECONDS:g} s, "
                    "so the machine was overloaded or suspended. Run the command again."
                ) from None
            if isinstance(error, monty.MontyCrashedError) and not error.timed_out:
                raise _WorkerCrashError(_format_error(error)) from None
            raise CodeError(_format_error(error), timed_out=_is_timeout(error)) from None


def _discard_output(stream: str, text: str) -> None:
    pass


def _is_timeout(error: monty.MontyError) -> bool:
    return isinstance(error.exception(), TimeoutError) or getattr(error, "timed_out", False)


def _format_error(error: monty.MontyError) -> str:
    """Format the message of a `CodeError`. It is sent to models, so replay depends on its exact text."""
    cause = error.exception()
    if _is_timeout(error):
        return f"TimeoutError: it computed for more than {MAX_SECONDS:g} seconds."
    if isinstance(cause, MemoryError) or isinstance(error, monty.MontyCrashedError):
        return f"MemoryError: it needed more than {MAX_MEMORY_BYTES // 10**6} MB, or crashed the interpreter."
    frames = error.traceback() if hasattr(error, "traceback") else []
    location = f" (line {frames[-1].line})" if frames else ""
    return f"{type(cause).__name__}: {str(cause)[:_MAX_ERROR_CHARACTERS]}{location}"
