"""An instance of a declared problem: it measures `fn` during an episode, and scores with `true_fn`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.instance import EpisodeScore, Instance, check_optimum, compute_hypervolume_loss
from bbo_env.outcomes import bind_batch_index, read_outcomes
from bbo_env.problem import Problem
from bbo_env.space import Array
from bbo_env.task import Task

# The values of `OptimizationConfig.outcome_names`. The first is NaN if the evaluation failed.
Outcomes = list[float]


class DeclaredInstance(Instance):
    """The state of one episode on `problem`. The constructor evaluates the baseline.

    Args:
        problem: The declaration, which has an `fn`.
        task: Its task, whose constraints may refer to the baseline.
        project: Maps a proposal (dim,) to the allowed point that is evaluated, if there are restrictions.
        checks_optimum: Whether a value better than the optimum raises. Otherwise regret is floored at 0.
        normalizes_regret: Whether regret is a share of the baseline's true gap to the optimum.

    Attributes:
        task: The task with absolute constraints, and with the baseline's result at the end of `earlier`.
        points: The evaluated points, without the baseline and the controls.
        outcomes: The observed outcomes of each of `points`.
        control_outcomes: The observed outcomes of the concurrent control of each batch.
    """

    def __init__(
        self,
        problem: Problem,
        task: Task,
        project: Callable[[Array], Array] | None = None,
        *,
        checks_optimum: bool = True,
        normalizes_regret: bool = False,
    ) -> None:
        assert problem.fn is not None
        self.problem = problem
        self.task = task
        self.points: list[Array] = []
        self.outcomes: list[Outcomes] = []
        self.control_outcomes: list[Outcomes] = []
        self._project = project
        self._checks_optimum = checks_optimum
        self._normalizes_regret = normalizes_regret
        self._fn = bind_batch_index(problem.fn)
        self._config = self._true_config = task.optimization_config
        self._baseline_outcomes: Outcomes | None = None
        self._true_baseline_outcomes: Outcomes | None = None
        if task.baseline is not None:
            self._measure_baseline(task.baseline)

    def evaluate(self, proposal: Array) -> tuple[Array, Any, list[float]]:
        """Project and measure `proposal` (dim,), after the concurrent control if it starts a batch."""
        task = self.task
        batch_index = len(self.points) // task.batch_size
        if task.concurrent_control and len(self.control_outcomes) == batch_index:
            self.control_outcomes.append(self._call_function(self._fn, task.baseline, batch_index))
        x = proposal if self._project is None else self._project(proposal)
        outcomes = self._call_function(self._fn, x, batch_index)
        self.points.append(x)
        self.outcomes.append(outcomes)
        return x, *self._config.compute_scores(outcomes)

    def evaluate_truth(self, x: Array, batch_index: int = 0) -> tuple[Any, list[float]]:
        """Return the noise-free minimised value and slacks of `x` (dim,), without recording an evaluation."""
        return self._true_config.compute_scores(self._call_function(self._true_fn, x, batch_index))

    @property
    def has_optimum(self) -> bool:
        """Whether the problem declares an optimum. This never computes it."""
        return self.problem.optimum is not None

    @cached_property
    def optimum(self) -> float | None:
        """The minimised optimum; minus the best hypervolume with several goals."""
        if (value := self.problem.optimum) is None:
            return None
        if callable(value) and not (isinstance(value := value(), Real) and math.isfinite(value)):
            raise InputError(f"The function `optimum` must return a finite number: got {value!r}.")
        if self.task.reference_point is None:
            return self._config.goals[0].compute_loss(float(value))
        if value <= 0:
            raise InputError(f"With several goals, `optimum` is the best hypervolume, above 0: got {value}.")
        return -float(value)

    @property
    def observed_optimum(self) -> float | None:
        """`optimum` if it bounds the observed values and needs no computation, and otherwise None."""
        return None if self._is_scored_again or callable(self.problem.optimum) else self.optimum

    @cached_property
    def worst(self) -> float | None:
        """The minimised `worst`; 0, an empty hypervolume, with several goals."""
        if self.task.reference_point is not None:
            return 0.0
        return None if self.problem.worst is None else self._config.goals[0].compute_loss(self.problem.worst)

    @cached_property
    def baseline(self) -> float | None:
        """The observed minimised value of the baseline."""
        return self._compute_baseline_value(self._baseline_outcomes)

    @cached_property
    def scale(self) -> float:
        """The unit of regret: the best hypervolume, the baseline's true gap, or 1."""
        if self.optimum is None:
            return 1.0
        if self.task.reference_point is not None:
            return -self.optimum
        baseline = self._compute_baseline_value(self._true_baseline_outcomes)
        if self._normalizes_regret and baseline is not None and baseline > self.optimum:
            return baseline - self.optimum
        return 1.0

    def get_task(self, task: Task) -> Task:
        """Return the task of this instance."""
        return self.task

    def get_baseline_losses(self) -> list[Array]:
        """Return the observed losses of the baseline in a list, which is empty without a baseline."""
        return self._list_losses(self._baseline_outcomes)

    def compute_regret(self, value: float | None) -> float | None:
        """Return the regret of the minimised `value`, floored at 0 if the optimum is approximate."""
        regret = super().compute_regret(value)
        return regret if regret is None or self._checks_optimum else max(regret, 0.0)

    def score_episode(self, best: float | None) -> EpisodeScore:
        """Score the evaluations by their true outcomes. `best` is the best observed value."""
        has_truth, has_several_goals = self.problem.true_fn is not None, self.task.reference_point is not None
        fields: dict[str, Any] = {}
        if self._is_scored_again:
            losses, slacks, is_feasible = _compute_score_arrays(self._true_config, self._compute_truth())
            rows = np.arange(len(losses))
            best = self._compute_best(losses[is_feasible])
            fields["best_curve"] = [self._compute_best(losses[is_feasible & (rows <= row)]) for row in rows]
            if has_truth:
                selected_value = self._compute_best(losses[is_feasible & self._select_rows()], selected=True)
                fields["selected_regret"] = self.compute_regret(selected_value)
                fields["true_slacks"] = np.nan_to_num(slacks).tolist() if self.task.constraints else []
            if has_several_goals:
                observed_losses = _compute_score_arrays(self._config, self.outcomes)[0]
                fields["goal_values"] = [_replace_nan(row) for row in observed_losses]
            else:
                fields["true_ys"] = _replace_nan(losses[:, 0])
        if self._checks_optimum and best is not None and self.optimum is not None:
            is_maximized = has_several_goals or self._config.goals[0].direction == "max"
            check_optimum("best true", best, self.optimum, maximize=is_maximized)
        baseline = self._compute_baseline_value(self._true_baseline_outcomes)
        regret = self.compute_regret(best)
        return EpisodeScore(best, regret, self.optimum, self.worst, baseline, self.scale, **fields)

    @property
    def _is_scored_again(self) -> bool:
        """Whether the best observed value and the rows of the observation do not determine the score."""
        return self.problem.true_fn is not None or self.task.reference_point is not None

    @cached_property
    def _true_fn(self) -> Callable[[Any, int], Any]:
        return self._fn if self.problem.true_fn is None else bind_batch_index(self.problem.true_fn)

    def _call_function(self, fn: Callable[[Any, int], Any], x: Any, batch_index: int) -> Outcomes:
        return read_outcomes(fn(self.task.space.to_argument(x), batch_index), self._config)

    def _measure_baseline(self, point: Array) -> None:
        """Evaluate the baseline, check its true feasibility, and resolve the constraints that refer to it."""
        task, config = self.task, self._config
        observed = self._call_function(self._fn, point, 0)
        truth = observed if self.problem.true_fn is None else self._call_function(self._true_fn, point, 0)
        if math.isnan(observed[0]) or math.isnan(truth[0]):
            raise InputError("The evaluation of `baseline` failed: an outcome is NaN or infinite.")
        self._baseline_outcomes, self._true_baseline_outcomes = observed, truth
        self._config, self._true_config = config.resolve_baseline(observed), config.resolve_baseline(truth)
        for constraint, slack in zip(
            config.constraints, self._true_config.compute_scores(truth)[1], strict=True
        ):
            if slack < 0:
                value = truth[config.outcome_names.index(constraint.outcome)]
                raise InputError(
                    f"`baseline` is infeasible: it violates '{constraint}', with {constraint.outcome} = "
                    f"{value:g}. The deployed setting must satisfy every constraint."
                )
        time = np.zeros(1) if task.concurrent_control else None
        row = History(
            self._config,
            point[None],
            np.array([observed]),
            np.zeros(1, bool),
            time=time,
            control=np.ones(1, bool),
        )
        earlier = replace(task.earlier, optimization_config=self._config) + row if task.earlier else row
        related = task.related and replace(task.related, optimization_config=self._config)
        self.task = replace(task, constraints=self._config.constraints, earlier=earlier, related=related)

    def _list_losses(self, outcomes: Outcomes | None) -> list[Any]:
        return [] if outcomes is None else [self._config.compute_scores(outcomes)[0]]

    def _compute_baseline_value(self, outcomes: Outcomes | None) -> float | None:
        if not (losses := self._list_losses(outcomes)):
            return None
        reference_point = self.task.reference_point
        return losses[0] if reference_point is None else compute_hypervolume_loss(losses, reference_point)

    def _compute_best(self, losses: Array, *, selected: bool = False) -> float | None:
        """Return the best value of the truly feasible `losses` (n, goals) and the baseline.

        With `selected` and one goal, the baseline counts only if `losses` is empty.
        """
        baseline_losses = self._list_losses(self._true_baseline_outcomes)
        if self.task.reference_point is not None:
            return compute_hypervolume_loss([*losses, *baseline_losses], self.task.reference_point)
        values = losses[:, 0].tolist()
        return min(values if selected and values else values + baseline_losses, default=self.worst)

    def _compute_truth(self) -> Sequence[Outcomes] | Array:
        """Return the true outcomes of `points`; with concurrent controls, without the baseline's drift."""
        if self.problem.true_fn is None:
            return self.outcomes
        batch_size = self.task.batch_size
        truth = [
            observed if math.isnan(observed[0]) else self._call_function(self._true_fn, x, row // batch_size)
            for row, (x, observed) in enumerate(zip(self.points, self.outcomes, strict=True))
        ]
        controls = [
            self._call_function(self._true_fn, self.task.baseline, batch_index)
            for batch_index in range(len(self.control_outcomes))
        ]
        return self._subtract_drift(truth, controls, self._true_baseline_outcomes)

    def _subtract_drift(
        self, rows: list[Outcomes], controls: list[Outcomes], baseline: Outcomes | None
    ) -> Sequence[Outcomes] | Array:
        """Subtract from each of `rows` the difference between its batch's control and `baseline`."""
        if not (rows and controls):
            return rows
        drift = np.nan_to_num(np.array(controls) - np.array(baseline))
        return np.array(rows) - drift[np.arange(len(rows)) // self.task.batch_size]

    def _select_rows(self) -> Any:
        """Return the mask of `points` that look best: the observed Pareto set, or the observed minimum."""
        outcomes = self._subtract_drift(self.outcomes, self.control_outcomes, self._baseline_outcomes)
        losses, _, is_feasible = _compute_score_arrays(self._config, outcomes)
        rivals = np.vstack([losses[is_feasible], *self.get_baseline_losses()])
        is_dominated = [((rivals <= row).all(axis=1) & (rivals < row).any(axis=1)).any() for row in losses]
        is_selected = is_feasible & ~np.array(is_dominated, bool)
        return is_selected if losses.shape[1] > 1 else is_selected & (is_selected.cumsum() == 1)


def _compute_score_arrays(
    config: OptimizationConfig, rows: Sequence[Outcomes] | Array
) -> tuple[Array, Array, Any]:
    """Return the losses (n, goals), slacks (n, constraints) and feasibility of `rows`; NaN if failed."""
    outcomes = np.array(rows, dtype=float).reshape(len(rows), len(config.outcome_names))
    outcomes[np.isnan(outcomes).any(axis=1)] = np.nan
    losses, slacks = config.compute_scores(list(outcomes.T))
    losses = np.reshape(losses, (len(config.goals), len(rows))).T
    slack_array = np.reshape(slacks, (len(config.constraints), len(rows))).T
    return losses, slack_array, ~np.isnan(losses[:, 0]) & (slack_array >= 0).all(axis=1)


def _replace_nan(values: Array) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
