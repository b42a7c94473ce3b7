"""Joint posterior samples of losses and feasibility, and the probability that each point is the best."""

import numpy as np

from bbo_env.goals import Goal
from bbo_env.policies.analysis.candidate_scores import CandidateScores
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.space import Array, Mask

SAMPLE_COUNT = 500
_MAX_SAMPLED_POINTS = 150


def sample_posterior(model: Predictor, points: Array) -> tuple[dict[Goal, Array], Mask]:
    """Sample the noise-free outcomes jointly at `points`, shape (n, dim), with a fixed seed.

    Returns:
        The losses of each modelled goal, and whether all modelled constraints are satisfied. Every array has
        shape (SAMPLE_COUNT, n).
    """
    rng = np.random.default_rng(0)
    samples = {
        outcome: outcome_model.sample_expected_outcomes(points, SAMPLE_COUNT, rng)
        for outcome, outcome_model in model.calibrated_models.items()
    }
    is_feasible = np.ones((SAMPLE_COUNT, len(points)), bool)
    for constraint in model.task.constraints:
        if constraint.outcome in samples:
            is_feasible &= constraint.compute_slack(samples[constraint.outcome]) >= 0
    goals = [goal for goal in model.task.goals if goal.outcome in samples]
    return {goal: goal.compute_loss(samples[goal.outcome]) for goal in goals}, is_feasible


def estimate_probability_of_best(model: Predictor, scores: CandidateScores) -> Array:
    """Return the posterior probability that each of `scores.points` is the best, shape (n,).

    With several goals, each sample uses its own random linear scalarisation. Only the highest-ranked
    `_MAX_SAMPLED_POINTS` points are sampled, and the others have probability 0.
    """
    best_ranks = scores.losses.argsort(axis=0).argsort(axis=0).min(axis=1)
    is_likely_infeasible = scores.feasibility_probability < 0.05 * scores.feasibility_probability.max()
    indices = np.lexsort([best_ranks, is_likely_infeasible])[:_MAX_SAMPLED_POINTS]
    losses, is_feasible = sample_posterior(model, scores.points[indices])
    rng = np.random.default_rng(0)
    cost = 1e-9 * rng.random(is_feasible.shape) + 1e6 * ~is_feasible  # the first term breaks ties
    weights = rng.exponential(size=(len(losses), SAMPLE_COUNT, 1))
    for loss, weight in zip(losses.values(), weights, strict=True):
        cost += weight * (loss - loss.min()) / (np.ptp(loss) or 1)
    return np.bincount(indices[cost.argmin(axis=1)], minlength=len(scores.points)) / SAMPLE_COUNT
