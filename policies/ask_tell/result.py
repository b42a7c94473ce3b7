"""Conversion of a run's results to SciPy's `OptimizeResult`."""

import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import OptimizeResult

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.history import History
from bbo_env.policies.ask_tell.settings import to_argument
from bbo_env.settings import Setting
from bbo_env.space import Mask
lazy from bbo_env.policies.analysis.pareto import find_pareto_front, select_diverse_subset
lazy from bbo_env.policies.analysis.recommendation import Recommender
lazy from bbo_env.space.candidates import decode_table_point


class _FrontMember(NamedTuple):
    row_index: int
    goal_values: list[float]


def build_result(
    problem: OptimizationProblem,
    results: History,
    history: History,
    settings: list[Setting],
    recommender: Recommender | None,
) -> OptimizeResult:
    """Summarise a run.

    Args:
        problem: Its warm-start rows may be the best, but are not counted as evaluations.
        results: The run's evaluations.
        history: The warm-start rows and `results`, with absolute thresholds and without drift.
        settings: The setting of each evaluation, exactly as it was told.
        recommender: For noisy results, whose best observed value is optimistically biased. If given, it
            selects the best setting and estimates its values.
    """
    space, goals = problem.task.space, problem.task.goals
    warm_start_count = len(problem.history)
    xs = [to_argument(space, setting) for setting in settings]

    def build_fields(member: _FrontMember) -> dict[str, Any]:
        if member.row_index >= warm_start_count:
            x = xs[member.row_index - warm_start_count]
        else:
            x = to_argument(space, decode_table_point(space, history.x[member.row_index]))
        values = {goal.outcome: value for goal, value in zip(goals, member.goal_values, strict=True)}
        return {"x": x, "fun": values if len(goals) > 1 else member.goal_values[0]}

    is_feasible = history.feasible & problem.find_eligible_rows(history)
    estimated_front = _estimate_front(recommender, history) if recommender and is_feasible.any() else []
    front = estimated_front or _find_observed_front(history, is_feasible)
    feasible_count = is_feasible[warm_start_count:].sum()
    message = f"{len(xs)} evaluations, {results.failed.sum()} failed, {feasible_count} feasible."
    if not front:
        message = f"No feasible point was found: {message}"
    elif front[0].row_index < warm_start_count:
        message += " The best setting is one of the earlier rows."
    if estimated_front:
        message += " The results are noisy, so `fun` is the model's estimate."
    ys = np.where(results.failed[:, None], np.nan, results.outcomes[:, : len(goals)])
    result = OptimizeResult(
        build_fields(front[0]) if front else {"x": None, "fun": math.nan},
        success=bool(front),
        message=message,
        nfev=len(xs),
        xs=xs,
        ys=ys if len(goals) > 1 else ys[:, 0],
        feasible=is_feasible[warm_start_count:],
    )
    if len(goals) > 1:
        members = sorted(front, key=lambda member: member.goal_values)
        result.front = [OptimizeResult(build_fields(member)) for member in members]
    return result


def _find_observed_front(history: History, is_feasible: Mask) -> list[_FrontMember]:
    """Return the Pareto front of the feasible rows, with the most balanced member first."""
    goals = history.optimization_config.goals
    feasible_indices = np.flatnonzero(is_feasible)
    if not len(feasible_indices):
        return []
    losses = np.column_stack(
        [goal.compute_loss(history.get_outcome(goal.outcome)[feasible_indices]) for goal in goals]
    )
    front = losses.argmin(axis=0)
    if len(goals) > 1:
        front = find_pareto_front(losses)
        front = np.roll(front, -select_diverse_subset(losses[front], 1)[0])
    return [
        _FrontMember(int(index), history.outcomes[index, : len(goals)].tolist())
        for index in feasible_indices[front]
    ]


def _estimate_front(recommender: Recommender, history: History) -> list[_FrontMember]:
    """Return the predicted Pareto front of the evaluated settings, with the most balanced member first.

    The list is empty while any goal has too few results to be predicted.
    """
    best = recommender.recommend_best(evaluated_only=True)
    goal_names = [goal.outcome for goal in history.optimization_config.goals]
    if best is None or not set(goal_names) <= set(best.prediction["predicted"]):
        return []
    members = [best, *recommender.recommend_front(evaluated_only=True)]
    predicted_by_row = {member.row_index: member.prediction["predicted"] for member in members}
    return [
        _FrontMember(row_index, [predicted[name]["mean"] for name in goal_names])
        for row_index, predicted in predicted_by_row.items()
        if row_index is not None
    ]
