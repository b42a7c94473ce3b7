"""A run's tables and their notes, shared by the terminal, HTML, Markdown and LaTeX outputs.

Each `build_*_tables` function returns an empty list if the run has no rows for it.
"""

from bbo_env.problems import is_built_in
from bbo_env.protocols.report import definitions, verdict
from bbo_env.protocols.report.analysis.comparisons import PairedComparison
from bbo_env.protocols.report.analysis.results import EXACT_SOLVE_THRESHOLD, ArmResult, ProblemResult
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.analysis.signatures import LATE_POINT_COUNT, LOCAL_RADIUS
from bbo_env.protocols.report.analysis.spending import SpendingTotals
from bbo_env.protocols.report.parts.formatting import (
    MISSING_VALUE,
    format_count,
    format_estimate,
    format_interval,
    format_number,
    format_p_value,
    format_percent,
    truncate_middle,
)
from bbo_env.protocols.report.parts.table import ReportTable, build_tables

_TEXT_COLUMNS = {"arm", "comparison", "problem", "notes", "finding", "error", "stage or arm", "family"}
_TEXT_COLUMNS |= {"method", "solved by", "event", "time", "seal"}

_NORMALIZED_REGRET_NOTE = (
    "Regret is here a share of the range of feasible values: 0 is the best row and 1 the worst."
)
_VIOLATION_NOTE = "Violations are the share of evaluations that broke a limit."
_LIFT_NOTE = (
    "Lift is the gain of an arm's best feasible proposal over the deployed row, as a share of the deployed "
    "value; it is 0 if no proposal was feasible."
)
_AUC_NOTE = (
    "Feasible AUC is 1 minus regret, averaged over all the evaluations: it rewards finding a good row early."
)
SIGNATURE_NOTE = (
    "How each arm moves, with every axis scaled to run from -5 to 5: the mean step, its coefficient of "
    f"variation, the share of points within {LOCAL_RADIUS:g} of the best before them, the mean of that "
    f"distance over the last {LATE_POINT_COUNT} points, and the number of improvements. They describe, and "
    "prove no cause."
)


def _build_run_tables(title: str, records: list[dict[str, str]], note: str = "") -> list[ReportTable]:
    return build_tables(title, records, note, text_columns=_TEXT_COLUMNS)


def describe_problem(analysis: RunAnalysis, problem: ProblemResult) -> list[str]:
    """Return the lines that accompany the tables of `problem`, omitting what the verdict already states."""
    has_multiple_problems = len(analysis.started_problems) > 1
    prefix = "Take care" if analysis.ranking else "Stands apart from the verdict"
    lines = [f"{prefix}: {problem.apart}."] if problem.apart else []
    if has_multiple_problems and not is_built_in(problem.problem):
        lines.append(definitions.describe_goal(analysis, problem))
    if has_multiple_problems or problem not in analysis.verdict_problems:
        lines.append(verdict.describe_best_arm(analysis, problem.problem))
    lines.append(definitions.describe_omitted_arms(analysis, problem))
    return list(filter(None, lines))


def build_result_tables(analysis: RunAnalysis, problem: ProblemResult) -> list[ReportTable]:
    """Build the ranking, scorecard and paired-difference tables of `problem`.

    The primary columns come first, so that they are visible in a narrow viewport.
    """
    comparison_records = [
        _format_comparison_record(analysis, comparison)
        for comparison in analysis.list_all_comparisons(problem.problem)
    ]
    return [
        *_build_ranking_tables(analysis, problem),
        *_build_scorecard_tables(analysis, problem),
        *_build_run_tables(f"{problem.problem}: paired differences", comparison_records),
    ]


def _build_ranking_tables(analysis: RunAnalysis, problem: ProblemResult) -> list[ReportTable]:
    metric = problem.measure
    scorecards = [result.scorecard for result in problem.arms if result.scorecard]
    if scorecards:
        mean_column = "regret"
    else:
        mean_column = "mean ± 95%" if any(result.margin is not None for result in problem.arms) else "mean"
    intermediate_steps = list(dict.fromkeys(step for card in scorecards for step in card.regret_at))[:-1]
    records = [
        {
            "arm": analysis.format_arm(result.arm),
            mean_column: format_estimate(result.mean, result.margin),
            "violations": format_percent(result.violation_share),
            "selected": format_number(result.selected_regret),
            **{
                f"after {step}": format_number(
                    result.scorecard.regret_at.get(step) if result.scorecard else None
                )
                for step in intermediate_steps
            },
            "N": f"{result.episodes:,}",
            "notes": _format_arm_notes(result),
        }
        for result in problem.arms
    ]
    notes = [_NORMALIZED_REGRET_NOTE] if scorecards else []
    if definitions.is_baseline_included(analysis, problem):
        notes.append("The deployed row counts for every arm.")
    if intermediate_steps:
        notes.append(f"After {intermediate_steps[0]} is the regret after that many evaluations.")
    if any(result.violation_share is not None for result in problem.arms):
        notes.append(_VIOLATION_NOTE)
    if any(result.selected_regret is not None for result in problem.arms):
        notes.append("Selected is the true regret of the point that looked best under noise.")
    title = f"{problem.problem}: {metric.name}, {'higher' if metric.higher_is_better else 'lower'} is better"
    return _build_run_tables(title, records, " ".join(notes))


def _build_scorecard_tables(analysis: RunAnalysis, problem: ProblemResult) -> list[ReportTable]:
    scorecards = {result.arm: result.scorecard for result in problem.arms if result.scorecard}
    records = [
        {
            "arm": analysis.format_arm(arm),
            "lift": format_percent(scorecard.lift),
            "feasible AUC": format_number(scorecard.feasible_auc),
        }
        for arm, scorecard in scorecards.items()
    ]
    has_lift = any(scorecard.lift is not None for scorecard in scorecards.values())
    note = f"{_LIFT_NOTE} {_AUC_NOTE}" if has_lift else _AUC_NOTE
    return _build_run_tables(f"{problem.problem}: gains, higher is better", records, note)


def _format_arm_notes(result: ArmResult) -> str:
    conditions = {
        f"{result.errors:,} FAILED": result.errors,
        f"{result.unscored:,} WITHOUT RESULT": result.unscored,
        f"the others average {format_number(result.partial_mean)}": result.partial_mean is not None,
        f"{result.early_stops:,} stopped early": result.early_stops,
        format_count(result.failed_evaluations, "failed evaluation"): result.failed_evaluations,
        f"{format_percent(result.random_share)} random steps": result.random_share,
        format_count(result.unusable_answers, "unusable answer"): result.unusable_answers,
    }
    return ", ".join(note for note, applies in conditions.items() if applies)


def _format_pair_label(analysis: RunAnalysis, comparison: PairedComparison) -> str:
    suffix = " (runner-up)" if comparison in analysis.post_hoc_comparisons else ""
    return f"{analysis.format_arm(comparison.arm)} vs {analysis.format_arm(comparison.against)}{suffix}"


def _format_comparison_record(analysis: RunAnalysis, comparison: PairedComparison) -> dict[str, str]:
    label = _format_pair_label(analysis, comparison)
    ties = f" ({comparison.ties} tied)" if comparison.ties else ""
    interval_text = MISSING_VALUE
    if interval := comparison.interval:
        interval_text = format_interval(interval.low, interval.high)
    return {
        "comparison": f"{comparison.name}: {label}" if comparison.name else label,
        "difference": format_number(comparison.difference),
        "finding": f"no test: {comparison.untested}" if comparison.untested else comparison.finding,
        "wins": f"{comparison.wins}/{comparison.pairs}{ties}",
        "95% interval": interval_text,
        "p": format_p_value(comparison.wilcoxon.p if comparison.wilcoxon else None),
        "Holm": format_p_value(comparison.holm),
    }


def describe_methods(analysis: RunAnalysis) -> str:
    """Explain the columns of the result tables, and name the statistical methods that were used."""
    problems = analysis.started_problems
    comparisons = analysis.list_all_comparisons()
    sentences = ["An episode is one arm on one instance, and N counts them."] if problems else []
    if any(result.margin is not None for problem in problems for result in problem.arms):
        sentences.append("After ± comes half the width of the mean's 95% interval.")
    if any(comparison.pairs for comparison in comparisons):
        sentences.append("A difference is the first arm minus the second, and wins are the first arm's.")
    if analysis.post_hoc_comparisons:
        sentences.append("A pair marked runner-up was chosen after the results were in.")
    if interval_methods := {comparison.interval.method for comparison in comparisons if comparison.interval}:
        sentences.append(f"Intervals: {'; '.join(sorted(interval_methods))}.")
    if test_methods := {comparison.wilcoxon.method for comparison in comparisons if comparison.wilcoxon}:
        sentences.append(
            f"p: two-sided Wilcoxon ({', '.join(sorted(test_methods))}); "
            "Holm is p corrected for the number of tests. "
            "Better or worse needs an interval without 0 and Holm below 0.05; one alone is inconclusive. "
            "With none detected, a difference may still exist."
        )
        if analysis.ranking:
            required_count = max(comparison.pairs_needed or 0 for comparison in comparisons)
            sentences.append(f"A test on a single problem needs at least {required_count} instances.")
    return " ".join(sentences)


def build_method_tables(analysis: RunAnalysis) -> list[ReportTable]:
    """Build the table of each tested comparison's Holm family and statistical methods."""
    post_hoc = analysis.post_hoc_comparisons
    records = [
        {
            "comparison": _format_pair_label(analysis, comparison),
            "problem": comparison.problem,
            "family": "(runner-up)" if comparison in post_hoc else comparison.family or "(unnamed)",
            "method": f"{comparison.interval.method}; {comparison.wilcoxon.method} Wilcoxon",
        }
        for comparison in analysis.list_all_comparisons()
        if comparison.interval and comparison.wilcoxon
    ]
    return _build_run_tables("Holm families and methods", records)


def build_signature_tables(analysis: RunAnalysis, problem: ProblemResult) -> list[ReportTable]:
    """Build the table of each arm's mean trajectory signatures on `problem`."""
    columns = ["step length", "step variation", f"share within {LOCAL_RADIUS:g}", "late distance"]
    columns.append("improvements")
    records = [
        {"arm": analysis.format_arm(result.arm)}
        | {
            column: format_estimate(estimate.value, estimate.margin)
            for column, estimate in zip(columns, result.signatures.values(), strict=True)
        }
        for result in problem.arms
        if result.signatures["step_length"].value is not None
    ]
    return _build_run_tables(f"{problem.problem}: trajectory signatures", records)


def build_exact_solve_tables(analysis: RunAnalysis) -> list[ReportTable]:
    """Build the table of episodes with a regret of at most `EXACT_SOLVE_THRESHOLD`, by problem."""
    records = [
        {
            "problem": problem.problem + (" (stands apart)" if problem.apart else ""),
            "solved": f"{sum(result.exact_solves or 0 for result in problem.arms):,}",
            "episodes": f"{sum(result.episodes for result in problem.arms):,}",
            "solved by": ", ".join(
                f"{analysis.format_arm(result.arm)} {result.exact_solves}/{result.episodes}"
                for result in problem.arms
                if result.exact_solves
            ),
        }
        for problem in analysis.started_problems
        if problem.arms[0].exact_solves is not None
    ]
    note = (
        f"Regret of {EXACT_SOLVE_THRESHOLD:g} or less. "
        "A model that solves exactly may have identified the function."
    )
    return _build_run_tables("Exact-solve audit", records, note)


def build_failure_tables(analysis: RunAnalysis, max_rows: int) -> list[ReportTable]:
    """Build the table of the first `max_rows` episodes that ended in an error or have no result."""
    records = [
        {
            "arm": analysis.format_arm(arm),
            "problem": problem,
            "instance": str(instance),
            "error": truncate_middle(error, 300),
        }
        for problem, cells in analysis.cells.items()
        for arm, cell in cells.items()
        for instance, error in cell.failures
    ]
    return _build_run_tables("The first failures", records[:max_rows], "episodes.jsonl holds them all.")


def build_spending_tables(analysis: RunAnalysis) -> list[ReportTable]:
    """Build the table of model calls, tokens and cost, by stage and arm."""
    records = [
        {
            "stage or arm": analysis.format_arm(totals.arm) or totals.stage,
            "calls": f"{totals.calls:,}",
            "discarded": f"{totals.discarded:,}" if totals.discarded else "",
            "tokens in": _format_tokens(totals.input_tokens, totals),
            "tokens out": _format_tokens(totals.output_tokens, totals),
            "of which thinking": _format_tokens(count, totals) if (count := totals.thinking_tokens) else "",
            "cost": _format_cost(totals),
        }
        for totals in analysis.spending
    ]
    return _build_run_tables("Tokens and cost", records)


def build_ledger_tables(analysis: RunAnalysis) -> list[ReportTable]:
    """Build the table of ledger entries."""
    records = [
        {"event": entry.event, "time": entry.time, "seal": entry.seal or ""} for entry in analysis.ledger
    ]
    return _build_run_tables("Ledger of evaluations", records)


def _format_tokens(token_count: int | None, totals: SpendingTotals) -> str:
    return "unknown" if token_count is None else f"{token_count:,}{' + unknown' if totals.unmetered else ''}"


def _format_cost(totals: SpendingTotals) -> str:
    if totals.dollars is None:
        return "unknown"
    known_cost = f"${totals.dollars:,.2f}" if totals.dollars >= 0.01 else "under $0.01"
    return f"{known_cost} + unknown" if totals.unpriced else known_cost
