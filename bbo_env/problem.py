"""The declaration of a problem, shared by `minimize`, `Optimizer`, environments and plugins."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, field_validator, model_validator

from bbo_env.errors import InputError
from bbo_env.goals import Goal, parse_constraints
from bbo_env.outcomes import FALLBACK_GOAL_NAME
from bbo_env.schema import Percent, Record, parse_percent
from bbo_env.settings import encode_setting, validate_setting
from bbo_env.space import Array, Bounds, Space
from bbo_env.task import DEFAULT_BUDGET, Task

MAX_GOALS = 4

_Expressions = Annotated[tuple[str, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)]


class Problem(Record):
    """The keys that declare a problem. Values are in the user's units and sign.

    `build_task` validates `bounds`, `goals`, `budget`, `batch_size`, `baseline` and `reference_point`.

    Attributes:
        bounds: A list of (low, high) pairs, or a dict of factors. `fn` takes an array or a dict to match.
        fn: Returns `value`, `(value, {outcome: number})` or `{outcome: number}` for a setting. It is passed
            `batch_index` if it has that parameter.
        true_fn: The noise-free counterpart of `fn`. Policies never see its values.
        budget: The number of evaluations; 20 by default.
        batch_size: The number of evaluations whose results arrive together; 1 by default.
        maximize: Whether the value is maximised.
        goals: "min", "max" or a target value for each of several named outcomes.
        constraints: Outcome constraints, such as `"cost <= 5"` or `"retention >= 0.99 * baseline"`.
        rules: Parameter constraints, such as `"a + b <= 1"`.
        candidates: A table of the allowed settings.
        earlier: A table of warm-start results.
        prior: A function that scores settings, higher for better, or the path of a file that defines one.
        noisy: Whether replicates give different results; by default, whether there is a `true_fn`.
        description: The problem in natural language.
        baseline: The deployed setting.
        concurrent_control: Whether `baseline` is measured again with every batch.
        optimum: The best feasible value, or with several goals the best hypervolume. It may be a function
            without arguments, which is called when an episode is scored.
        worst: The best value of an episode until a point is feasible.
        reference_point: With several goals, the worst value of each that counts towards the hypervolume.
    """

    key_synonyms: ClassVar[dict[str, str]] = {
        "fn": "f fun func function objective",
        "bounds": "factors space parameters",
        "maximize": "maximise",
        "baseline": "deployed control",
        "batch_size": "batch",
        "reference_point": "ref_point reference",
    }

    bounds: Any
    fn: Callable[..., Any] | None = None
    true_fn: Callable[..., Any] | None = None
    budget: Any = None
    batch_size: Any = None
    maximize: bool = False
    goals: Any = None
    constraints: _Expressions = ()
    rules: _Expressions = ()
    candidates: Any = None
    earlier: Any = None
    prior: Any = None
    noisy: bool = False
    description: str = ""
    baseline: Any = None
    concurrent_control: bool = False
    optimum: float | Callable[[], float] | None = None
    worst: float | None = None
    reference_point: Any = None

    @model_validator(mode="before")
    @classmethod
    def _infer_noisy(cls, data: Any) -> Any:
        return {"noisy": data.get("true_fn") is not None} | data if isinstance(data, dict) else data

    @field_validator("optimum", mode="wrap")
    @classmethod
    def _validate_optimum(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValueError:
            raise ValueError(
                f"must be a finite number, or a function that returns one: got {value!r}."
            ) from None

    @model_validator(mode="after")
    def _reject_inapplicable_keys(self) -> Self:
        has_several_goals = isinstance(self.goals, Mapping) and len(self.goals) > 1
        if self.concurrent_control and self.baseline is None:
            raise InputError("`concurrent_control` measures the deployed setting, so it needs `baseline`.")
        if self.reference_point is not None and not has_several_goals:
            raise InputError("`reference_point` applies only to several `goals`. With one goal, use `worst`.")
        if self.worst is not None and has_several_goals:
            raise InputError("`worst` applies only to one goal. With several `goals`, use `reference_point`.")
        return self

    def build_task(self) -> Task:
        """Return the task with the constraints as declared. It omits `candidates`, `earlier` and `prior`."""
        budget = DEFAULT_BUDGET if self.budget is None else self.budget
        task = build_task(self.bounds, budget, self.constraints, parse_goals(self.goals, self.maximize))
        return replace(
            task,
            batch_size=1 if self.batch_size is None else self.batch_size,
            rules=self.rules,
            noisy=self.noisy,
            description=self.description,
            baseline=self.encode_baseline(task.space),
            concurrent_control=self.concurrent_control,
            reference_point=self.read_reference_point(task.goals),
        )

    def encode_baseline(self, space: Space) -> Array | None:
        """Return the point (dim,) of `baseline`, or None without one."""
        if self.baseline is None:
            return None
        try:
            return encode_setting(space, validate_setting(space, self.baseline))
        except (TypeError, ValueError) as error:
            raise InputError(f"`baseline` is not a valid setting. {error}") from None

    def read_reference_point(self, goals: Sequence[Goal]) -> tuple[float, ...] | None:
        """Return `reference_point` as the loss of each of `goals`, or None without one."""
        if (values := self.reference_point) is None:
            return None
        names = [goal.outcome for goal in goals]
        if isinstance(values, Mapping):
            values = [values[name] for name in names] if set(values) == set(names) else ()
        if not (
            isinstance(values, list | tuple | np.ndarray)
            and len(values) == len(names)
            and all(isinstance(value, Real) and math.isfinite(value) for value in values)
        ):
            raise InputError(
                f"`reference_point` needs a finite number for each of {names}: got {self.reference_point!r}."
            )
        return tuple(float(goal.compute_loss(value)) for goal, value in zip(goals, values, strict=True))


def parse_goals(goals: Mapping[str, str | float] | None, maximize: bool = False) -> tuple[Goal, ...]:
    """Validate the `goals` and `maximize` arguments. The result is empty for the default, minimisation."""
    if goals is None:
        return (Goal(direction="max"),) if maximize else ()
    if maximize or not isinstance(goals, Mapping) or not 1 <= len(goals) <= MAX_GOALS:
        raise InputError(
            f'`goals` must be a dict of 1 to {MAX_GOALS} outcomes, such as {{"yield": "max", '
            f'"cost": "min"}}, given without `maximize`: got goals={goals!r}, maximize={maximize!r}.'
        )
    return tuple(Goal(str(name), _parse_direction(name, direction)) for name, direction in goals.items())


def _parse_direction(name: str, direction: Any) -> Any:
    if isinstance(direction, str) and (match := re.fullmatch("(min|max)(imi[sz]e)?", direction.lower())):
        return match[1]
    if isinstance(target := parse_percent(direction), Percent):
        return target
    if isinstance(direction, Real) and not isinstance(direction, bool) and math.isfinite(direction):
        return float(direction)
    raise InputError(f'The goal for {name!r} must be "min", "max" or a target number: got {direction!r}.')


def build_task(
    bounds: Bounds, budget: int, constraints: str | Sequence[str] = (), goals: tuple[Goal, ...] = ()
) -> Task:
    """Validate a user's problem declaration. Empty `goals` means that the returned value is minimised."""
    if not isinstance(bounds, Iterable):
        raise InputError(
            f"`bounds` must be a list of (low, high) pairs or a dict of factors: got {bounds!r}."
        )
    space = Space(bounds)
    parsed_constraints = parse_constraints(constraints)
    for goal in goals:
        if goal.outcome in space.factors and goal.outcome != Goal.outcome:
            raise InputError(f"{goal.outcome!r} is both a goal and a factor.")
    # Unless goals are named, a constraint on "value" refers to a separate outcome with that name.
    is_name_taken = any(constraint.outcome == Goal.outcome for constraint in parsed_constraints)
    default_goal = Goal(FALLBACK_GOAL_NAME) if is_name_taken else Goal()
    return Task(space, budget, parsed_constraints, goals=goals or (default_goal,))
