"""Contract checks that every policy, built-in or third-party, should pass."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, OptimizationConfig
from bbo_env.history import History
from bbo_env.observations import ObservationBuffer
from bbo_env.policies.base import Finished, Policy, PolicyError
from bbo_env.policies.proposer import Proposer
from bbo_env.policies.registry import make_policy
from bbo_env.space import Array, Bounds, Space
from bbo_env.task import Task

PolicyFactory = Callable[[], Policy]
UnitCubeObjective = Callable[[Array], float]
ContractCheck = Callable[[PolicyFactory], object]

_CONTINUOUS_BOUNDS = [(-5, 5), (0, 100), (-0.5, 0.25)]
_MIXED_BOUNDS = {
    "rate": {"low": 1e-4, "high": 1, "log": True},
    "depth": {"low": 1, "high": 6, "step": 1},
    "width": {"values": [16, 64, 32]},
    "kind": {"values": ["a", "b", "c"]},
}


class ContractError(AssertionError):
    """A policy failed `check_policy`. The message has one line per failed check."""


def check_policy(policy: str | PolicyFactory) -> None:
    """Run short episodes on edge-case problems, and check the policy's proposals.

    Args:
        policy: A policy spec, or a class or function that builds a policy without arguments.

    Raises:
        ContractError: At least one check failed.

    >>> check_policy("random")
    """
    factory = partial(make_policy, policy) if isinstance(policy, str) else policy
    if not callable(factory):
        raise InputError(
            f"`policy` must be a spec string, a class or a factory function, got {type(policy).__name__}. "
            "The checks need fresh copies."
        )
    failures = []
    for name, check in CHECKS.items():
        try:
            check(factory)
        except (ContractError, PolicyError) as error:
            failures.append(f"- {name}: {error}")
    if failures:
        raise ContractError("\n".join([f"{len(failures)} of {len(CHECKS)} checks failed:", *failures]))


def _assert_contract(condition: object, message: str) -> None:
    if not condition:
        raise ContractError(message)


def _evaluate_sphere(unit_point: Array) -> float:
    return float(np.sum((unit_point - 0.3) ** 2))


def _make_task(bounds: Bounds = _CONTINUOUS_BOUNDS, budget: int = 9) -> Task:
    return Task(Space(bounds), budget)


def _record_evaluation(
    buffer: ObservationBuffer, task: Task, x: Array, objective: UnitCubeObjective = _evaluate_sphere
) -> None:
    unit_point = task.space.to_unit(x)
    buffer.add_evaluation(x, objective(unit_point), [unit_point[0] - 0.6] * len(task.constraints))


def _iterate_episode(
    policy: Policy, task: Task, objective: UnitCubeObjective = _evaluate_sphere
) -> Iterator[Array]:
    """Yield the evaluated points of one episode with seed 0, checking each proposal against the bounds."""
    buffer = ObservationBuffer(task)
    rng = np.random.default_rng(1)
    tolerance = 1e-9 * (task.upper - task.lower) + 1e-12 * np.abs(task.upper)
    with Proposer(policy, task, 0) as proposer, suppress(Finished):
        for _ in range(task.budget):
            x = proposer.propose_point(buffer.get_observation())
            in_bounds = (task.lower - tolerance <= x) & (x <= task.upper + tolerance)
            _assert_contract(
                in_bounds.all(), f"The policy proposed {x.tolist()}, which is outside the bounds."
            )
            x = task.space.snap((x + task.space.sample(rng)) / 2 if task.projected else x)
            _record_evaluation(buffer, task, x, objective)
            yield x
    _assert_contract(buffer.count, "The policy finished without proposing a point.")


def _collect_points(policy: Policy, task: Task, objective: UnitCubeObjective = _evaluate_sphere) -> Array:
    return np.array(list(_iterate_episode(policy, task, objective)))


def _make_episode_check(task: Task, objective: UnitCubeObjective = _evaluate_sphere) -> ContractCheck:
    """Return a check that one episode on `task` runs without error and stays within the bounds."""
    return lambda factory: _collect_points(factory(), task, objective)


def _check_failed_points_not_repeated(factory: PolicyFactory) -> None:
    task = _make_task(budget=14)
    points = _collect_points(
        factory(), task, lambda unit_point: np.nan if unit_point[0] <= 0.5 else _evaluate_sphere(unit_point)
    )
    failed_points = points[task.space.to_unit(points)[:, 0] <= 0.5]
    _assert_contract(
        len(np.unique(failed_points, axis=0)) == len(failed_points),
        "The policy proposed a point that had already failed.",
    )


def _check_warm_start(factory: PolicyFactory) -> None:
    x = np.array([[1, 20, 0], [-2, 70, 0.1], [9, 150, 0], [0, 10, -0.2]])  # x[2] is out of bounds
    y = np.array([0.5, 0.7, 0.1, np.nan])
    earlier = History.from_scores(OptimizationConfig(), x, y, np.empty((4, 0)))
    task = replace(_make_task(budget=5), earlier=earlier, pending=np.array([[3.0, 40, 0.2]]))
    _collect_points(factory(), task)


def _check_reproducibility(factory: PolicyFactory) -> None:
    policy = factory()
    task = _make_task()
    expected = _collect_points(policy, task)
    _assert_contract(
        np.array_equal(expected, _collect_points(policy, task)),
        "The same seed gave different points after reset().",
    )
    point_pairs = zip_longest(_iterate_episode(factory(), task), _iterate_episode(factory(), task))
    _assert_contract(
        np.array_equal(np.array(list(point_pairs), dtype=object), np.stack([expected, expected], axis=1)),
        "Two interleaved instances of the policy disturb each other.",
    )


def _check_global_rng_unused(factory: PolicyFactory) -> None:
    policy = factory()
    state_before = pickle.dumps((np.random.get_state(), random.getstate()))
    _collect_points(policy, _make_task())
    state_after = pickle.dumps((np.random.get_state(), random.getstate()))
    _assert_contract(
        state_before == state_after,
        "The policy used a global random generator. Create a generator from `seed` instead.",
    )


def _check_stateless_flag(factory: PolicyFactory) -> None:
    """If the policy sets `stateless`, check that a new instance reproduces each of its proposals."""
    if not getattr(factory(), "stateless", False):
        return
    task = _make_task()
    buffer = ObservationBuffer(task)
    queued_count = 0
    for x in _collect_points(factory(), task):
        if not queued_count:  # a resumed run calls `act` only at batch boundaries
            with Proposer(factory(), task, 0) as proposer:
                proposer.policy.reset(task, 0)
                batch = np.atleast_2d(np.array(proposer.policy.act(buffer.get_observation()), dtype=float))
            _assert_contract(
                np.allclose(task.space.snap(batch[0]), x, rtol=1e-9, atol=1e-12),
                f"The policy sets `stateless`, but a new instance differs at step {buffer.count + 1}.",
            )
            queued_count = len(batch)
        _record_evaluation(buffer, task, x)
        queued_count -= 1


CHECKS: dict[str, ContractCheck] = {
    "one dimension": _make_episode_check(_make_task([(-1, 2)], budget=7)),
    "a budget of 1": _make_episode_check(_make_task(budget=1)),
    "a budget of 23": _make_episode_check(_make_task(budget=23)),
    "a range of 3e-10 to 7e-10": _make_episode_check(_make_task([(3e-10, 7e-10), (0, 1)], budget=7)),
    "equal low and high": _make_episode_check(_make_task([(2, 2), (0, 1)], budget=7)),
    "log, integer, listed and categorical factors": _make_episode_check(_make_task(_MIXED_BOUNDS)),
    "fewer settings than evaluations": _make_episode_check(
        _make_task({"kind": {"values": ["a", "b"]}}, budget=7)
    ),
    "a constant objective": _make_episode_check(_make_task(), lambda _: 3.0),
    "values near 1e12": _make_episode_check(
        _make_task(), lambda unit_point: 1e12 + _evaluate_sphere(unit_point)
    ),
    "every evaluation fails": _make_episode_check(_make_task(budget=7), lambda _: np.nan),
    "NaN on half the box": _check_failed_points_not_repeated,
    "a constraint": _make_episode_check(replace(_make_task(), constraints=(Constraint("margin", ">=", 0),))),
    "projected points": _make_episode_check(
        replace(_make_task(), projected=True, has_candidate_list=True, is_experimental=True)
    ),
    "earlier and pending points": _check_warm_start,
    "the same seed repeats": _check_reproducibility,
    "global generators": _check_global_rng_unused,
    "stateless": _check_stateless_flag,
}
