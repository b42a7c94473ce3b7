"""Each arm's aggregate result on each problem, in the objective's original sign.

The field names of the dataclasses are JSON keys and CSV columns.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bbo_env.problems import split_dimension
from bbo_env.protocols.design.plan import Plan, Role
from bbo_env.protocols.report.analysis.cells import SCORECARD_STEPS, CellStatistics
from bbo_env.protocols.report.analysis.signatures import TrajectorySignatures
from bbo_env.protocols.statistics import MeanEstimate, estimate_mean
from bbo_env.space import Array

EXACT_SOLVE_THRESHOLD = 1e-3  # the regret at or below which an instance counts as solved
_ROUNDING_TOLERANCE = 1e-14  # relative

_RECOGNIZABLE_REASON = "a model may recognise this function, so it says nothing about transfer"
_CENTERED_OPTIMUM_REASON = "the centre of the box nearly solves this function"
EXCLUSION_REASONS = {
    **dict.fromkeys(["rastrigin", "bbo/Rastrigin-v0"], _RECOGNIZABLE_REASON),
    **dict.fromkeys(["bbob:9", "bbob:19", "bbob:20"], _CENTERED_OPTIMUM_REASON),
}


@dataclass(frozen=True)
class Scorecard:
    """Additional metrics for a table problem, averaged over resamples.

    Attributes:
        regret_at: Regret, keyed by the number of evaluations.
        lift: Relative improvement of the best feasible proposal over the baseline setting.
        violation_share: Fraction of evaluations that violated a constraint.
        feasible_auc: One minus the mean of the regret curve.
    """

    regret_at: dict[str, float | None]
    lift: float | None
    violation_share: float | None
    feasible_auc: float | None


@dataclass(frozen=True)
class ArmResult:
    """The result of one arm on one problem. An episode that ended in an error keeps its best value so far.

    Attributes:
        mean: Mean of the metric. None if an episode is unscored, to avoid survivorship bias.
        margin: Half-width of the 95% confidence interval of `mean`.
        partial_mean: Mean over the scored episodes, if some are unscored.
        best: Mean best value, in the objective's units.
        unscored: Number of episodes without a best value.
        random_share: Fraction of evaluations that were random fallback points.
        violation_share: Fraction of evaluations that violated a constraint.
        exact_solves: Number of episodes with a regret of at most `EXACT_SOLVE_THRESHOLD`.
        selected_regret: Mean true regret of the point that looked best. None without noise, or if an episode
            selected no feasible point.
        scalarized: Whether the policy saw a scalarisation of several goals.
    """

    arm: str
    role: Role
    episodes: int
    mean: float | None
    margin: float | None
    partial_mean: float | None
    best: float | None
    errors: int
    unscored: int
    early_stops: int
    failed_evaluations: int
    unusable_answers: int
    random_share: float | None
    violation_share: float | None
    exact_solves: int | None
    signatures: dict[str, MeanEstimate]
    scorecard: Scorecard | None
    selected_regret: float | None = None
    scalarized: bool = False


@dataclass(frozen=True)
class ComparisonMetric:
    """The metric by which arms are compared on a problem: regret, or best value if an optimum is unknown."""

    name: Literal["regret", "best value"]
    higher_is_better: bool
    resampled: bool

    @property
    def sign(self) -> int:
        """The multiplier that converts between the metric and a minimised value."""
        return -1 if self.higher_is_better else 1

    @property
    def sampling_unit(self) -> str:
        """The noun for one replication of the problem."""
        return "resample" if self.resampled else "instance"

    def get_final_values(self, cell: CellStatistics) -> Array:
        """Return the metric at the end of each episode, or NaN for an unscored one."""
        return cell["regret"] if self.name == "regret" else self.sign * cell["best"]

    def get_paired_values(self, first: CellStatistics, second: CellStatistics) -> tuple[Array, Array]:
        """Return both cells' final values on their common instances, with rounding differences removed."""
        _, first_rows, second_rows = np.intersect1d(first.instances, second.instances, return_indices=True)
        first_values = self.get_final_values(first)[first_rows]
        second_values = self.get_final_values(second)[second_rows]
        is_tied = np.isclose(first_values, second_values, rtol=_ROUNDING_TOLERANCE, atol=0)
        return first_values, np.where(is_tied, first_values, second_values)

    def count_wins_losses_ties(self, first: CellStatistics, second: CellStatistics) -> tuple[int, int, int]:
        """Count the wins, losses and ties of `first`. A scored episode wins against an unscored one."""
        first_scores, second_scores = (
            np.nan_to_num(self.sign * values, nan=np.inf) for values in self.get_paired_values(first, second)
        )
        return (
            int((first_scores < second_scores).sum()),
            int((first_scores > second_scores).sum()),
            int((first_scores == second_scores).sum()),
        )

    def compute_curves(self, cell: CellStatistics) -> Array:
        """Return the metric at each of `cell.steps`, shape (episodes, len(cell.steps))."""
        if self.name == "regret":
            return (cell.curves - cell["optimum"][:, None]) / cell["scale"][:, None]
        return self.sign * cell.curves


@dataclass(frozen=True)
class ProblemResult:
    """The results of all arms on one problem.

    Attributes:
        apart: The reason why the problem is excluded from the verdict, or None.
        deployed: The objective value of the baseline setting, or None.
        arms: The arms' results, sorted best first.
    """

    problem: str
    measure: ComparisonMetric
    apart: str | None
    deployed: float | None
    arms: list[ArmResult]


def compute_problem_result(problem: str, cells: dict[str, CellStatistics], plan: Plan) -> ProblemResult:
    """Choose the metric for `problem` and rank its arms. `cells` is keyed by arm name."""
    has_unknown_optimum = any(np.isnan(cell["optimum"]).any() for cell in cells.values())
    metric = ComparisonMetric(
        name="best value" if has_unknown_optimum else "regret",
        higher_is_better=has_unknown_optimum and any(cell.maximize for cell in cells.values()),
        resampled=any(cell.is_resampled for cell in cells.values()),
    )
    results = [
        _compute_arm_result(arm.name, arm.role, cells[arm.name], metric)
        for arm in plan.arms
        if arm.name in cells
    ]

    def compute_sort_key(result: ArmResult) -> tuple[float, ...]:
        """Arms without a mean are ordered by their total number of paired losses."""
        score = metric.sign * (result.mean or 0)
        if result.mean is None:
            score = sum(metric.count_wins_losses_ties(cells[result.arm], cell)[1] for cell in cells.values())
        return not result.episodes, result.unscored, result.mean is None, score, result.violation_share or 0

    baseline_value = None
    if results:
        baseline_value = estimate_mean(_restore_sign(cells[results[0].arm], "baseline")).value
    return ProblemResult(
        problem=problem,
        measure=metric,
        apart=EXCLUSION_REASONS.get(split_dimension(problem)[0]),
        deployed=baseline_value,
        arms=sorted(results, key=compute_sort_key),
    )


def _restore_sign(cell: CellStatistics, column: str) -> Array:
    return 0.0 - cell[column] if cell.maximize else cell[column]


def _compute_arm_result(name: str, role: Role, cell: CellStatistics, metric: ComparisonMetric) -> ArmResult:
    counts = cell.counts
    final_values = metric.get_final_values(cell)
    is_independent = not metric.resampled
    is_regret = metric.name == "regret"
    is_complete = not counts["unscored"]
    estimate = estimate_mean(final_values, independent=is_independent) if is_complete else MeanEstimate(None)
    violation_rate = _compute_rate(counts["violations"], cell) if cell.is_constrained else None
    selected_regrets = cell["selected_regret"]
    solved_count = int((final_values <= EXACT_SOLVE_THRESHOLD).sum())
    return ArmResult(
        arm=name,
        role=role,
        episodes=len(cell.instances),
        mean=estimate.value,
        margin=estimate.margin,
        partial_mean=None if is_complete else estimate_mean(final_values).value,
        best=estimate_mean(_restore_sign(cell, "best")).value if is_complete else None,
        errors=counts["errors"],
        unscored=counts["unscored"],
        early_stops=counts["early_stops"],
        failed_evaluations=counts["failed_evaluations"],
        unusable_answers=counts["unusable_answers"],
        random_share=_compute_rate(counts["random_steps"], cell),
        violation_share=violation_rate,
        exact_solves=solved_count if is_regret and is_independent else None,
        signatures={
            field: estimate_mean(cell[field], independent=is_independent)
            for field in TrajectorySignatures._fields
        },
        scorecard=_compute_scorecard(cell, metric, violation_rate)
        if is_regret and metric.resampled
        else None,
        selected_regret=None if np.isnan(selected_regrets).any() else estimate_mean(selected_regrets).value,
        scalarized=cell.is_scalarized,
    )


def _compute_scorecard(
    cell: CellStatistics, metric: ComparisonMetric, violation_rate: float | None
) -> Scorecard:
    regrets = dict(zip(cell.steps.tolist(), metric.compute_curves(cell).T, strict=True))
    steps = sorted({*(step for step in SCORECARD_STEPS if step in regrets), max(regrets)})
    baseline = cell["baseline"]
    lift = None
    if baseline.all():
        lift = estimate_mean((baseline - cell["best_proposed"]) / np.abs(baseline)).value
    return Scorecard(
        regret_at={str(step): estimate_mean(regrets[step]).value for step in steps},
        lift=lift,
        violation_share=violation_rate,
        feasible_auc=estimate_mean(1 - (cell["mean_best"] - cell["optimum"]) / cell["scale"]).value,
    )


def _compute_rate(count: int, cell: CellStatistics) -> float | None:
    """Return `count` as a fraction of the cell's evaluations, or None if it has none."""
    return count / cell.counts["evaluations"] if cell.counts["evaluations"] else None
