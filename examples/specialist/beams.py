"""A family of problems: the cheapest cantilever for a given load and span."""

import numpy as np
from scipy.optimize import minimize_scalar

# Young's modulus and permitted stress in MPa, and the price of a litre
MATERIALS = {"steel": (210_000, 200, 12.0), "aluminium": (70_000, 140, 11.0), "oak": (11_000, 14, 3.0)}
FACTORS = {
    "width": {"low": 10, "high": 120, "log": True},
    "height": {"low": 20, "high": 300, "log": True},
    "material": {"values": list(MATERIALS)},
}
CONSTRAINTS = ["stress <= 1", "sag <= 1", "slenderness <= 5"]
DESCRIPTION = (
    "A solid rectangular cantilever, with its width and height in mm. Each instance has its own load and "
    "span. The value is the price. Stress and sag are shares of what is permitted, and slenderness is "
    "height over width."
)


def beam(load, span):
    """The function to minimise, for a load in N at the end of a span in mm."""

    def evaluate_beam(setting):
        width, height = setting["width"], setting["height"]
        modulus, strength, per_litre = MATERIALS[setting["material"]]
        return per_litre * width * height * span / 1e6, {
            "stress": 6 * load * span / (width * height**2) / strength,
            "sag": 4 * load * span**3 / (modulus * width * height**3) / (span / 250),
            "slenderness": height / width,
        }

    return evaluate_beam


def compute_min_price(evaluate_beam):
    """Each constraint ratio is proportional to 1 / width, so only the height needs a line search."""

    def compute_price_at_min_width(height, material):
        price_per_width, ratios = evaluate_beam(
            {"width": 1, "height": min(max(height, 20), 300), "material": material}
        )
        width = max(ratios["stress"], ratios["sag"], ratios["slenderness"] / 5, 10)
        return price_per_width * width + 1e6 * max(width - 120, 20 - height, height - 300, 0)

    searches = (
        minimize_scalar(compute_price_at_min_width, (20, 300), args=(name,), method="golden", tol=1e-14)
        for name in MATERIALS
    )
    return min(result.fun for result in searches)


def make(seed):
    rng = np.random.default_rng(seed)
    evaluate_beam = beam(load=rng.uniform(1000, 5000), span=rng.uniform(800, 1600))
    return {
        "fn": evaluate_beam,
        "bounds": FACTORS,
        "constraints": CONSTRAINTS,
        "optimum": compute_min_price(evaluate_beam),
        "worst": evaluate_beam({"width": 120, "height": 300, "material": "steel"})[0],
        "description": DESCRIPTION,
    }
