"""A declaration or a spec, compiled to a task, parameter constraints, candidates and warm-start rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.history import History
from bbo_env.outcomes import check_no_percentages
from bbo_env.problem import Problem
from bbo_env.schema import read_text
from bbo_env.space import DUPLICATE_TOLERANCE, Array, Mask
from bbo_env.task import Prior, Task
lazy from bbo_env.space.candidates import snap_nearby_values
lazy from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
lazy from bbo_env.tables.campaign import Campaign
lazy from bbo_env.tables.candidates import CandidateTable, ScreenedCandidates
lazy from bbo_env.tables.constraints import split_constraints
lazy from bbo_env.tables.earlier import read_earlier
lazy from bbo_env.tables.percentages import check_outcome_scales
lazy from bbo_env.tables.reading.sources import open_table
lazy from bbo_env.tables.rule_scales import check_rule_scales
lazy from bbo_env.tables.spec import MAX_PRIOR_BYTES

# A dataclass resolves a lazy import that annotates a field. An alias defers that.
type _ParameterConstraints = ParameterConstraints
type _ScreenedCandidates = ScreenedCandidates


@dataclass(frozen=True)
class OptimizationProblem:
    """Everything that is known before the first `ask`.

    Attributes:
        task: The search space, goals, outcome constraints, budget and source tasks.
        history: Warm-start rows of this task, completed or pending. They use no budget.
        in_bounds: Shape (len(history),). Whether each row lies within the search space.
        rules: The parameter constraints.
        candidates: The candidate list, if settings are restricted to one.
        notes: Messages for the user about the input data.
        row_numbers: The number of each row of `history` in its file.
        rule_texts: The source text of `rules`, for the log's metadata.
    """

    task: Task
    history: History
    in_bounds: Mask
    rules: _ParameterConstraints
    candidates: _ScreenedCandidates | None = None
    notes: list[str] = field(default_factory=list)
    row_numbers: NDArray[np.intp] | None = None
    rule_texts: list[str] = field(default_factory=list)

    @classmethod
    def from_task(cls, task: Task, rules: Sequence[str] = ()) -> Self:
        """Create a problem without warm-start rows or candidates."""
        return cls(
            task,
            make_empty_history(task),
            np.empty(0, bool),
            ParameterConstraints.from_rules(rules, task.space),
            rule_texts=[*rules],
        )

    @staticmethod
    def from_declaration(problem: Problem) -> OptimizationProblem:
        """Validate `problem`, and read the tables that it names.

        Constraints that refer to the baseline stay relative. The results of the baseline in `earlier` are
        marked in `history.control`.
        """
        return _compile_declaration(problem)

    @classmethod
    def from_campaign(cls, campaign: Campaign) -> Self:
        """Create a problem with the spec's remaining budget, or with its full budget if none remains."""
        history, spec = campaign.rows, campaign.spec
        has_candidates = campaign.candidates is not None
        task = Task(
            campaign.space,
            spec.budget - len(history) if len(history) < spec.budget else spec.budget,
            history.optimization_config.constraints,
            goals=history.optimization_config.goals,
            has_candidate_list=has_candidates,
            is_experimental=has_candidates,
            related=campaign.related,
            prior=campaign.prior,
            description=spec.description or "",
        )
        return cls(
            task,
            history,
            campaign.in_bounds,
            campaign.rules,
            campaign.candidates,
            campaign.notes,
            campaign.row_numbers,
        )

    @property
    def candidate_points(self) -> Array | None:
        """The allowed candidates, shape (n, dim), or None without a candidate list."""
        return None if self.candidates is None else self.candidates.allowed

    def add_warm_start(self, history: History, in_bounds: Mask, related: History | None) -> Self:
        """Return a copy with `history` appended to the warm-start rows and `related` to the source tasks."""
        if related and self.task.related:  # both number their source tasks from 1
            related = self.task.related + replace(related, task=_offset_task_ids(related, self.task.related))
        task = replace(self.task, related=related or self.task.related)
        return replace(
            self, task=task, history=self.history + history, in_bounds=np.append(self.in_bounds, in_bounds)
        )

    def find_eligible_rows(self, history: History) -> Mask:
        """Return a mask of the rows whose setting may be recommended.

        Args:
            history: The warm-start rows, followed by any new results.
        """
        is_eligible = np.append(self.in_bounds, np.ones(len(history) - len(self.history), bool))
        space = self.task.space
        reported_points = snap_nearby_values(space, history.x)
        is_eligible &= self.rules.is_feasible(history.x) & self.rules.is_feasible(reported_points)
        if self.candidates is not None:
            is_eligible &= ~self.candidates.find_rejected_points(space, history.x)
        return is_eligible


def has_observed_noise(history: History) -> bool:
    """Return whether a row has a positive standard error, or replicates have different outcomes."""
    if history.errors is not None and (history.errors > 0).any():
        return True
    if len(np.unique(history.x.sum(axis=1))) == len(history):  # fast path: distinct sums imply no replicates
        return False
    completed = np.flatnonzero(~np.isnan(history.y))
    order = completed[np.lexsort(history.x[completed].T)]
    is_replicate = (history.x[order[1:]] == history.x[order[:-1]]).all(axis=1)
    current, previous = order[1:][is_replicate], order[:-1][is_replicate]
    return not np.allclose(history.outcomes[current], history.outcomes[previous], rtol=1e-9, atol=0)


def make_empty_history(task: Task) -> History:
    """Return a history with the columns of `task` and no rows."""
    config = task.optimization_config
    return History(
        config, np.empty((0, task.dim)), np.empty((0, len(config.outcome_names))), np.empty(0, bool)
    )


def find_baseline_rows(task: Task, points: Array) -> Mask:
    """Return a mask of the `points` (n, dim) that equal `task.baseline`."""
    if task.baseline is None:
        return np.zeros(len(points), bool)
    return task.space.compute_distances(points, task.baseline) <= DUPLICATE_TOLERANCE


def _compile_declaration(declaration: Problem) -> OptimizationProblem:
    task = declaration.build_task()
    space, rule_texts = task.space, list(task.rules)
    candidates, earlier = declaration.candidates, declaration.earlier
    for constraint in task.constraints:
        if constraint.baseline_multiplier and task.baseline is None:
            raise InputError(
                f"The constraint '{constraint}' needs a control: declare the deployed setting as `baseline`, "
                "or give the threshold as a number."
            )
    if task.baseline is not None:  # the baseline's value of a factor is known without an evaluation
        if not space.is_duplicate(space.snap(task.baseline), task.baseline):
            raise InputError(f"`baseline` has a value between a factor's levels: {declaration.baseline!r}.")
        levels = space.decode(task.baseline)
        constraints = tuple(
            constraint.resolve_baseline(level)
            if constraint.baseline_multiplier
            and isinstance(level := levels.get(constraint.outcome), int | float)
            else constraint
            for constraint in task.constraints
        )
        task = replace(task, constraints=constraints)
    factor_names = list(space.factors)
    goal_names = [goal.outcome for goal in task.goals]
    outcome_names = task.optimization_config.outcome_names

    earlier_sheet = candidate_table = None
    if earlier is not None:
        earlier_sheet = open_table(earlier, [*factor_names, *outcome_names], "earlier")
    if candidates is not None:
        records = _convert_rows_to_records(candidates, factor_names)
        candidate_table = CandidateTable(open_table(records, factor_names, "candidates"))
    sheets = [sheet for sheet in (earlier_sheet, candidate_table.sheet if candidate_table else None) if sheet]

    check_rule_scales(rule_texts, task.constraints, space, sheets)
    outcomes_without_column = [
        name
        for name in outcome_names
        if name not in factor_names and not any(sheet.has_column(name) for sheet in sheets)
    ]
    check_no_percentages(task, outcomes_without_column)
    for sheet in sheets:
        check_outcome_scales(sheet, (), task.constraints)

    derived_rules, outcome_constraints = split_constraints(task.constraints, space, sheets, goal_names)
    measured_constraints = outcome_constraints
    if candidate_table:
        measured_constraints = candidate_table.select_measured_constraints(outcome_constraints, goal_names)
    task = replace(
        task,
        constraints=measured_constraints,
        has_candidate_list=candidate_table is not None,
        is_experimental=candidate_table is not None,
        prior=_read_prior(declaration.prior),
        rules=(*rule_texts, *derived_rules),
    )
    problem = OptimizationProblem.from_task(task, task.rules)
    if task.baseline is not None and not problem.rules.is_feasible(task.baseline[None])[0]:
        raise InputError(f"`baseline` = {space.decode(task.baseline)} violates a rule of {list(task.rules)}.")
    if candidate_table:
        screened = candidate_table.screen_candidates(
            space, problem.rules, outcome_constraints, goal_names, earlier_sheet
        )
        problem = replace(problem, candidates=screened)
    if earlier_sheet is None:
        return problem
    rows = read_earlier(earlier_sheet, space, task.optimization_config)
    history = rows.current
    if task.baseline is not None:
        history = replace(history, control=find_baseline_rows(task, history.x) & ~np.isnan(history.y))
    if task.concurrent_control:  # the rows precede batch 0
        history = replace(history, time=np.full(len(history), -1.0))
    # Rows of source tasks are an intended use of `earlier`, so the notes on them are omitted.
    return replace(problem.add_warm_start(history, rows.in_bounds, rows.related), notes=rows.warning_notes)


def _convert_rows_to_records(candidates: Any, factor_names: list[str]) -> Any:
    """Convert a sequence of positional rows to dicts. Return any other kind of table unchanged."""
    if not isinstance(candidates, list | tuple | np.ndarray):
        return candidates
    if all(isinstance(row, Mapping) for row in candidates):
        return candidates
    for row in candidates:
        if np.ndim(row) != 1 or len(row) != len(factor_names):
            raise InputError(
                f"`candidates` must contain either dicts, or rows with a value for each of {factor_names}, "
                f"got {row!r}."
            )
    return [dict(zip(factor_names, row, strict=True)) for row in candidates]


def _read_prior(prior: Prior | os.PathLike[str] | None) -> Prior | None:
    if isinstance(prior, str | os.PathLike):
        return read_text(Path(prior), MAX_PRIOR_BYTES)
    if not (prior is None or callable(prior)):
        raise InputError(
            f"`prior` must be a function of a setting, or the path of a file that defines one, got {prior!r}."
        )
    return prior


def _offset_task_ids(history: History, preceding: History) -> NDArray[np.intp]:
    """Return the task ids of `history`, with its source tasks numbered after those of `preceding`."""
    assert preceding.task is not None and history.task is not None
    return np.where(history.task > 0, history.task + preceding.task.max(), 0)
