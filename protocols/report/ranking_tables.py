"""The tables of a benchmark with several problems: the ranking, the problems by arm, and the pairs of arms.

Each `build_*_tables` function returns an empty list if the run has no ranking.
"""

from collections import defaultdict

from bbo_env.protocols.report.analysis.problem_scores import (
    NO_OPTIMUM,
    NO_RESULT,
    NO_RESULT_PENALTY,
    SHARE_FLOOR,
)
from bbo_env.protocols.report.analysis.ranking import Ranking, rank_arms
from bbo_env.protocols.report.analysis.results import ArmResult, ProblemResult
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import (
    MISSING_VALUE,
    format_count,
    format_interval,
    format_list,
    format_number,
    format_p_value,
    format_percent,
    format_range,
)
from bbo_env.protocols.report.parts.table import ReportTable, build_tables

_MAX_LISTED_PROBLEMS = 4


def build_ranking_tables(analysis: RunAnalysis) -> list[ReportTable]:
    """Build the table of arms, best first."""
    if (ranking := analysis.ranking) is None:
        return []
    rows = ranking.arms
    is_uneven = len({(row.problems, row.min_instances, row.max_instances) for row in rows}) > 1
    records = [
        {
            "arm": analysis.format_arm(row.arm),
            "score": format_number(row.score),
            "95% interval": "" if row.arm == ranking.reference else format_interval(row.low, row.high),
            "mean rank": f"{row.mean_rank:.2f}",
            "violations": format_percent(row.violation_rate),
            "CPU s": format_number(row.cpu_seconds),
            "selected": format_number(row.selected_score),
            "problems": f"{row.problems:,}" if is_uneven else "",
            "instances": format_range([row.min_instances, row.max_instances]) if is_uneven else "",
            "no result": f"{row.unscored:,}" if row.unscored else "",
        }
        for row in rows
    ]
    notes = {
        f"A score is the geometric mean over problems of the arm's mean regret as a share of "
        f"{ranking.reference}'s, each floored at {SHARE_FLOOR}.": any(row.score for row in rows),
        "Its interval is a paired bootstrap over instances.": any(row.low for row in rows),
        "Violations are the share of evaluations that truly violated a constraint.": any(
            row.violation_rate is not None for row in rows
        ),
        "CPU s is the policy's time per episode.": any(row.cpu_seconds is not None for row in rows),
        "Selected is the score, on the noisy problems, of the point that looked best.": any(
            row.selected_score for row in rows
        ),
        f"Each arm is scored on the problems and instances that both it and {ranking.reference} ran.": (
            is_uneven
        ),
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    return build_tables("Ranking, lower is better", records, note)


def describe_ranking_exceptions(analysis: RunAnalysis) -> list[str]:
    """Name the problems and episodes that the ranking treats differently from the others."""
    if (ranking := analysis.ranking) is None:
        return []
    problems_by_reason = defaultdict(list)
    for problem in analysis.started_problems:
        if reason := ranking.omitted_problems.get(problem.problem):
            problems_by_reason[reason].append(problem.problem)
    lines = [
        f"Not in the {'ranking' if reason == NO_RESULT else 'score'}, as {reason}: {_list_problems(names)}."
        + (" The mean rank counts the best value there." if reason == NO_OPTIMUM else "")
        for reason, names in problems_by_reason.items()
    ]
    if names := [
        problem.problem
        for problem in analysis.started_problems
        if problem.problem not in ranking.omitted_problems and any(arm.unscored for arm in problem.arms)
    ]:
        lines.append(
            f"In the score, an episode without a result has {NO_RESULT_PENALTY} times the largest regret "
            f"on its problem: on {_list_problems(names)}."
        )
    if ranking.solved_problems:
        lines.append(
            f"{ranking.reference} has no regret on {_list_problems(ranking.solved_problems)}, so a share "
            f"there is 1 without regret, and else {1 / SHARE_FLOOR:g}."
        )
    return lines + _describe_score_without_excluded(analysis, ranking)


def _describe_score_without_excluded(analysis: RunAnalysis, ranking: Ranking) -> list[str]:
    excluded = [problem for problem in analysis.started_problems if problem.apart]
    if not excluded:
        return []
    names = [problem.problem for problem in excluded]
    reasons = "; ".join(dict.fromkeys(problem.apart or "" for problem in excluded))
    text = f"The ranking includes {_list_problems(names)} ({reasons})."
    results = [result for result in analysis.list_episode_results() if result.problem not in names]
    if any(result.arm == ranking.reference for result in results):
        rows = rank_arms(results, ranking.reference).arms
        if scores := [f"{row.arm} {format_number(row.score)}" for row in rows if row.score]:
            text += f" On the other problems the scores are {format_list(scores)}."
    return [text]


def _list_problems(names: list[str]) -> str:
    return format_list(names, _MAX_LISTED_PROBLEMS)


def build_problem_tables(analysis: RunAnalysis, *, is_compact: bool = False) -> list[ReportTable]:
    """Build the table of each arm's mean result on each problem, with the arms in ranking order.

    Args:
        analysis: The run.
        is_compact: Whether a suite that all problems share is named in the header instead of in every row.
    """
    if (ranking := analysis.ranking) is None:
        return []
    planned_indices = {name: index for index, name in enumerate(analysis.plan.problems)}
    suites = {name.rpartition(":")[0] for name in planned_indices}
    suite = suites.pop() if is_compact and len(suites) == 1 else ""
    rows = []
    for problem in sorted(analysis.started_problems, key=lambda problem: planned_indices[problem.problem]):
        results = {result.arm: result for result in problem.arms}
        label = problem.problem.removeprefix(f"{suite}:")
        if problem.measure.name != "regret":
            label += f" (best value, {'higher' if problem.measure.higher_is_better else 'lower'} is better)"
        rows.append([label, *(_format_mean(problem, results.get(row.arm)) for row in ranking.arms)])
    note = "* marks the best arm."
    if any("(n=" in cell for row in rows for cell in row[1:]):
        note += " n is the number of instances, where an arm ran fewer than another."
    header = [suite or "problem", *(analysis.format_arm(row.arm) for row in ranking.arms)]
    return [ReportTable.from_rows("Mean regret by problem", header, rows, note)]


def _format_mean(problem: ProblemResult, result: ArmResult | None) -> str:
    if result is None or not result.episodes:
        return MISSING_VALUE
    if result.unscored:
        return f"{result.unscored:,} WITHOUT RESULT"
    is_best = result.mean is not None and result.mean == problem.arms[0].mean
    suffix = (
        f" (n={result.episodes:,})" if result.episodes < max(arm.episodes for arm in problem.arms) else ""
    )
    return f"{'*' if is_best else ''}{format_number(result.mean)}{suffix}"


def build_pair_tables(analysis: RunAnalysis) -> list[ReportTable]:
    """Build the table of the tests across problems, with a row for each pair of arms."""
    comparisons = analysis.ranking.comparisons if analysis.ranking else []
    records = [
        {
            "comparison": f"{analysis.format_arm(pair.arm)} vs {analysis.format_arm(pair.against)}",
            "score ratio": format_number(pair.ratio),
            "95% interval": format_interval(pair.low, pair.high),
            "wins": f"{pair.wins}/{pair.wins + pair.losses + pair.ties}"
            + (f" ({pair.ties} tied)" if pair.ties else ""),
            "p": format_p_value(pair.p),
            "Holm": format_p_value(pair.holm),
        }
        for pair in comparisons
    ]
    note = (
        "On the episodes that both arms ran. Wins count problems. p is a two-sided Wilcoxon test of the "
        "log ratios, one for each problem, and Holm corrects it for the "
        f"{format_count(len(comparisons), 'pair')} of arms."
    )
    return build_tables("Tests across problems", records, note)
