"""The context that every stage receives: the locked run directory, the executor and the call log."""

import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

from tqdm import tqdm

from bbo_env.errors import InputError
from bbo_env.policies.episode import Trajectory
from bbo_env.policies.llm.templates import render_template
from bbo_env.policies.providers.base import Provider, Reply, Request
from bbo_env.problems import is_built_in
from bbo_env.protocols.design.plan import Design
from bbo_env.protocols.design.study import OperationalSettings, SpendingCaps, Study
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.runtime.calls import CallLog
from bbo_env.protocols.runtime.jobs import (
    GeneratedCode,
    JobPolicy,
    ProblemFactory,
    ProblemHandle,
    run_job,
    run_jobs,
)
from bbo_env.protocols.runtime.replay import ReplayProvider
from bbo_env.protocols.runtime.schedule import submit_job
from bbo_env.splits import Split


@dataclass(frozen=True)
class ExecutionOptions:
    """The command-line options that control how a command runs, and cannot affect its results.

    Attributes:
        job_count: The number of local worker processes. With 1, episodes run in this process.
        cluster_address: The address of a Dask scheduler, used instead of local workers.
        concurrency: Overrides the study's `transport.concurrency`.
        spending_caps: Overrides fields of the study's `limits`.
        quiet: Hide progress bars and status messages.
    """

    job_count: int = 1
    cluster_address: str | None = None
    concurrency: int | None = None
    spending_caps: dict[str, float] = field(default_factory=dict)
    quiet: bool = False

    def apply_to(self, operations: OperationalSettings) -> OperationalSettings:
        """Return a copy of `operations` with the overrides of `concurrency` and `spending_caps`."""
        caps = SpendingCaps.from_input(operations.limits.model_dump() | self.spending_caps, "options")
        concurrency = self.concurrency or operations.transport.concurrency
        transport = operations.transport.model_copy(update={"concurrency": concurrency})
        return operations.model_copy(update={"limits": caps, "transport": transport})


@dataclass(frozen=True)
class Run:
    """An open run, as yielded by `open_run`.

    Attributes:
        executor: Runs the episodes that use no model. None runs them in this process.
        replay: The source of recorded replies, if the model spec is `replay:RUN`.
        record_outputs: Call it after each episode. The first call stores which of the user's data files the
            run rewrites, so that a killed run can still resume.
    """

    run_store: RunFolder
    design: Design
    operations: OperationalSettings
    problem_factory: ProblemFactory
    call_log: CallLog
    executor: Executor | None
    quiet: bool
    replay: ReplayProvider | None
    record_outputs: Callable[[], None]

    @property
    def study(self) -> Study:
        """The study. Raises `InputError` for a benchmark or a child run, which have no development stages."""
        if self.design.study is None:
            raise InputError(f"{self.run_store.path} holds a benchmark, not a study.")
        if self.design.parent is not None:
            raise InputError(
                f"{self.run_store.path} holds a text from another seal. It can only be evaluated."
            )
        return self.design.study

    def make_problem(self, spec: str | GeneratedCode, split: Split) -> ProblemHandle:
        """Return the handle of the problem `spec` on `split`, with the plan's dimension and budget."""
        return self.problem_factory.make_problem(spec, split)

    def make_program(self, code: str) -> GeneratedCode:
        """Wrap an optimiser's source code, with the run's experience if the study is a specialist's."""
        return GeneratedCode(code, self.run_store.experience.read() if self.study.is_specialist else None)

    def submit_episode(
        self, problem: ProblemHandle, instance: int, policy: JobPolicy
    ) -> Callable[[], Trajectory]:
        """Schedule one episode, and return a function that waits for its trajectory."""
        return submit_job(self.executor, run_job, problem, instance, policy)

    def submit_episodes(
        self, problem: ProblemHandle, instance: int, policies: Sequence[JobPolicy]
    ) -> list[Callable[[], Trajectory]]:
        """Schedule an episode for each of `policies`, and return the functions that wait for them.

        On a built-in problem they form one job, so that the optimum is computed in one process only. A user's
        evaluator may be slow, so its episodes run in parallel.
        """
        if not (self.executor and policies and is_built_in(problem.name)):
            return [self.submit_episode(problem, instance, policy) for policy in policies]
        get_trajectories = submit_job(self.executor, run_jobs, problem, instance, policies)

        def get_trajectory(index: int) -> Trajectory:
            return get_trajectories()[index]

        return [partial(get_trajectory, index) for index in range(len(policies))]

    def render_template(self, name: str, /, **values: object) -> str:
        """Substitute `values` into the design's copy of the prompt template `name`."""
        return render_template(self.design.templates, name, **values)

    def make_provider(self, stage: str) -> Provider:
        """Return a provider of the study's model whose calls are logged under `stage`."""
        assert self.study.model
        return self.call_log.make_logged_provider(self.study.model, stage)

    def make_request(self, key: str, system: str, prompt: str) -> Request:
        """Return a request whose key is `key` prefixed with the study's seed."""
        return Request(key=f"seed{self.study.seed}-{key}", system=system, prompt=prompt)

    def query_model(self, stage: str, key: str, system: str, prompt: str) -> Reply:
        """Send one request to the study's model, or return its reply from the call log."""
        return self.make_provider(stage).complete(self.make_request(key, system, prompt))

    def track_progress[T](self, items: Iterable[T], label: str, total: int, initial: int = 0) -> Iterable[T]:
        """Wrap `items` in a progress bar that counts from `initial` to `total`."""
        return tqdm(items, label, total, initial=initial, leave=False, disable=self.quiet or None)

    def print_status(self, message: str) -> None:
        """Write `message` to standard error, unless `quiet` is set."""
        if not self.quiet:
            tqdm.write(message, file=sys.stderr)
