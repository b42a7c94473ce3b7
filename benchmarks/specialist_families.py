"""Six production problems, run sequentially without noise or a baseline. Each name is a `make(seed)`."""

from functools import partial
from typing import Any

import numpy as np

from bbo_env.objectives.production.env import make_declaration
from bbo_env.objectives.production.instance import ProductionInstance
from bbo_env.objectives.production.registry import PRODUCTION_PROBLEMS

FAMILIES = ["pressure_vessel", "heat_exchanger", "turning", "buck_converter", "training", "web_service"]


def make_instance(name: str, seed: int) -> dict[str, Any]:
    """Declare an instance whose `worst` is that of the feasible ones among 2,000 random settings."""
    instance, declaration = (
        ProductionInstance(PRODUCTION_PROBLEMS[name], seed),
        make_declaration(name, seed, False),
    )
    values, slacks = instance.evaluate_points(
        np.random.default_rng(0).random((2000, len(declaration["bounds"])))
    )
    worst = instance.goal.compute_loss(float(values[(slacks >= 0).all(axis=0)].max()))
    return {key: declaration[key] for key in ("fn", "bounds", "goals", "constraints")} | {"worst": worst}


globals().update({name: partial(make_instance, name) for name in FAMILIES})
