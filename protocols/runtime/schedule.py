"""Executors for episodes. Results are consumed in submission order, so the executor cannot affect them."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from threadpoolctl import threadpool_limits

from bbo_env.errors import InputError, RunInterruptedError

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_WINDOWS_WORKERS = 61  # the maximum of ProcessPoolExecutor on Windows
_WORKER_DIED_MESSAGE = "A worker process died. Run the same command again to resume."


def submit_job[T](executor: Executor | None, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
    """Submit `function(*arguments)`, and return a function that waits for the result.

    If `executor` is None, the job runs when the returned function is called.
    """
    return partial(function, *arguments) if executor is None else executor.submit(function, *arguments).result


def prefetch_items[T](items: Iterable[T], count: int) -> Iterator[T]:
    """Yield `items`, reading `count` ahead. For lazy submissions, workers stay busy and memory is bounded."""
    iterator = iter(items)
    buffer = deque(islice(iterator, count))
    while buffer:
        yield buffer.popleft()
        buffer.extend(islice(iterator, 1))


@contextmanager
def open_executor(job_count: int = 1, cluster_address: str | None = None) -> Iterator[Executor | None]:
    """Yield a Dask executor, a pool of `job_count` processes, or None to run in this process.

    Numerical libraries are limited to one thread in each local process.
    """
    for name in _THREAD_COUNT_VARIABLES:
        os.environ.setdefault(name, "1")  # for workers, and for libraries that load later
    with threadpool_limits(1):
        if cluster_address:
            yield from _open_dask_executor(cluster_address)
        elif job_count > 1:
            yield from _open_process_pool(job_count)
        else:
            yield None


def _open_process_pool(job_count: int) -> Iterator[Executor]:
    if sys.platform == "win32":
        job_count = min(job_count, _MAX_WINDOWS_WORKERS)
    pool = ProcessPoolExecutor(
        job_count, multiprocessing.get_context("spawn"), initializer=_initialize_worker
    )
    try:
        yield pool
    except BaseException as error:
        for process in multiprocessing.active_children():
            process.kill()  # a slow evaluation must not delay the shutdown
        if isinstance(error, BrokenExecutor):
            raise RunInterruptedError(_WORKER_DIED_MESSAGE) from None
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent does, even after SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _open_dask_executor(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--cluster needs Dask: install bbo-env with the extra `cluster`.") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except KilledWorker:  # Dask has already retried the episode on other workers
            raise RunInterruptedError(_WORKER_DIED_MESSAGE) from None
        except CancelledError:
            raise RunInterruptedError(
                f"The connection to the scheduler at {address} was lost. "
                "Run the same command again to resume."
            ) from None
