"""The statistics that a campaign report presents."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bbo_env.history import History
from bbo_env.policies.analysis.diagnostics import (
    HeldOutAccuracy,
    Outlier,
    compute_accuracy,
    find_outliers,
    is_dominant_outlier,
)
from bbo_env.policies.analysis.gains import GainEstimate, RegretEstimate, estimate_gains, estimate_regret
from bbo_env.policies.analysis.posterior_samples import estimate_probability_of_best
from bbo_env.policies.analysis.recommendation import Recommendation, Recommender
from bbo_env.policies.analysis.sensitivity import compute_importance
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.space import Array, Mask
from bbo_env.space.grid import factorize_rows

_MAX_TOP_ROWS = 5


@dataclass(frozen=True)
class CampaignAnalysis:
    """The lazily computed statistics of one campaign.

    Attributes:
        name: The file name of the spec or log.
        recommender: Fitted to the campaign's rows.
        raw_history: The rows as they were recorded, before block effects are removed.
        row_numbers: The number of each row in its file.
        factor_columns: The column name of each factor in the file.
        notes: Messages for the user about the input data.
        budget: The budget, if a spec sets one explicitly.
        has_metadata: False for a log without a sidecar file, whose bounds, rules and constraints are unknown.
    """

    name: str
    recommender: Recommender
    raw_history: History
    row_numbers: list[int]
    factor_columns: list[str]
    notes: list[str]
    budget: int | None = None
    has_metadata: bool = True

    @property
    def model(self) -> Predictor:
        """The recommender's predictor, whose history has block effects removed."""
        return self.recommender.model

    @property
    def goal_names(self) -> list[str]:
        """The outcome name of each goal."""
        return [goal.outcome for goal in self.model.task.goals]

    @cached_property
    def result_count(self) -> int:
        """The number of rows that did not fail and have at least one outcome."""
        return int((~self.raw_history.failed & self.raw_history.has_result).sum())

    @cached_property
    def satisfies_constraints(self) -> Mask:
        """The rows that satisfy every constraint, both before and after block effects are removed."""
        raw_slacks = [
            constraint.compute_slack(self.raw_history.get_outcome(constraint.outcome))
            for constraint in self.raw_history.optimization_config.constraints
            if not constraint.baseline_multiplier
        ]
        return (np.column_stack([self.model.history.slack, *raw_slacks]) >= 0).all(axis=1)

    @cached_property
    def is_eligible(self) -> Mask:
        """The rows that may count as best: their settings are allowed and their outcomes are feasible."""
        history = self.model.history
        setting_ids = factorize_rows(history.x)
        allowed_ids = setting_ids[self.recommender.feasible_set.find_eligible_rows(history)]
        return np.isin(setting_ids, allowed_ids) & self.satisfies_constraints & ~history.failed

    @cached_property
    def best_row_index(self) -> int | None:
        """The index of the eligible row with the best value of the first goal."""
        eligible_indices = np.flatnonzero(self.is_eligible)
        index = self.model.history[eligible_indices].best
        return None if index is None else int(eligible_indices[index])

    @property
    def is_adjusted(self) -> bool:
        """Whether removing the block effects of time or stratum changed any outcome."""
        return not np.array_equal(self.model.history.outcomes, self.raw_history.outcomes, equal_nan=True)

    @cached_property
    def is_noise_measured(self) -> bool:
        """Whether the completed rows have standard errors or replicates."""
        completed = self.raw_history[~self.raw_history.failed & ~self.raw_history.pending]
        has_errors = completed.errors is not None and bool((completed.errors > 0).any())
        return has_errors or len(np.unique(completed.x, axis=0)) < len(completed)

    @cached_property
    def recommendation(self) -> Recommendation | None:
        """The recommended setting, or None if no goal has been observed."""
        return self.recommender.recommend_best()

    @cached_property
    def pareto_front(self) -> list[Recommendation]:
        """The recommended members of the Pareto front. Empty with one goal."""
        return self.recommender.recommend_front()

    @cached_property
    def accuracy(self) -> dict[str, HeldOutAccuracy]:
        """The cross-validated accuracy, by outcome."""
        return compute_accuracy(self.model)

    @cached_property
    def predictable_outcomes(self) -> list[str]:
        """The outcomes that the model predicts significantly better than a constant does."""
        return [outcome for outcome, accuracy in self.accuracy.items() if accuracy.is_predictable]

    @property
    def predictable_goals(self) -> list[str]:
        """The goals among `predictable_outcomes`."""
        return [name for name in self.goal_names if name in self.predictable_outcomes]

    @property
    def is_conclusive(self) -> bool:
        """Whether there is a recommendation, a predictable goal and no dominant outlier."""
        return bool(self.recommendation and self.predictable_goals and not self.dominant_outlier)

    @cached_property
    def outliers(self) -> list[Outlier]:
        """The outliers, most extreme first."""
        return find_outliers(self.model)

    @cached_property
    def dominant_outlier(self) -> Outlier | None:
        """The most extreme outlier that would determine the recommendation by itself."""
        return next((outlier for outlier in self.outliers if is_dominant_outlier(self.model, outlier)), None)

    @cached_property
    def importance(self) -> dict[str, dict[str, float]]:
        """The normalised Sobol indices, by outcome and then by factor."""
        return compute_importance(self.model, self.recommender.feasible_set)

    def get_max_importance(self, factor: str) -> float:
        """Return the factor's highest importance for a predictable outcome or, without one, for a goal."""
        outcomes = self.predictable_outcomes or self.goal_names
        return max(self.importance.get(outcome, {}).get(factor, 0.0) for outcome in outcomes)

    @cached_property
    def feasibility_probabilities(self) -> dict[str, float]:
        """By outcome, the probability that one evaluation of the recommendation satisfies its constraints."""
        if self.recommendation is None:
            return {}
        probabilities = self.model.predict_feasibility(self.recommendation.point[None])
        return {outcome: float(value) for outcome, (value,) in probabilities.items() if not np.isnan(value)}

    @cached_property
    def baseline_point(self) -> Array | None:
        """The point of the latest control row."""
        history = self.raw_history
        if history.control is None or not len(controls := history[history.control]):
            return None
        times = np.zeros(len(controls)) if controls.time is None else controls.time
        return controls.x[np.argsort(times, kind="stable")[-1]]

    @property
    def is_baseline_recommended(self) -> bool:
        """Whether the recommended point equals `baseline_point`."""
        if self.recommendation is None or self.baseline_point is None:
            return False
        return np.allclose(self.recommendation.point, self.baseline_point, rtol=1e-9, atol=0)

    @cached_property
    def gains(self) -> dict[str, GainEstimate]:
        """The improvement of the recommendation over the baseline, by goal."""
        if self.recommendation is None or self.baseline_point is None:
            return {}
        return estimate_gains(self.model, self.recommendation.point, self.baseline_point)

    @cached_property
    def regrets(self) -> dict[str, RegretEstimate]:
        """The estimated remaining regret, by goal. Empty unless the analysis is conclusive."""
        return estimate_regret(self.model, self.recommender.search_scores) if self.is_conclusive else {}

    @cached_property
    def top_row_probabilities(self) -> list[tuple[int, float]]:
        """(row index, probability of being the best evaluated setting), for the most probable rows."""
        row_indices = self.recommender.evaluated_indices if self.is_conclusive else np.empty(0, np.intp)
        if len(self.goal_names) > 1 or len(row_indices) < 2:
            return []
        probabilities = estimate_probability_of_best(self.model, self.recommender.evaluated_scores)
        return [
            (int(row_indices[index]), float(probabilities[index]))
            for index in np.argsort(-probabilities, kind="stable")[:_MAX_TOP_ROWS]
            if probabilities[index] >= 0.01
        ]

    def as_json(self) -> dict[str, Any]:
        """Return the statistics under the documented keys of `bbo report --json`."""
        column_by_factor = dict(zip(self.model.task.space.factors, self.factor_columns, strict=True))
        return {
            "conclusive": self.is_conclusive,
            "best": self.recommendation and self._serialize_recommendation(self.recommendation),
            "importance": {
                outcome: {column_by_factor[factor]: value for factor, value in importance.items()}
                for outcome, importance in self.importance.items()
            },
            "front": list(map(self._serialize_recommendation, self.pareto_front)),
            "limits": self.feasibility_probabilities,
            "gain": {
                goal: {"mean": gain.mean, "low": gain.low, "high": gain.high}
                for goal, gain in self.gains.items()
            },
            "left_to_gain": {
                goal: {"mean": regret.mean, "high": regret.high, "much": regret.is_substantial}
                for goal, regret in self.regrets.items()
            },
            "accuracy": {
                outcome: {
                    "rows": accuracy.row_count,
                    "error": accuracy.model_error,
                    "guessing_error": accuracy.baseline_error,
                    "predictable": accuracy.is_predictable,
                }
                for outcome, accuracy in self.accuracy.items()
            },
            "suspects": [
                {
                    "row": self.row_numbers[outlier.row_index],
                    "outcome": outlier.outcome,
                    "measured": outlier.observed,
                    "predicted": outlier.predicted,
                }
                for outlier in self.outliers
            ],
            "notes": self.notes,
        }

    def _serialize_recommendation(self, recommendation: Recommendation) -> dict[str, Any]:
        row_index = recommendation.row_index
        return {
            "setting": dict(zip(self.factor_columns, recommendation.setting.values(), strict=True)),
            **recommendation.prediction,
            "row": None if row_index is None else self.row_numbers[row_index],
        }
