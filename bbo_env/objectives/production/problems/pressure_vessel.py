"""A cylindrical vessel with hemispherical heads, of plate in steps of 1/16 inch (Sandgren, 1990)."""

import numpy as np

from bbo_env.objectives.production.definition import Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array, shell_thickness: Array, head_thickness: Array, radius: Array, length: Array
) -> Outcomes:
    """Return the cost, and ratios to the limits. `traits` vary the pressure, prices and required volume."""
    pressure, steel_price, welding_price = 1.3 ** traits[0], 1.3 ** traits[1], 1.6 ** traits[2]
    material = 0.6224 * shell_thickness * radius * length + 1.7781 * head_thickness * radius**2
    welding = shell_thickness**2 * (3.1661 * length + 19.84 * radius)
    return {
        "cost": steel_price * material + welding_price * welding,
        "shell_stress_ratio": 0.0193 * pressure * radius / shell_thickness,
        "head_stress_ratio": 0.00954 * pressure * radius / head_thickness,
        "volume_ratio": np.pi * radius**2 * (length + 4 * radius / 3) / (1_296_000 * 1.6 ** traits[3]),
    }


PROBLEM = ProductionProblem(
    name="pressure_vessel",
    description="Minimise the cost of a pressure vessel of a required volume, within limits on stress.",
    source="Sandgren (1990)",
    compute_outcomes=compute_outcomes,
    bounds={
        "shell_thickness_in": {"low": 0.5, "high": 2, "step": 0.0625},
        "head_thickness_in": {"low": 0.25, "high": 1.5, "step": 0.0625},
        "radius_in": (30, 70),
        "length_in": (40, 240),
    },
    objective="cost",
    direction="min",
    constraints=("shell_stress_ratio <= 1", "head_stress_ratio <= 1", "volume_ratio >= 1"),
    relative_noise={"cost": 0.02, "shell_stress_ratio": 0.03, "head_stress_ratio": 0.03},
    budget=21,
    batch_size=7,
)
