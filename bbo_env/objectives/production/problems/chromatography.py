"""An isocratic separation of two analytes by liquid chromatography."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array,
    organic_percent: Array,
    flow: Array,
    temperature: Array,
    column_length: Array,
    solvent: Indices,
) -> Outcomes:
    """Apply Snyder's linear solvent strength and van Deemter's plate height. `traits` vary the analytes."""
    scaled_temperature = (temperature - 30) / 30
    strength = organic_percent / 100 * np.array([1, 0.8, 1.15])[solvent]
    retention = 10 ** (2.3 + 0.4 * traits[0] - (4 + 0.5 * traits[1]) * strength - 0.25 * scaled_temperature)
    exponent = -(0.25 + 0.2 * traits[5]) * scaled_temperature - 0.8 * (strength - 0.4)
    selectivity = 1 + 0.13 * 1.25 ** traits[2:5][solvent] * np.exp(exponent)
    viscosity = np.array([1, 1.5, 1.4])[solvent] * np.exp(-0.5 * scaled_temperature)
    viscosity *= 1 - 1.5 * (organic_percent / 100 - 0.35) ** 2
    velocity = 5 * flow * viscosity
    plate_count = column_length / (0.0035 * (1.2 + 3 / velocity + 0.12 * 1.5 ** traits[6] * velocity))
    return {
        "run_time_min": 0.0105 * column_length / flow * (1 + selectivity * retention) + 0.5,
        "resolution": np.sqrt(plate_count) / 4 * (1 - 1 / selectivity) * retention / (1 + retention),
        "pressure_bar": 1.1 * column_length * flow * viscosity * 1.3 ** traits[7],
    }


PROBLEM = ProductionProblem(
    name="chromatography",
    description="Minimise the run time of a liquid chromatography method that must resolve two analytes.",
    source="Snyder's linear solvent strength; van Deemter's equation",
    compute_outcomes=compute_outcomes,
    bounds={
        "organic_percent": (25, 70),
        "flow_ml_min": (0.4, 2.5),
        "temperature_c": (25, 60),
        "column_length_mm": {"values": [50, 100, 150, 250]},
        "solvent": {"values": ["acetonitrile", "methanol", "tetrahydrofuran"]},
    },
    objective="run_time_min",
    direction="min",
    constraints=("resolution >= 2", "pressure_bar <= 250"),
    relative_noise={"run_time_min": 0.01, "resolution": 0.02, "pressure_bar": 0.01},
    budget=24,
    batch_size=6,
)
