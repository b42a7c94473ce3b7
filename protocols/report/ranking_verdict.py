"""The verdict of a benchmark with several problems: the first arm of its ranking against the second."""

from bbo_env.protocols.report.analysis.ranking import Ranking, RankingComparison
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import (
    format_count,
    format_interval,
    format_number,
    format_p_value,
)
from bbo_env.protocols.statistics import compute_min_pair_count


def describe_first_arm(analysis: RunAnalysis, ranking: Ranking) -> str:
    """Return the headline, which recommends the first arm only as firmly as the tests allow."""
    first = ranking.arms[0]
    label, problems = analysis.format_arm(first.arm), format_count(first.problems, "problem")
    if not ranking.comparisons:
        return f"{label} is the only arm, on {problems}."
    second, pair = ranking.arms[1], ranking.comparisons[0]
    runner_up = analysis.format_arm(second.arm)
    if first.score and second.score:
        margin = f"a score of {format_number(first.score)} against {format_number(second.score)}"
    else:
        margin = f"a mean rank of {first.mean_rank:.2f} against {second.mean_rank:.2f}"
    if _is_lead_confirmed(analysis, pair):
        return f"Use {label}: it ranks first over {problems}, with {margin} for {runner_up}."
    if pair.high is not None and pair.high < 1:
        return f"The best guess is {label}: it ranks first over {problems}, with {margin} for {runner_up}."
    return f"No clear winner: {label} ranks first over {problems}, with {margin} for {runner_up}."


def _is_lead_confirmed(analysis: RunAnalysis, pair: RankingComparison) -> bool:
    """Whether `pair.arm` wins most problems, and a test across problems or on one problem finds it better.

    A test on one problem counts only if the interval of the ratio excludes 1, or no ratio is defined.
    """
    if pair.wins <= pair.losses + pair.ties or (pair.ratio or 0) >= 1:
        return False
    return pair.is_significant or (
        (pair.high or 0) < 1
        and any(
            comparison.arm == pair.arm and comparison.finding == "better"
            for problem in analysis.verdict_problems
            if (comparison := analysis.runner_up_comparisons.get(problem.problem))
        )
    )


def describe_lead_confidence(analysis: RunAnalysis, ranking: Ranking) -> str:
    """Describe the problems that the first arm won against the second, its score ratio and the test."""
    if not ranking.comparisons:
        return ""
    pair = ranking.comparisons[0]
    label, runner_up = analysis.format_arm(pair.arm), analysis.format_arm(pair.against)
    problem_count = pair.wins + pair.losses + pair.ties
    if not problem_count:
        return f"{label} and {runner_up} have no problem in common."
    ties = f" and tied on {pair.ties:,}" if pair.ties else ""
    sentences = [
        f"{label} won against {runner_up} on {pair.wins:,} of {format_count(problem_count, 'problem')}{ties}."
    ]
    if pair.low is not None:
        interval = format_interval(pair.low, pair.high)
        sentences.append(
            f"The ratio of their scores is {format_number(pair.ratio)}, 95% interval {interval}."
        )
    if problem_count < (required_count := compute_min_pair_count(len(ranking.comparisons))):
        sentences.append(f"A test across problems needs at least {required_count} of them.")
    elif pair.holm is not None:
        predicate = "is clear" if pair.is_significant else "could be chance"
        sentences.append(
            f"Across problems the margin {predicate} (corrected p: {format_p_value(pair.holm)})."
        )
    return " ".join(sentences)
