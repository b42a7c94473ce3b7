"""Evaluations gathered during practice. Seals store them, so a new field needs a default or a migration."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bbo_env.errors import InputError
from bbo_env.goals import Constraint
from bbo_env.history import History
from bbo_env.policies.specialist.factor_mapping import FactorMapping
from bbo_env.schema import Record
from bbo_env.space import Array, Factor
from bbo_env.task import Task


class PracticeTask(Record):
    """All evaluations of one problem instance, or of one task of a table.

    Attributes:
        xs: Points in box coordinates, shape (n, dim).
        ys: Objective values in the minimisation convention, with None for a failed evaluation.
        limited: The outcome of each constraint in the user's units, shape (n, constraint count).
        relative_thresholds: This instance's threshold of each constraint that refers to the baseline, by the
            index of the constraint.
    """

    name: str
    xs: list[list[float]]
    ys: list[float | None]
    limited: list[list[float | None]]
    relative_thresholds: dict[int, float] = Field(default_factory=dict, exclude_if=lambda value: not value)

    @classmethod
    def from_history(
        cls, name: str, history: History, declared_constraints: Sequence[Constraint] = ()
    ) -> Self:
        """Convert `history` to a record. Every outcome of a failed row is stored as None.

        Args:
            declared_constraints: The constraints of `history` before their baseline was resolved.
        """
        constraints = history.optimization_config.constraints
        constrained_outcomes = [history.get_outcome(constraint.outcome) for constraint in constraints]
        values = np.array([history.y, *constrained_outcomes], dtype=object).T
        values[history.failed] = None
        return cls(
            name=name,
            xs=history.x.tolist(),
            ys=values[:, 0].tolist(),
            limited=values[:, 1:].tolist(),
            relative_thresholds={
                index: constraints[index].threshold
                for index, constraint in enumerate(declared_constraints)
                if constraint.baseline_multiplier
            },
        )


class Experience(Record):
    """A specialist's practice evaluations, which serve as source tasks for transfer learning.

    Attributes:
        factors: The named factors, in their order during practice.
        limits: The outcome name and sign of each constraint. The sign is 1 for a lower bound.
        tasks: The evaluations of each practice task.
    """

    factors: tuple[tuple[str, Factor], ...]
    limits: tuple[tuple[str, float], ...]
    tasks: tuple[PracticeTask, ...]

    @classmethod
    def from_histories(cls, task: Task, named_histories: Iterable[tuple[str, History]]) -> Self:
        """Build a record from the factors and constraints of `task`, and one history per practice task."""
        return cls(
            factors=tuple(task.space.factors.items()),
            limits=tuple((constraint.outcome, constraint.sign) for constraint in task.constraints),
            tasks=tuple(
                PracticeTask.from_history(name, history, task.constraints)
                for name, history in named_histories
            ),
        )

    @property
    def evaluation_count(self) -> int:
        """The total number of evaluations in all practice tasks."""
        return sum(len(task.ys) for task in self.tasks)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        dim = sum(factor.width for _, factor in self.factors)
        for task in self.tasks:
            widths = [(len(x), len(outcomes)) for x, outcomes in zip(task.xs, task.limited, strict=True)]
            if widths != [(dim, len(self.limits))] * len(task.ys):
                raise ValueError(
                    f"the rows do not fit `factors` and `limits`: task {task.name!r} must have `xs` of shape "
                    f"({len(task.ys)}, {dim}) and `limited` of shape ({len(task.ys)}, {len(self.limits)})"
                )
        return self

    def exclude_task(self, name: str) -> Self:
        """Return a copy without the practice task `name`."""
        return self.model_copy(update={"tasks": tuple(task for task in self.tasks if task.name != name)})

    def to_history(self, task: Task) -> History:
        """Convert all evaluations to the coordinates and outcomes of `task`. Task indices start at 1.

        An outcome whose constraint referred to the baseline is shifted, so that it keeps its slack in `task`.

        Raises:
            InputError: The factors, goals or constraints of `task` are incompatible with the sealed ones.
        """
        mapping = FactorMapping(self.factors, task.space)
        self._check_optimization_config(task)
        sealed_x = np.array([x for source in self.tasks for x in source.xs])
        x = mapping.from_sealed(sealed_x.reshape(-1, mapping.sealed_space.dim))
        for name, axes in task.space.axes.items():
            if task.space.factors[name].is_categorical:
                x[~x[:, axes].any(axis=1), axes] = np.nan  # the row's level does not exist in `task`
        y = np.array([y for source in self.tasks for y in source.ys], dtype=float)
        constrained_rows = np.array([row for source in self.tasks for row in source.limited], dtype=float)
        row_counts = [len(source.ys) for source in self.tasks]
        offsets = np.repeat(self._compute_outcome_offsets(task), row_counts, axis=0)
        constrained_columns = (constrained_rows.reshape(len(y), len(self.limits)) + offsets).T
        columns = dict(zip(self._constrained_outcome_names, constrained_columns, strict=True))
        columns[task.goals[0].outcome] = task.goals[0].compute_loss(y)  # undoes the negation of a maximum
        outcomes = np.array([columns[name] for name in task.optimization_config.outcome_names]).T
        task_indices = np.repeat(np.arange(1, len(self.tasks) + 1), row_counts)
        return History(task.optimization_config, x, outcomes, np.isnan(y), task=task_indices)

    def merge_with_related(self, task: Task) -> History | None:
        """Append these evaluations to `task.related` under new task indices. Returns None for no rows."""
        history = self.to_history(task)
        related = task.related
        if related is not None and len(related):
            assert history.task is not None
            index_offset = 0 if related.task is None else related.task.max()
            history = related + replace(history, task=history.task + index_offset)
        return history or None

    def _compute_outcome_offsets(self, task: Task) -> Array:
        """Return the thresholds of `task` minus the relative ones, or else 0; shape (tasks, constraints)."""
        thresholds = {(item.outcome, item.sign): item.threshold for item in task.constraints}
        offsets = np.zeros((len(self.tasks), len(self.limits)))
        for row, source in enumerate(self.tasks):
            for column, limit in enumerate(self.limits):
                if column in source.relative_thresholds and limit in thresholds:
                    offsets[row, column] = thresholds[limit] - source.relative_thresholds[column]
        return offsets

    @property
    def _constrained_outcome_names(self) -> list[str]:
        return [outcome for outcome, _ in self.limits]

    def _check_optimization_config(self, task: Task) -> None:
        """Require one directional goal, and constraints on sealed outcomes only. Thresholds may differ."""
        if len(task.goals) > 1 or not isinstance(task.goals[0].direction, str):
            directions = {goal.outcome: goal.direction for goal in task.goals}
            raise InputError(
                f"A specialist supports one objective, to be minimised or maximised, got goals={directions}."
            )
        for name in task.optimization_config.outcome_names[1:]:
            if name not in self._constrained_outcome_names:
                raise InputError(
                    f"The seal has no experience of {name!r}. "
                    f"Its constrained outcomes are: {self._constrained_outcome_names or 'none'}."
                )
