"""Goals and outcome constraints, and the parser for constraint strings."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from bbo_env.errors import InputError
from bbo_env.schema import Percent
from bbo_env.space import Array

_MAX_CHARACTERS = 500
_UNICODE_OPERATORS = str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2212": "-", "\u00d7": "*"})
_REVERSED_RELATIONS = str.maketrans("<>", "><")
_DIGITS = r"\d+(?:_\d+)*"
_UNSIGNED = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?\d+)?"
_NUMBER = rf"{_UNSIGNED}(?:\s*%)?"
_RELATIVE = rf"(?:([-+]?{_NUMBER})\s*\*\s*)?(?i:baseline)(?:\s*\*\s*({_NUMBER}))?(?:\s*([-+])\s*({_NUMBER}))?"
_LEFT = rf"(?P<left>[-+]?{_NUMBER}|{_RELATIVE})\s*(?P<left_relation>[<>]=?+)\s*"
_RIGHT = rf"\s*(?P<right_relation>[<>]=?)\s*(?P<right>[-+]?{_NUMBER}|{_RELATIVE})"
_NAME = r"(?P<name>(?!.*[<>]=.*[<>]=)[^\s=](?:.*?[^\s=])??)"  # a column name may contain < or >
_CONSTRAINT_PATTERNS = (_LEFT + _NAME + _RIGHT, _NAME + _RIGHT, _LEFT + _NAME)


@dataclass(frozen=True)
class Goal:
    """An outcome to optimise. `direction` is "min", "max", or a target value."""

    outcome: str = "value"
    direction: Literal["min", "max"] | float = "min"

    def compute_loss(self, value: Any) -> Any:
        """Return the quantity to minimise: `value`, its negative, or its distance from the target."""
        if isinstance(self.direction, str):
            return value if self.direction == "min" else -value
        return abs(value - self.direction)


@dataclass(frozen=True)
class Constraint:
    """An outcome constraint: `outcome relation threshold + baseline_multiplier * baseline`."""

    outcome: str
    relation: str  # one of >=, <=, > and <
    threshold: float
    baseline_multiplier: float = 0.0

    def resolve_baseline(self, baseline: float) -> Self:
        """Return the equivalent absolute constraint, given `baseline`, the control's value of the outcome."""
        threshold = self.threshold + self.baseline_multiplier * baseline
        return replace(self, threshold=threshold, baseline_multiplier=0.0)

    @property
    def sign(self) -> float:
        """1 for a lower bound, and -1 for an upper bound."""
        return 1.0 if self.relation.startswith(">") else -1.0

    @cached_property
    def bound(self) -> float:
        """The inclusive bound: `threshold`, moved by one ulp for a strict inequality."""
        if self.baseline_multiplier:
            raise InputError(
                f"The constraint '{self}' needs a control: in a spec, name its column with `baseline`. "
                "Elsewhere, give the threshold as a number."
            )
        is_strict = not self.relation.endswith("=")
        return self.threshold + is_strict * self.sign * max(math.ulp(self.threshold), 1e-300)

    def compute_slack(self, value: Any) -> Any:
        """Return the signed distance of the outcome `value` from the bound; 0 or more is feasible."""
        return value - self.bound if self.relation[0] == ">" else self.bound - value

    def recover_value(self, slack: Any) -> Any:
        """Return the outcome value that has this `slack`; the inverse of `compute_slack`."""
        return self.bound + self.sign * slack

    def format_exact(self) -> str:
        """Return a constraint without a baseline as a rule, with the threshold at full precision."""
        return f"{self.outcome} {self.relation} {self.threshold!r}"

    def __str__(self) -> str:
        unit = "%" if isinstance(self.threshold, Percent) else ""
        if not self.baseline_multiplier:
            return f"{self.outcome} {self.relation} {self.threshold:g}{unit}"
        multiplier = "" if self.baseline_multiplier == 1 else f"{self.baseline_multiplier:g} * "
        offset = (
            f" {'-' if self.threshold < 0 else '+'} {abs(self.threshold):g}{unit}" if self.threshold else ""
        )
        return f"{self.outcome} {self.relation} {multiplier}baseline{offset}"


def parse_constraints(texts: str | Iterable[str]) -> tuple[Constraint, ...]:
    """Parse one or more constraint strings. A two-sided inequality gives two constraints.

    >>> print(*parse_constraints(["6 <= pH < 8", "retention >= 0.997 * baseline"]), sep="; ")
    pH >= 6; pH < 8; retention >= 0.997 * baseline
    """
    texts = [texts] if isinstance(texts, str) else texts
    return tuple(constraint for text in texts for constraint in _parse_constraint(text))


def _parse_constraint(text: str) -> list[Constraint]:
    normalized = str(text)[:_MAX_CHARACTERS].translate(_UNICODE_OPERATORS).strip()
    match = next(filter(None, (re.fullmatch(pattern, normalized) for pattern in _CONSTRAINT_PATTERNS)), None)
    groups = match.groupdict() if match and len(normalized) < _MAX_CHARACTERS else {}
    constraints = []
    if "left" in groups:
        relation = groups["left_relation"].translate(_REVERSED_RELATIONS)
        constraints.append(Constraint(groups["name"], relation, *_parse_threshold(groups["left"])))
    if "right" in groups:
        relation = groups["right_relation"]
        constraints.append(Constraint(groups["name"], relation, *_parse_threshold(groups["right"])))
    is_finite = all(
        math.isfinite(constraint.threshold + constraint.baseline_multiplier) for constraint in constraints
    )
    has_distinct_signs = len({constraint.sign for constraint in constraints}) == len(constraints)
    if not (constraints and is_finite and has_distinct_signs):
        raise InputError(
            f"Constraint {text!r} is not of the form 'name >= number' (or <=, >, <), 'low <= name <= high' "
            "or 'name >= 0.99 * baseline'."
        )
    return constraints


def _parse_threshold(text: str) -> tuple[float, float]:
    """Return the constant term and the baseline multiplier of one side of a constraint."""
    if not (match := re.fullmatch(_RELATIVE, text)):
        return _parse_number(text), 0.0
    left_coefficient, right_coefficient, offset_sign, offset = match.groups()
    coefficients = [_parse_number(number or "1") for number in (left_coefficient, right_coefficient)]
    multiplier = math.prod(number / 100 if isinstance(number, Percent) else number for number in coefficients)
    return _parse_number(f"{offset_sign or ''}{offset or 0}"), multiplier


def _parse_number(text: str) -> float:
    return Percent(text.removesuffix("%")) if text.endswith("%") else float(text)


@dataclass(frozen=True)
class OptimizationConfig:
    """The goals and outcome constraints of a problem. Several of them may refer to the same outcome."""

    goals: tuple[Goal, ...] = (Goal(),)
    constraints: tuple[Constraint, ...] = ()

    @cached_property
    def outcome_names(self) -> list[str]:
        """The distinct outcomes, those of the goals first. This is the column order of `History.outcomes`."""
        entries: list[Goal | Constraint] = [*self.goals, *self.constraints]
        return list(dict.fromkeys(entry.outcome for entry in entries))

    @property
    def has_target(self) -> bool:
        """Whether a goal has a target value, so that its loss does not determine its outcome."""
        return not all(isinstance(goal.direction, str) for goal in self.goals)

    def resolve_baseline(self, outcomes: Sequence[float]) -> Self:
        """Return the config with absolute constraints, given the baseline's value of each outcome."""
        if not any(constraint.baseline_multiplier for constraint in self.constraints):
            return self
        values = dict(zip(self.outcome_names, outcomes, strict=True))
        constraints = tuple(
            constraint.resolve_baseline(values[constraint.outcome])
            if constraint.baseline_multiplier
            else constraint
            for constraint in self.constraints
        )
        return replace(self, constraints=constraints)

    def compute_scores(self, outcomes: Sequence[float]) -> tuple[Any, list[float]]:
        """Return the loss, a float or an array (goals,), and the slacks of one row of `outcomes`."""
        slack = [
            constraint.compute_slack(outcomes[column]) for constraint, column in self._constraint_columns
        ]
        if len(self.goals) == 1:
            return self.goals[0].compute_loss(outcomes[0]), slack
        return np.array(
            [goal.compute_loss(outcomes[column]) for column, goal in enumerate(self.goals)]
        ), slack

    @cached_property
    def _constraint_columns(self) -> list[tuple[Constraint, int]]:
        return [(constraint, self.outcome_names.index(constraint.outcome)) for constraint in self.constraints]

    def get_direction(self, outcome: str) -> str | float | None:
        """Return the `Goal.direction` of `outcome`, or None if it only has constraints."""
        return next((goal.direction for goal in self.goals if goal.outcome == outcome), None)

    def get_thresholds(self, outcome: str) -> list[float]:
        """Return the constraint thresholds of `outcome`, followed by its target value if it has one."""
        thresholds = [
            constraint.threshold for constraint in self.constraints if constraint.outcome == outcome
        ]
        target = self.get_direction(outcome)
        if target is not None and not isinstance(target, str):
            thresholds.append(target if isinstance(target, float) else float(target))  # preserves `Percent`
        return thresholds

    def recover_outcomes(self, y: Array, slack: Array) -> Array:
        """Return outcomes (n, outcomes) for losses `y`, (n,) or (n, goals), and `slack` (n, constraints)."""
        values = {
            constraint.outcome: constraint.recover_value(slack[:, index])
            for index, constraint in enumerate(self.constraints)
        }
        for goal, losses in zip(self.goals, y.T if y.ndim == 2 else [y], strict=False):
            values[goal.outcome] = goal.compute_loss(losses)
        return np.array([values[name] for name in self.outcome_names]).T


def compute_normalized_violation(slack: Array) -> Array:
    """Return each row's total constraint violation, with each constraint scaled by its largest violation.

    Args:
        slack: Shape (n, constraints). NaN counts as no violation.
    """
    violation = np.fmax(-slack, 0)
    max_violation = violation.max(axis=0, initial=0)
    return (violation / np.where(max_violation > 0, max_violation, 1)).sum(axis=1)
