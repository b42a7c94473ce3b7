"""The ask-and-tell optimiser, for callers who run the evaluation loop themselves."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any, Self

import numpy as np
lazy from scipy.optimize import OptimizeResult

from bbo_env.compiled_problem import OptimizationProblem, make_empty_history
from bbo_env.history import History
from bbo_env.outcomes import read_errors, read_outcomes
from bbo_env.policies.ask_tell.candidate_generator import CandidateGenerator
from bbo_env.policies.ask_tell.control_adjustment import adjust_history, check_baseline_result
from bbo_env.policies.ask_tell.control_schedule import ControlSchedule
from bbo_env.policies.ask_tell.log.writer import LogWriter
from bbo_env.policies.ask_tell.pending import PendingPoints
from bbo_env.policies.ask_tell.policy_driver import resolve_policy
from bbo_env.policies.ask_tell.result import build_result
from bbo_env.policies.ask_tell.settings import is_single_setting, to_argument, validate_settings
from bbo_env.policies.base import Finished, Policy
from bbo_env.problem import Problem
from bbo_env.settings import Setting, encode_setting, validate_setting
from bbo_env.space import Array, Bounds
lazy from bbo_env.policies.analysis.recommendation import Recommender
lazy from bbo_env.policies.providers.base import Provider
lazy from bbo_env.space.candidates import decode_table_point


class Optimizer:
    """Proposes settings with `ask` and receives their results with `tell`.

    The arguments are those of `minimize`.

    >>> with Optimizer({"a": (0, 1)}, budget=5, policy="centre") as optimizer:
    ...     while not optimizer.done:
    ...         setting = optimizer.ask()
    ...         optimizer.tell(setting, (setting["a"] - 0.5) ** 2)
    >>> optimizer.result().x
    {'a': 0.5}

    Several settings may be pending at once, and may be told in any order and from any thread. `tell` also
    accepts settings that `ask` never returned.
    """

    _settings: list[Setting]  # one for each result, exactly as it was told
    _starts_batch = True  # whether the next setting is the first of a batch
    _log: LogWriter | None = None

    def __init__(
        self,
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
        **unused_keys: Any,
    ) -> None:
        keys = {
            "bounds": bounds,
            "budget": budget,
            "maximize": maximize,
            "goals": goals,
            "constraints": constraints,
            "rules": rules,
            "candidates": candidates,
            "earlier": earlier,
            "prior": prior,
            "description": description,
            "baseline": baseline,
            "batch_size": batch_size,
            "concurrent_control": concurrent_control,
            "reference_point": reference_point,
            **({} if noisy is None else {"noisy": noisy}),
        }
        problem = OptimizationProblem.from_declaration(Problem.from_input(keys | unused_keys, "The problem"))
        policy = resolve_policy(policy, model, max_dollars)
        # The generator validates `seed` and `x0`, so it is built before a log file is created.
        self._initialize_state(problem, policy, seed, x0)
        if log is not None:
            self._log = LogWriter(Path(log), problem)
            if logged := self._log.open_or_resume():
                in_bounds = np.zeros(len(logged.out_of_bounds), bool)
                problem = problem.add_warm_start(logged.out_of_bounds, in_bounds, logged.related)
                self._initialize_state(problem, policy, seed, x0)
                self._results = self._schedule.label_results(logged.results)
                self._settings = logged.settings
            self._release_log_if_done()
        if names := [f"`{name}`" for name, value in unused_keys.items() if value is not None]:
            warnings.warn(f"Only an environment uses {', '.join(names)}: ignored here.", stacklevel=2)
        for note in [*problem.notes, *self.notes]:
            warnings.warn(note, stacklevel=2)

    @classmethod
    def from_problem(
        cls, problem: OptimizationProblem, policy: Policy, seed: int, *, rounded: bool = False
    ) -> Self:
        """Create an optimiser without a log, for callers that store the results themselves.

        Args:
            rounded: Round the settings for manual entry, and never propose a replicate.
        """
        self = cls.__new__(cls)
        self._initialize_state(problem, policy, seed, rounded=rounded)
        return self

    def load_history(self, history: History) -> None:
        """Replace all results and pending points. Rows of `history` that lack an outcome become pending."""
        with self._lock:
            self._starts_batch = self._starts_batch or (~history.pending).sum() != len(self._results)
            self._results = self._schedule.label_results(history[~history.pending])
            self._pending = PendingPoints(self.task.space, history.x[history.pending])

    @property
    def done(self) -> bool:
        """Whether the budget is spent, or no setting can be proposed and no result is awaited."""
        with self._lock:
            cannot_ask = self._allocated_count >= self.task.budget or self._get_stop_reason() is not None
            return len(self._results) >= self.task.budget or (
                cannot_ask and not self._pending.is_awaited.any()
            )

    @property
    def result_count(self) -> int:
        """The number of results, including those of a resumed log."""
        return len(self._results)

    @property
    def history(self) -> History:
        """The warm-start rows, with block effects removed, followed by the results."""
        if self.task.baseline is None:
            return self._generator.warm_start_history + self._results
        return adjust_history(self._problem, self._results)[1]

    @property
    def batch_index(self) -> int:
        """The index of the batch to which the next setting belongs."""
        return self._schedule.get_batch_index(self._allocated_count)

    @property
    def notes(self) -> list[str]:
        """Messages about inputs that the policy cannot use."""
        return self._generator.policy_driver.notes

    @property
    def random_fallbacks(self) -> list[bool]:
        """For each of the policy's proposals, whether a random point replaced an unusable model reply."""
        return self._generator.policy_driver.random_fallbacks

    def ask(self) -> Any:
        """Return the next setting: a dict for named factors, otherwise an array.

        It is `baseline` at the start of a run and, with `concurrent_control`, at the start of every batch.

        Raises:
            Finished: If the budget is allocated, the search space is exhausted or the policy has terminated.
        """
        with self._lock:
            if self._allocated_count >= self.task.budget:
                raise Finished(f"The budget of {self.task.budget} evaluations is spent.")
            if self._log:
                with self._log_lock:
                    self._log.acquire_lock()
            space = self.task.space
            pending_points = self._schedule.select_pending_proposals(self._results, self._pending.points)
            if pending_points is None:
                assert self.task.baseline is not None
                setting = decode_table_point(space, self.task.baseline)
            else:
                setting = self._generator.generate_setting(
                    self._results, pending_points, starts_batch=self._starts_batch
                )
                self._generator.policy_driver.check_fallbacks()
                self._starts_batch = False
            self._pending.add_point(encode_setting(space, setting))
            return to_argument(space, setting)

    def ask_batch(self) -> list[Any]:
        """Return the remaining settings of batch `batch_index`, as far as the budget and the policy allow.

        The initial `baseline` is returned alone.

        Raises:
            Finished: If not even one setting is available.
        """
        with self._lock:
            batch_end = self._schedule.get_batch_end(self._allocated_count)
            settings = [self.ask()]
            with suppress(Finished):
                while self._allocated_count < batch_end:
                    settings.append(self.ask())
            return settings

    def tell(self, setting: Any, result: Any, *, error: Any = None, asked: Any = None) -> None:
        """Record the result of one evaluation.

        Args:
            setting: The setting that was evaluated.
            result: What the `fn` of `minimize` would return, or NaN or an exception for a failed evaluation.
            error: The standard error of the result, or a dict of standard errors by outcome.
            asked: The pending setting that `setting` replaces, if the two differ too much to be matched.
        """
        space, config = self.task.space, self.task.optimization_config
        setting = validate_setting(space, setting)
        point = encode_setting(space, setting)
        asked_point = point if asked is None else encode_setting(space, validate_setting(space, asked))
        exception = result if isinstance(result, BaseException) else None
        outcomes = np.array([read_outcomes(result if exception is None else np.nan, config)])
        errors = None if error is None else np.array([read_errors(error, config)])
        row = History(config, point[None], outcomes, np.isnan(outcomes[:, 0]), errors=errors)
        with self._log_lock:  # not `_lock`, which `ask` holds while the policy runs
            if self._log:
                self._log.append_row(setting, row, exception)
            self._result_queue.append((setting, row, asked_point))
        with self._lock:
            while self._result_queue:  # preserves the log's order, whichever thread acquires `_lock` first
                setting, row, asked_point = self._result_queue.popleft()
                self._results = self._schedule.label_results(self._results + row)
                self._settings.append(setting)
                self._pending.resolve_point(asked_point)
                self._starts_batch = True
            self._release_log_if_done()

    def result(self) -> OptimizeResult:
        """Return the best feasible `x` and `fun` (None and NaN if there is none), and all `xs` and `ys`."""
        with self._lock:
            check_baseline_result(self._problem, self._results)
            history = self._problem.history + self._results if self.task.baseline is None else self.history
            recommender = self._get_recommender() if self._generator.is_noisy(self._results) else None
            result = build_result(self._problem, self._results, history, self._settings, recommender)
            if len(self._results) < self.task.budget and (stop_reason := self._get_stop_reason()):
                result.message += f" {stop_reason}"
            return result

    def predict(self, settings: Any) -> Any:
        """Predict the outcomes of one setting, or of a list or DataFrame of settings.

        Returns:
            `{"predicted": {outcome: {"mean", "low", "high"}}}`, or a list of these. With constraints, the
            key `"chance"` holds the probability that one evaluation satisfies all of them.
        """
        space = self.task.space
        points = [encode_setting(space, setting) for setting in validate_settings(space, settings)]
        with self._lock:
            predictions = self._get_recommender().predict(np.reshape(points, (-1, space.dim)))
        return predictions[0] if is_single_setting(settings) else predictions

    def best(self) -> dict[str, Any] | None:
        """Return the recommended `"setting"` with the keys of `predict`, or None before any result.

        The setting need not have been evaluated.
        """
        with self._lock:
            recommendation = self._get_recommender().recommend_best()
        if recommendation is None:
            return None
        return {"setting": to_argument(self.task.space, recommendation.setting), **recommendation.prediction}

    def close(self) -> None:
        """Release the log, and the policy's threads and processes."""
        with self._lock:
            self._generator.policy_driver.close()
            self._release_log()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_log_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=RLock(), _log_lock=RLock())

    def _initialize_state(
        self,
        problem: OptimizationProblem,
        policy: Policy,
        seed: int,
        x0: Any = None,
        *,
        rounded: bool = False,
    ) -> None:
        self.task = problem.task
        self._problem = problem
        self._schedule = ControlSchedule.from_problem(problem)
        proposal_task = replace(self.task, budget=max(self._schedule.proposal_budget, 1))
        self._generator = CandidateGenerator(
            replace(problem, task=proposal_task), policy, seed, x0, rounded=rounded
        )
        self._lock = RLock()
        self._log_lock = RLock()  # acquired alone or after `_lock`, never before it
        self._result_queue = deque[tuple[Setting, History, Array]]()  # logged, but not yet in `_results`
        self._results = make_empty_history(self._generator.policy_driver.task)
        self._settings = []
        self._pending = PendingPoints(self.task.space, self._results.x)

    @property
    def _allocated_count(self) -> int:
        return len(self._results) + len(self._pending)

    def _get_stop_reason(self) -> str | None:
        return self._generator.get_stop_reason(self._results, self._pending.points)

    def _get_recommender(self) -> Recommender:
        check_baseline_result(self._problem, self._results)
        return self._generator.get_recommender(self._results)

    def _release_log_if_done(self) -> None:
        if len(self._results) >= self.task.budget:
            self._release_log()

    def _release_log(self) -> None:
        with self._log_lock:
            if self._log:
                self._log.release_lock()
