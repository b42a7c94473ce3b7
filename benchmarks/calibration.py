"""Calibration of prediction intervals and of probabilities of feasibility, on simulations with a known truth.

Run `python benchmarks/calibration.py`. docs/answers.md explains the figures.
"""

from collections.abc import Callable
from dataclasses import dataclass

import click
import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from bbo_env.goals import Goal, parse_constraints
from bbo_env.history import History
from bbo_env.policies.analysis.recommendation import Recommender
from bbo_env.space import Array, Space
from bbo_env.task import Task

RUN_COUNT = 2000  # simulated runs at each test point
POINT_COUNT = 30  # random test points, besides the recommendation
BLOCK_SIZE = 6

type OutcomeSampler = Callable[[Array], Array]


@dataclass(frozen=True)
class CalibrationCampaign:
    """Observed rows, and a function that draws the outcomes (n, 2) of new runs at points (n, dim)."""

    task: Task
    history: History
    sample_runs: OutcomeSampler


def make_campaign(
    x: Array, outcomes: Array, constraint: str, sample_runs: OutcomeSampler, **columns
) -> CalibrationCampaign:
    """Build a campaign on the unit cube that maximises `y`. `columns` are further fields of `History`."""
    space = Space([(0, 1)] * x.shape[1])
    task = Task(space, 50, parse_constraints(constraint), goals=(Goal("y", "max"),))
    return CalibrationCampaign(
        task, History(task.optimization_config, x, outcomes, np.zeros(len(x), bool), **columns), sample_runs
    )


def simulate_blocks(rng: np.random.Generator, column: str, effects: str) -> CalibrationCampaign:
    """Simulate 4 to 8 blocks of six rows, whose `effects` are `none`, `independent` or a `random walk`.

    `column` is the `History` column that identifies a block: `group` or `time`. Two thirds of the campaigns
    repeat a control in each block.
    """
    dim, block_count = rng.integers(2, 5), rng.integers(4, 9)
    optimum, slope = rng.uniform(0.4, 0.9, dim), rng.dirichlet(np.ones(dim))
    noise_sd = np.array([1.0, 0.03]) * rng.uniform(0.4, 1.5, 2)
    effect_sd = noise_sd * rng.uniform(1.5, 6, 2) * (effects != "none")
    offsets = effect_sd * rng.normal(size=(block_count, 2))
    offsets = offsets.cumsum(axis=0) if effects == "random walk" else offsets

    def sample_without_effects(x: Array) -> Array:
        true_values = np.column_stack([80 - 60 * np.square(x - optimum).mean(axis=1), 0.3 + x @ slope])
        return true_values + noise_sd * rng.normal(size=true_values.shape)

    def sample_runs(x: Array) -> Array:
        return (
            sample_without_effects(x)
            + offsets[-1] * (effects == "random walk")
            + effect_sd * rng.normal(size=(len(x), 2))
        )

    block = np.arange(block_count).repeat(BLOCK_SIZE)
    x = rng.random((len(block), dim))
    control = (np.arange(len(x)) % BLOCK_SIZE == 0) & (rng.random() < 2 / 3)
    x[control] = 0.35
    constraint = f"c <= {0.3 + optimum @ slope + rng.uniform(-0.1, 0.2):.3f}"
    columns = {column: block * (7.0 if column == "time" else 1), "control": control}
    return make_campaign(x, sample_without_effects(x) + offsets[block], constraint, sample_runs, **columns)


def simulate_threshold(rng: np.random.Generator, kind: str) -> CalibrationCampaign:
    """Simulate 10 to 24 rows, and a goal that increases towards settings that violate the constraint."""
    dim, row_count = rng.integers(1, 4), rng.integers(10, 25)
    slope, power = rng.dirichlet(np.ones(dim)), rng.choice([1, 2])
    noise_sd, gain, boundary = rng.uniform(0.01, 0.05), rng.uniform(3, 7), rng.uniform(0.45, 0.7)

    def sample_runs(x: Array) -> Array:
        load = (x @ slope) ** power + noise_sd * rng.normal(size=len(x))
        constrained = {
            "margin": 10 * (boundary**power - load),
            "maximum": 10 * load,
            "count": np.round(gain * load).clip(0),
            "zeros": 10 * (load - boundary**power).clip(0),
        }[kind]
        return np.column_stack([50 + 30 * x @ slope + rng.normal(size=len(x)), constrained])

    x = rng.random((row_count, dim)) * (1 if kind == "zeros" else 0.9 * boundary)
    outcomes = sample_runs(x)
    constraint = {"margin": "c >= 0", "zeros": "c <= 0"}.get(kind, f"c <= {float(outcomes[:, 1].max())!r}")
    return make_campaign(x, outcomes, constraint, sample_runs)


SIMULATIONS: dict[str, Callable[[np.random.Generator], CalibrationCampaign]] = {
    "offsets between strata": lambda rng: simulate_blocks(rng, "group", "independent"),
    "strata without offsets": lambda rng: simulate_blocks(rng, "group", "none"),
    "independent jumps between weeks": lambda rng: simulate_blocks(rng, "time", "independent"),
    "cumulative jumps between weeks": lambda rng: simulate_blocks(rng, "time", "random walk"),
    "weeks without jumps": lambda rng: simulate_blocks(rng, "time", "none"),
    "a margin, at least 0": lambda rng: simulate_threshold(rng, "margin"),
    "a measurement, at most the largest seen": lambda rng: simulate_threshold(rng, "maximum"),
    "a count, at most the largest seen": lambda rng: simulate_threshold(rng, "count"),
    "an excess that is often 0, at most 0": lambda rng: simulate_threshold(rng, "zeros"),
}


def measure_calibration(campaign: CalibrationCampaign, rng: np.random.Generator) -> list[float]:
    """Return the coverage of the goal's interval, and the errors of the probability of feasibility."""
    recommender, (constraint,) = Recommender(campaign.task, campaign.history), campaign.task.constraints
    points = np.vstack([recommender.recommend_best().point, campaign.task.space.sample(rng, POINT_COUNT)])
    runs = campaign.sample_runs(points.repeat(RUN_COUNT, axis=0)).reshape(len(points), RUN_COUNT, 2)
    predictions = recommender.predict(points)
    interval, goal_values = predictions[0]["predicted"]["y"], runs[0, :, 0]
    probabilities = np.array([prediction["chance"] for prediction in predictions])
    errors = probabilities - (constraint.compute_slack(runs[..., 1]) >= 0).mean(axis=1)
    coverage = np.mean((interval["low"] <= goal_values) & (goal_values <= interval["high"]))
    return [coverage, errors[0], abs(errors[0]), errors[1:].mean(), np.abs(errors[1:]).mean()]


@click.command(help=__doc__)
@click.option("--campaigns", "campaign_count", default=60, help="Campaigns of each simulation.")
@click.option("--first", "first_seed", default=2000, help="The first seed. Lower ones were for development.")
@click.option("--only", default="", help="Run the simulations whose names contain this text.")
def main(campaign_count: int, first_seed: int, only: str) -> None:
    rows = []
    with threadpool_limits(1):
        for index, (name, simulate) in enumerate(SIMULATIONS.items()):
            if only in name:
                generators = (np.random.default_rng([first_seed + i, index]) for i in range(campaign_count))
                metrics = [measure_calibration(simulate(rng), rng) for rng in generators]
                rows.append([name, *np.mean(metrics, axis=0)])
    headers = ["", "coverage", "error at best", "absolute", "error anywhere", "absolute"]
    click.echo(tabulate(rows, headers, floatfmt=".3f"))


if __name__ == "__main__":
    main()
