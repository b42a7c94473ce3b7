"""The columns of evaluations.csv that hold a problem's factors, goals and constraints in the user's units."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, parse_constraints
from bbo_env.protocols.store.records import Episode, ObjectiveDescription

type Column = tuple[str, list[object]]


def iter_named_columns(episode: Episode, objective: ObjectiveDescription) -> Iterator[Column]:
    """Yield the header and the values, one for each evaluation, of each named column of `episode`.

    A header can repeat, as an outcome may have two bounds or also be a goal. Its values are then the same.
    """
    if episode.xs:
        yield from _iter_factor_columns(episode, objective)
        yield from _iter_goal_columns(episode, objective)
        yield from _iter_constraint_columns(episode, objective)


def _add_unit(name: str, objective: ObjectiveDescription) -> str:
    unit = objective.units.get(name)
    return f"{name} [{unit}]" if unit else name


def _iter_factor_columns(episode: Episode, objective: ObjectiveDescription) -> Iterator[Column]:
    xs = np.array(episode.xs)
    if sum(factor.width for _, factor in objective.factors) != xs.shape[1]:
        return
    start = 0
    for name, factor in objective.factors:
        levels = map(factor.decode_value, xs[:, start : start + factor.width])
        yield _add_unit(name, objective), [str(level) if factor.is_categorical else level for level in levels]
        start += factor.width


def _iter_goal_columns(episode: Episode, objective: ObjectiveDescription) -> Iterator[Column]:
    if episode.goal_values:
        for name, losses in zip(objective.goal_names, zip(*episode.goal_values, strict=True), strict=False):
            sign = -1 if name in objective.maximized_goals else 1
            yield _add_unit(name, objective), [loss and sign * loss for loss in losses]
    elif objective.name:
        sign = -1 if episode.maximize else 1
        yield _add_unit(objective.name, objective), [y and sign * y for y in episode.ys]


def _iter_constraint_columns(episode: Episode, objective: ObjectiveDescription) -> Iterator[Column]:
    """Yield each constraint's slack and, if its bound is known, its outcome. Failed evaluations are blank."""
    for prefix, slacks, ys in [
        ("", episode.slacks, episode.ys),
        ("true ", episode.true_slacks, episode.scored_ys),
    ]:
        for index, raw_slacks in enumerate(zip(*slacks, strict=True)):
            values = [None if y is None else slack for slack, y in zip(raw_slacks, ys, strict=True)]
            if constraint := _resolve_constraint(episode, objective, index):
                outcomes = [None if slack is None else constraint.recover_value(slack) for slack in values]
                yield prefix + _add_unit(constraint.outcome, objective), list(outcomes)
            label = objective.limits[index] if index < len(objective.limits) else f"constraint {index + 1}"
            yield f"{prefix}slack of {label}", list(values)


def _resolve_constraint(episode: Episode, objective: ObjectiveDescription, index: int) -> Constraint | None:
    """Return the absolute constraint of the slack column `index`, or None if the run does not store it."""
    names = objective.constraint_names
    constraint = _parse_constraint(names[index]) if index < len(names) else None
    if constraint and index < len(episode.constraint_bounds):
        relation = f"{constraint.relation[0]}="
        return replace(
            constraint, relation=relation, threshold=episode.constraint_bounds[index], baseline_multiplier=0.0
        )
    return None if constraint is None or constraint.baseline_multiplier else constraint


@cache
def _parse_constraint(text: str) -> Constraint | None:
    try:
        return parse_constraints(text)[0]
    except InputError:
        return None
