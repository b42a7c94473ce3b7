"""The evaluation plan. Manifests and seals store these records: a change needs a default or a migration."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bbo_env.policies.providers.base import ModelSettings
from bbo_env.protocols.design.study import (
    ArmComparison,
    Budget,
    Dimension,
    InstanceCount,
    Seed,
    Study,
)
from bbo_env.schema import Record
from bbo_env.splits import Split, instance_numbers

Role = Literal["classical", "champion", "base", "harness", "unsealed", "ablation"]
# For each spec, the SHA-256 of the user's code and data files that it depends on, by location.
type SourceDigests = dict[str, dict[str, str]]


def _is_unset(value: object) -> bool:
    """Return whether a field is omitted from dumps, so that the hashes of older plans stay valid."""
    return not value


def _validate_unique(specs: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(specs)) < len(specs):
        raise ValueError("contains a problem twice")
    return specs


ProblemSpecs = Annotated[tuple[str, ...], Field(max_length=10_000), AfterValidator(_validate_unique)]


class Arm(Record):
    """One evaluated method: a `policy` spec, the run's champion, or a `model` with the named `text`.

    Attributes:
        instances: The arm's largest instance count, or None if that is the plan's.
        problem_instances: The instance count of each problem on which the arm runs fewer than that.
    """

    name: str
    role: Role
    problems: ProblemSpecs
    policy: str | None = None
    model: ModelSettings | None = None
    text: str | None = None
    instances: InstanceCount | None = Field(None, exclude_if=_is_unset)
    problem_instances: dict[str, InstanceCount] = Field(default_factory=dict, exclude_if=_is_unset)


class Plan(Record):
    """The arms, problems and comparisons of an evaluation, declared before any episode runs."""

    split: Split
    seed: Seed
    dim: Dimension
    budget: Budget | None  # None for each problem's own
    batch_size: Budget | None = Field(None, exclude_if=_is_unset)  # None for each problem's own
    problems: ProblemSpecs
    instances: InstanceCount  # the largest instance count of any arm
    arms: tuple[Arm, ...]
    comparisons: tuple[ArmComparison, ...] = ()
    shared_context: bool = False
    spare_test_rows: bool = False  # a benchmark uses only the development rows of a table that can be split

    def get_instance_count(self, arm: Arm, problem: str) -> int:
        """Return the number of instances of `problem` that `arm` runs: always the first ones of the split."""
        if problem not in arm.problems:
            return 0
        return arm.problem_instances.get(problem, arm.instances or self.instances)

    def iter_episode_keys(self) -> Iterator[tuple[str, int, Arm]]:
        """Yield the problem spec, instance number and arm of every episode, in execution order."""
        for problem in self.problems:
            counts = [self.get_instance_count(arm, problem) for arm in self.arms]
            for index, instance in enumerate(instance_numbers(self.split, self.seed, max(counts, default=0))):
                for arm, count in zip(self.arms, counts, strict=True):
                    if index < count:
                        yield problem, instance, arm

    @property
    def episode_count(self) -> int:
        """The number of episodes in a complete evaluation."""
        return sum(self.get_instance_count(arm, problem) for arm in self.arms for problem in arm.problems)


class Design(Record):
    """The immutable part of a manifest. A benchmark has no `study`."""

    plan: Plan
    study: Study | None = None
    templates: dict[str, str] = Field(default_factory=dict)
    texts: dict[str, str] = Field(default_factory=dict)  # the unsealed texts, by name
    inputs: dict[str, str] = Field(default_factory=dict)  # SHA-256 of each table, program and other file
    sources: SourceDigests = Field(default_factory=dict, exclude_if=_is_unset)
    parent: str | None = None  # SHA-256 of the seal that this run's text comes from
