"""Regret of the recommendations, and coverage of their intervals.

Run `python benchmarks/answers.py`. It takes about five minutes. The real tables are read from ../shared.
"""

import click
import pandas as pd
from answers_campaigns import TABLE_SPEC_PATHS, SimulatedCampaign
from answers_measures import compute_simulation_metrics, compute_table_coverage, is_noise_predictable
from common import print_table

ROW_COUNTS = (10, 20, 50)
METHOD_LABELS = {"plain": "plain GP", "run": "best that was run", "best": "recommended"}


def benchmark_simulations(first_seed: int, campaign_count: int) -> None:
    """Print the metrics of each simulated campaign's first 10 and 20 rows, and of 50 for every fifth."""
    records = []
    for campaign in map(SimulatedCampaign, range(first_seed, first_seed + campaign_count)):
        history = campaign.generate_history(50 if campaign.seed % 5 == 0 else 20)
        design = "default" if campaign.uses_default_policy else "random"
        for row_count in (count for count in ROW_COUNTS if count <= len(history)):
            metrics = compute_simulation_metrics(campaign, history[:row_count])
            metrics["noise: no conclusion"] = not is_noise_predictable(campaign, history[:row_count])
            records.append({"rows": row_count, "design": design, **metrics})
    results = pd.DataFrame(records)
    groups = pd.concat([results, results.assign(design="both")]).groupby(["rows", "design"])
    means = groups.mean()
    for metric in ("regret", "optimism"):
        ratios = {
            label: means[f"{metric} {method}"] / means[f"{metric} observed"]
            for method, label in METHOD_LABELS.items()
        }
        table = pd.DataFrame(ratios).assign(n=groups.size())
        print_table(f"Mean {metric}, relative to the best observed row's", table)
    print_table("Fractions of measurements, or of campaigns", means.filter(regex="^(?!regret|optimism)"))


def benchmark_real_tables(first_seed: int, draw_count: int) -> None:
    """Print the held-out coverage of each real table, over `draw_count` training sets of each size."""
    records = [
        {"table": name, "outcome": outcome, "rows": row_count, "coverage": coverage}
        for name in TABLE_SPEC_PATHS
        for row_count in ROW_COUNTS
        for seed in range(first_seed, first_seed + (draw_count if row_count < 50 else (draw_count + 1) // 2))
        for outcome, coverage in compute_table_coverage(name, row_count, seed).items()
    ]
    coverages = pd.DataFrame(records).pivot_table("coverage", ["table", "outcome"], "rows")
    coverages.loc[("mean", ""), :] = coverages.mean()
    print_table("Fraction of held-out rows that the 90% intervals cover", coverages)


@click.command(help=__doc__)
@click.option("--first", "first_seed", default=1000, help="The first seed. Lower ones were for development.")
@click.option("--campaigns", "campaign_count", default=210, help="The number of simulated campaigns.")
@click.option("--draws", "draw_count", default=12, help="Training sets of each table; half at 50 rows.")
@click.option("--only", type=click.Choice(["simulated", "real"]))
def main(first_seed: int, campaign_count: int, draw_count: int, only: str | None) -> None:
    if only in (None, "simulated"):
        benchmark_simulations(first_seed, campaign_count)
    if only in (None, "real"):
        benchmark_real_tables(first_seed, draw_count)


if __name__ == "__main__":
    main()
