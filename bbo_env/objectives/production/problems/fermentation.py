"""A batch fermentation with substrate inhibition, limited oxygen transfer and shear damage."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def _compute_relative_growth(value: Array, minimum: float, optimum: float, maximum: float) -> Array:
    """Return the growth rate relative to its maximum, by the cardinal pH model of Rosso et al. (1995)."""
    numerator = (value - minimum) * (value - maximum)
    return numerator / (numerator - (value - optimum) ** 2)


def compute_outcomes(
    traits: Array,
    temperature: Array,
    ph: Array,
    sugar: Array,
    nitrogen: Array,
    agitation: Array,
    carbon_source: Indices,
) -> Outcomes:
    """Apply Andrews' (1968) inhibition and van 't Riet's (1979) aeration. `traits` vary the strain."""
    temperature_factor = _compute_relative_growth(temperature, 20, 32 + 4 * traits[0], 42)
    ph_factor = _compute_relative_growth(ph, 4, 6.2 + 0.8 * traits[1], 8.5)
    uptake = (
        sugar / (8 + sugar + sugar**2 / (120 * 2 ** traits[2])) * nitrogen / (nitrogen + 2 * 2 ** traits[3])
    )
    source_factor = np.array([1, 0.8, 0.9])[carbon_source] * 1.2 ** traits[4:7][carbon_source]
    growth_rate = temperature_factor * ph_factor * uptake * source_factor
    biomass = 0.5 * sugar / (1 + 60 * np.exp(-14 * growth_rate))
    oxygen_demand = biomass * growth_rate / (14 * 1.4 ** traits[7] * (agitation / 600) ** 1.6)
    viability = 1 / (1 + (agitation / (900 * 1.25 ** traits[8])) ** 4)
    return {
        "titre_g_l": biomass * viability / (1 + (nitrogen / 12) ** 2) / (1 + 0.3 * oxygen_demand**2),
        "oxygen_percent": 100 / (1 + 2 * oxygen_demand),
        "cost": sugar * np.array([0.05, 0.035, 0.042])[carbon_source] * 1.3 ** traits[9] + 0.25 * nitrogen,
    }


PROBLEM = ProductionProblem(
    name="fermentation",
    description="Maximise the titre of a batch fermentation, within limits on dissolved oxygen and cost.",
    source="Andrews (1968); van 't Riet (1979); Rosso et al. (1995)",
    compute_outcomes=compute_outcomes,
    bounds={
        "temperature_c": (24, 40),
        "ph": (4.5, 8),
        "sugar_g_l": (10, 120),
        "nitrogen_g_l": (0.5, 12),
        "agitation_rpm": {"low": 200, "high": 1200, "step": 50},
        "carbon_source": {"values": ["glucose", "glycerol", "sucrose"]},
    },
    objective="titre_g_l",
    direction="max",
    constraints=("oxygen_percent >= 40", "cost <= 4"),
    relative_noise={"titre_g_l": 0.04, "oxygen_percent": 0.03},
    budget=32,
    batch_size=8,
)
