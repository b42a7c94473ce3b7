"""HEBO as an `exec:` optimiser. It needs numpy below 1.25, and so a venv of its own.

python3.11 -m venv hebo && hebo/bin/pip install -r examples/external/hebo.txt
bbo bench -p "exec:hebo/bin/python examples/external/run_hebo.py" -p random -f quadratic --out runs/hebo
"""

import random

import numpy as np
import pandas as pd
import torch
from hebo.design_space.design_space import DesignSpace
from hebo.optimizers.hebo import HEBO
from serve import serve

INITIAL_DESIGN_SIZE = 5  # the default, D + 1, would take half of a budget of 20


class Hebo:
    """HEBO's ask-and-tell interface on the unit cube."""

    def __init__(self, dim: int, seed: int) -> None:
        for seed_globally in (random.seed, np.random.seed, torch.manual_seed):
            seed_globally(seed)
        self.names = [f"x{axis}" for axis in range(dim)]
        space = DesignSpace().parse([{"name": name, "type": "num", "lb": 0, "ub": 1} for name in self.names])
        self.hebo = HEBO(space, rand_sample=INITIAL_DESIGN_SIZE, scramble_seed=seed)

    def tell(self, point: list[float], value: float | None) -> None:
        self.hebo.observe(pd.DataFrame([point], columns=self.names), np.array([[value]], dtype=float))

    def ask(self) -> list[float]:
        return [float(value) for value in self.hebo.suggest()[self.names].iloc[0]]


if __name__ == "__main__":
    serve(Hebo)
