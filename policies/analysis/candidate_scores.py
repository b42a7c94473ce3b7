"""Risk-adjusted losses and feasibility probabilities of candidate points."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bbo_env.goals import Goal
from bbo_env.policies.analysis.pareto import find_pareto_front
from bbo_env.policies.surrogate.calibration.predictive_distribution import PredictiveDistribution
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.space import Array, Mask

_RISK_AVERSION = 0.5  # posterior standard deviations that are added to the expected loss
# The minimum probabilities of a safe point, as fractions of the highest among the reference points.
_MIN_RELATIVE_FEASIBILITY = 0.9
_MIN_RELATIVE_SUCCESS = 0.7
# Feasibility refers to the mean of this many evaluations. With more, a point so close to a threshold that
# half of its evaluations violate the constraint would count as safe.
_FEASIBILITY_RUN_COUNT = 4


class CandidateScores(NamedTuple):
    """The predictor's scores for n candidate points.

    Attributes:
        points: Shape (n, dim).
        losses: Shape (n, goal_count). The expected loss plus a penalty for posterior uncertainty.
        feasibility_probability: Shape (n,). That the mean of several evaluations satisfies all constraints.
        success_probability: Shape (n,). That an evaluation does not fail.
    """

    points: Array
    losses: Array
    feasibility_probability: Array
    success_probability: Array

    @classmethod
    def from_model(cls, model: Predictor, points: Array) -> Self:
        """Score `points`, shape (n, dim). Outcomes without observations are ignored."""
        losses = np.column_stack(
            [_compute_risk_adjusted_loss(model, goal, points) for goal in model.task.goals]
        )
        probabilities = model.predict_feasibility(points, _FEASIBILITY_RUN_COUNT).values()
        feasibility = np.nanprod([np.ones(len(points)), *probabilities], axis=0)
        return cls(points, losses, feasibility, model.predict_success_probability(points))

    def concatenate(self, other: CandidateScores) -> CandidateScores:
        """Return these scores followed by `other`."""
        return CandidateScores(*map(np.concatenate, zip(self, other, strict=True)))

    def is_safe(self, reference: CandidateScores) -> Mask:
        """Return a mask of the points whose two probabilities are close to the highest in `reference`."""
        min_success = _MIN_RELATIVE_SUCCESS * reference.success_probability.max()
        max_feasibility = reference.feasibility_probability[
            reference.success_probability >= min_success
        ].max()
        min_feasibility = _MIN_RELATIVE_FEASIBILITY * max_feasibility
        return (self.success_probability >= min_success) & (self.feasibility_probability >= min_feasibility)

    @property
    def safe_indices(self) -> NDArray[np.intp]:
        """The indices of the points that are safe relative to this set."""
        return np.flatnonzero(self.is_safe(self))

    def find_safe_front(self) -> NDArray[np.intp]:
        """Return the indices of the Pareto front of the safe points, ordered by the first goal."""
        safe_indices = self.safe_indices
        return safe_indices[find_pareto_front(self.losses[safe_indices])]


def compute_posterior_std(distribution: PredictiveDistribution) -> Array:
    """Return the posterior standard deviation of the expected outcome, in the outcome's units."""
    return np.ptp(distribution.compute_expected_outcome_quantiles(-1, 1), axis=0) / 2


def _compute_risk_adjusted_loss(model: Predictor, goal: Goal, points: Array) -> Array:
    if goal.outcome not in model.calibrated_models:
        return np.zeros(len(points))
    distribution = model.calibrated_models[goal.outcome].predict(points)
    expected_loss = goal.compute_loss(distribution.quadrature_outcomes).mean(axis=0)
    return expected_loss + _RISK_AVERSION * compute_posterior_std(distribution)
