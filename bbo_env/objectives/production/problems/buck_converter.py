"""A step-down converter to 5 V (Erickson and Maksimović, Fundamentals of Power Electronics)."""

import numpy as np

from bbo_env.objectives.production.definition import Indices, Outcomes, ProductionProblem
from bbo_env.space import Array


def compute_outcomes(
    traits: Array,
    frequency: Array,
    inductance: Array,
    capacitance: Array,
    gate_voltage: Array,
    mosfet: Indices,
) -> Outcomes:
    """Return the loss, output ripple and size. `traits` vary the input voltage, load and components."""
    input_voltage, current = 24 * 1.5 ** traits[0], 6 * 1.6 ** traits[1]
    ripple_current = 5 * (1 - 5 / input_voltage) * 1000 / (inductance * frequency)
    mean_square_current = current**2 + ripple_current**2 / 12
    on_resistance = np.array([0.006, 0.014, 0.009])[mosfet] * 1.4 ** traits[2:5][mosfet]
    on_resistance *= 1 + 3 / (gate_voltage - 3)
    gate_charge = np.array([40, 14, 22])[mosfet] * 1.4 ** traits[5:8][mosfet]  # nC
    energy_per_charge = 2 * gate_voltage + 3 * input_voltage * current / (gate_voltage - 2)
    switching_loss = gate_charge * frequency * 1e-6 * energy_per_charge
    winding_loss = mean_square_current * 0.003 * inductance**0.6
    core_loss = 4e-6 * frequency**1.3 * ripple_current**2 * inductance
    impedance = 125_000 / (frequency * capacitance) + 40 / np.sqrt(capacitance)  # mΩ
    inductor_size = 0.03 * (inductance * (current + ripple_current / 2) ** 2) ** 0.75
    return {
        "loss_w": mean_square_current * on_resistance + switching_loss + winding_loss + core_loss,
        "ripple_mv": ripple_current * impedance * 1.5 ** traits[8],
        "size_cm3": inductor_size + 0.02 * capacitance * 1.5 ** traits[9],
    }


PROBLEM = ProductionProblem(
    name="buck_converter",
    description="Minimise the power loss of a buck converter, within limits on output ripple and size.",
    source="Erickson and Maksimović, Fundamentals of Power Electronics",
    compute_outcomes=compute_outcomes,
    bounds={
        "frequency_khz": {"low": 50, "high": 2000, "log": True},
        "inductance_uh": {"low": 1, "high": 47, "log": True},
        "capacitance_uf": {"values": [22, 47, 68, 100, 150, 220]},
        "gate_voltage_v": (4.5, 12),
        "mosfet": {"values": ["trench", "fast", "balanced"]},
    },
    objective="loss_w",
    direction="min",
    constraints=("ripple_mv <= 20", "size_cm3 <= 5"),
    relative_noise={"loss_w": 0.01, "ripple_mv": 0.02},
    budget=20,
    batch_size=4,
)
