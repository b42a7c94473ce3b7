"""The share of the hypervolume that `default` misses on real tables with two goals. See docs/goals.md."""

import time
from itertools import product

import click
import numpy as np
import pandas as pd
import plates
from baybe_baseline import run_baybe
from common import print_table
from moocore import hypervolume
from scipy.stats import gmean
from threadpoolctl import threadpool_limits


@click.command(help=__doc__)
@click.option("--seed", default=0, help="0 gives the development campaigns.")
@click.option("--campaigns", "campaign_count", default=30, help="Campaigns of each table.")
@click.option("--baybe", "has_baybe", is_flag=True, help="Also run BayBE, which must be installed.")
@threadpool_limits.wrap(1)
def main(seed: int, campaign_count: int, has_baybe: bool) -> None:
    arms = {"default": plates.run_suggest_loop, "random": plates.run_random_search}
    records = []
    for arm, run_arm in (arms | ({"BayBE": run_baybe} if has_baybe else {})).items():
        run_arm(plates.sample_campaign("mo_noc", 0, goal_count=2))  # keeps imports out of the timings
        for index, collection in product(range(campaign_count), plates.TWO_GOAL_COLLECTIONS):
            campaign = plates.sample_campaign(collection, index, seed, goal_count=2)
            start = time.process_time()
            indices = run_arm(campaign)
            seconds, losses = time.process_time() - start, campaign.losses
            ends = plates.BATCH_SIZE * np.arange(1, plates.BATCH_COUNT + 1)
            volume = np.mean([hypervolume(losses[indices[:end]], ref=losses.max(axis=0)) for end in ends])
            records.append(
                (collection, arm, 1 - volume / hypervolume(losses, ref=losses.max(axis=0)), seconds)
            )
    runs = pd.DataFrame(records, columns=["table", "arm", "missed", "seconds"])
    table = runs.pivot_table("missed", "table", "arm", sort=False)
    table.loc["geometric mean"] = table.apply(gmean)
    table.loc["CPU seconds"] = runs.groupby("arm").seconds.mean()
    print_table("Missed share of the hypervolume, as a mean over the batches", table)


if __name__ == "__main__":
    main()
