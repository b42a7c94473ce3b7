"""The records in a run directory. They define the storage format: a change needs a default or a migration."""

from typing import Literal

from pydantic import Field

from bbo_env.policies.episode import Trajectory
from bbo_env.policies.providers.base import ModelSettings, Reply, RequestOptions
from bbo_env.policies.specialist.experience import Experience
from bbo_env.protocols.design.plan import Design, Plan, SourceDigests
from bbo_env.protocols.design.study import Budget, Dimension, OperationalSettings, Study
from bbo_env.schema import Record
from bbo_env.space import Factor

FORMAT_VERSION = 3

Verdict = Literal["accepted", "rejected", "invalid", "unchanged", "no program"]


class ObjectiveDescription(Record):
    """A problem's budget, factors, goals and constraints, stored so that a report needs no other file."""

    name: str = ""
    limits: tuple[str, ...] = ()  # the outcome constraints
    rows: str = ""  # the partition of a table: "all", "development" or "test"
    budget: int | None = Field(None, exclude_if=lambda budget: budget is None)
    factors: tuple[tuple[str, Factor], ...] = Field((), exclude_if=lambda factors: not factors)  # if named
    # One name for each axis of a point, each column of the slacks and each goal.
    factor_names: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    constraint_names: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    goal_names: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    maximized_goals: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    units: dict[str, str] = Field(default_factory=dict, exclude_if=lambda units: not units)  # by column name


class Manifest(Record):
    """manifest.json: the design of a run, and the settings needed to resume it."""

    format: int = FORMAT_VERSION
    version: str  # of the package that created the run
    design: Design
    operations: OperationalSettings = OperationalSettings()
    objectives: dict[str, ObjectiveDescription] = {}  # noqa: RUF012
    base: str = "."  # the base directory of the design's paths, relative to the run directory
    replay: str | None = None  # the run whose recorded replies replace the model
    design_sha256: str | None = None  # detects an edit before there is a seal or a ledger
    # Data files among `design.sources` that the run itself rewrites, such as a cache. They are not compared.
    outputs: tuple[str, ...] = Field((), exclude_if=lambda outputs: not outputs)


class Episode(Trajectory):
    """A line of episodes.jsonl: the trajectory of one arm on one instance."""

    arm: str
    problem: str
    instance: int


class EpisodeTime(Record):
    """A line of times.jsonl: the policy's CPU time in one episode. No hash covers it."""

    arm: str
    problem: str
    instance: int
    cpu_seconds: float


class ModelCall(Record):
    """A line of calls.jsonl: one request and its reply."""

    key: str
    stage: Literal["check", "practice", "examiner", "distill", "ablation", "evaluate"]
    arm: str = ""  # in the "check" stage, the label of the model
    problem: str = ""
    instance: int | None = None
    model: str
    system: str
    prompt: str
    reply: Reply
    dollars: float | None = None  # None if the price is unknown or the call was not billed
    discarded: bool = False  # possibly billed, but unused: no reply arrived, or the model's version changed


class ProgramPerformance(Record):
    """The results of one program on one batch of instances."""

    score: float
    losses: dict[str, list[float]]  # by problem: regrets, or best values if the optimum is unknown
    samples: dict[str, Trajectory]  # the first episode on each problem
    broken: list[float] = []  # each episode's constraint violation rate, if constrained  # noqa: RUF012


class PracticeRound(Record):
    """A line of practice.jsonl: one challenger and its comparison with the incumbent."""

    number: int
    verdict: Verdict
    idea: str = ""  # the prose of the model's reply
    source: str | None = None
    error: str | None = None
    incumbent: ProgramPerformance | None = None
    challenger: ProgramPerformance | None = None
    objective: str | None = None  # the examiner's code, if it was used
    examiner_error: str | None = None


class GateResult(Record):
    """gate.json: the champion's comparison with the reference policy."""

    passed: bool
    rule: str  # a description of the comparison
    champion: ProgramPerformance | None  # None if it failed on an instance
    reference: ProgramPerformance | None = None
    limit: float | None = None  # the highest score that passes


class StrategyRow(Record):
    """A row of the distilled table: a behaviour of the champion and the principle behind it."""

    behaviour: str
    principle: str


class Distillation(Record):
    """distillation.json: the accepted reply of the distill stage."""

    table: tuple[StrategyRow, ...]
    text: str
    refusals: tuple[str, ...] = ()  # the reason for which each earlier reply was rejected


class Ablation(Record):
    """A line of ablations.jsonl: a variant of the sealed text."""

    name: str
    text: str


class Seal(Record):
    """seal.json: the text, the champion and the evaluation plan. `sha256` covers all other fields."""

    format: int = FORMAT_VERSION
    text: str
    champion: str
    templates: dict[str, str]
    parser_version: int
    model: ModelSettings | None
    model_version: str | None
    # The request options of each model. Omitted if empty, as in seals before version 0.3.
    sent: dict[str, RequestOptions] = Field(default_factory=dict, exclude_if=lambda sent: not sent)
    dim: Dimension
    budget: Budget | None
    bounds: dict[str, tuple[list[float], list[float]]]
    study: Study
    plan: Plan
    texts: dict[str, str]
    inputs: dict[str, str]
    sources: SourceDigests = Field(default_factory=dict, exclude_if=lambda sources: not sources)
    record: dict[str, str]  # SHA-256 of the design and of each stage's output file
    parent: str | None
    factors: tuple[tuple[str, Factor], ...] = ()  # the named factors of the practice problem, in order
    experience: Experience | None = None  # for a specialist only
    sha256: str


class LedgerEntry(Record):
    """A line of ledger.jsonl: the start or end of an evaluation."""

    event: Literal["started", "finished"]
    time: str
    seal: str | None
    files: dict[str, str]  # SHA-256 of the design and, once finished, of the results
