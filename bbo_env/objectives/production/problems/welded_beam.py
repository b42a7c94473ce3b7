"""A cantilever beam welded to a wall (Ragsdell and Phillips, 1976), in inches and pounds."""

import numpy as np

from bbo_env.objectives.production.definition import Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array, weld_size: Array, weld_length: Array, height: Array, width: Array
) -> Outcomes:
    """Return the cost and the stresses. `traits` vary the load, the overhang and the price of welding."""
    load, overhang = 6000 * 1.6 ** traits[0], 14 * 1.3 ** traits[1]
    direct_shear = load / (np.sqrt(2) * weld_size * weld_length)
    half_depth = (weld_size + height) / 2
    radius = np.hypot(weld_length / 2, half_depth)
    polar_moment = 2 * np.sqrt(2) * weld_size * weld_length * (weld_length**2 / 12 + half_depth**2)
    torsional_shear = load * (overhang + weld_length / 2) * radius / polar_moment
    cross_term = direct_shear * torsional_shear * weld_length / radius
    critical_load = 4.013 * 30e6 * height * width**3 / 6 / overhang**2 * (1 - 0.395 * height / overhang)
    weld_cost = 1.10471 * 1.6 ** traits[2] * weld_size**2 * weld_length
    return {
        "cost": weld_cost + 0.04811 * height * width * (overhang + weld_length),
        "shear_ksi": np.sqrt(direct_shear**2 + cross_term + torsional_shear**2) / 1000,
        "bending_ksi": 6 * load * overhang / (width * height**2) / 1000,
        "buckling_ratio": load / critical_load,
        "weld_width_ratio": weld_size / width,
    }


PROBLEM = ProductionProblem(
    name="welded_beam",
    description="Minimise the cost of a beam welded to a wall, within limits on stress and buckling.",
    source="Ragsdell and Phillips (1976)",
    compute_outcomes=compute_outcomes,
    bounds={
        "weld_size_in": (0.125, 0.6),
        "weld_length_in": (1, 10),
        "height_in": (4, 12),
        "width_in": (0.125, 0.8),
    },
    objective="cost",
    direction="min",
    constraints=("shear_ksi <= 13.6", "bending_ksi <= 30", "buckling_ratio <= 1", "weld_width_ratio <= 1"),
    relative_noise={"shear_ksi": 0.03, "bending_ksi": 0.03, "buckling_ratio": 0.05},
    budget=24,
    batch_size=8,
)
