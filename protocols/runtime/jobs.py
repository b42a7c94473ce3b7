"""Picklable descriptions of problems and policies, so that any worker process can run an episode."""

import copy
import os
import uuid
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import gymnasium as gym

from bbo_env.env import BlackBoxEnv, OptimumError
from bbo_env.errors import InputError, RunInterruptedError
from bbo_env.family import FamilyEnv
from bbo_env.policies import Policy, make_policy, run_episode
from bbo_env.policies.base import Finished
from bbo_env.policies.episode import Trajectory
from bbo_env.policies.registry import parse_policy_spec
from bbo_env.policies.sandbox.interpreter import COUNTS_CPU_TIME, CodeError
from bbo_env.policies.sandbox.program import Program
from bbo_env.policies.specialist.experience import Experience
from bbo_env.problems import make_problem, split_dimension
from bbo_env.protocols.design.plan import Plan
from bbo_env.protocols.runtime.examiner_env import ExaminerEnv
from bbo_env.protocols.runtime.sources.discovery import find_source_files
from bbo_env.protocols.runtime.sources.loading import unload_if_edited, watch_files
from bbo_env.protocols.store.records import FORMAT_VERSION
from bbo_env.splits import SPLIT_ROWS, RowSelection, Split
from bbo_env.task import DEFAULT_BUDGET, Observation, Task
lazy from bbo_env.policies.specialist.champion import make_specialist


@dataclass(frozen=True)
class GeneratedCode:
    """A model-written optimiser or objective, used instead of a spec. A specialist's has `experience`."""

    code: str
    experience: Experience | None = None


@dataclass
class FixedPointsPolicy(Policy):
    """A policy that proposes `points` as one batch, and then finishes."""

    points: Sequence[Sequence[float]]

    def act(self, observation: Observation) -> Any:
        """Return `points` at the first step, and raise `Finished` afterwards."""
        if observation["count"]:
            raise Finished
        return self.points


class _HideDescription(gym.Wrapper[Any, Any, Any, Any]):
    """Clears the description of each instance's task, because a model under test must not see its names."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = super().reset(seed=seed, options=options)
        env = cast(BlackBoxEnv, self.unwrapped)
        if env.task.description:
            env.task = replace(env.task, description="")
            if isinstance(env, FamilyEnv):  # `compiled_problem` is derived from it
                env.problem = env.problem.model_copy(update={"description": ""})
        return result


# A policy as it is sent to a worker: a spec, generated code or an instance.
JobPolicy = str | GeneratedCode | FixedPointsPolicy


@dataclass(frozen=True)
class ProblemHandle:
    """The arguments that build an environment. Each process caches the environment under this key.

    Attributes:
        base_directory: The directory against which relative paths in `spec` are resolved.
        command_id: Unique to one command, so that a long-lived worker never uses a stale cached table.
        selection: The rows of a table to use, or None for the problem's default.
        checks_optimum: Raise an error at a value that is better than the declared optimum.
        batch_size: None, like a `budget` of None, selects the problem's own.
    """

    spec: str | GeneratedCode
    dim: int
    budget: int | None
    split: Split
    base_directory: Path
    command_id: str
    selection: RowSelection | None = None
    checks_optimum: bool = True
    batch_size: int | None = None

    @property
    def name(self) -> str:
        """The name under which results on this problem are stored."""
        return "examiner" if isinstance(self.spec, GeneratedCode) else self.spec

    def make_env(self) -> BlackBoxEnv:
        """Return a shallow copy of the cached environment. Copies share only what `reset` does not change."""
        env = copy.copy(_load_env(self))
        env.checks_optimum &= self.checks_optimum
        return env

    def get_task_name(self, instance: int) -> str:
        """Return the name of the table's task that `instance` uses, or "" if the problem has no tasks."""
        return _load_env(self).task_of(instance)

    def run_episode(self, policy: Policy, instance: int) -> Trajectory:
        """Run `policy` on `instance`. An exception in the user's evaluator becomes an `InputError`."""
        env = self.make_env()
        if isinstance(experience := getattr(policy, "experience", None), Experience):
            # A table's practice tasks recur in the gate and in benchmarks, so their own rows would leak.
            policy.experience = experience.exclude_task(env.task_of(instance))  # type: ignore[attr-defined]
        try:
            return run_episode(_HideDescription(env), policy, instance)
        except OptimumError as error:
            raise InputError(f"{self.name}, instance {instance}: {error}") from None
        except InputError, RunInterruptedError, CodeError:
            raise
        except Exception as error:  # a policy's errors are stored in its trajectory, so the evaluator raised
            raise InputError(
                f"{self.name} raised {type(error).__name__} on instance {instance}: {error}. "
                "An evaluator reports a failed run by returning NaN."
            ) from error


class ProblemFactory:
    """Creates the problem handles of one command.

    Args:
        plan: Provides the dimension, the budget, the batch size and `spare_test_rows`.
        base_directory: The directory against which relative paths in specs are resolved.
        format_version: The run's storage format, which determines how tables are read and split.
    """

    def __init__(self, plan: Plan, base_directory: Path, format_version: int = FORMAT_VERSION) -> None:
        self.format_version = format_version
        self._plan = plan
        self._base_directory = base_directory
        self._command_id = uuid.uuid4().hex
        _start_command(self._command_id)

    def make_problem(self, spec: str | GeneratedCode, split: Split) -> ProblemHandle:
        """Return the handle of the problem `spec` on `split`."""
        plan, is_legacy_format = self._plan, self.format_version < 3
        rows = "all" if split == "bench" and not plan.spare_test_rows else SPLIT_ROWS[split]
        # Before format 3, only the tables of `table:` specs were split.
        is_split = not is_legacy_format or (isinstance(spec, str) and spec.startswith("table:"))
        return ProblemHandle(
            spec,
            plan.dim,
            plan.budget,
            split,
            self._base_directory,
            self._command_id,
            selection=RowSelection(rows, self.format_version) if is_split else None,
            checks_optimum=not is_legacy_format,
            batch_size=plan.batch_size,
        )

    def load_task(self, spec: str, split: Split) -> Task:
        """Return the task of the problem `spec` on `split`, whatever the working directory."""
        with chdir(self._base_directory):
            return self.make_problem(spec, split).make_env().task


def run_job(problem: ProblemHandle, instance: int, policy: JobPolicy) -> Trajectory:
    """Run one episode in this process. A timeout in wall-clock time is retried once."""
    if problem.base_directory.is_dir():  # a cluster's worker does not need it if no spec names a file
        os.chdir(problem.base_directory)
    if isinstance(problem.spec, str):
        _watch_sources(problem.command_id, split_dimension(problem.spec)[0])
    if isinstance(policy, str):
        _watch_sources(problem.command_id, parse_policy_spec(policy).target)
    episode = problem.run_episode(_build_policy(policy), instance)
    if episode.timed_out and not COUNTS_CPU_TIME:
        # The machine may have been overloaded or suspended.
        return problem.run_episode(_build_policy(policy), instance)
    return episode


def run_jobs(problem: ProblemHandle, instance: int, policies: Sequence[JobPolicy]) -> list[Trajectory]:
    """Run one episode for each of `policies` in this process, so that they share its cached optimum."""
    return [run_job(problem, instance, policy) for policy in policies]


@lru_cache(maxsize=16)
def _load_env(problem: ProblemHandle) -> BlackBoxEnv:
    if isinstance(problem.spec, GeneratedCode):
        return ExaminerEnv(problem.spec.code, problem.dim, problem.budget or DEFAULT_BUDGET)
    return make_problem(problem.spec, problem.dim, problem.budget, problem.selection, problem.batch_size)


@lru_cache(maxsize=16)
def _start_command(command_id: str) -> None:
    """Unload edited user modules, once for each `command_id` in each process."""
    unload_if_edited()


@lru_cache(maxsize=1024)
def _watch_sources(command_id: str, spec: str) -> None:
    """Watch the files of `spec`, so that a long-lived worker reloads them if they change between commands."""
    _start_command(command_id)
    watch_files(find_source_files(spec).paths)


def _build_policy(policy: JobPolicy) -> Policy:
    if not isinstance(policy, GeneratedCode):
        return make_policy(policy) if isinstance(policy, str) else policy
    if policy.experience is None:
        return Program(policy.code)
    return make_specialist(policy.code, policy.experience)
