"""The schema of a study file. The defaults are the paper's, except for the gate."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from bbo_env.policies.providers.base import ModelSettings, Transport
from bbo_env.policies.providers.spending import DEFAULT_MAX_DOLLARS, Price
from bbo_env.schema import Record, read_toml
from bbo_env.space import MAX_DIM
from bbo_env.splits import MAX_INSTANCES
from bbo_env.task import MAX_BUDGET

_MAX_SHARED_SETTINGS = 32


def _wrap_scalar(value: Any) -> Any:
    """Accept a single string or boolean where a list is expected."""
    return [value] if isinstance(value, str | bool) else value


def _validate_unique(values: tuple[Any, ...]) -> tuple[Any, ...]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise ValueError(f"contains {value!r} twice")
    return values


UniqueNames = Annotated[
    tuple[str, ...], BeforeValidator(_wrap_scalar), Field(max_length=1000), AfterValidator(_validate_unique)
]
UniqueFlags = Annotated[tuple[bool, ...], BeforeValidator(_wrap_scalar), AfterValidator(_validate_unique)]
InstanceCount = Annotated[int, Field(ge=1, le=MAX_INSTANCES)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Dimension = Annotated[int, Field(ge=1, le=MAX_DIM)]
Budget = Annotated[int, Field(ge=1, le=MAX_BUDGET)]


class PracticeSettings(Record):
    """The `[practice]` table."""

    goal: Literal["general", "specialist"] = "general"
    problems: UniqueNames = Field(("quadratic",), min_length=1)
    rounds: int = Field(10, ge=0, le=100)
    instances: int = Field(16, ge=1, le=10_000)  # for each problem and round
    examiner: bool = False  # a model writes each round's objective; the gate still uses `problems`


class GateSettings(Record):
    """The `[gate]` table."""

    instances: InstanceCount = 200
    reference: str = "coordinate"
    ratio: float = Field(1.25, gt=0)  # the maximum of the champion's regret over the reference's
    margin: float = 0.0  # if the optimum is unknown: the champion's maximum excess over the reference
    threshold: float | None = None  # an absolute maximum score, which overrides `ratio` and `margin`


class DistillSettings(Record):
    """The `[distill]` table."""

    words: int = Field(220, ge=10, le=5000)
    attempts: int = Field(3, ge=1)  # may be raised until a text is accepted


class ArmComparison(Record):
    """A paired test of `arm` against `against` on each of `problems` (by default, all that both run on).

    The tests of comparisons that share a `family` are Holm-corrected together.
    """

    arm: str
    against: str
    name: str = ""
    family: str = ""
    problems: UniqueNames = ()


class EvaluateSettings(Record):
    """The `[evaluate]` table."""

    problems: UniqueNames = ()  # by default the paper's four, or the user's own practice problems
    instances: InstanceCount = 10
    policies: UniqueNames = (
        "champion",
        "coordinate",
        "default",
        "gp",
        "gp-strong",
        "cma",
        "centre",
        "random",
    )
    # The model arms are the Cartesian product of these four. An empty one defaults to the study's `model`.
    texts: UniqueNames = ("none", "harness")
    executors: Annotated[tuple[ModelSettings, ...], BeforeValidator(_wrap_scalar), Field(max_length=20)] = ()
    thinking: UniqueFlags = ()
    code_execution: UniqueFlags = ()
    model_problems: UniqueNames = ()  # the problems of the model arms; by default all
    comparisons: tuple[ArmComparison, ...] = Field((), max_length=1000)
    shared_context: bool = False  # replies were not independent, so there are no p-values


class SpendingCaps(Record):
    """The `[limits]` table: caps on the model usage of a whole run, summed across resumes."""

    dollars: float | None = Field(None, ge=0)
    tokens: int = Field(50_000_000, ge=0)
    calls: int = Field(20_000, ge=0)

    @property
    def dollar_cap(self) -> float:
        """`dollars`, or the default cap if it is not set."""
        return DEFAULT_MAX_DOLLARS if self.dollars is None else self.dollars


class OperationalSettings(Record):
    """The settings that cannot affect a result, and so may change between resumes."""

    transport: Transport = Transport()
    limits: SpendingCaps = SpendingCaps()
    prices: dict[str, Price] = Field(default_factory=dict)


class Study(Record):
    """The settings that determine the results of a run. They are fixed before round 1."""

    model: ModelSettings | None = None
    seed: Seed = 0
    dim: Dimension = 8
    budget: Budget | None = None  # None is each problem's own
    batch_size: Budget | None = Field(None, exclude_if=lambda batch_size: batch_size is None)
    practice: PracticeSettings = PracticeSettings()
    gate: GateSettings = GateSettings()
    distill: DistillSettings = DistillSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @property
    def is_specialist(self) -> bool:
        """Whether the study trains a program for one problem family, instead of distilling a text."""
        return self.practice.goal == "specialist"

    @property
    def shared_setting_count(self) -> int:
        """The number of practice instances whose best setting is evaluated on the others in round 0."""
        return min(self.practice.instances, _MAX_SHARED_SETTINGS)

    @property
    def experience_evaluation_count(self) -> int:
        """The maximum number of evaluations in a specialist's round 0, and 0 for any other study."""
        if not self.is_specialist:
            return 0
        assert self.budget is not None  # set by `resolve_problems`
        batch_size = self.batch_size or 1
        shared_evaluation_count = batch_size * math.ceil(self.shared_setting_count / batch_size)
        return self.practice.instances * (self.budget + shared_evaluation_count)

    @model_validator(mode="before")
    @classmethod
    def _apply_specialist_defaults(cls, data: Any) -> Any:
        practice = data.get("practice") if isinstance(data, dict) else None
        if not (isinstance(practice, dict) and practice.get("goal") == "specialist"):
            return data
        round_count = practice.get("rounds", 0 if data.get("model") is None else 10)
        sealed_programs = ("champion", "round-0") if round_count else ("champion",)
        defaults: dict[str, dict[str, Any]] = {
            "practice": {"rounds": round_count},
            "gate": {"reference": "default", "ratio": 1.0, "instances": 50},
            "evaluate": {"texts": (), "policies": (*sealed_programs, "default", "random"), "instances": 30},
        }
        tables = {name: data.get(name, {}) for name in defaults}
        return data | {
            name: defaults[name] | table for name, table in tables.items() if isinstance(table, dict)
        }

    @model_validator(mode="after")
    def _check_model_and_rounds(self) -> Self:
        if self.model is None and (self.practice.rounds or not self.is_specialist):
            raise ValueError(
                'model: practice rounds need one, such as "anthropic:ID". With practice.goal = "specialist" '
                "and no rounds, none is needed."
            )
        if not (self.practice.rounds or self.is_specialist):
            raise ValueError("practice.rounds: general practice needs at least 1, got 0")
        return self

    def copy_with(self, **changes: Any) -> Self:
        """Return a validated copy in which the top-level fields in `changes` are replaced."""
        return self.from_input(self.model_dump() | changes, "options")


class StudyFile(Study, OperationalSettings):
    """The schema of the TOML file, which has the fields of both base classes."""


def read_study(path: Path | None, model: str | None = None) -> tuple[Study, OperationalSettings]:
    """Read and validate a study file.

    Args:
        path: A TOML file, or None for the defaults.
        model: A model spec that replaces the file's. The file's other model settings are kept.
    """
    data = {} if path is None else read_toml(path)
    if model is not None:
        model_settings = data.get("model")
        data["model"] = {**(model_settings if isinstance(model_settings, dict) else {}), "spec": model}
    study_file = StudyFile.from_input(data, path or "study")
    return (
        Study(**{name: getattr(study_file, name) for name in Study.model_fields}),
        OperationalSettings(**{name: getattr(study_file, name) for name in OperationalSettings.model_fields}),
    )
