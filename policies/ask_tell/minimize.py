"""Optimise a Python function in one call."""

import os
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from copy import copy
from typing import Any

import numpy as np
lazy from scipy.optimize import OptimizeResult
lazy from tqdm import tqdm

from bbo_env.errors import InputError
from bbo_env.outcomes import bind_batch_index
from bbo_env.policies.ask_tell.optimizer import Optimizer
from bbo_env.policies.ask_tell.policy_driver import NoUsableReplyError
from bbo_env.policies.base import Finished, Policy, PolicyError
from bbo_env.policies.providers.spending import CapReachedError
from bbo_env.space import Bounds
lazy from bbo_env.policies.providers.base import Provider


def minimize(
    fn: Callable[..., Any],
    bounds: Bounds,
    budget: int = 20,
    policy: str | Policy = "default",
    seed: int = 0,
    *,
    maximize: bool = False,
    goals: Mapping[str, str | float] | None = None,
    constraints: Sequence[str] = (),
    rules: Sequence[str] = (),
    candidates: Any = None,
    earlier: Any = None,
    prior: Callable[[Any], float] | str | os.PathLike[str] | None = None,
    noisy: bool | None = None,
    description: str = "",
    baseline: Any = None,
    batch_size: int = 1,
    concurrent_control: bool = False,
    reference_point: Mapping[str, float] | Sequence[float] | None = None,
    x0: Any = None,
    log: str | os.PathLike[str] | None = None,
    model: str | Provider | None = None,
    max_dollars: float | None = None,
    catch: type[Exception] | Sequence[type[Exception]] = (),
    callback: Callable[[OptimizeResult], Any] | None = None,
    workers: int = 1,
    progress: bool | None = None,
    **unused_keys: Any,
) -> OptimizeResult:
    """Minimise `fn` in at most `budget` evaluations.

    >>> minimize(lambda x: x @ x, [(-1, 1)] * 2, budget=5, policy="centre").fun
    0.0

    Args:
        fn: The objective function. It takes an array, or a dict if the factors are named. It is passed
            `batch_index` if it has that parameter.
        bounds: A list of `(low, high)` pairs, or a dict of named factors.
        budget: The maximum number of evaluations, including those of `baseline`.
        policy: A policy's spec string, or a policy instance.
        seed: The policy's random seed.
        maximize: Maximise `fn` instead.
        goals: Named objectives, such as `{"yield": "max", "cost": "min", "pH": 7}`. `fn` then returns a
            dict of all outcomes.
        constraints: Outcome constraints, such as `"cost <= 5"`. `fn` then returns
            `(value, {"cost": number})`.
        rules: Parameter constraints, such as `"a + b <= 1"`, which every proposed setting satisfies.
        candidates: A table of the only settings that may be evaluated.
        earlier: A table of warm-start results, which use no budget.
        prior: A function that ranks settings, higher for better, or the path of a file that defines one.
        noisy: Whether evaluations of the same setting differ. By default, whether `true_fn` is given.
        description: The problem in words, for policies that call a language model.
        baseline: The deployed setting, to which constraints may refer, as in `"cost <= 1.1 * baseline"`.
            It is evaluated first, unless `earlier` has its result.
        batch_size: The number of settings that are proposed before any of them is evaluated.
        concurrent_control: Evaluate `baseline` again with every batch, and remove drift between batches.
        reference_point: The worst acceptable value of each of several goals. It defines the scalarisation
            for a policy that minimises one value.
        x0: A setting, or a list of settings, to evaluate first.
        log: A CSV file to which each evaluation is appended as it ends. The same call resumes from it.
        model: The language model for the policies `llm`, `text:` and `harness:`.
        max_dollars: The cap on the cost of `model`. The default is 25.
        catch: Exception types that, like NaN, mark a failed evaluation: it spends budget and is never the
            best.
        callback: Called with the intermediate result after each evaluation. It returns True, or raises
            `StopIteration`, to stop.
        workers: The number of threads that call `fn` concurrently, or -1 for one per CPU core.
        progress: Whether to show a progress bar. By default, one is shown on a terminal.
        **unused_keys: `true_fn`, `optimum` and `worst`, which only an environment uses, give a warning.

    Returns:
        The best feasible `x` and `fun`, and every evaluation in `xs`, `ys` and `feasible`. With several
        goals, `front` holds the Pareto front.
    """
    caught_types = (catch,) if isinstance(catch, type) else tuple(catch)
    if not isinstance(workers, int) or not (workers >= 1 or workers == -1):
        raise InputError(
            f"`workers` must be a positive number of threads, or -1 for one per CPU core, got {workers!r}."
        )

    call_objective = bind_batch_index(fn)

    def evaluate_setting(setting: Any, batch_index: int) -> Any:
        try:
            return call_objective(copy(setting), batch_index)
        except caught_types as error:
            return error

    with Optimizer(
        bounds,
        budget,
        policy,
        seed,
        maximize=maximize,
        goals=goals,
        constraints=constraints,
        rules=rules,
        candidates=candidates,
        earlier=earlier,
        prior=prior,
        noisy=noisy,
        description=description,
        baseline=baseline,
        batch_size=batch_size,
        concurrent_control=concurrent_control,
        reference_point=reference_point,
        x0=x0,
        log=log,
        model=model,
        max_dollars=max_dollars,
        **unused_keys,
    ) as optimizer:
        thread_count = (os.cpu_count() or 1) if workers == -1 else workers
        if thread_count == 1:
            steps = _run_sequentially(optimizer, evaluate_setting)
        else:
            steps = _run_concurrently(optimizer, evaluate_setting, thread_count)
        disable_bar = None if progress is None else not progress
        try:
            with (
                closing(steps),
                tqdm(
                    total=budget, initial=optimizer.result_count, disable=disable_bar, leave=bool(progress)
                ) as progress_bar,
            ):
                for _ in steps:
                    progress_bar.update()
                    if callback and _run_callback(callback, optimizer.result()):
                        break
            if optimizer.random_fallbacks and all(optimizer.random_fallbacks):
                raise NoUsableReplyError
        except (PolicyError, CapReachedError) as error:
            # Return instead of raising, so that the caller keeps the completed evaluations.
            if isinstance(error, CapReachedError):
                message = f"{error} Give a higher `max_dollars` to go on."
            else:
                message = f"The policy failed: {error}"
            result = optimizer.result()
            result.update(success=False, message=message)
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return result
        result = optimizer.result()
        if fallback_count := sum(optimizer.random_fallbacks):
            result.message += (
                f" {fallback_count} of the settings were random: the model gave no usable answer."
            )
        return result


def _run_sequentially(optimizer: Optimizer, evaluate_setting: Callable[[Any, int], Any]) -> Generator[None]:
    """Run the ask-and-tell loop, yielding after each evaluation."""
    while True:
        batch_index = optimizer.batch_index
        try:
            settings = optimizer.ask_batch()
        except Finished:
            return
        for setting in settings:
            optimizer.tell(setting, evaluate_setting(setting, batch_index))
            yield


def _run_concurrently(
    optimizer: Optimizer, evaluate_setting: Callable[[Any, int], Any], thread_count: int
) -> Generator[None]:
    """Run the ask-and-tell loop on a thread pool, yielding after each evaluation.

    Running evaluations are completed and told even if the generator is closed or raises.
    """

    task = optimizer.task

    def evaluate_and_tell(setting: Any, batch_index: int) -> None:
        optimizer.tell(setting, evaluate_setting(setting, batch_index))

    def can_start_batch() -> bool:
        awaits_baseline = task.baseline is not None and not optimizer.result_count
        if task.batch_size > 1 or task.concurrent_control or awaits_baseline:
            return not running
        return len(running) < thread_count and not any(future.done() for future in running)

    running: set[Future[None]] = set()
    executor = ThreadPoolExecutor(thread_count)
    try:
        while True:
            with suppress(Finished):
                while can_start_batch():
                    batch_index = optimizer.batch_index
                    for setting in optimizer.ask_batch():
                        running.add(executor.submit(evaluate_and_tell, setting, batch_index))
            if not running:
                return
            completed, running = wait(running, return_when=FIRST_COMPLETED)
            for future in completed:
                yield future.result()
    finally:
        executor.shutdown(cancel_futures=True)


def _run_callback(callback: Callable[[OptimizeResult], Any], result: OptimizeResult) -> bool:
    """Call `callback`, and return whether it requests a stop."""
    try:
        return_value = callback(result)
    except StopIteration:
        return True
    # Only a boolean counts: a callback that ends in `file.write(...)` returns a truthy integer.
    return isinstance(return_value, bool | np.bool_) and bool(return_value)
