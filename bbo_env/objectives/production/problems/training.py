"""Training a language model with fixed compute (Hoffmann et al., 2022; McCandlish et al., 2018)."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array,
    learning_rate: Array,
    weight_decay: Array,
    minibatch_size: Array,
    width: Array,
    layer_count: Array,
    optimizer: Indices,
) -> Outcomes:
    """Return the loss, memory and latency. `traits` vary the compute, the data set and the hardware."""
    parameter_count = 12 * layer_count * width**2
    token_count = 3e18 * 4 ** traits[0] / parameter_count / (1 + minibatch_size / (300 * 3 ** traits[1]))
    token_count *= minibatch_size / (minibatch_size + 24)
    optimal_rate = np.array([1e-3, 2e-4, 6e-3])[optimizer] * 4 ** traits[2]
    optimal_rate *= np.sqrt(minibatch_size / 128 * 768 / width)
    log_rate_ratio = np.log(learning_rate / optimal_rate)
    rate_penalty = 0.03 * log_rate_ratio**2 + 0.15 * np.logaddexp(0, 2 * log_rate_ratio - 3)
    decay_penalty = 0.012 * (np.log(weight_decay / (0.03 * 5 ** traits[3])) + 0.5 * log_rate_ratio) ** 2
    aspect_penalty = 0.04 * np.log(width / layer_count / (60 * 2 ** traits[4])) ** 2
    scaling_law_loss = 1.69 + 406 / parameter_count**0.34 + 411 / token_count**0.28
    activation_bytes = 9000 * 1.5 ** traits[8] * minibatch_size * layer_count * width
    return {
        "loss": scaling_law_loss
        + rate_penalty
        + decay_penalty
        + aspect_penalty
        + 0.06 * traits[5:8][optimizer],
        "memory_gb": (np.array([16, 12, 10])[optimizer] * parameter_count + activation_bytes) / 1e9,
        "latency_ms": (0.5 * layer_count + parameter_count / 1.2e7) * 1.4 ** traits[9],
    }


PROBLEM = ProductionProblem(
    name="training",
    description="Minimise a language model's loss after fixed compute, within limits on memory and latency.",
    source="Hoffmann et al. (2022); McCandlish et al. (2018)",
    compute_outcomes=compute_outcomes,
    bounds={
        "learning_rate": {"low": 2e-5, "high": 3e-2, "log": True},
        "weight_decay": {"low": 1e-3, "high": 1, "log": True},
        "minibatch_size": {"values": [16, 32, 64, 128, 256, 512], "log": True},
        "width": {"low": 256, "high": 1536, "step": 64},
        "layer_count": {"low": 2, "high": 24, "step": 1},
        "optimizer": {"values": ["adamw", "lion", "muon"]},
    },
    objective="loss",
    direction="min",
    constraints=("memory_gb <= 12", "latency_ms <= 14"),
    relative_noise={"loss": 0.003, "latency_ms": 0.02},
    budget=24,
    batch_size=4,
)
