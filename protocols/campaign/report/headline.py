"""The verdict that opens a campaign report, and the subtitle that identifies the campaign."""

from bbo_env.goals import Goal
from bbo_env.policies.analysis.diagnostics import MIN_ROW_COUNT
from bbo_env.policies.analysis.recommendation import Recommendation
from bbo_env.protocols.campaign.report.analysis import CampaignAnalysis
from bbo_env.protocols.campaign.report.formatting import format_assignments, format_interval
from bbo_env.protocols.report.parts.formatting import format_count, format_list, format_number, format_precise

_MAX_NAMED_FACTORS = 6


def format_subtitle(analysis: CampaignAnalysis) -> str:
    """Return one line with the campaign's name, description, size, goals and constraints."""
    config = analysis.raw_history.optimization_config
    parts = [analysis.name, analysis.model.task.description, format_count(analysis.result_count, "result")]
    if analysis.budget:
        parts.append(f"{len(analysis.raw_history):,} of {analysis.budget:,} planned runs used")
    objective = format_list(list(map(_describe_goal, config.goals)))
    if config.constraints:
        objective += f", with {format_list(list(map(str, config.constraints)))}"
    return " · ".join(filter(None, [*parts, objective]))


def format_verdict(analysis: CampaignAnalysis) -> str:
    """Return one sentence with the recommendation, or the reason why there is none."""
    if not (analysis.is_conclusive and analysis.recommendation):
        return f"No conclusion yet: {_explain_inconclusive(analysis)}."
    description = describe_recommendation(analysis, analysis.recommendation)
    if analysis.recommender.search_scores.feasibility_probability.max() < 0.5:
        return f"No setting is likely to meet the limits; the most promising is {description}."
    if analysis.is_baseline_recommended:
        return f"Nothing is expected to beat the baseline, {description}."
    return f"The {'best' if len(analysis.goal_names) == 1 else 'best-balanced'} setting is {description}."


def describe_recommendation(analysis: CampaignAnalysis, recommendation: Recommendation) -> str:
    """Describe a setting and its predicted goals. Of many factors, only the most important are named."""
    setting, predicted = recommendation.setting, recommendation.prediction["predicted"]
    if len(setting) > _MAX_NAMED_FACTORS:
        setting = dict(sorted(setting.items(), key=lambda item: -analysis.get_max_importance(item[0])))
    phrases = []
    for name in (name for name in analysis.goal_names if name in predicted):
        phrase = f"{name} {format_interval(**predicted[name])}"
        if (gain := analysis.gains.get(name)) and not analysis.is_baseline_recommended:
            comparative = "better" if gain.mean > 0 else "worse"
            phrase += f", {format_number(abs(gain.mean))} {comparative} than the baseline"
        phrases.append(phrase)
    outcomes = "; ".join(phrases) if analysis.gains else format_list(phrases)
    return (
        f"{format_list(format_assignments(setting), _MAX_NAMED_FACTORS)}, where a run should give {outcomes}"
    )


def _describe_goal(goal: Goal) -> str:
    if isinstance(goal.direction, str):
        return f"the {'highest' if goal.direction == 'max' else 'lowest'} {goal.outcome}"
    return f"{goal.outcome} near {goal.direction:g}"


def _explain_inconclusive(analysis: CampaignAnalysis) -> str:
    result_count = max(len(analysis.model.get_observed_values(name)) for name in analysis.goal_names)
    goals = format_list(analysis.goal_names)
    if not result_count:
        return f"there are no results for {goals}"
    if result_count < MIN_ROW_COUNT:
        return f"{format_count(result_count, 'result')} cannot show a pattern"
    if outlier := analysis.dominant_outlier:
        row_number = analysis.row_numbers[outlier.row_index]
        value = format_precise(analysis.raw_history.get_outcome(outlier.outcome)[outlier.row_index])
        return (
            f"row {row_number} has {outlier.outcome} {value}, so far beyond the rest that it must be checked"
        )
    if not any(name in analysis.model.calibrated_models for name in analysis.goal_names):
        return f"{goals} did not change with the settings in {result_count:,} results"
    return f"in {result_count:,} results, no pattern in {goals} can be told from noise"
