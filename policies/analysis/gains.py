"""Posterior estimates of the improvement over a baseline, and of the remaining regret."""

from typing import NamedTuple

import numpy as np

from bbo_env.policies.analysis.candidate_scores import CandidateScores
from bbo_env.policies.analysis.posterior_samples import sample_posterior
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.space import Array

_MAX_REGRET_POINTS = 300
_SUBSTANTIAL_REGRET = 0.04  # as a fraction of the range of the observed outcomes


class GainEstimate(NamedTuple):
    """The posterior mean and 90% interval of an improvement in one goal, in the goal's units."""

    mean: float
    low: float
    high: float


class RegretEstimate(NamedTuple):
    """The posterior of the simple regret in one goal, in the goal's units.

    Attributes:
        mean: The posterior mean.
        high: The 90% quantile, or the mean if that is larger.
        is_substantial: Whether the mean is large relative to the range of the observed outcomes.
    """

    mean: float
    high: float
    is_substantial: bool


def estimate_gains(model: Predictor, point: Array, baseline: Array) -> dict[str, GainEstimate]:
    """Return the improvement of `point` over the point `baseline` in each modelled goal, by outcome name."""
    losses, _ = sample_posterior(model, np.array([baseline, point]))
    estimates = {}
    for goal, loss in losses.items():
        gains = loss[:, 0] - loss[:, 1]
        estimates[goal.outcome] = GainEstimate(
            float(gains.mean()), *np.quantile(gains, [0.05, 0.95]).tolist()
        )
    return estimates


def estimate_regret(model: Predictor, scores: CandidateScores) -> dict[str, RegretEstimate]:
    """Return, for each modelled goal separately, the regret of the best safe point among `scores.points`."""
    estimates = {}
    safe_indices = scores.safe_indices
    is_likely_infeasible = scores.feasibility_probability * scores.success_probability < 0.05
    for goal_index, goal in enumerate(model.task.goals):
        if not (outcome_model := model.calibrated_models.get(goal.outcome)):
            continue
        quantiles = outcome_model.predict(scores.points).compute_expected_outcome_quantiles(-2, 0, 2)
        optimistic_losses = goal.compute_loss(quantiles).min(axis=0)
        order = np.lexsort([optimistic_losses, is_likely_infeasible])
        # The highest-ranked points form one cluster, so ranks are subsampled on a geometric grid.
        indices = order[np.unique(np.geomspace(1, len(order), _MAX_REGRET_POINTS).astype(int)) - 1]
        incumbent_index = safe_indices[scores.losses[safe_indices, goal_index].argmin()]
        losses, is_feasible = sample_posterior(model, scores.points[[incumbent_index, *indices]])
        regrets = np.where(is_feasible, losses[goal][:, :1] - losses[goal], 0).max(axis=1).clip(0)
        mean = regrets.mean()
        estimates[goal.outcome] = RegretEstimate(
            mean=float(mean),
            high=float(max(np.quantile(regrets, 0.9), mean)),
            is_substantial=bool(mean > _SUBSTANTIAL_REGRET * np.ptp(outcome_model.transform.outcome_knots)),
        )
    return estimates
