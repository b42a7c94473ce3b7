"""Turning on a lathe, with Taylor's (1907) tool life and Kienzle's (1952) cutting force."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array, speed: Array, feed: Array, depth: Array, nose_radius: Array, insert: Indices
) -> Outcomes:
    """Return the cost of a part and the process outcomes. `traits` vary the material, inserts and machine."""
    hardness = 1.4 ** traits[0]
    taylor_constant = np.array([230, 330, 400, 520])[insert] * 1.25 ** traits[1:5][insert] / hardness
    equivalent_speed = speed * feed**0.35 * depth**0.15 * nose_radius**-0.1
    tool_life = (taylor_constant / equivalent_speed) ** np.array([4, 3.6, 3.3, 2.5])[insert]
    cutting_time = 900 / (speed * feed * depth)
    force = 1900 * hardness * depth * feed**0.75 * (1 + 0.12 * nose_radius)
    force *= np.array([1, 0.95, 1.05, 1.25])[insert]
    edge_cost = np.array([4, 7, 9, 16])[insert] * 1.6 ** traits[5]
    return {
        "cost": 1.5 + cutting_time * (1 + edge_cost / tool_life),
        "power_kw": force * speed / 48_000 * 1.3 ** traits[6],
        "roughness_um": 32 * feed**2 / nose_radius * (1 + 60 / speed) * 1.5 ** traits[7],
        "chatter_ratio": force * np.sqrt(nose_radius) / 1800 * 1.4 ** traits[8],
    }


PROBLEM = ProductionProblem(
    name="turning",
    description="Minimise the cost of a turned part, within limits on power, surface roughness and chatter.",
    source="Taylor (1907); Kienzle (1952)",
    compute_outcomes=compute_outcomes,
    bounds={
        "speed_m_min": (60, 350),
        "feed_mm_rev": (0.08, 0.5),
        "depth_mm": (0.5, 4),
        "nose_radius_mm": {"values": [0.4, 0.8, 1.2, 1.6]},
        "insert": {"values": ["carbide", "coated", "cermet", "ceramic"]},
    },
    objective="cost",
    direction="min",
    constraints=("power_kw <= 7", "roughness_um <= 3.2", "chatter_ratio <= 1"),
    relative_noise={"cost": 0.02, "power_kw": 0.01, "roughness_um": 0.03},
    budget=25,
    batch_size=5,
)
