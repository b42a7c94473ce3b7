"""A simulated laboratory for docs/formulation.md. The formulas are invented.

`python varnish_lab.py BATCH.csv RUNS.csv` measures each recipe in BATCH.csv, and appends it to RUNS.csv.
"""

import csv
import math
import random
import sys
from pathlib import Path

COLUMNS = ["resin", "filler", "thickener", "water", "hardener", "stirring", "gloss", "viscosity"]


def measure_recipe(recipe: dict[str, str]) -> dict[str, float]:
    resin, filler, thickener = (float(recipe[name]) for name in ("resin", "filler", "thickener"))
    gloss = 86 - 0.06 * (resin - 52) ** 2 - 0.1 * (filler - 5) ** 2 - 3 * thickener
    gloss += {"amine": -7, "isocyanate": 0, "melamine": -3}[recipe["hardener"]]
    viscosity = 25 * math.exp(0.022 * resin + 0.03 * filler + 0.55 * thickener)
    rng = random.Random(",".join(recipe.values()))
    return {"gloss": round(rng.gauss(gloss, 1.5), 1), "viscosity": round(rng.gauss(1, 0.04) * viscosity)}


if __name__ == "__main__":
    batch_path, runs_path = map(Path, sys.argv[1:])
    with batch_path.open(newline="") as batch_file, runs_path.open("a", newline="") as runs_file:
        writer = csv.DictWriter(runs_file, COLUMNS)
        if not runs_file.tell():
            writer.writeheader()
        writer.writerows(recipe | measure_recipe(recipe) for recipe in csv.DictReader(batch_file))
