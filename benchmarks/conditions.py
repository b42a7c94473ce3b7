"""The regret of `default` under each common condition, as a multiple of its regret without it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click
import ioh
import numpy as np
import pandas as pd
from common import print_table
from scipy.stats import gmean

from bbo_env.objectives.bbob import to_ioh_instance
from bbo_env.objectives.quadratic import evaluate_quadratic, get_block_size, make_quadratic_parameters
from bbo_env.policies import Optimizer
from bbo_env.space import Array
from bbo_env.splits import instance_numbers

DIM, BUDGET = 8, 20
# Those on which `default` has under a quarter of random search's regret, except f5, where it has none.
FAMILIES = ["quadratic", *(f"bbob:{number}" for number in (1, 2, 6, 7, 8, 10, 11, 12, 13, 14))]
NAMES = [f"x{i}" for i in range(DIM)]
IRRELEVANT_FACTOR = {"kind": {"values": ["a", "b"]}}
CONDITIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "inactive constraint": {"constraints": ["load <= 100"]},
    "inactive rule": {"rules": ["x0 + x1 <= 50"]},
    "one failure": {"failure_count": 1},
    "categorical": {"extra_factors": IRRELEVANT_FACTOR},
    "8 steps": {"step_count": 8},
    "batches of 4": {"batch_size": 4},
    "batches and categorical": {"extra_factors": IRRELEVANT_FACTOR, "batch_size": 4},
}


def make_objective(family: str, instance: int) -> tuple[Callable[[Array], float], Array]:
    """Return the regret as a function of a point, and the minimiser."""
    if family == "quadratic":
        uniforms = np.random.default_rng(instance).random(get_block_size(DIM))
        centre, root = make_quadratic_parameters(uniforms, DIM)
        return partial(evaluate_quadratic, centre=centre, root=root), centre
    problem = ioh.problem.BBOB.create(int(family.partition(":")[2]), to_ioh_instance(instance), DIM)
    return lambda x: problem(x) - problem.optimum.y, problem.optimum.x


def measure_regret(family: str, instance: int, condition: dict[str, Any]) -> float:
    """Return the final regret of one episode under `condition`, a value of `CONDITIONS`."""
    objective, minimizer = make_objective(family, instance)
    rng = np.random.default_rng([instance, *family.encode()])
    bounds = dict.fromkeys(NAMES, (-5.0, 5.0)) | condition.get("extra_factors", {})
    if step_count := condition.get("step_count"):  # one of the steps is the minimiser's
        axis, step = rng.integers(DIM), 10 / step_count
        bounds[NAMES[axis]] = {
            "values": list((minimizer[axis] + 5) % step - 5 + step * np.arange(step_count))
        }
    failure_indices, regrets = rng.integers(BUDGET, size=condition.get("failure_count", 0)), []
    options = {key: condition[key] for key in ("constraints", "rules") if key in condition}
    with Optimizer(bounds, BUDGET + len(failure_indices), seed=instance + 1, **options) as optimizer:
        while not optimizer.done:
            for setting in [optimizer.ask() for _ in range(condition.get("batch_size", 1))]:
                x = np.array([setting[name] for name in NAMES])
                regrets.append(value := np.nan if len(regrets) in failure_indices else float(objective(x)))
                optimizer.tell(setting, (value, {"load": x.sum()}) if "constraints" in options else value)
    return float(np.nanmin(regrets))


@click.command(help=__doc__)
@click.option("--seed", default=0, help="0 gives the development instances.")
@click.option("--instances", "instance_count", default=20, help="Instances of each family.")
def main(seed: int, instance_count: int) -> None:
    instances, means = instance_numbers("bench", seed, instance_count), pd.DataFrame()
    for name, condition in CONDITIONS.items():
        for family in FAMILIES:
            means.loc[family, name] = np.mean([measure_regret(family, i, condition) for i in instances])
    ratios = means.div(means.pop("none"), axis=0)
    ratios.loc["all"], ratios.loc["without the sphere"] = gmean(ratios), gmean(ratios.drop("bbob:1"))
    print_table("Mean regret, relative to no condition", ratios)


if __name__ == "__main__":
    main()
