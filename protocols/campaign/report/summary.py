"""The labelled summary lines below the verdict of a campaign report."""

from collections.abc import Iterator

from bbo_env.policies.analysis.diagnostics import MIN_ROW_COUNT
from bbo_env.policies.analysis.gains import GainEstimate
from bbo_env.policies.analysis.recommendation import Recommendation
from bbo_env.protocols.campaign.report.analysis import CampaignAnalysis
from bbo_env.protocols.campaign.report.formatting import (
    format_approximate,
    format_interval,
    format_probability,
)
from bbo_env.protocols.campaign.report.headline import describe_recommendation
from bbo_env.protocols.report.parts.formatting import format_list, format_precise

_MIN_IMPORTANCE = 0.03  # the normalised Sobol index below which a factor is negligible
_NO_REPLICATES_TEXT = "No setting has been repeated, so the noise is not measured."


def generate_summary_lines(analysis: CampaignAnalysis) -> Iterator[tuple[str, str]]:
    """Yield (label, text) pairs on uncertainty, gains, importance and regret, or on the next steps."""
    recommendation, model = analysis.recommendation, analysis.model
    if analysis.is_conclusive and recommendation:
        yield "How sure:", _describe_uncertainty(analysis, recommendation)
        if analysis.gains and not analysis.is_baseline_recommended:
            sentences = [_describe_gain(goal_name, gain) for goal_name, gain in analysis.gains.items()]
            yield "Against the baseline:", " ".join(sentences)
        sentences = [_describe_importance(analysis, outcome) for outcome in analysis.predictable_outcomes]
        yield "What matters:", " ".join(sentences)
        yield "Whether to go on:", _describe_regret(analysis)
    else:
        yield "What to do:", _describe_next_steps(analysis)
        uses_transfer = model.task.related or model.task.prior
        if uses_transfer and recommendation and set(analysis.goal_names) & set(model.calibrated_models):
            description = describe_recommendation(analysis, recommendation)
            yield "Best guess:", f"What was known before, and these rows, favour {description}."
    if len(analysis.goal_names) == 1 and analysis.best_row_index is not None:
        yield "Best single run:", _describe_best_row(analysis, analysis.best_row_index)


def _describe_best_row(analysis: CampaignAnalysis, row_index: int) -> str:
    value = format_precise(analysis.raw_history.outcomes[row_index, 0])
    text = f"Row {analysis.row_numbers[row_index]} gave {analysis.goal_names[0]} {value}."
    if analysis.is_adjusted:
        text += " Runs are ranked after adjusting for time and stratum."
    return f"{text} A single result includes its luck."


def _describe_next_steps(analysis: CampaignAnalysis) -> str:
    if analysis.dominant_outlier:
        return "Correct that row if it is a slip, or else run its setting again, and report again."
    text = "Add more runs, and report again."
    if analysis.result_count and not analysis.is_noise_measured:
        text += f" {_NO_REPLICATES_TEXT}"
    if analysis.result_count >= 2 * MIN_ROW_COUNT:
        text += " Wider ranges or other factors may show more."
    return text


def _describe_uncertainty(analysis: CampaignAnalysis, recommendation: Recommendation) -> str:
    text = "Nine runs in ten should fall in the range in brackets."
    if not analysis.is_noise_measured:
        text += f" {_NO_REPLICATES_TEXT}"
    if "chance" in recommendation.prediction:
        probability = format_probability(recommendation.prediction["chance"])
        text += f" The chance that a run meets the limits is {probability}."
    if recommendation.row_index is None:
        return f"{text} This setting has not been run, so confirm it first."
    return f"{text} This setting was run in row {analysis.row_numbers[recommendation.row_index]}."


def _describe_gain(goal_name: str, gain: GainEstimate) -> str:
    caveat = "" if gain.low > 0 or gain.high < 0 else ", which may be no difference at all"
    return f"Over many runs, the gain in {goal_name} should be {format_interval(*gain)}{caveat}."


def _describe_importance(analysis: CampaignAnalysis, outcome: str) -> str:
    """Name the main factors of `outcome`, and those that are negligible for every predictable outcome."""
    importance = analysis.importance[outcome]
    main_factors = format_list(
        [f"{factor} ({value:.0%})" for factor, value in importance.items() if value >= _MIN_IMPORTANCE][:3]
    )
    if not main_factors:
        return f"No factor stands out for {outcome}."
    if outcome not in analysis.goal_names:
        return f"{outcome}, which has a limit, depends most on {main_factors}."
    text = f"{outcome} depends most on {main_factors}"
    if negligible := [
        factor for factor in importance if analysis.get_max_importance(factor) < _MIN_IMPORTANCE
    ]:
        text += f", and hardly on {format_list(negligible, 4)}"
    return f"{text}."


def _describe_regret(analysis: CampaignAnalysis) -> str:
    regrets = {name: analysis.regrets[name] for name in analysis.predictable_goals}
    amounts = [
        f"{format_approximate(regret.mean)} in {name} (probably under {format_approximate(regret.high)})"
        for name, regret in regrets.items()
    ]
    is_substantial = any(regret.is_substantial for regret in regrets.values())
    advice = "More runs may pay" if is_substantial else "Little seems left to gain"
    subject = "another setting" if len(analysis.goal_names) == 1 else "each goal's own best"
    return f"{advice}: within these ranges, the model expects {subject} to gain about {format_list(amounts)}."
