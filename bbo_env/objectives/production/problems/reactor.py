"""A flow reactor in which A reacts to the product B or to tar, and B decays to an impurity."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def _compute_arrhenius_factor(energy_kj_mol: Array | float, temperature_c: Array) -> Array:
    """Return a rate constant relative to its value at 80 °C."""
    return np.exp(-energy_kj_mol / 0.008314 * (1 / (temperature_c + 273.15) - 1 / 353.15))


def compute_outcomes(
    traits: Array, catalyst: Indices, temperature: Array, residence_time: Array, loading: Array
) -> Outcomes:
    """Solve the first-order kinetics. `traits` vary the rate constants and activation energies."""
    activity = np.array([1.0, 0.6, 1.6, 0.35, 0.9])[catalyst] * 2 ** traits[:5][catalyst]
    product_rate = 0.12 * activity * loading**0.8
    product_rate *= _compute_arrhenius_factor(55 + 12 * traits[5:10][catalyst], temperature)
    tar_rate = 0.012 * 2.5 ** traits[10:15][catalyst]
    tar_rate *= _compute_arrhenius_factor(75 + 10 * traits[15], temperature)
    decay_rate = 0.008 * 2.5 ** traits[16:21][catalyst] * np.sqrt(loading)
    decay_rate *= _compute_arrhenius_factor(40 + 10 * traits[21], temperature)
    consumption_rate = product_rate + tar_rate
    unconverted = np.exp(-consumption_rate * residence_time)
    product = (
        product_rate / (consumption_rate - decay_rate) * (np.exp(-decay_rate * residence_time) - unconverted)
    )
    product_formed = product_rate / consumption_rate * (1 - unconverted)
    return {
        "yield_percent": 100 * product,
        "impurity_percent": 100 * (product_formed - product),
        "cost": loading * np.array([1.0, 0.7, 1.8, 0.5, 1.1])[catalyst] + 0.03 * residence_time,
    }


PROBLEM = ProductionProblem(
    name="reactor",
    description="Maximise the yield of a catalysed flow reaction, within limits on impurity and cost.",
    source="first-order kinetics with Arrhenius rates",
    compute_outcomes=compute_outcomes,
    bounds={
        "catalyst": {"values": ["A", "B", "C", "D", "E"]},
        "temperature_c": (40, 130),
        "residence_time_min": {"low": 1, "high": 40, "log": True},
        "loading_mol_percent": (0.3, 4),
    },
    objective="yield_percent",
    direction="max",
    constraints=("impurity_percent <= 6", "cost <= 3"),
    relative_noise={"yield_percent": 0.03, "impurity_percent": 0.05},
    budget=24,
    batch_size=4,
)
