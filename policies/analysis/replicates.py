"""Allocation of replicates to identify the best of the evaluated settings."""

import numpy as np

from bbo_env.policies.analysis.candidate_scores import CandidateScores
from bbo_env.policies.analysis.posterior_samples import SAMPLE_COUNT, estimate_probability_of_best
from bbo_env.policies.surrogate.calibration.predictor import Predictor


def allocate_replicates(model: Predictor, scores: CandidateScores, count: int) -> list[int]:
    """Return `count` indices into `scores.points`, which may repeat.

    Each replicate is assigned greedily to the point with the largest reduction in posterior variance,
    weighted by the standard deviation of the indicator that the point is the best.
    """
    probability = estimate_probability_of_best(model, scores)
    ranks = scores.losses.sum(axis=1).argsort().argsort()
    # The second term keeps the top ranks' weights positive when one point has probability 1.
    weights = np.sqrt(probability * (1 - probability) + 1 / SAMPLE_COUNT / (1 + ranks) ** 2)
    variance = np.ones(len(probability))  # posterior variance, in units of the noise variance
    distributions = [
        outcome_model.predict(scores.points) for outcome_model in model.calibrated_models.values()
    ]
    if distributions:
        ratios = [
            distribution.posterior_variance / distribution.noise_variance for distribution in distributions
        ]
        variance = np.mean(ratios, axis=0).clip(1e-3, 1)
    indices = []
    for _ in range(count):
        index = int((weights * variance**2 / (1 + variance)).argmax())
        variance[index] /= 1 + variance[index]
        indices.append(index)
    return indices
