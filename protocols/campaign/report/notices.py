"""The warnings at the top of a campaign report."""

from collections.abc import Iterator

from bbo_env.protocols.campaign.report.analysis import CampaignAnalysis
from bbo_env.protocols.report.parts.formatting import format_list
from bbo_env.protocols.report.parts.notice import Notice


def generate_notices(analysis: CampaignAnalysis) -> Iterator[Notice]:
    """Yield warnings on missing metadata, outliers, infeasibility and outcomes without a useful model."""
    if not analysis.result_count:
        return
    model, history = analysis.model, analysis.model.history
    config = history.optimization_config
    if not analysis.has_metadata:
        yield Notice(
            "UNDECLARED",
            "The log does not record its bounds, rules or limits, so this may break them. "
            "Call minimize on it again to record them.",
        )
    row_numbers = dict.fromkeys(analysis.row_numbers[outlier.row_index] for outlier in analysis.outliers)
    if rows := list(map(str, row_numbers)):
        subject = f"Row {rows[0]} is" if len(rows) == 1 else f"Rows {format_list(rows)} are"
        yield Notice("CHECK", f"{subject} far from what the others predict. An error there would mislead.")
    if unobserved := [name for name in config.outcome_names if not len(model.get_observed_values(name))]:
        text = f"No row has a value for {format_list(unobserved)}, so nothing here allows for it."
        yield Notice("UNCHECKED", text, is_severe=True)
    elif config.constraints and not analysis.is_eligible.any():
        has_feasible_outcomes = (analysis.satisfies_constraints & ~history.failed).any()
        subject = "run of an allowed setting" if has_feasible_outcomes else "run so far"
        yield Notice("LIMITS", f"No {subject} has met all the limits.", is_severe=True)
    unpredictable = [name for name in analysis.accuracy if name not in analysis.predictable_outcomes]
    if analysis.is_conclusive and unpredictable:
        yield Notice("UNCLEAR", f"The runs show no pattern yet in {format_list(unpredictable)}.")
