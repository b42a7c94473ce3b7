"""Predictions and recommended settings, from one fit to the results so far."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bbo_env.history import History
from bbo_env.policies.analysis.candidate_scores import CandidateScores
from bbo_env.policies.analysis.feasible_set import FeasibleSet
from bbo_env.policies.analysis.pareto import select_diverse_subset
from bbo_env.policies.analysis.replicates import allocate_replicates
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.space import Array, Level
from bbo_env.space.candidates import decode_table_point
from bbo_env.space.constraints.feasible_settings import round_to_feasible_setting
from bbo_env.space.constraints.parameter_constraints import ParameterConstraints
from bbo_env.task import Task

_MAX_FRONT_SIZE = 12  # of the recommended subset of a predicted Pareto front
_MIN_GOAL_GAIN = 0.05  # of the front's range or, if that is larger, twice the results' interquartile range
_MIN_FACTOR_CHANGE = 0.02  # of the factor's range


@dataclass(frozen=True)
class Recommendation:
    """A recommended setting.

    Attributes:
        setting: The factors' values.
        point: The encoded setting, shape (dim,).
        row_index: The index of a row of the history that evaluated the setting, if there is one.
        prediction: The output of `Recommender.predict` for the setting.
    """

    setting: dict[str, Level]
    point: Array
    row_index: int | None
    prediction: dict[str, Any]


class Recommender:
    """Fits a `Predictor` to a history, and recommends settings from a `FeasibleSet`.

    Args:
        history: All rows of the task, including pending and out-of-bounds rows.
        rules: The parameter constraints that every recommendation satisfies.
        candidate_points: Shape (n, dim). If given, new settings are restricted to these.
        excluded_points: Shape (m, dim). Evaluated points that are never recommended.
    """

    def __init__(
        self,
        task: Task,
        history: History,
        rules: ParameterConstraints | None = None,
        candidate_points: Array | None = None,
        excluded_points: Array | None = None,
    ) -> None:
        self.model = Predictor(task, history)
        rules = rules or ParameterConstraints.from_rules([], task.space)
        self.feasible_set = FeasibleSet(task.space, rules, candidate_points, excluded_points)

    def predict(self, points: Array) -> list[dict[str, Any]]:
        """Predict the outcomes at `points`, shape (n, dim).

        Returns:
            For each point, `{"predicted": {outcome: {"mean", "low", "high"}}, "chance": probability}`, with
            the probability that one evaluation satisfies all constraints. `"chance"` is absent if there are
            no constraints, or a constrained outcome has no observations.
        """
        intervals = self.model.predict(points)
        probabilities = list(self.model.predict_feasibility(points).values())
        predictions = []
        for index in range(len(points)):
            predicted = {
                outcome: dict(zip(("mean", "low", "high"), values[:, index].tolist(), strict=True))
                for outcome, values in intervals.items()
            }
            prediction: dict[str, Any] = {"predicted": predicted}
            feasibility = np.prod([values[index] for values in probabilities]) if probabilities else np.nan
            if not np.isnan(feasibility):
                prediction["chance"] = float(feasibility)
            predictions.append(prediction)
        return predictions

    def recommend_best(self, *, evaluated_only: bool = False) -> Recommendation | None:
        """Return the best setting, or None if no goal has been observed.

        With several goals, this is the most balanced member of the Pareto front.
        """
        return next(iter(self._build_recommendations(evaluated_only=evaluated_only).values()), None)

    def recommend_front(self, *, evaluated_only: bool = False) -> list[Recommendation]:
        """Return members of the Pareto front, ordered by the first goal. With one goal, the list is empty."""
        if len(self.model.task.goals) <= 1:
            return []
        recommendations = self._build_recommendations(evaluated_only=evaluated_only)
        return [recommendations[front_index] for front_index in sorted(recommendations)]

    def select_replicates(self, count: int) -> list[int]:
        """Return the indices of `count` rows to evaluate again, to identify the best evaluated setting."""
        if not len(self.evaluated_indices):
            return []
        return self.evaluated_indices[allocate_replicates(self.model, self.evaluated_scores, count)].tolist()

    @cached_property
    def evaluated_indices(self) -> NDArray[np.intp]:
        """The index of the first training row of each eligible evaluated setting."""
        training_indices = np.flatnonzero(self.model.training_mask)
        return training_indices[self.feasible_set.find_eligible_rows(self.model.history[training_indices])]

    @cached_property
    def evaluated_scores(self) -> CandidateScores:
        """The scores of the rows in `evaluated_indices`."""
        return CandidateScores.from_model(self.model, self.model.history.x[self.evaluated_indices])

    @cached_property
    def search_scores(self) -> CandidateScores:
        """The scores of all points visited by a search of the feasible set, including evaluated ones."""
        return self.feasible_set.search_candidates(self.model, self.evaluated_scores.points)

    def _build_recommendations(self, *, evaluated_only: bool) -> dict[int, Recommendation]:
        """Return recommendations keyed by their index in the Pareto front, with the best inserted first."""
        goals, space = self.model.task.goals, self.feasible_set.space
        if not any(goal.outcome in self.model.calibrated_models for goal in goals):
            evaluated_only = True
        if evaluated_only and not len(self.evaluated_indices):
            return {}
        scores = self.evaluated_scores if evaluated_only else self.search_scores
        front = scores.find_safe_front()
        front_indices = select_diverse_subset(
            scores.losses[front], len(front) if evaluated_only else _MAX_FRONT_SIZE
        )
        points = scores.points[front[front_indices]]
        if len(goals) == 1 and not evaluated_only:
            points = self.feasible_set.find_robust_optimum(self.model, scores)[None]
        row_indices = [self._find_evaluated_row(point) for point in points]
        # Use the row's own point: the search's copy may differ from it by the tolerance of the rules.
        points = np.array(
            [
                point if row_index is None else self.model.history.x[row_index]
                for point, row_index in zip(points, row_indices, strict=True)
            ]
        )
        settings = list(map(self._decode_point, points, row_indices, strict=True))
        if not evaluated_only:
            points = np.array([space.encode(setting) for setting in settings])
        members = list(map(Recommendation, settings, points, row_indices, self.predict(points), strict=True))
        selected = range(len(members)) if evaluated_only else self._select_distinct(members)
        return {front_indices[index]: members[index] for index in selected}

    def _find_evaluated_row(self, point: Array) -> int | None:
        distances = self.feasible_set.space.compute_distances(self.evaluated_scores.points, point)
        matches = np.flatnonzero(distances <= 1e-9)
        return int(self.evaluated_indices[matches[0]]) if len(matches) else None

    def _select_distinct(self, members: list[Recommendation]) -> list[int]:
        """Return the indices of the `members` that differ materially from every earlier selected one.

        Such a member has a different setting, and is predicted to be better on some goal by a tolerance.
        """
        goals = [goal for goal in self.model.task.goals if goal.outcome in self.model.calibrated_models]
        predictions = [member.prediction["predicted"] for member in members]
        losses = np.array(
            [
                [goal.compute_loss(predicted[goal.outcome]["mean"]) for goal in goals]
                for predicted in predictions
            ]
        )
        quartiles = np.array(
            [np.quantile(self.model.get_observed_values(goal.outcome), [0.25, 0.75]) for goal in goals]
        )
        tolerance = _MIN_GOAL_GAIN * np.maximum(np.ptp(losses, axis=0), 2 * np.ptp(quartiles, axis=1))
        unit_points = self.feasible_set.space.to_unit(np.array([member.point for member in members]))
        selected = [0]
        for index in range(1, len(members)):
            is_better = (losses[index] < losses[selected] - tolerance).any(axis=1)
            is_distant = (np.abs(unit_points[index] - unit_points[selected]) > _MIN_FACTOR_CHANGE).any(axis=1)
            if (is_better & is_distant).all():
                selected.append(index)
        return selected

    def _decode_point(self, point: Array, row_index: int | None) -> dict[str, Level]:
        """Decode a row or a candidate as it appears in its table, and round any other point feasibly."""
        space = self.feasible_set.space
        if row_index is not None or self.feasible_set.candidates is not None:
            return decode_table_point(space, point)
        return round_to_feasible_setting(space, self.feasible_set.rules, point)
