"""A shell-and-tube water cooler: Dittus-Boelter in the tubes, Kern (1950) in the shell, then NTU."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array,
    tube_count: Array,
    length: Array,
    tube_diameter_mm: Array,
    baffle_spacing: Array,
    layout: Indices,
) -> Outcomes:
    """Return the cost, effectiveness and pressure drops. `traits` vary the flows, fouling and prices."""
    tube_flow, shell_flow = 12 * 1.5 ** traits[0], 18 * 1.5 ** traits[1]  # kg/s
    diameter = tube_diameter_mm / 1000
    velocity = 2 * tube_flow / (1000 * tube_count * np.pi * diameter**2 / 4)
    tube_reynolds = velocity * diameter / 8e-7
    tube_coefficient = 0.023 * tube_reynolds**0.8 * 5.4**0.4 * 0.61 / diameter
    shell_diameter = 1.45 * diameter * np.sqrt(tube_count) * np.array([1.1, 1.18, 1.18])[layout]
    mass_flux = shell_flow / (0.2 * shell_diameter * baffle_spacing)
    shell_reynolds = mass_flux * diameter / 8e-4
    shell_coefficient = np.array([0.36, 0.29, 0.33])[layout] * shell_reynolds**0.55 * 1.75 * 0.61 / diameter
    area = tube_count * np.pi * diameter * length
    thermal_resistance = 1 / tube_coefficient + 1 / shell_coefficient + 3e-4 * 2 ** traits[2]
    transfer_units = area / thermal_resistance / (4180 * tube_flow)
    friction = np.array([1.8, 1.0, 1.3])[layout] * shell_reynolds**-0.19
    baffle_count = length / baffle_spacing
    return {
        "cost": 8 + 0.26 * area**0.91 + 12 * 1.5 ** traits[3] * shell_diameter**1.5 + 0.03 * baffle_count,
        "effectiveness": 1 - np.exp(-(1 - np.exp(-0.6 * transfer_units)) / 0.6),
        "tube_drop_kpa": (0.316 * tube_reynolds**-0.25 * length / diameter + 4) * velocity**2,
        "shell_drop_kpa": friction * mass_flux**2 * shell_diameter * baffle_count / (2e6 * diameter),
    }


PROBLEM = ProductionProblem(
    name="heat_exchanger",
    description="Minimise the cost of a heat exchanger, within limits on effectiveness and pressure drop.",
    source="Dittus and Boelter; Kern (1950)",
    compute_outcomes=compute_outcomes,
    bounds={
        "tube_count": {"low": 40, "high": 400, "step": 2},
        "length_m": (1.5, 8),
        "tube_diameter_mm": {"values": [12, 16, 20, 25]},
        "baffle_spacing_m": (0.15, 0.8),
        "layout": {"values": ["triangular", "square", "rotated"]},
    },
    objective="cost",
    direction="min",
    constraints=("effectiveness >= 0.55", "tube_drop_kpa <= 25", "shell_drop_kpa <= 40"),
    relative_noise={"effectiveness": 0.005, "tube_drop_kpa": 0.02, "shell_drop_kpa": 0.02},
    budget=24,
    batch_size=6,
)
