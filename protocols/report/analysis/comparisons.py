"""Paired comparisons of arms: those that the plan declares, and each best arm against its runner-up."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bbo_env.protocols.design.plan import Plan
from bbo_env.protocols.design.study import ArmComparison
from bbo_env.protocols.report.analysis.cells import CellsByProblem
from bbo_env.protocols.report.analysis.results import ProblemResult
from bbo_env.protocols.statistics import (
    MIN_RESAMPLES,
    RESAMPLES,
    SIGNIFICANCE_LEVEL,
    ConfidenceInterval,
    SignedRankResult,
    bootstrap_interval,
    compute_min_pair_count,
    estimate_mean,
    holm,
    wilcoxon,
)

_MAX_FULLY_RESAMPLED_PROBLEMS = 5  # a benchmark with more problems takes `MIN_RESAMPLES` for each interval

Finding = Literal["better", "worse", "inconclusive", "none detected", "not tested"]
UntestedReason = Literal[
    "no pairs", "resamples", "missing results", "one pair", "all pairs tied", "shared context"
]


@dataclass(frozen=True)
class PairedComparison:
    """A comparison of `arm` with `against` on one problem. The field names are JSON keys and CSV columns.

    Attributes:
        family: Name of the family of tests within which the Holm correction is applied.
        pairs: Number of instances that both arms have run.
        unscored: Number of pairs with an unscored episode, which loses against a scored one.
        side: 1 if `arm` is better, -1 if it is worse, and 0 for a tie.
        difference: Mean of `arm` minus `against`, or None if any pair is unscored.
        untested: The reason why no test applies, or None.
        holm: Holm-adjusted p-value.
        pairs_needed: Minimum number of pairs with which a test of this family can be significant.
    """

    arm: str
    against: str
    name: str
    family: str
    problem: str
    pairs: int
    unscored: int
    wins: int
    losses: int
    ties: int
    side: int
    difference: float | None
    interval: ConfidenceInterval | None
    wilcoxon: SignedRankResult | None
    untested: UntestedReason | None
    holm: float | None = None
    finding: Finding = "not tested"
    pairs_needed: int | None = None

    @property
    def pair_key(self) -> tuple[str, frozenset[str]]:
        """The problem and the unordered pair of arms."""
        return self.problem, frozenset([self.arm, self.against])

    @property
    def is_significant(self) -> bool:
        """Whether both the confidence interval and the adjusted test detect a difference."""
        return self.finding in ("better", "worse")

    @property
    def is_unresolved(self) -> bool:
        """Whether the difference is too small, relative to its variance, to report either arm as better.

        Without a test, `interval` must exclude 0. Without an interval, the better arm needs at least two
        wins per loss.
        """
        if not self.side or self.difference is None:
            return not self.side
        if self.finding != "not tested":
            return not self.is_significant
        wins, losses = (self.wins, self.losses) if self.side > 0 else (self.losses, self.wins)
        return not self.interval.excludes_zero if self.interval else wins < 2 * losses


def compare_declared_pairs(
    plan: Plan, problems: list[ProblemResult], cells: CellsByProblem
) -> list[PairedComparison]:
    """Test `plan.comparisons`. Only a study declares Holm families; a benchmark is a single family."""
    problems_by_name = {problem.problem: problem for problem in problems}
    comparisons = [
        _compare_arms(plan, pair, problems_by_name[problem], cells)
        for pair in plan.comparisons
        for problem in pair.problems or plan.problems
        if {pair.arm, pair.against} <= cells.get(problem, {}).keys()
    ]
    if plan.split == "bench":
        comparisons = [replace(comparison, family="") for comparison in comparisons]
    return _apply_holm_correction(comparisons)


def compare_with_runners_up(
    plan: Plan, problems: list[ProblemResult], cells: CellsByProblem, declared: list[PairedComparison]
) -> dict[str, PairedComparison]:
    """Compare each problem's best arm with its runner-up.

    In a study these tests form their own Holm family; in a benchmark the family also includes the `declared`
    tests. A pair that is in `declared` keeps its finding, so that a report never gives two for one pair.

    Returns:
        The comparisons by problem name. Problems without a scored arm and a runner-up are omitted.
    """
    declared_by_key = {
        _get_ordered_key(comparison): comparison for comparison in [*map(_swap_arms, declared), *declared]
    }
    comparisons = []
    for problem in problems:
        best, runner_up = [*problem.arms, None, None][:2]
        if best and runner_up and runner_up.episodes and best.unscored < best.episodes:
            comparison = declared_by_key.get((problem.problem, best.arm, runner_up.arm))
            if comparison is None:
                pair = ArmComparison(arm=best.arm, against=runner_up.arm)
                comparison = _compare_arms(plan, pair, problem, cells)
            comparisons.append(replace(comparison, family=""))
    pair_keys = {comparison.pair_key for comparison in comparisons}
    other_tests = [other for other in declared if plan.split == "bench" and other.pair_key not in pair_keys]
    return {
        comparison.problem: declared_by_key.get(_get_ordered_key(comparison), comparison)
        for comparison in _apply_holm_correction(comparisons + other_tests)[: len(comparisons)]
    }


def _get_ordered_key(comparison: PairedComparison) -> tuple[str, str, str]:
    return comparison.problem, comparison.arm, comparison.against


def _swap_arms(comparison: PairedComparison) -> PairedComparison:
    opposite_findings: dict[Finding, Finding] = {"better": "worse", "worse": "better"}
    interval = comparison.interval
    return replace(
        comparison,
        arm=comparison.against,
        against=comparison.arm,
        wins=comparison.losses,
        losses=comparison.wins,
        side=-comparison.side,
        difference=comparison.difference and -comparison.difference,
        interval=interval and ConfidenceInterval(-interval.high, -interval.low, interval.method),
        finding=opposite_findings.get(comparison.finding, comparison.finding),
    )


def _compare_arms(
    plan: Plan, pair: ArmComparison, problem: ProblemResult, cells: CellsByProblem
) -> PairedComparison:
    """Compute the paired statistics of `pair` on `problem`, before any multiple-testing correction."""
    metric = problem.measure
    arm_names = (pair.arm, pair.against)
    pair_cells = [cells[problem.problem][name] for name in arm_names]
    differences = np.subtract(*metric.get_paired_values(*pair_cells))
    unscored_count = int(np.isnan(differences).sum())
    model_arms = {arm.name for arm in plan.arms if arm.model or arm.role not in ("classical", "champion")}
    untested_conditions: dict[UntestedReason, bool] = {
        "no pairs": not len(differences),
        "resamples": metric.resampled,
        "missing results": unscored_count > 0,
        "one pair": len(differences) == 1,
        "all pairs tied": not differences.any(),
        "shared context": plan.shared_context and not model_arms.isdisjoint(arm_names),
    }
    untested_reason = next((reason for reason, applies in untested_conditions.items() if applies), None)
    wins, losses, ties = metric.count_wins_losses_ties(*pair_cells)
    difference = None if unscored_count else estimate_mean(differences).value
    if difference is not None:
        advantage = -metric.sign * difference
    elif wins or losses:
        ranking = [result.arm for result in problem.arms]
        advantage = ranking.index(pair.against) - ranking.index(pair.arm)
    else:
        advantage = 0
    is_large = plan.split == "bench" and len(plan.problems) > _MAX_FULLY_RESAMPLED_PROBLEMS
    interval = None
    if not (metric.resampled or unscored_count):
        interval = bootstrap_interval(differences, MIN_RESAMPLES if is_large else RESAMPLES)
    return PairedComparison(
        **pair.model_dump(exclude={"problems"}),
        problem=problem.problem,
        pairs=len(differences),
        unscored=unscored_count,
        wins=wins,
        losses=losses,
        ties=ties,
        side=int(np.sign(advantage)),
        difference=difference,
        interval=interval,
        wilcoxon=None if untested_reason else wilcoxon(differences),
        untested=untested_reason,
    )


def _apply_holm_correction(comparisons: list[PairedComparison]) -> list[PairedComparison]:
    """Return `comparisons` with p-values adjusted within each family, and the resulting findings."""
    indices_by_family = defaultdict(list)
    for index, comparison in enumerate(comparisons):
        # These are untestable whatever their results, so they do not count towards the family's size.
        if comparison.untested not in ("resamples", "shared context"):
            indices_by_family[comparison.family].append(index)
    corrected = list(comparisons)
    for indices in indices_by_family.values():
        tests = [comparisons[index].wilcoxon for index in indices]
        adjusted_p_values = holm([test.p if test else None for test in tests])
        min_pair_count = compute_min_pair_count(len(indices))
        for index, adjusted_p in zip(indices, adjusted_p_values, strict=True):
            finding = _classify_difference(comparisons[index], adjusted_p)
            corrected[index] = replace(
                comparisons[index], holm=adjusted_p, finding=finding, pairs_needed=min_pair_count
            )
    return corrected


def _classify_difference(comparison: PairedComparison, adjusted_p: float | None) -> Finding:
    """Return the finding. `better` and `worse` require both the confidence interval and `adjusted_p`.

    The interval alone is insufficient, because the bootstrap is too narrow on few pairs.
    """
    if adjusted_p is None or comparison.interval is None:
        return "not tested"
    excludes_zero = comparison.interval.excludes_zero
    rejects_null = adjusted_p < SIGNIFICANCE_LEVEL
    if excludes_zero and rejects_null:
        return "better" if comparison.side > 0 else "worse"
    return "inconclusive" if excludes_zero or rejects_null else "none detected"
