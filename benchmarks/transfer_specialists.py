"""Specialists that `bbo run` builds without a model, relative to `default` on the sealed test instances."""

import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd
import specialist_families
import tomli_w
from common import BBO_EXECUTABLE, print_table
from scipy.stats import gmean

from bbo_env.objectives.production.env import compute_optimum
from bbo_env.objectives.production.registry import PRODUCTION_PROBLEMS
from bbo_env.problems import make_problem
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.store.records import Episode

GATE_FAILED_EXIT_CODE = 4
ARMS = ("champion", "default")


def compute_mean_best(episodes: list[Episode], evaluation_count: int) -> float:
    """Return the mean over `episodes` of the best feasible value among the first `evaluation_count`."""
    values = [np.where(np.min(e.slacks, axis=1) >= 0, e.ys, np.nan)[:evaluation_count] for e in episodes]
    return pd.DataFrame(values).min(axis=1).fillna(pd.Series([e.worst for e in episodes])).mean()


def evaluate_specialist(family: str, instance_count: int, seed: int, directory: Path) -> dict[str, float]:
    """Run a study in `directory`, and return the champion's ratios to `default`: 1 if it fails the gate."""
    spec = f"{specialist_families.__file__}:{family}"
    study = {"seed": seed, "practice": {"goal": "specialist", "problems": spec}}
    study["evaluate"] = {"instances": instance_count, "policies": list(ARMS)}
    (study_path := directory / "study.toml").write_text(tomli_w.dumps(study))
    command = [BBO_EXECUTABLE, "run", study_path, "--out", directory / family]
    process = subprocess.run(command, stdout=subprocess.DEVNULL)
    if process.returncode == GATE_FAILED_EXIT_CODE:
        return {"failed the gate": 1, "regret at 12": 1, "regret at 20": 1, "violations": 1}
    process.check_returncode()
    run_store, env = RunFolder(directory / family), make_problem(spec)
    champion, default = ([episode for episode in run_store.episodes if episode.arm == arm] for arm in ARMS)
    sign = -1 if PRODUCTION_PROBLEMS[family].direction == "max" else 1
    optimum = sign * np.mean([compute_optimum(family, episode.instance) for episode in default])
    regrets = {n: [compute_mean_best(arm, n) - optimum for arm in (champion, default)] for n in (12, 20)}
    violation_rates = [np.mean([np.min(e.slacks, axis=1) < 0 for e in arm]) for arm in (champion, default)]
    practice_points = np.unique(
        [x for task in run_store.read_seal().experience.tasks for x in task.xs], axis=0
    )
    fixed_values = [
        [
            y if min(slack) >= 0 else e.worst
            for _, y, slack in map(env.draw(e.instance).evaluate, practice_points)
        ]
        for e in default
    ]
    return {f"regret at {n}": np.divide(*pair) for n, pair in regrets.items()} | {
        "violations": np.divide(*violation_rates),
        "best fixed setting": (np.mean(fixed_values, axis=0).min() - optimum) / regrets[12][1],
    }


@click.command(help=__doc__)
@click.option("--instances", "instance_count", default=30, help="Test instances of each family.")
@click.option("--seed", default=0)
def main(instance_count: int, seed: int) -> None:
    families = specialist_families.FAMILIES
    with tempfile.TemporaryDirectory() as directory:
        rows = [evaluate_specialist(family, instance_count, seed, Path(directory)) for family in families]
    table = pd.DataFrame(rows, index=families)
    table.loc["geometric mean"] = table.filter(regex="regret|violations").apply(gmean)
    print_table("Relative to default", table, decimals=3)


if __name__ == "__main__":
    main()
