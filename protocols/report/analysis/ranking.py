"""One ranking of several arms over several problems, computed from plain per-episode records.

Nothing here reads a file, so results from any source can be ranked. The field names are JSON keys.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from bbo_env.protocols.report.analysis.problem_scores import EpisodeResult, ProblemScores
from bbo_env.protocols.statistics import MAX_DRAWS, SIGNIFICANCE_LEVEL, estimate_mean, holm, wilcoxon
from bbo_env.space import Array

DEFAULT_REFERENCE = "random"
RESAMPLE_RANGE = (200, 4_000)  # the lower count applies to very large benchmarks
_DECIMALS = 12  # log scores are rounded, so that a rounding error does not break a tie


@dataclass(frozen=True)
class RankedArm:
    """One row of the ranking. A value that is undefined for the data is None.

    Attributes:
        score: Geometric mean over problems of the arm's floored share of the reference's mean regret.
        low: Lower end of the score's 95% bootstrap interval.
        high: Upper end of that interval.
        mean_rank: 1 plus the sum, over the other arms, of the fraction of common problems that it lost.
            A tie counts half. If all arms ran everything, this is the mean of its ranks.
        violation_rate: Mean over the constrained problems of its mean violation rate.
        cpu_seconds: Mean over problems of its mean CPU time per episode.
        selected_score: `score` of the points that looked best, on the noisy problems only.
        problems: Number of problems that it ran.
        min_instances: Its smallest number of instances on one of those problems.
        max_instances: Its largest such number.
        unscored: Number of its episodes without a result.
        shares: Its floored share by problem.
        curve: `score` at each point of `EpisodeResult.regret_curve`, against the reference's final regret.
    """

    arm: str
    score: float | None
    low: float | None
    high: float | None
    mean_rank: float
    violation_rate: float | None
    cpu_seconds: float | None
    selected_score: float | None
    problems: int
    min_instances: int
    max_instances: int
    unscored: int
    shares: dict[str, float]
    curve: list[float]


@dataclass(frozen=True)
class RankingComparison:
    """A comparison across problems of `arm` with the lower-ranked `against`, on the episodes that both ran.

    Attributes:
        wins: Number of problems on which `arm` is better. `losses` and `ties` count the others.
        ratio: The score of `arm` divided by that of `against`. `low` and `high` bound its 95% interval.
        p: Two-sided Wilcoxon p-value of the log ratios, one for each problem.
        holm: `p`, adjusted for all pairs of arms.
    """

    arm: str
    against: str
    wins: int
    losses: int
    ties: int
    ratio: float | None
    low: float | None
    high: float | None
    p: float | None
    holm: float | None = None

    @property
    def is_significant(self) -> bool:
        """Whether the adjusted test detects a difference."""
        return self.holm is not None and self.holm < SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class Ranking:
    """The result of `rank_arms`.

    Attributes:
        reference: The arm whose score is 1.
        arms: The arms, best first.
        comparisons: Every pair of arms, in the order of `arms`.
        omitted_problems: The reason for each problem that counts towards no score.
        solved_problems: The problems on which the reference's mean regret is 0.
    """

    reference: str
    arms: list[RankedArm]
    comparisons: list[RankingComparison]
    omitted_problems: dict[str, str]
    solved_problems: list[str]

    def get_comparison(self, arm: str, against: str) -> RankingComparison:
        """Return the comparison of `arm` with `against`, whichever ranks higher."""
        pair = next(pair for pair in self.comparisons if {pair.arm, pair.against} == {arm, against})
        return pair if pair.arm == arm else replace(_swap_arms(pair), holm=pair.holm)


def rank_arms(results: Iterable[EpisodeResult], reference: str | None = None) -> Ranking:
    """Rank the arms by score, then by mean rank, then by violation rate. The bootstrap has a fixed seed.

    Args:
        results: One record for each episode. Arms may have run different problems and instances.
        reference: The arm whose score is 1. By default `random`, or else the arm of the first record.

    Raises:
        ValueError: `results` is empty, repeats an episode, or has no episode of `reference`.
    """
    results_by_problem = defaultdict(list)
    arm_names: dict[str, None] = {}
    for result in results:
        results_by_problem[result.problem].append(result)
        arm_names[result.arm] = None
    arms = list(arm_names)
    if reference is None:
        reference = arms[0] if arms and DEFAULT_REFERENCE not in arms else DEFAULT_REFERENCE
    if reference not in arms:
        raise ValueError(f"results has no episode of the reference arm {reference!r}.")
    problems = [ProblemScores(results_by_problem[name], reference) for name in sorted(results_by_problem)]
    pairs = list(combinations(arms, 2))
    log_ratios = _bootstrap_log_ratios(problems, [(arm, reference) for arm in arms] + pairs)
    comparisons = [_compare_arms(*pair, problems, log_ratios[pair]) for pair in pairs]
    rows = [_summarise_arm(arm, problems, log_ratios[arm, reference], comparisons) for arm in arms]
    rows.sort(key=lambda row: (row.score or np.inf, row.mean_rank, row.violation_rate or 0))
    return Ranking(
        reference=reference,
        arms=rows,
        comparisons=_order_and_adjust(comparisons, [row.arm for row in rows]),
        omitted_problems={
            problem.name: reason for problem in problems if (reason := problem.omission_reason)
        },
        solved_problems=[problem.name for problem in problems if problem.is_solved_by_reference],
    )


@dataclass
class _LogRatios:
    """The log ratios of two arms' shares: one for each problem, and their sum in each resample."""

    by_problem: dict[str, float] = field(default_factory=dict)
    resampled_sums: Array | float = 0.0
    has_replicates: bool = False

    def estimate_ratio(self) -> tuple[float | None, float | None, float | None]:
        """Return the geometric mean of the ratios, and the ends of its percentile interval."""
        ratio = _compute_geometric_mean(list(self.by_problem.values()))
        if ratio is None or not self.has_replicates:
            return ratio, None, None
        levels = [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2]
        low, high = np.exp(np.quantile(self.resampled_sums, levels) / len(self.by_problem)).tolist()
        return ratio, min(low, ratio), max(high, ratio)


def _compute_geometric_mean(logarithms: Sequence[float]) -> float | None:
    return float(np.exp(np.mean(logarithms).round(_DECIMALS))) if logarithms else None


def _bootstrap_log_ratios(
    problems: list[ProblemScores], pairs: list[tuple[str, str]]
) -> dict[tuple[str, str], _LogRatios]:
    """Resample the instances within each problem, identically for all arms."""
    instance_count = sum(problem.instance_count for problem in problems)
    resample_count = int(np.clip(MAX_DRAWS // instance_count, *RESAMPLE_RANGE))
    rng = np.random.default_rng(0)
    log_ratios = {pair: _LogRatios() for pair in pairs}
    for problem in problems:
        if problem.omission_reason:
            continue
        weights = problem.draw_weights(resample_count, rng)
        cache: dict[tuple[str, bytes], Array] = {}
        for pair, ratios in log_ratios.items():
            mask = problem.get_common_mask(*pair, problem.reference)
            if not mask.any():
                continue
            first, second = keys = [(arm, mask.tobytes()) for arm in pair]
            for key in set(keys) - cache.keys():
                cache[key] = np.log(problem.compute_shares(key[0], weights * mask))
            differences = cache[first] - cache[second]
            ratios.by_problem[problem.name] = float(differences[0])
            ratios.resampled_sums += differences[1:]
            ratios.has_replicates |= bool(mask.sum() > 1)
    return log_ratios


def _compare_arms(
    arm: str, against: str, problems: list[ProblemScores], log_ratios: _LogRatios
) -> RankingComparison:
    sides = [problem.compare_arms(arm, against) for problem in problems]
    test = wilcoxon(np.round(list(log_ratios.by_problem.values()), _DECIMALS))
    counts = sides.count(1), sides.count(-1), sides.count(0)
    return RankingComparison(arm, against, *counts, *log_ratios.estimate_ratio(), test.p if test else None)


def _swap_arms(pair: RankingComparison) -> RankingComparison:
    ratio, low, high = (value and 1 / value for value in (pair.ratio, pair.high, pair.low))
    return RankingComparison(
        pair.against, pair.arm, pair.losses, pair.wins, pair.ties, ratio, low, high, pair.p
    )


def _order_and_adjust(comparisons: list[RankingComparison], arms: list[str]) -> list[RankingComparison]:
    by_pair = {(pair.arm, pair.against): pair for pair in [*comparisons, *map(_swap_arms, comparisons)]}
    ordered = [by_pair[pair] for pair in combinations(arms, 2)]
    adjusted_p_values = holm([pair.p for pair in ordered])
    return [replace(pair, holm=p_value) for pair, p_value in zip(ordered, adjusted_p_values, strict=True)]


def _compute_mean_rank(arm: str, comparisons: list[RankingComparison]) -> float:
    rank = 1.0
    for pair in comparisons:
        if arm in (pair.arm, pair.against):
            loss_count = pair.losses if arm == pair.arm else pair.wins
            problem_count = pair.wins + pair.losses + pair.ties
            rank += (loss_count + pair.ties / 2) / problem_count if problem_count else 0.5
    return round(rank, _DECIMALS)


def _summarise_arm(
    arm: str, problems: list[ProblemScores], log_ratios: _LogRatios, comparisons: list[RankingComparison]
) -> RankedArm:
    cells = [problem.results[arm] for problem in problems if arm in problem.results]
    scored_problems = [problem for problem in problems if problem.name in log_ratios.by_problem]
    curves = [problem.compute_share_curve(arm) for problem in scored_problems]
    has_curves = len({len(curve) for curve in curves}) == 1
    selected_shares = [share for problem in scored_problems if (share := problem.compute_selected_share(arm))]

    def average_field(name: str) -> float | None:
        means = [estimate_mean([getattr(result, name) for result in cell]).value for cell in cells]
        return estimate_mean(np.array(means, dtype=float)).value

    return RankedArm(
        arm,
        *log_ratios.estimate_ratio(),
        mean_rank=_compute_mean_rank(arm, comparisons),
        violation_rate=average_field("violation_rate"),
        cpu_seconds=average_field("cpu_seconds"),
        selected_score=_compute_geometric_mean(np.log(selected_shares).tolist()),
        problems=len(cells),
        min_instances=min(map(len, cells)),
        max_instances=max(map(len, cells)),
        unscored=sum(not result.has_result for cell in cells for result in cell),
        shares={name: float(np.exp(value)) for name, value in log_ratios.by_problem.items()},
        curve=np.exp(np.log(curves).mean(axis=0)).tolist() if has_curves else [],
    )
