"""A run's verdict: the best arm, the effect size and its significance.

A difference that was not detected is never reported as equivalence.
"""

from collections import defaultdict
from dataclasses import dataclass

from bbo_env.protocols.report import definitions, ranking_verdict
from bbo_env.protocols.report.analysis.comparisons import PairedComparison, UntestedReason
from bbo_env.protocols.report.analysis.results import ProblemResult
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import (
    format_count,
    format_list,
    format_number,
    format_p_value,
    format_percent,
    format_value_pair,
)

_MAX_LISTED_PROBLEMS = 4
_UNTESTED_EXPLANATIONS: dict[UntestedReason | None, str] = {
    "no pairs": "nothing has run",
    "resamples": "resamples of one table are not independent",
    "missing results": "some episodes have no result",
    "one pair": "one instance is too few",
    "all pairs tied": "every instance was a tie",
    "shared context": "the model's replies were not independent",
    None: "the values are too large",
}


@dataclass(frozen=True)
class RunVerdict:
    """The opening of a report: a `headline`, and the `details` below it, keyed by label."""

    headline: str
    details: dict[str, str]


def build_verdict(analysis: RunAnalysis) -> RunVerdict:
    """Build the verdict. Its headline is a study's primary comparison, or else the recommended arm."""
    experiment = {"Optimised": definitions.describe_experiment(analysis)} if analysis.started_problems else {}
    if explanation := _explain_missing_verdict(analysis):
        return RunVerdict(explanation, experiment)
    if ranking := analysis.ranking:
        details = {"How sure": ranking_verdict.describe_lead_confidence(analysis, ranking)} | experiment
        headline = ranking_verdict.describe_first_arm(analysis, ranking)
        return RunVerdict(headline, {label: text for label, text in details.items() if text})
    recommendation, supporting_comparisons = _describe_recommendation(analysis)
    if comparisons := analysis.primary_comparisons:
        headline = _describe_primary_result(analysis, comparisons)
        details = {"How sure": _describe_confidence(analysis, comparisons)}
        sentences = [recommendation]
        pair_keys = {comparison.pair_key for comparison in [*comparisons, *supporting_comparisons]}
        if len(pair_keys) > len(comparisons):
            subject = f"The lead of {analysis.format_arm(analysis.choice or '')}"
            sentences += _describe_significance(supporting_comparisons, subject)
        details["Which arm to use"] = " ".join(sentences)
    else:
        comparisons = supporting_comparisons
        headline = recommendation
        details = {"How sure": _describe_confidence(analysis, comparisons)}
    details["The deployed row"] = definitions.describe_lift(analysis)
    details |= experiment
    if len(comparisons) == 1:
        details["Take care"] = _describe_caveats(analysis, comparisons[0])
    return RunVerdict(headline, {label: text for label, text in details.items() if text})


def describe_best_arm(analysis: RunAnalysis, problem: str) -> str:
    """Describe the best arm on `problem` against the runner-up. Returns an empty string without one."""
    if (comparison := analysis.runner_up_comparisons.get(problem)) is None:
        return ""
    advantage = _describe_advantage(analysis, comparison, analysis.format_arm(comparison.arm))
    return f"{advantage} {_describe_confidence(analysis, [comparison])}"


def _explain_missing_verdict(analysis: RunAnalysis) -> str:
    """Return why the run has no verdict, or an empty string if it has one."""
    if analysis.state == "candidate":
        return "The champion failed the gate, so this run is a candidate and has nothing to deploy."
    if analysis.state == "unsealed":
        return "Nothing is sealed or evaluated yet."
    if analysis.state == "sealed":
        return "The run is sealed, and not yet evaluated."
    if analysis.state == "unfinished":
        planned_episodes = format_count(analysis.plan.episode_count, "episode")
        return f"No verdict yet: {analysis.episode_count:,} of {planned_episodes} are done."
    if not analysis.ranking and all(problem.apart for problem in analysis.started_problems):
        reasons = [f"{problem.problem}, {problem.apart}" for problem in analysis.started_problems]
        return f"No verdict: on {'; on '.join(reasons)}."
    return "" if analysis.choice else "No verdict: no episode has a result."


def _describe_primary_result(analysis: RunAnalysis, comparisons: list[PairedComparison]) -> str:
    """Describe a study's primary pair on all problems: losses, then wins, then unresolved differences."""
    significant = [comparison for comparison in comparisons if comparison.is_significant]
    reported = significant or [comparison for comparison in comparisons if not comparison.is_unresolved]
    verbs = {-1: "lost to", 1: "beat"} if significant else {-1: "trailed", 1: "led", 0: "tied with"}
    opponent = _format_arm_with_role(analysis, comparisons[0].against)
    clauses: list[str] = []
    for side, verb in verbs.items():
        if group := [comparison for comparison in reported or comparisons if comparison.side == side]:
            clauses.append(f"{verb} {opponent} on {_format_effect_sizes(analysis, group)}")
            opponent = "it"
    subject = _format_arm_with_role(analysis, comparisons[0].arm)
    text = f"{subject[0].upper()}{subject[1:]} {'; it '.join(clauses)}."
    if unresolved_problems := [
        comparison.problem for comparison in comparisons if comparison not in reported
    ]:
        scope = f" on {format_list(unresolved_problems)}" if reported else ""
        text += f" There is no clear difference{scope}."
    return text


def _format_arm_with_role(analysis: RunAnalysis, name: str) -> str:
    role = next(arm.role for arm in analysis.plan.arms if arm.name == name)
    if analysis.is_specialist and name in ("champion", "default"):
        return "the specialist (champion)" if role == "champion" else "the general optimiser (default)"
    if role in ("classical", "champion"):
        return f"the {'' if role == 'champion' else 'optimiser '}{analysis.format_arm(name)}"
    return f"{definitions.ROLE_DESCRIPTIONS[role]} ({analysis.format_arm(name)})"


def _describe_recommendation(analysis: RunAnalysis) -> tuple[str, list[PairedComparison]]:
    """Return the text that recommends `analysis.choice`, and the runner-up comparisons that support it."""
    assert analysis.choice
    label = analysis.format_arm(analysis.choice)
    problems = analysis.verdict_problems
    by_problem = analysis.runner_up_comparisons
    comparisons = [by_problem[problem.problem] for problem in problems if problem.problem in by_problem]
    if not comparisons:
        return f"{label} is the only arm, with {format_list(list(map(_describe_single_arm, problems)))}.", []
    wins = [comparison for comparison in comparisons if comparison.arm == analysis.choice and comparison.side]
    is_confident = 2 * len(wins) > len(comparisons) and any(win.finding == "better" for win in wins)
    advice = f"Use {label}" if is_confident else f"The best guess is {label}"
    if len(comparisons) == 1:
        (comparison,) = comparisons
        best, runner_up = analysis.get_arm_results(comparison)
        subject = f"{advice}: it" if wins and best.violation_share != 1 else label
        text = _describe_advantage(analysis, comparison, subject)
        if not comparison.side and (best.violation_share or 0) < (runner_up.violation_share or 0):
            text += f" {label} broke fewer limits."
        return text, comparisons
    resolved_wins = [win for win in wins if not win.is_unresolved]
    if resolved_wins:
        effects = [
            f"{win.problem} ({_format_effect_size(analysis, win)} than {analysis.format_arm(win.against)})"
            for win in resolved_wins
        ]
        total = len(comparisons)
        count = f"all {total}" if resolved_wins == comparisons else f"{len(resolved_wins)} of {total}"
        text = f"{advice}: it leads on {count} problems, {format_list(effects, _MAX_LISTED_PROBLEMS)}."
    else:
        text = f"No clear winner, though {label} ranks first overall."
    other_winners = [
        f"{analysis.format_arm(comparison.arm)} on {comparison.problem}"
        for comparison in comparisons
        if not comparison.is_unresolved and comparison not in resolved_wins
    ]
    if other_winners:
        text += f" The leader is {format_list(other_winners, _MAX_LISTED_PROBLEMS - 1)}."
    if unresolved_problems := [comparison.problem for comparison in comparisons if comparison.is_unresolved]:
        text += f" The results do not separate the first two arms on {format_list(unresolved_problems)}."
    return text, wins


def _describe_single_arm(problem: ProblemResult) -> str:
    result = problem.arms[0]
    if result.unscored:
        episodes = format_count(result.episodes, "episode")
        return f"no result in {result.unscored:,} of {episodes} on {problem.problem}"
    return f"a mean {problem.measure.name} of {format_number(result.mean)} on {problem.problem}"


def _describe_advantage(analysis: RunAnalysis, comparison: PairedComparison, subject: str) -> str:
    """Describe the best arm's advantage over the runner-up. `subject` names it if the result is resolved."""
    best, runner_up = analysis.format_arm(comparison.arm), analysis.format_arm(comparison.against)
    if not comparison.is_unresolved:
        effect = _format_effect_sizes(analysis, [comparison])
        return f"{subject} leads the runner-up, {runner_up}, on {effect}."
    if not comparison.side:
        return f"No clear winner: {best} ties with {runner_up} on {comparison.problem}."
    return (
        f"No clear winner: the results do not separate {best} from {runner_up} "
        f"on {comparison.problem} ({_format_means(analysis, comparison)})."
    )


def _describe_caveats(analysis: RunAnalysis, comparison: PairedComparison) -> str:
    """Describe what regret omits: no improvement over the baseline, errors and constraint violations."""
    first, second = analysis.get_arm_results(comparison)
    cell = analysis.cells[comparison.problem][comparison.arm]
    label = analysis.format_arm(comparison.arm)
    sentences = []
    if (cell["best"] >= cell["baseline"]).all():
        sentences.append(f"{label} never improved on the deployed row.")
    if first.errors:
        sentences.append(f"{label} failed in {format_count(first.errors, 'episode')}.")
    if first.violation_share or second.violation_share:
        sentences.append(
            f"{label} broke a limit in {format_percent(first.violation_share)} of its evaluations, "
            f"and {analysis.format_arm(comparison.against)} in {format_percent(second.violation_share)}."
        )
    return " ".join(sentences)


def _format_effect_sizes(analysis: RunAnalysis, comparisons: list[PairedComparison]) -> str:
    """List each comparison's problem with its effect size. A single comparison also gets both means."""
    if len(comparisons) > 1:
        effects = [
            f"{comparison.problem} ({_format_effect_size(analysis, comparison)})"
            if comparison.side
            else comparison.problem
            for comparison in comparisons
        ]
        return format_list(effects, _MAX_LISTED_PROBLEMS)
    (comparison,) = comparisons
    if not comparison.side:
        return comparison.problem
    means = f" ({_format_means(analysis, comparison)})" if comparison.difference else ""
    return f"{comparison.problem}, with {_format_effect_size(analysis, comparison)}{means}"


def _format_means(analysis: RunAnalysis, comparison: PairedComparison) -> str:
    """Format both arms' means, in the objective's units if it has a name."""
    first, second = analysis.get_arm_results(comparison)
    name = definitions.get_objective(analysis, analysis.get_problem_result(comparison.problem)).name
    if name and not analysis.cells[comparison.problem][comparison.arm].has_several_goals:
        return f"{name} {format_value_pair(first.best, second.best)}"
    return format_value_pair(first.mean, second.mean)


def _format_effect_size(analysis: RunAnalysis, comparison: PairedComparison) -> str:
    """Format the difference as a noun phrase, such as `67% less regret`, or by counts if it is undefined."""
    first, second = analysis.get_arm_results(comparison)
    if not comparison.difference or first.mean is None or second.mean is None:
        scored_difference = second.unscored - first.unscored
        if not scored_difference:
            return "more wins" if comparison.side > 0 else "fewer wins"
        noun = "more episode" if scored_difference > 0 else "fewer episode"
        return f"{format_count(abs(scored_difference), noun)} with a result"
    magnitude = abs(comparison.difference)
    is_higher = comparison.difference > 0
    if analysis.get_problem_result(comparison.problem).measure.name != "regret":
        return f"a best value {format_number(magnitude)} {'higher' if is_higher else 'lower'}"
    if first.mean < 0 or second.mean <= 0:
        amount = format_number(magnitude)
    elif (fraction := magnitude / second.mean) < 0.01:
        amount = "under 1%"
    elif 0.99 < fraction < 1 and not is_higher:
        amount = "over 99%"
    else:
        amount = f"{fraction:,.0%}"
    return f"{amount} {'more' if is_higher else 'less'} regret"


def _describe_confidence(analysis: RunAnalysis, comparisons: list[PairedComparison]) -> str:
    """Describe the win counts and the test results of `comparisons`, which share their first arm."""
    if not comparisons:
        return ""
    sentences = [_describe_win_counts(analysis, comparisons), *_describe_significance(comparisons)]
    if untested := [comparison for comparison in comparisons if comparison.finding == "not tested"]:
        reasons = sorted({_UNTESTED_EXPLANATIONS[comparison.untested] for comparison in untested})
        sentences.append(
            f"There is no test{_format_scope(untested, comparisons)}, as {format_list(reasons)}."
        )
    return " ".join(sentences)


def _describe_win_counts(analysis: RunAnalysis, comparisons: list[PairedComparison]) -> str:
    first = comparisons[0]
    label = analysis.format_arm(first.arm)
    pairs = format_count(first.pairs, analysis.get_problem_result(first.problem).measure.sampling_unit)
    if len(comparisons) > _MAX_LISTED_PROBLEMS:
        win_counts = [comparison.wins for comparison in comparisons]
        low, high = min(win_counts), max(win_counts)
        win_range = f"{low:,} to {high:,}" if low < high else f"{high:,}"
        return f"Of {pairs}, {label} won {win_range} on each of these."
    if len(comparisons) > 1:
        wins = [f"{comparison.wins:,} on {comparison.problem}" for comparison in comparisons]
        return f"Of {pairs}, {label} won {format_list(wins)}."
    ties = f" and tied {first.ties:,}" if first.ties else ""
    return f"{label} won {first.wins:,} of {pairs}{ties}."


def _describe_significance(comparisons: list[PairedComparison], subject: str = "The margin") -> list[str]:
    """Return a sentence about `subject` for the significant tests, and one for the other tests."""
    tested = [comparison for comparison in comparisons if comparison.finding != "not tested"]
    groups = defaultdict(list)
    for comparison in sorted(tested, key=lambda comparison: not comparison.is_significant):
        groups["is clear" if comparison.is_significant else "could be chance"].append(comparison)
    sentences = []
    for predicate, group in groups.items():
        adjusted_p = group[0].holm if len(group) == 1 else None
        suffix = f" (corrected p: {format_p_value(adjusted_p)})" if adjusted_p else ""
        sentences.append(f"{subject} {predicate}{_format_scope(group, comparisons)}{suffix}.")
    return sentences


def _format_scope(subset: list[PairedComparison], comparisons: list[PairedComparison]) -> str:
    """Return ` on ` followed by the problems of `subset`, or an empty string if it equals `comparisons`."""
    return "" if subset == comparisons else f" on {format_list([member.problem for member in subset])}"
