"""The TOML spec that assigns roles to a table's columns."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, Goal, OptimizationConfig, parse_constraints
from bbo_env.schema import NumberOrPercent, parse_percent, read_text, read_toml
from bbo_env.space import Factor
from bbo_env.tables.reading.files import require_regular_file
from bbo_env.tables.reading.options import SheetOptions
from bbo_env.task import MAX_BUDGET

MAX_GOALS = 4
MAX_PRIOR_BYTES = 1_000_000


class TableSpec(SheetOptions):
    """A validated table spec. Paths are relative to the spec file, and omitted bounds come from the table."""

    # Fingerprints hash the keys that are set, in this order and with these types.
    table: str = Field(min_length=1)
    maximize: str | tuple[str, ...] | None = None
    minimize: str | tuple[str, ...] | None = None
    target: dict[str, NumberOrPercent] = Field({})
    factors: dict[str, dict[str, Any]] = Field({})
    constraints: tuple[str, ...] = ()
    baseline: str | None = None
    strata: tuple[str, ...] = ()
    weight: str | None = None
    time: str | None = None
    time_format: str | None = None
    candidates: str | None = None
    rules: tuple[str, ...] = ()
    budget: int = Field(20, ge=1, le=MAX_BUDGET)
    errors: dict[str, str] = Field({})
    tasks: str | None = None
    description: str = Field("", max_length=10_000)
    prior: str | None = None

    key_synonyms: ClassVar = {
        "table": "file data csv path",
        "maximize": "objective objectives goal goals outcome outcomes response responses metric metrics",
        "factors": "parameters params variables inputs bounds space",
        "constraints": "limit limits guardrail guardrails",
        "baseline": "control deployed reference",
        "strata": "group groups block blocks batch plate stratum",
        "weight": "n users traffic size",
        "time": "date day week timestamp",
        "errors": "se sem sd std stderr sigma noise uncertainty",
        "words": "missing na na_values",
        "description": "title name about notes",
    }

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read and validate the TOML file at `path`."""
        if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            raise InputError(f"{path} is a table, and its spec is needed. Draft one with `bbo init --table`.")
        return cls.from_input(read_toml(require_regular_file(path)), path)

    @property
    def goals(self) -> tuple[Goal, ...]:
        """The goals of `maximize`, `minimize` and `target`, in that order."""
        return (
            *(Goal(name, "max") for name in _to_list(self.maximize)),
            *(Goal(name, "min") for name in _to_list(self.minimize)),
            *(Goal(name, value) for name, value in self.target.items()),
        )

    @property
    def objective(self) -> str:
        """The column name of the first goal."""
        return self.goals[0].outcome

    @property
    def parsed_constraints(self) -> tuple[Constraint, ...]:
        """The entries of `constraints`, including those on factors."""
        return parse_constraints(self.constraints)

    @property
    def optimization_config(self) -> OptimizationConfig:
        """The goals and the parsed constraints."""
        return OptimizationConfig(self.goals, self.parsed_constraints)

    def read_prior_source(self, spec_directory: Path) -> str | None:
        """Read the source code of `prior`, which only the sandboxed interpreter may execute."""
        return None if self.prior is None else read_text(spec_directory / self.prior, MAX_PRIOR_BYTES)

    @field_validator("constraints", "strata", "rules", mode="before")
    @classmethod
    def _wrap_single_string(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("maximize", "minimize", mode="before")
    @classmethod
    def _validate_column_names(cls, value: Any) -> Any:
        if not all(isinstance(name, str) and name for name in _to_list(value)):
            raise ValueError(f"expected a column's name or a list of names, got {value!r}")
        return value

    @field_validator("target", "errors", mode="before")
    @classmethod
    def _validate_outcome_mapping(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError(f"name the outcome too, as in {{ outcome = {value!r} }}")
        return value

    @model_validator(mode="before")
    @classmethod
    def _normalize_factors(cls, data: Any) -> Any:
        """Convert `factors` to a dict of declarations."""
        factors = data.get("factors") if isinstance(data, dict) else None
        if isinstance(factors, list):
            if not all(isinstance(name, str) for name in factors) or len(set(factors)) < len(factors):
                raise ValueError(f"`factors` must list column names, each once, got {factors!r}")
            return {**data, "factors": {name: {} for name in factors}}
        if isinstance(factors, dict):
            declarations = {name: cls._parse_declaration(name, value) for name, value in factors.items()}
            return {**data, "factors": declarations}
        return data

    @classmethod
    def _parse_declaration(cls, name: str, value: Any) -> dict[str, Any]:
        """Expand `[low, high]`, and reject unknown keys and top-level keys that follow `[factors]`."""
        bounds = list(map(parse_percent, value)) if isinstance(value, list) else []
        if len(bounds) == 2 and all(isinstance(bound, int | float) for bound in bounds):
            return {"low": value[0], "high": value[1]}
        is_dict = isinstance(value, dict)
        unknown_keys = [key for key in value if key not in Factor.model_fields] if is_dict else [name]
        for key in unknown_keys:
            top_level_key = name if name in ("target", "errors", "words") else key
            if top_level_key in cls.model_fields:
                raise ValueError(
                    f"`{top_level_key}` is below [factors], so TOML nests it in that table. Move it above."
                )
            if is_dict:
                raise Factor.make_unknown_key_error(key, f"key of factor {name!r}:")
        if not isinstance(value, dict):
            raise ValueError(
                f"factor {name!r} needs {{ low = ..., high = ... }}, {{ values = [...] }} or {{}}, "
                f"got {value!r}"
            )
        return value

    @model_validator(mode="after")
    def _validate_roles(self) -> Self:
        goal_names = [goal.outcome for goal in self.goals]
        if not goal_names:
            raise ValueError(
                "choose what to improve: name its column with `maximize`, `minimize` or `target`"
            )
        if not self.factors:
            raise ValueError("choose the factors: declare the columns that you can set under [factors]")
        if len(goal_names) > MAX_GOALS:
            raise ValueError(
                f"the limit is {MAX_GOALS} goals, got {len(goal_names)}. Make the others constraints"
            )
        for name in goal_names:
            if name in self.factors:
                raise ValueError(f"{name!r} is both the objective and a factor")
            if goal_names.count(name) > 1:
                raise ValueError(f"{name!r} is named twice among the goals")
        for constraint in self.parsed_constraints:
            if constraint.baseline_multiplier and (
                self.baseline is None or constraint.outcome in self.factors
            ):
                raise ValueError(
                    f"'{constraint}' needs a measured outcome and a control. "
                    'Name the column that marks the control: baseline = "..."'
                )
        return self


def parse_pins(options: Iterable[str]) -> dict[str, str]:
    """Parse the arguments of `--set NAME=VALUE` into a dict of strings."""
    pins: dict[str, str] = {}
    for option in options:
        name, _, value = map(str.strip, option.partition("="))
        if not (name and value):
            raise InputError(f"--set needs NAME=VALUE: got {option!r}.")
        if pins.setdefault(name, value) != value:
            raise InputError(f"--set gives {name!r} two values: {pins[name]!r} and {value!r}.")
    return pins


def _to_list(names: Any) -> list[Any]:
    if names is None:
        return []
    return list(names) if isinstance(names, list | tuple) else [names]
