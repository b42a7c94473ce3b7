"""The episode loop, and the record of an episode."""

import math
import time
from collections.abc import Sequence
from typing import Any, cast

import gymnasium as gym
import numpy as np
from pydantic import Field

from bbo_env.env import BlackBoxEnv
from bbo_env.family import FamilyEnv
from bbo_env.history import History
from bbo_env.policies.ask_tell.episode_driver import EpisodeDriver, requires_episode_driver
from bbo_env.policies.ask_tell.policy_driver import requires_scalarization
from bbo_env.policies.base import Finished, Policy, PolicyError
from bbo_env.policies.proposer import Proposer
from bbo_env.policies.scalarization import scalarize_history
from bbo_env.schema import Record
from bbo_env.task import Observation


class Trajectory(Record):
    """The evaluations and scores of one episode. All objective values use the minimisation convention.

    Attributes:
        xs: Evaluated points in box coordinates, shape (n, dim).
        ys: Observed objective values, with None for a failed evaluation.
            With several goals, their scalarisation.
        best: The best true value of a truly feasible point, or with several goals minus the hypervolume.
            None if no point was feasible and the problem has no fallback value.
        regret: `(best - optimum) / scale`. None if `best` or `optimum` is None.
        slacks: Constraint slacks, shape (n, constraint count). Empty if the task has no constraints.
        distances: The distance from each proposal to the evaluated point, if the environment projects.
        baseline: The objective value of the deployed setting, if there is one.
        deployed_counts: Whether `best` is bounded by `baseline`. In format 1, `best` could be worse.
        maximize: Whether objective values are negated for display.
        stopped_early: Whether the policy raised `Finished`.
        error: The message of the `PolicyError` that ended the episode.
        counters: The return value of the policy's `counters`.
        true_ys: The noise-free counterpart of `ys`. Empty unless the task is noisy.
        true_slacks: The noise-free counterpart of `slacks`. Empty unless the task is noisy.
        goal_values: The minimised value of each goal, shape (n, goals). Empty with one goal.
        best_curve: `best` after each evaluation. Empty if `ys` and `slacks` determine it.
        selected_regret: The true regret of the point with the best observed result, if the task is noisy.
        scalarized: Whether the policy saw `ys` instead of the several goals.
        batch_size: The number of evaluations whose results arrived together.
        constraint_bounds: The absolute bound of each constraint. Empty unless one refers to the baseline.
        timed_out: Whether `error` was caused by a `TimeoutError`. This field is not serialised.
        cpu_seconds: The CPU time of this process while the policy ran. This field is neither serialised
            nor compared.
    """

    xs: list[list[float]]
    ys: list[float | None]
    best: float | None
    regret: float | None
    optimum: float | None = None
    slacks: list[list[float]] = []  # noqa: RUF012
    distances: list[float] = []  # noqa: RUF012
    worst: float | None = None
    baseline: float | None = None
    deployed_counts: bool = False
    scale: float = 1.0
    maximize: bool = False
    resampled: bool = False
    stopped_early: bool = False
    error: str | None = None
    counters: dict[str, int] = {}  # noqa: RUF012
    true_ys: list[float | None] = []  # noqa: RUF012
    true_slacks: list[list[float]] = []  # noqa: RUF012
    goal_values: list[list[float | None]] = []  # noqa: RUF012
    best_curve: list[float | None] = []  # noqa: RUF012
    selected_regret: float | None = None
    scalarized: bool = False
    batch_size: int = 1
    constraint_bounds: list[float] = []  # noqa: RUF012
    timed_out: bool = Field(default=False, exclude=True)
    cpu_seconds: float = Field(default=0.0, exclude=True)

    def __eq__(self, other: object) -> bool:
        ignored = {"cpu_seconds": 0.0}
        return type(other) is type(self) and vars(self) | ignored == vars(other) | ignored

    __hash__ = None  # type: ignore[assignment]

    @property
    def scored_ys(self) -> list[float | None]:
        """The noise-free objective values."""
        return self.true_ys or self.ys

    @property
    def scored_slacks(self) -> list[list[float]]:
        """The noise-free constraint slacks."""
        return self.true_slacks or self.slacks


def run_episode(env: gym.Env[Any, Any], policy: Policy, instance: int, seed: int | None = None) -> Trajectory:
    """Run `policy` for one episode of `env`. A `PolicyError` ends the episode and is recorded, not raised.

    Args:
        env: A `BlackBoxEnv`, optionally wrapped.
        policy: The policy, which is reset first and closed afterwards.
        instance: The instance number, which is passed to `env.reset` as its seed.
        seed: The policy's seed. By default it is derived from `instance`.
    """
    base_env = cast(BlackBoxEnv, env.unwrapped)
    observation, _ = env.reset(seed=instance)
    seed = derive_policy_seed(instance) if seed is None else seed
    distances: list[float] = []
    error_message = None
    timed_out = stopped_early = terminated = False
    cpu_seconds = 0.0
    with (
        EpisodeDriver(base_env, policy, seed)
        if requires_episode_driver(base_env)
        else Proposer(policy, base_env.task, seed)
    ) as proposer:
        while not terminated:
            start_time = time.process_time()
            try:
                action = proposer.propose_point(observation)
            except Finished:
                stopped_early = True
                break
            except PolicyError as error:
                error_message = str(error)
                timed_out = error.timed_out
                break
            finally:
                cpu_seconds += time.process_time() - start_time
            observation, _, terminated, _, info = env.step(action)
            if "distance" in info:
                distances += np.ravel(info["distance"]).tolist()
        counters = proposer.get_counters()
    return build_trajectory(
        base_env,
        observation,
        distances=distances,
        stopped_early=stopped_early,
        error=error_message,
        timed_out=timed_out,
        counters=counters,
        scalarized=requires_scalarization(policy, base_env.task),
        cpu_seconds=cpu_seconds,
    )


def replay_trajectory(env: gym.Env[Any, Any], instance: int, xs: Sequence[Any]) -> Trajectory:
    """Evaluate and score the points of a stored episode again.

    Args:
        env: A `BlackBoxEnv`, optionally wrapped.
        instance: The instance number.
        xs: Points in box coordinates, shape (n, dim).

    Raises:
        ValueError: If a point is invalid, or n exceeds the budget or is not a multiple of the batch size.
    """
    base_env = cast(BlackBoxEnv, env.unwrapped)
    observation, _ = env.reset(seed=instance)
    budget, batch_size = base_env.task.budget, base_env.task.batch_size
    if len(xs) > budget or len(xs) % batch_size:
        raise ValueError(f"Cannot replay {len(xs)} points with budget={budget} and batch_size={batch_size}.")
    for start in range(0, len(xs), batch_size):
        observation, *_ = env.step(np.array(xs[start] if batch_size == 1 else xs[start : start + batch_size]))
    return build_trajectory(base_env, observation)


def build_trajectory(env: BlackBoxEnv, observation: Observation, **extra_fields: Any) -> Trajectory:
    """Score the current episode of `env`.

    Args:
        env: The unwrapped environment.
        observation: The episode's last observation.
        **extra_fields: `Trajectory` fields that the environment does not provide, such as `error`.
    """
    task, score = env.task, env.score_episode()
    history = History.from_observation(task.optimization_config, observation)
    if task.reference_point is not None:
        history = scalarize_history(history, task.reference_point)
    has_relative_constraint = (
        isinstance(env, FamilyEnv)
        and task.baseline is not None
        and any(constraint.baseline_multiplier for constraint in env.compiled_problem.task.constraints)
    )
    return Trajectory(
        **vars(score),
        xs=history.x.tolist(),
        ys=[None if math.isnan(y) else y for y in history.y.tolist()],
        slacks=observation["slack"][: len(history)].tolist() if task.constraints else [],
        deployed_counts=score.baseline is not None,
        maximize=env.maximize,
        resampled=env.resampled,
        batch_size=int(task.batch_size),
        constraint_bounds=[item.bound for item in task.constraints] if has_relative_constraint else [],
        **extra_fields,
    )


def derive_policy_seed(instance: int) -> int:
    """Hash `instance` to a seed. A policy seeded with `instance` itself would sample the optimum first."""
    return int(np.random.SeedSequence([instance, 0x5EED]).generate_state(1)[0])
