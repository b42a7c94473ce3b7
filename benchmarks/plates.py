"""A batch benchmark: five batches of four, selected from the rows of one task in a real collection.

An optimiser takes a `PoolCampaign` and returns the indices of the pool rows that it evaluated, in order.
The collections are read from ../shared/campaigns, where each SOURCE.txt gives its credit.
"""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from bbo_env.protocols.campaign.suggest import suggest_next
from bbo_env.space import Array

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "campaigns"
BATCH_COUNT = 5
BATCH_SIZE = 4
MAX_POOL_SIZE = 600
ROWS_PER_SOURCE_TASK = 40
_XGBOOST_FACTORS = (
    "log2_min_child_weight subsample colsample_bytree log2_gamma log2_lambda eta max_depth_index log2_alpha"
)
# Each collection's factors, and the direction of each outcome.
COLLECTIONS = {
    "buchwald_hartwig": (["Additive", "Base", "Ligand"], {"yield": "max"}),
    "suzuki_perera": (["Ligand", "Base", "Solvent"], {"yield": "max"}),
    "xgboost": ([f"hp_{name}" for name in _XGBOOST_FACTORS.split()], {"metric_error": "min"}),
    "reizman_suzuki": (
        ["catalyst", "t_res", "temperature", "catalyst_loading"],
        {"yld": "max", "ton": "max"},
    ),
    "photo_blends": (["mat_1", "mat_2", "mat_3", "mat_4"], {"degradation": "min"}),
    "storm_wordcount": (["Max_spout", "Spliters", "Counters"], {"Throughput+": "max", "Latency-": "min"}),
    "mo_suzuki_selectivity": (
        ["ligand", "base", "solvent", "ligand_equivalent"],
        {"objective_conversion": "max", "objective_selectivity": "max"},
    ),
    "mo_noc": (["Width", "Complexity", "Fifo", "Multiplier"], {"Energy-": "min", "Inv_runtime-": "min"}),
}
MULTI_TASK_COLLECTIONS = [name for name in COLLECTIONS if not name.startswith("mo_")]
TWO_GOAL_COLLECTIONS = [name for name, (_, goals) in COLLECTIONS.items() if len(goals) == 2]


@dataclass(frozen=True)
class PoolCampaign:
    """A target task's candidate rows (`pool`), and the rows of the source tasks (`source_rows`).

    Both tables have the columns `task`, the factors and the goals.
    """

    collection: str
    seed: int
    factors: list[str]
    goals: dict[str, str]
    pool: pd.DataFrame
    source_rows: pd.DataFrame

    @property
    def task(self) -> str:
        return self.pool.task.iloc[0]

    @property
    def losses(self) -> Array:
        """The pool's outcomes, of shape (rows, goals), signed for minimisation."""
        return self.pool[list(self.goals)].to_numpy() * [
            -1 if direction == "max" else 1 for direction in self.goals.values()
        ]

    def compute_regrets(self, selected_indices: list[int]) -> Array:
        """Return the first goal's regret after each batch, divided by the median row's and clipped at 1."""
        row_regrets = self.losses[:, 0] - self.losses[:, 0].min()
        batch_regrets = np.minimum.accumulate(row_regrets[selected_indices])[BATCH_SIZE - 1 :: BATCH_SIZE]
        return np.minimum(batch_regrets / np.median(row_regrets), 1)


@cache
def _load_collection(collection: str) -> pd.DataFrame:
    factors, goals = COLLECTIONS[collection]
    rows = pd.read_csv(DATA_DIRECTORY / collection / "data.csv")
    rows["task"] = rows.get("task", collection)
    return rows.groupby(["task", *factors], as_index=False)[list(goals)].mean()  # replicates are averaged


def sample_campaign(collection: str, index: int, seed: int = 0, goal_count: int = 1) -> PoolCampaign:
    """Sample campaign `index`, with the first `goal_count` outcomes. The target task cycles with `index`."""
    factors, directions = COLLECTIONS[collection]
    directions = dict(list(directions.items())[:goal_count])
    rows = _load_collection(collection)[["task", *factors, *directions]]
    rng = np.random.default_rng([seed, index])
    tasks = rows.task.unique()
    rows = rows.sample(frac=1, random_state=rng)
    is_target = rows.task == tasks[index % len(tasks)]
    source_rows = (
        rows[~is_target].groupby("task").head(ROWS_PER_SOURCE_TASK).sort_values("task", kind="stable")
    )
    pool = rows[is_target].head(MAX_POOL_SIZE).reset_index(drop=True)
    return PoolCampaign(
        collection, 1000 * seed + index, factors, directions, pool, source_rows.reset_index(drop=True)
    )


def run_random_search(campaign: PoolCampaign) -> list[int]:
    """Return the indices of random pool rows, drawn without replacement."""
    order = np.random.default_rng(campaign.seed).permutation(len(campaign.pool))
    return order[: BATCH_COUNT * BATCH_SIZE].tolist()


def write_spec(
    campaign: PoolCampaign, directory: Path, *, use_source_tasks: bool = False, prior_path: Path | None = None
) -> Path:
    """Write a spec whose table is `runs.csv` and whose candidates are the pool, and return its path."""
    pool = campaign.pool[campaign.factors]
    factors: dict[str, Any] = {name: {} for name in campaign.factors}
    spec: dict[str, Any] = {"table": "runs.csv", "candidates": "pool.csv", "budget": BATCH_COUNT * BATCH_SIZE}
    for key, key_direction in (("maximize", "max"), ("minimize", "min")):
        if names := [name for name, direction in campaign.goals.items() if direction == key_direction]:
            spec[key] = names[0] if len(names) == 1 else names
    if use_source_tasks:
        factors["task"] = {"values": [campaign.task]}
    if prior_path:
        spec["prior"] = str(prior_path.resolve())
    pool.to_csv(directory / "pool.csv", index=False)
    (directory / "spec.toml").write_text(tomli_w.dumps(spec | {"factors": factors}))
    return directory / "spec.toml"


def run_suggest_loop(
    campaign: PoolCampaign, *, use_source_tasks: bool = False, prior_path: Path | None = None
) -> list[int]:
    """Run the campaign through `bbo suggest`, and return the indices of the evaluated pool rows.

    With `use_source_tasks`, the table starts with `campaign.source_rows`.
    """
    selected_indices: list[int] = []
    source_rows = campaign.source_rows.head(None if use_source_tasks else 0)
    with tempfile.TemporaryDirectory() as directory:
        spec_path = write_spec(
            campaign, Path(directory), use_source_tasks=use_source_tasks, prior_path=prior_path
        )
        for _ in range(BATCH_COUNT):
            table = pd.concat([source_rows, campaign.pool.iloc[selected_indices]])
            table.to_csv(spec_path.with_name("runs.csv"), index=False)
            for setting in suggest_next(spec_path, BATCH_SIZE, "default", campaign.seed).settings:
                matches = campaign.pool[campaign.factors] == pd.Series(setting)[campaign.factors]
                selected_indices.append(int(np.flatnonzero(matches.all(axis=1)).item()))
    return selected_indices
