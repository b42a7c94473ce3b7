"""The batch benchmark with source tasks and model-written priors, both informative and misleading."""

import tempfile
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from baybe_baseline import run_baybe
from common import print_table
from plates import MULTI_TASK_COLLECTIONS, PoolCampaign, run_suggest_loop, sample_campaign
from scipy.stats import gmean, wilcoxon
from threadpoolctl import threadpool_limits
from tqdm import tqdm

PRIOR_DIRECTORY = Path(__file__).parent / "priors"
CONTROL_ARM = "nothing"
_NEGATED_PRIOR_SOURCE = "\n_original = prior\n\ndef prior(setting):\n    return -_original(setting)\n"


def _run_with_corrupted_sources(campaign: PoolCampaign, *, shuffle: bool) -> list[int]:
    """Run with each source task's outcomes permuted (`shuffle`), or else reflected within their range."""
    (goal,), rng = campaign.goals, np.random.default_rng(campaign.seed)
    corrupt = rng.permutation if shuffle else lambda values: values.max() + values.min() - values
    outcomes = campaign.source_rows.groupby("task")[goal].transform(corrupt)
    source_rows = campaign.source_rows.assign(**{goal: outcomes})
    return run_suggest_loop(replace(campaign, source_rows=source_rows), use_source_tasks=True)


def _run_with_prior(
    campaign: PoolCampaign, *, use_source_tasks: bool = False, negate: bool = False
) -> list[int]:
    """Run with the collection's model-written prior, or with its negation."""
    source = (PRIOR_DIRECTORY / f"{campaign.collection}.py").read_text(encoding="utf-8")
    if negate:
        source += _NEGATED_PRIOR_SOURCE
    with tempfile.TemporaryDirectory() as directory:
        prior_path = Path(directory, "prior.py")
        prior_path.write_text(source, encoding="utf-8")
        return run_suggest_loop(campaign, use_source_tasks=use_source_tasks, prior_path=prior_path)


ARMS = {
    CONTROL_ARM: run_suggest_loop,
    "earlier rows": partial(run_suggest_loop, use_source_tasks=True),
    "prior": _run_with_prior,
    "both": partial(_run_with_prior, use_source_tasks=True),
    "shuffled rows": partial(_run_with_corrupted_sources, shuffle=True),
    "reversed rows": partial(_run_with_corrupted_sources, shuffle=False),
    "reversed prior": partial(_run_with_prior, negate=True),
}


def _compute_ratios(runs: pd.DataFrame, column: str, reference_arm: str) -> pd.DataFrame:
    """Return each arm's mean of `column` divided by that of `reference_arm`, on the campaigns of both."""
    paired = runs.pivot(index=["collection", "campaign"], columns="arm", values=column)

    def compute_ratio(arm: str) -> pd.Series:
        means = paired[paired[arm].notna() & paired[reference_arm].notna()].groupby("collection").mean()
        return means[arm].clip(lower=0.01) / means[reference_arm].clip(lower=0.01)

    table = pd.DataFrame({arm: compute_ratio(arm) for arm in runs.arm.unique()}).T
    return table.assign(all=gmean(table, axis=1, nan_policy="omit"))


@click.command(help=__doc__)
@click.option("--campaigns", "campaign_count", default=30, help="Campaigns of each collection.")
@click.option("--seed", default=0)
@click.option("--baybe", "baybe_count", default=0, help="How many of them BayBE runs. It must be installed.")
@click.option("--baybe-transfer", "transfer_count", default=0, help="The same, with source tasks.")
@threadpool_limits.wrap(1)
def main(campaign_count: int, seed: int, baybe_count: int, transfer_count: int) -> None:
    arms = ARMS | {"BayBE": run_baybe, "BayBE, earlier rows": partial(run_baybe, use_source_tasks=True)}
    counts, records = {"BayBE": baybe_count, "BayBE, earlier rows": transfer_count}, []
    for index, collection in tqdm(list(product(range(campaign_count), MULTI_TASK_COLLECTIONS)), disable=None):
        campaign = sample_campaign(collection, index, seed)
        for arm, run_arm in arms.items():
            if index < counts.get(arm, campaign_count):
                regrets = campaign.compute_regrets(run_arm(campaign))
                records.append((collection, index, arm, regrets.mean(), regrets[-1]))
    runs = pd.DataFrame(records, columns=["collection", "campaign", "arm", "score", "last"])
    scores = runs.pivot(index=["collection", "campaign"], columns="arm", values="score")
    negative_transfer_collections = [
        collection
        for collection, differences in (scores["earlier rows"] - scores[CONTROL_ARM]).groupby("collection")
        if differences.any() and wilcoxon(differences, alternative="greater")[1] < 0.05
    ]
    tables = {
        "Campaigns": scores.groupby("collection").count().T,
        "Mean scores": scores.groupby("collection").mean().T,
        "Scores, relative to default's with nothing": _compute_ratios(runs, "score", CONTROL_ARM),
        "Regret after 20 evaluations, likewise": _compute_ratios(runs, "last", CONTROL_ARM),
    }
    tables |= {
        f"Scores, relative to {baseline}": _compute_ratios(runs, "score", baseline).loc[["earlier rows"]]
        for baseline in scores
        if "BayBE" in baseline
    }
    for title, table in tables.items():
        print_table(title, table, decimals=3)
    print(f"\nEarlier rows are significantly worse on: {', '.join(negative_transfer_collections) or 'none'}.")


if __name__ == "__main__":
    main()
