"""The ranking of a feed by a weighted sum of seven signals, with two guard-rail metrics."""

import numpy as np

from bbo_env.objectives.production.definition import Outcomes, ProductionProblem
from bbo_env.space import Array

_SIGNALS = ("click", "like", "share", "watch_time", "freshness", "diversity", "advert")


def compute_outcomes(traits: Array, *signal_weights: Array) -> Outcomes:
    """Return the engagement, complaints and revenue. `traits` vary the users' response to each signal."""
    weights = np.stack(signal_weights, axis=-1)
    fractions = weights / (1 + weights.sum(axis=-1, keepdims=True))  # relevance has a fixed weight of 1
    relevance = 1 - fractions.sum(axis=-1)
    engagement_rates = np.array([1.6, 1.0, 0.8, 1.3, 0.6, 0.5, 0.2]) * 1.7 ** traits[:7]
    complaint_rates = np.array([3.0, 0.6, 1.5, 0.8, 0.2, 0.1, 2.0]) * 1.4 ** traits[7:14]
    return {
        "engagement": 10 * ((1 - np.exp(-6 * fractions)) @ engagement_rates / 3 + 1.2 * np.sqrt(relevance)),
        "complaints": fractions @ complaint_rates + 4 * fractions[..., 0] ** 2,
        "revenue": (0.3 + 3 * np.sqrt(fractions[..., 6]) + fractions[..., 3]) * 1.15 ** traits[14],
    }


PROBLEM = ProductionProblem(
    name="ranking",
    description="Maximise the engagement of a ranked feed, with guard-rails on complaints and revenue.",
    source="synthetic",
    compute_outcomes=compute_outcomes,
    bounds={f"{signal}_weight": (0.0, 1.0) for signal in _SIGNALS},
    objective="engagement",
    direction="max",
    constraints=("complaints <= 0.85", "revenue >= 1.3"),
    relative_noise={"engagement": 0.004, "complaints": 0.02, "revenue": 0.01},
    budget=25,
    batch_size=5,
)
