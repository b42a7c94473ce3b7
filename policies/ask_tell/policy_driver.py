"""Driving a policy from a history that the caller owns."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.observations import ObservationBuffer
from bbo_env.policies.base import Policy, PolicyError
from bbo_env.policies.controls import RandomSearch, has_prefix
from bbo_env.policies.proposer import Proposer
from bbo_env.policies.registry import make_policy, requires_model
from bbo_env.policies.scalarization import SCALARIZED_GOAL, compute_losses, scalarize_history
from bbo_env.space import Array, Mask
from bbo_env.task import MAX_BUDGET, Task
lazy from bbo_env.policies.providers.base import Provider
lazy from bbo_env.policies.providers.cost_cap import make_capped_provider
lazy from bbo_env.policies.seals import read_harness
lazy from bbo_env.policies.surrogate.transfer.priors import get_transfer_priors

MAX_WARM_START_ROWS = 500  # applies separately to the results and to the pending rows
MAX_CONSECUTIVE_FALLBACKS = 2  # random points that replace unusable replies of a language model


class NoUsableReplyError(PolicyError):
    """A language model's replies were unusable for every point, or for too many consecutive points."""

    def __init__(self) -> None:
        super().__init__("the model gave no usable answer, even when it was asked again with the reason.")


def resolve_policy(
    policy: str | Policy, model: str | Provider | None, max_dollars: float | None = None
) -> Policy:
    """Build a policy from a spec string, or validate a policy instance.

    Args:
        policy: A spec string, or an object with `reset` and `act`.
        model: A model spec or a provider, for policies that call a language model.
        max_dollars: The cost cap of the provider that is built from a model spec.
    """
    if isinstance(policy, str):
        provider = _resolve_provider(policy, model, max_dollars) if requires_model(policy) else None
        return make_policy(policy, provider)
    if isinstance(policy, type) or not (hasattr(policy, "reset") and hasattr(policy, "act")):
        raise InputError(
            f"`policy` must be a spec string or an object with `reset` and `act`, got {policy!r}."
        )
    return policy


def _resolve_provider(policy_spec: str, model: Any, max_dollars: float | None) -> Provider | None:
    if model is None and policy_spec.startswith("harness:"):
        model = read_harness(policy_spec.removeprefix("harness:")).default_model
    return model if model is None or hasattr(model, "complete") else make_capped_provider(model, max_dollars)


def requires_scalarization(policy: Policy, task: Task) -> bool:
    """Return whether `task` has several goals, and `policy` minimises only one value."""
    return len(task.goals) > 1 and not (
        getattr(policy, "reads_outcomes", False) or getattr(policy, "reads_goals", False)
    )


class PolicyDriver:
    """Synchronises a policy with results that it did not necessarily propose, and queries its next point.

    Points that the policy returned together are used in order before it is called again. A stateless policy
    receives the warm-start rows and the pending points in its task. A stateful policy is replayed through the
    results that it has not observed, and through the pending points with the mean outcome imputed (the
    constant liar heuristic).

    Args:
        history: The warm-start rows.
        is_replayable: Shape (len(history),). Whether a stateful policy may be replayed through each row.

    Attributes:
        task: The task as the policy receives it.
        notes: Messages about inputs that the policy cannot use.
        random_fallbacks: For each proposal, whether a random point replaced an unusable model reply.
    """

    def __init__(self, policy: Policy, task: Task, seed: int, history: History, is_replayable: Mask) -> None:
        self._policy = policy
        self._seed = seed
        self._is_stateless = getattr(policy, "stateless", False) or (
            task.batch_size > 1 and getattr(policy, "reads_pending", False)
        )
        self._reference_point = task.reference_point if requires_scalarization(policy, task) else None
        self._exit_stack = ExitStack()
        self._closed_counters = Counter[str]()  # of the runs before the latest reset
        self._counters = Counter[str]()
        self.random_fallbacks: list[bool] = []
        self.reads_outcomes = getattr(policy, "reads_outcomes", False)
        if self.reads_outcomes:
            self.notes = _check_transfer_inputs(task)
        else:
            self.notes = _check_unsupported_inputs(policy, task, history)
        if (usable_count := self._find_usable_rows(history).sum()) > MAX_WARM_START_ROWS:
            self.notes.append(
                f"The policy saw {MAX_WARM_START_ROWS} of {usable_count:,} results: "
                "the best, and a spread of others."
            )
        self.load_warm_start(task, history, is_replayable)

    def load_warm_start(self, task: Task, history: History, is_replayable: Mask) -> None:
        """Replace the task and the warm-start rows. The next proposal resets the policy."""
        is_usable = self._find_usable_rows(history)
        history = self._scalarize_history(history)
        is_replayed = is_usable & is_replayable & (not self._is_stateless)
        self._replayed_history = history[is_replayed].subsample(MAX_WARM_START_ROWS)
        earlier = history[is_usable & ~is_replayed].subsample(MAX_WARM_START_ROWS)
        self._initial_pending_points = history.x[~is_usable & is_replayable][-MAX_WARM_START_ROWS:]
        budget = min(
            task.budget + len(self._replayed_history) + len(self._initial_pending_points), MAX_BUDGET
        )
        self.task = replace(task, budget=budget, earlier=earlier or None)
        self._observed: History | None = None  # the results at the last `act`; None forces a reset

    def propose_point(self, results: History, pending_points: Array, *, is_noisy: bool) -> Array:
        """Return the policy's next point, snapped to the search space.

        The exceptions of `Proposer.propose_point` propagate.

        Args:
            results: The results so far, without the warm-start rows.
            pending_points: Shape (n, dim).
            is_noisy: The value for `task.noisy`. A change resets the policy.
        """
        results = self._scalarize_history(results)
        if self._replayed_history:
            results = self._replayed_history + results
        pending_points = np.vstack([self._initial_pending_points, pending_points])
        if not self._is_stateless:
            results += _impute_pending_outcomes(results, pending_points)
            pending_points = pending_points[:0]
        if (
            self._observed is None
            or is_noisy != self.task.noisy
            or not has_prefix(results, self._observed)
            or (
                (len(pending_points) or self.task.pending is not None)
                and not self._proposer.has_queued_points
            )
        ):
            self._reset_policy(pending_points, is_noisy=is_noisy)
        random_step_count = self._counters["random_steps"]
        if not self._is_stateless:
            for index in range(self._next_index, len(results)):
                self._query_policy(results[:index])
        point = self._query_policy(results)
        self.random_fallbacks.append(self._counters["random_steps"] > random_step_count)
        return self.task.space.snap(point)

    def check_fallbacks(self) -> None:
        """Raise `NoUsableReplyError`, and discard the last proposal, beyond `MAX_CONSECUTIVE_FALLBACKS`."""
        if sum(self.random_fallbacks[-MAX_CONSECUTIVE_FALLBACKS - 1 :]) > MAX_CONSECUTIVE_FALLBACKS:
            self.random_fallbacks.pop()
            self._observed = None
            raise NoUsableReplyError

    def get_counters(self) -> dict[str, int]:
        """Return the policy's event counts, summed over its resets unless those were replays."""
        counters = self._closed_counters.copy()
        counters.update(self._counters)
        return dict(counters)

    def close(self) -> None:
        """Release the policy's threads and processes. The next proposal resets the policy."""
        self._exit_stack.close()
        self._observed = None

    def _find_usable_rows(self, history: History) -> Mask:
        return history.has_result if self.reads_outcomes else ~history.pending

    def _scalarize_history(self, history: History) -> History:
        return history if self._reference_point is None else scalarize_history(history, self._reference_point)

    def _reset_policy(self, pending_points: Array, *, is_noisy: bool) -> None:
        self.close()
        if self._is_stateless:
            self._closed_counters.update(self._counters)
        self._counters = Counter()
        self.task = replace(
            self.task, noisy=is_noisy, pending=pending_points if len(pending_points) else None
        )
        self._proposer = self._exit_stack.enter_context(Proposer(self._policy, self.task, self._seed))
        is_scalarized = self._reference_point is not None
        self._buffer = ObservationBuffer(
            replace(self.task, goals=(SCALARIZED_GOAL,)) if is_scalarized else self.task
        )
        self._next_index = 0  # of the result that the policy's next point stands for

    def _query_policy(self, results: History) -> Array:
        self._next_index = len(results) + 1
        if self._proposer.has_queued_points:
            return self._proposer.propose_point({})
        values = compute_losses(results) if len(results.optimization_config.goals) > 1 else results.y
        for index in range(self._buffer.count, len(results)):
            self._buffer.add_evaluation(results.x[index], values[index], results.slack[index])
        self._observed = None  # forces a reset if the policy raises
        point = self._proposer.propose_point(self._buffer.get_observation() | {"history": results})
        self._observed = results
        self._counters = Counter(self._proposer.get_counters())
        return point


def _check_transfer_inputs(task: Task) -> list[str]:
    """Return a note if the source tasks and the prior are uninformative.

    This evaluates the prior, so an invalid one raises before any budget is spent.
    """
    if (task.prior is None and task.related is None) or get_transfer_priors(task):
        return []
    return ["Related tasks or a prior were given, but their values show no dependence on the settings."]


def _check_unsupported_inputs(policy: Policy, task: Task, history: History) -> list[str]:
    """Return a note on the inputs that require `reads_outcomes`. Raise if the goals are unsupported."""
    lacks_objective = requires_scalarization(policy, task) and task.reference_point is None
    if lacks_objective and not isinstance(policy, RandomSearch):
        raise InputError(
            f"This policy supports one goal, got {len(task.goals)}. "
            "Use `default`, make the other goals constraints, or give a `reference_point` to scalarise them."
        )
    is_present_by_input = {
        "the `prior`": task.prior is not None,
        "the rows of related tasks": task.related is not None,
        "`errors`": history.errors is not None and len(history) > 0,
        "each row's `weight`": history.weight is not None,
        "rows that still lack an outcome": (history.pending & history.has_result).any(),
    }
    unused = ", ".join(name for name, is_present in is_present_by_input.items() if is_present)
    return [f"What `default` would use does not apply to this policy: {unused}."] if unused else []


def _impute_pending_outcomes(results: History, pending_points: Array) -> History:
    """Return a row for each pending point, with the mean outcomes of the completed `results`."""
    completed = results.outcomes[~np.isnan(results.y)]
    mean = completed.mean(axis=0) if len(completed) else np.zeros(completed.shape[1])
    count = len(pending_points)
    return History(
        results.optimization_config, pending_points, np.tile(mean, (count, 1)), np.zeros(count, bool)
    )
