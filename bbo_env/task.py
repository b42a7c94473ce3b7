"""The part of a problem definition that is visible to policies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.goals import Constraint, Goal, OptimizationConfig
from bbo_env.history import History, Observation
from bbo_env.space import Array, Space

Prior = Callable[[Any], float] | str

DEFAULT_BUDGET = 20
MAX_BUDGET = 10_000


@dataclass(frozen=True)
class Task:
    """The search space, budget, goals and constraints. It excludes the optimum, family and instance number.

    Attributes:
        space: The search space.
        budget: The number of evaluations.
        constraints: The outcome constraints.
        earlier: Warm-start results, which consume no budget and may lie outside the box.
        pending: Points (n, dim) whose evaluations are in progress.
        projected: Whether a proposal may be projected onto the nearest available setting.
        landing: Maps snapped points, (dim,) or (n, dim), to their approximate projections, if known.
        goals: The outcomes to optimise.
        has_candidate_list: Whether the settings come from a finite list. It governs how points are proposed.
        is_experimental: Whether the results are measurements, and so non-smooth and possibly noisy. It
            governs the priors of the surrogate models.
        noisy: Whether replicates are known to give different results.
        related: The rows of source tasks, for transfer learning. Its `task` column distinguishes the levels
            of pinned categorical factors. A pinned numeric factor keeps the row's own value, and the axes of
            an undeclared level are NaN.
        prior: Scores settings, higher for better: a function, or the source code of one named `prior`.
        description: The problem in natural language.
        batch_size: The number of evaluations whose results arrive together.
        rules: The parameter constraints, as text.
        baseline: The point (dim,) of the deployed setting.
        concurrent_control: Whether `baseline` is measured again with every batch.
        reference_point: With several goals, the largest loss of each that counts towards the hypervolume.
    """

    space: Space
    budget: int
    constraints: tuple[Constraint, ...] = ()
    earlier: History | None = None
    pending: Array | None = None
    projected: bool = False
    landing: Callable[[Array], Array] | None = None
    goals: tuple[Goal, ...] = (Goal(),)
    has_candidate_list: bool = False
    is_experimental: bool = False
    noisy: bool = False
    related: History | None = None
    prior: Prior | None = None
    description: str = ""
    batch_size: int = 1
    rules: tuple[str, ...] = ()
    baseline: Array | None = None
    concurrent_control: bool = False
    reference_point: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.budget, int | np.integer) or not 1 <= self.budget <= MAX_BUDGET:
            raise InputError(f"The budget must be an integer from 1 to {MAX_BUDGET:,}: got {self.budget!r}.")
        if not isinstance(self.batch_size, int | np.integer) or self.batch_size < 1:
            raise InputError(f"`batch_size` must be an integer, 1 or more: got {self.batch_size!r}.")

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of an action: (dim,), or (batch_size, dim) if `batch_size` is above 1."""
        return (self.dim,) if self.batch_size == 1 else (self.batch_size, self.dim)

    @property
    def dim(self) -> int:
        """The number of axes of the box."""
        return self.space.dim

    @property
    def lower(self) -> Array:
        """The lower bounds of the box, shape (dim,)."""
        return self.space.lower

    @property
    def upper(self) -> Array:
        """The upper bounds of the box, shape (dim,)."""
        return self.space.upper

    @cached_property
    def optimization_config(self) -> OptimizationConfig:
        """The goals and the outcome constraints."""
        return OptimizationConfig(self.goals, self.constraints)

    @property
    def pending_points(self) -> Array:
        """`pending`, or an empty array of shape (0, dim)."""
        return np.empty((0, self.dim)) if self.pending is None else self.pending

    def has_concurrent_control(self, history: History) -> bool:
        """Return whether `history` has a control that runs beside the proposals, as in an A/B test.

        A declared `baseline` without `concurrent_control` is only a starting point.
        """
        return history.has_control and (self.baseline is None or self.concurrent_control)

    def is_same_problem(self, other: Task | None) -> bool:
        """Return whether state cached for `other` is valid for this task.

        `earlier`, `pending`, `budget` and `landing` may differ.
        """
        return (
            other is not None
            and all(getattr(self, name) is getattr(other, name) for name in ("space", "related", "prior"))
            and self.optimization_config == other.optimization_config
            and self.has_candidate_list == other.has_candidate_list
            and self.is_experimental == other.is_experimental
            and self.noisy == other.noisy
        )

    def history(self, observation: Observation) -> History:
        """Return the `earlier` results, followed by the evaluations in `observation`."""
        evaluations = History.from_observation(self.optimization_config, observation)
        return evaluations if self.earlier is None else self.earlier + evaluations

    def control_history(self, observation: Observation) -> History:
        """Return the concurrent controls in `observation`, one row per batch. `time` is the batch index."""
        assert self.baseline is not None
        count = -(-int(observation["count"]) // self.batch_size)
        failed = observation["control_failed"][:count].astype(bool)
        return History(
            self.optimization_config,
            np.tile(self.baseline, (count, 1)),
            np.where(failed[:, None], np.nan, observation["control"][:count]),
            failed,
            time=np.arange(count, dtype=float),
            control=np.ones(count, bool),
        )

    def history_with_controls(self, observation: Observation) -> History:
        """Return `history`, with each batch preceded by its concurrent control and `time` its batch index."""
        if "control" not in observation:
            return self.history(observation)
        evaluations = History.from_observation(self.optimization_config, observation)
        batch_indices = np.arange(len(evaluations), dtype=float) // self.batch_size
        rows = self.control_history(observation) + replace(evaluations, time=batch_indices)
        assert rows.time is not None
        rows = rows[np.argsort(rows.time, kind="stable")]
        return rows if self.earlier is None else self.earlier + rows


def make_task(space: Space, budget: int | None, batch_size: int | None) -> Task:
    """Return a task on `space`. None means 20 for `budget`, and 1 for `batch_size`."""
    budget = DEFAULT_BUDGET if budget is None else budget
    return Task(space, budget, batch_size=1 if batch_size is None else batch_size)
