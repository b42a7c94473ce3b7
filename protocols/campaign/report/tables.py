"""The tables of a campaign report. Each builder returns an empty list if its tables do not apply."""

import numpy as np

from bbo_env.policies.analysis.recommendation import Recommendation
from bbo_env.protocols.campaign.report.analysis import CampaignAnalysis
from bbo_env.protocols.campaign.report.formatting import (
    format_assignments,
    format_interval,
    format_level,
    format_probability,
)
from bbo_env.protocols.report.parts.formatting import (
    MISSING_VALUE,
    format_list,
    format_number,
    format_precise,
    to_single_line,
)
from bbo_env.protocols.report.parts.table import ReportTable, build_tables

_MAX_OUTLIERS = 15
_INTERVAL_NOTE = "The range in brackets should hold one new measurement nine times in ten."


def build_recommendation_tables(analysis: CampaignAnalysis) -> list[ReportTable]:
    """Tabulate the recommended setting and its predicted outcomes."""
    if not (analysis.is_conclusive and (recommendation := analysis.recommendation)):
        return []
    model = analysis.model
    baseline = None if analysis.baseline_point is None else model.task.space.decode(analysis.baseline_point)
    factor_records = [
        {
            "factor": name,
            "set to": format_level(value),
            "baseline": format_level(baseline[name]) if baseline else "",
        }
        for name, value in recommendation.setting.items()
    ]
    outcome_records = []
    for outcome, interval in recommendation.prediction["predicted"].items():
        constraints = model.constraints_by_outcome.get(outcome, [])
        probability = analysis.feasibility_probabilities.get(outcome)
        outcome_records.append(
            {
                "outcome": outcome,
                "expected": format_interval(**interval),
                "limits": format_list(
                    [f"{constraint.relation} {constraint.threshold:g}" for constraint in constraints]
                ),
                "chance to meet": "" if probability is None else format_probability(probability),
            }
        )
    return [
        *build_tables("Recommended setting", factor_records),
        *build_tables("What to expect", outcome_records, _INTERVAL_NOTE, text_columns=["limits"]),
    ]


def build_top_row_tables(analysis: CampaignAnalysis) -> list[ReportTable]:
    """Tabulate the evaluated settings with the highest probability of being the best."""
    if not (top_rows := analysis.top_row_probabilities):
        return []
    goal_name, space = analysis.goal_names[0], analysis.model.task.space
    points = analysis.raw_history.x[[row_index for row_index, _ in top_rows]]
    predictions = analysis.recommender.predict(points)
    rows = [
        [
            str(analysis.row_numbers[row_index]),
            format_probability(probability),
            format_interval(**prediction["predicted"][goal_name]),
            ", ".join(format_assignments(space.decode(point))),
        ]
        for (row_index, probability), point, prediction in zip(top_rows, points, predictions, strict=True)
    ]
    header = ["row", "chance it is best", to_single_line(f"expected {goal_name}"), "setting"]
    note = "The option --repeats of bbo suggest picks the repeats that would best settle this."
    return [ReportTable("The best of the settings that were run", header, rows, note, ["setting"])]


def build_front_tables(analysis: CampaignAnalysis) -> list[ReportTable]:
    """Tabulate the recommended members of the Pareto front."""
    if not (analysis.is_conclusive and analysis.recommendation and analysis.pareto_front):
        return []
    balanced = analysis.recommendation
    goal_names = [name for name in analysis.goal_names if name in balanced.prediction["predicted"]]
    has_feasibility = "chance" in balanced.prediction

    def format_row(number: int, member: Recommendation) -> list[str]:
        cells = [f"{number} (balanced)" if member.setting == balanced.setting else str(number)]
        for name in goal_names:
            interval = member.prediction["predicted"][name]
            cells.append(
                format_interval(**interval) if len(goal_names) < 3 else format_number(interval["mean"])
            )
        if has_feasibility:
            cells.append(format_probability(member.prediction["chance"]))
        return [*cells, ", ".join(format_assignments(member.setting))]

    feasibility_columns = ["meets limits"] if has_feasibility else []
    header = ["choice", *map(to_single_line, goal_names), *feasibility_columns, "setting"]
    rows = [format_row(number, member) for number, member in enumerate(analysis.pareto_front, 1)]
    note = "No setting is expected to beat one of these on every goal."
    return [ReportTable("The trade-off", header, rows, note, ["setting"])]


def build_accuracy_tables(analysis: CampaignAnalysis) -> list[ReportTable]:
    """Tabulate the cross-validated errors of each outcome."""
    records = [
        {
            "outcome": outcome,
            "rows": f"{accuracy.row_count:,}",
            "mean error": format_number(accuracy.model_error),
            "without a model": format_number(accuracy.baseline_error),
            "clear pattern": "yes" if accuracy.is_predictable else "no",
        }
        for outcome, accuracy in analysis.accuracy.items()
    ]
    note = "Each row was predicted by a model that had not seen it. Without one, the guess is an average."
    if not (training_mask := analysis.model.training_mask).all():
        note += f" The model was fitted to {training_mask.sum():,} of the {len(training_mask):,} rows."
    if len(np.unique(analysis.raw_history.x, axis=0)) < 0.8 * len(analysis.raw_history):
        note += " Many rows repeat a setting, so errors at new settings may be larger."
    return build_tables("How well the model predicts", records, note)


def build_outlier_tables(analysis: CampaignAnalysis) -> list[ReportTable]:
    """Tabulate the most extreme outliers."""
    records = []
    for outlier in analysis.outliers[:_MAX_OUTLIERS]:
        raw_value = analysis.raw_history.get_outcome(outlier.outcome)[outlier.row_index]
        records.append(
            {
                "row": str(analysis.row_numbers[outlier.row_index]),
                "outcome": outlier.outcome,
                "recorded": format_precise(raw_value),
                "adjusted": MISSING_VALUE
                if raw_value == outlier.observed
                else format_number(outlier.observed),
                "others predict": format_number(outlier.predicted),
            }
        )
    note = "Check each for a slip, or repeat it: it may also be a real surprise. All still count."
    if len(analysis.outliers) > len(records):
        note += f" These are the furthest of {len(analysis.outliers):,}."
    return build_tables("Rows that look wrong", records, note, text_columns=["outcome"])
