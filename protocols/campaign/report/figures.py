"""The figures of a campaign report."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from bbo_env.goals import Goal
from bbo_env.policies.analysis.sensitivity import EffectCurve, compute_effect_curve
from bbo_env.policies.surrogate.calibration.cross_validation import get_outcome_values
from bbo_env.protocols.campaign.report.analysis import CampaignAnalysis
from bbo_env.protocols.report.parts.formatting import format_tick
from bbo_env.protocols.report.parts.svg import COLORS, TEXT_COLOR, SvgFigure, render_svg, shorten_label
from bbo_env.space import Array

_MAX_MARKERS = 600
_MAX_LEVELS = 12
_MAX_EFFECT_FIGURES = 12
# For an outcome that is not a goal, a factor needs this fraction of the highest importance to be plotted.
_MIN_RELATIVE_IMPORTANCE = 0.03
_BLUE, _ORANGE, _GREEN, _RED = COLORS[:4]
_GREY = COLORS[7]


def render_progress_figures(analysis: CampaignAnalysis) -> Iterator[SvgFigure]:
    """Yield, for each observed goal, a plot of its values and their running best against the row number."""
    for index, goal in enumerate(analysis.model.task.goals):
        if not len(analysis.model.get_observed_values(goal.outcome)):
            continue
        caption = f"Each dot is a run, and the line is the best so far.{_explain_hollow_markers(analysis)}"
        if analysis.model.history.failed.any():
            caption += " Crosses mark failed runs."
        if analysis.is_adjusted:
            caption += " Values are adjusted for time and stratum."
        plot = partial(_plot_progress, analysis=analysis, goal=goal)
        yield _render_figure(f"progress-{index}", caption, 2.5, plot)


def render_front_figures(analysis: CampaignAnalysis) -> Iterator[SvgFigure]:
    """Yield a plot of the Pareto front for each pair of modelled goals."""
    if not (analysis.is_conclusive and analysis.recommendation):
        return
    caption = "Blue dots are the table's numbered choices, and the star is the balanced one."
    caption += f" Grey dots are runs.{_explain_hollow_markers(analysis)}"
    modelled_goals = [name for name in analysis.goal_names if name in analysis.model.calibrated_models]
    for index, goal_names in enumerate(combinations(modelled_goals, 2)):
        plot = partial(_plot_front, analysis=analysis, goal_names=goal_names)
        yield _render_figure(f"front-{index}", caption, 3, plot)


def render_effect_figures(analysis: CampaignAnalysis, outcome: str) -> Iterator[SvgFigure]:
    """Yield the effect curves of the most important factors of `outcome`, with a shared outcome range."""
    if analysis.recommendation is None:
        return
    importance = analysis.importance[outcome]
    min_importance = (
        0 if outcome in analysis.goal_names else _MIN_RELATIVE_IMPORTANCE * max(importance.values())
    )
    factor_names = [name for name, value in importance.items() if value >= min_importance]
    factor_names = factor_names[: max(2, _MAX_EFFECT_FIGURES // len(analysis.predictable_outcomes))]
    feasible_set, point = analysis.recommender.feasible_set, analysis.recommendation.point
    curves = {
        name: compute_effect_curve(analysis.model, feasible_set, outcome, name, point)
        for name in factor_names
    }
    low = min(curve.low.min() for curve in curves.values())
    high = max(curve.high.max() for curve in curves.values())
    margin = (high - low) / 20
    for index, (name, curve) in enumerate(curves.items()):
        plot_effect, height, caption = _plot_numeric_effect, 1.9, ""
        if analysis.model.task.space.factors[name].is_categorical:
            plot_effect = _plot_categorical_effect
            height = 0.5 + 0.25 * min(len(curve.values), _MAX_LEVELS)
            if len(curve.values) > _MAX_LEVELS:
                caption = f"The first {_MAX_LEVELS} of {len(curve.values)} levels."
        plot = partial(
            plot_effect,
            analysis=analysis,
            outcome=outcome,
            factor_name=name,
            curve=curve,
            outcome_range=(low - margin, high + margin),
        )
        yield _render_figure(
            f"effect-{analysis.predictable_outcomes.index(outcome)}-{index}", caption, height, plot
        )


def render_held_out_figures(analysis: CampaignAnalysis) -> Iterator[SvgFigure]:
    """Yield, for each outcome, a parity plot of the observations against their held-out predictions."""
    caption = (
        "Each row against its prediction by a model that had not seen it. A perfect model lies on the line."
    )
    for index, outcome in enumerate(analysis.accuracy):
        plot = partial(_plot_held_out, analysis=analysis, outcome=outcome)
        yield _render_figure(f"held-out-{index}", caption, 2.7, plot)


def _explain_hollow_markers(analysis: CampaignAnalysis) -> str:
    """Return the caption's sentence on ineligible rows, or an empty string if none is plotted."""
    history = analysis.model.history
    goal_values = np.array([get_outcome_values(history, name) for name in analysis.goal_names])
    has_goal_value = ~np.isnan(goal_values).all(axis=0)
    sentence = " Hollow dots do not count: they did not meet a limit, or their setting is not allowed."
    return sentence if (has_goal_value & ~analysis.is_eligible).any() else ""


def _render_figure(name: str, caption: str, height: float, plot: Callable[[Axes], None]) -> SvgFigure:
    return SvgFigure(name, caption, render_svg(name, height, plot))


def _plot_progress(axes: Axes, analysis: CampaignAnalysis, goal: Goal) -> None:
    history, is_eligible = analysis.model.history, analysis.is_eligible
    row_numbers = np.array(analysis.row_numbers)
    values = get_outcome_values(history, goal.outcome)
    losses = np.where(is_eligible & ~np.isnan(values), goal.compute_loss(values), np.inf)
    improvements = np.flatnonzero(losses < np.minimum.accumulate(np.append(np.inf, losses))[:-1])
    is_plotted = np.isin(np.arange(len(row_numbers)), [*_subsample_indices(len(row_numbers)), *improvements])
    is_filled, is_hollow = is_plotted & is_eligible, is_plotted & ~is_eligible
    axes.plot(row_numbers[is_filled], values[is_filled], "o", color=_BLUE, ms=4, mew=0)
    axes.plot(row_numbers[is_hollow], values[is_hollow], "o", color=_BLUE, ms=4, mfc="none")
    failed_rows = row_numbers[is_plotted & history.failed]
    axes.plot(
        failed_rows, 0 * failed_rows, "x", color=_RED, transform=axes.get_xaxis_transform(), clip_on=False
    )
    if len(improvements):
        running_best = values[[*improvements, improvements[-1]]]
        axes.step([*row_numbers[improvements], row_numbers[-1]], running_best, where="post", color=_ORANGE)
    _draw_reference_lines(axes.axhline, analysis, goal.outcome)
    _configure_axis(axes.xaxis, "row", integer_ticks=True)
    _configure_axis(axes.yaxis, goal.outcome, log_scale=_needs_log_scale(values))


def _plot_front(axes: Axes, analysis: CampaignAnalysis, goal_names: tuple[str, str]) -> None:
    history = analysis.model.history
    indices = _subsample_indices(len(history))
    observed = np.array([get_outcome_values(history, name)[indices] for name in goal_names])
    is_eligible = analysis.is_eligible[indices]
    axes.plot(*observed[:, is_eligible], "o", color=_GREY, ms=3.5, mew=0, alpha=0.7)
    axes.plot(*observed[:, ~is_eligible], "o", color=_GREY, ms=3.5, mfc="none", alpha=0.7)
    series: list[tuple[list[Any], str, str, int]] = [
        (analysis.pareto_front, "o", _BLUE, 6),
        ([analysis.recommendation], "*", _ORANGE, 15),
    ]
    for members, marker, color, size in series:
        means = [[member.prediction["predicted"][name]["mean"] for member in members] for name in goal_names]
        axes.plot(*means, marker, color=color, ms=size, mew=0)
    for number, member in enumerate(analysis.pareto_front, 1):
        x, y = (member.prediction["predicted"][name]["mean"] for name in goal_names)
        axes.annotate(str(number), (x, y), (0, 7), textcoords="offset points", ha="center", fontsize=9)
    axes.margins(y=0.1)
    x_name, y_name = goal_names
    _draw_reference_lines(axes.axvline, analysis, x_name)
    _configure_axis(axes.xaxis, x_name)
    _draw_reference_lines(axes.axhline, analysis, y_name)
    _configure_axis(axes.yaxis, y_name)


def _plot_numeric_effect(
    axes: Axes,
    analysis: CampaignAnalysis,
    outcome: str,
    factor_name: str,
    curve: EffectCurve,
    outcome_range: tuple[float, float],
) -> None:
    values, index = np.array(curve.values, dtype=float), curve.reference_index
    axes.fill_between(values, curve.low, curve.high, color=_BLUE, alpha=0.22, lw=0)
    axes.plot(values, curve.mean, color=_BLUE)
    axes.plot(values[index], curve.mean[index], "*", color=_ORANGE, ms=13, mew=0, clip_on=False)
    _draw_reference_lines(axes.axhline, analysis, outcome)
    axes.set_ylim(outcome_range)
    log_scale = analysis.model.task.space.factors[factor_name].log and values[-1] >= 10 * values[0]
    _configure_axis(axes.xaxis, factor_name, log_scale=log_scale)
    _configure_axis(axes.yaxis, outcome)


def _plot_categorical_effect(
    axes: Axes,
    analysis: CampaignAnalysis,
    outcome: str,
    factor_name: str,
    curve: EffectCurve,
    outcome_range: tuple[float, float],
) -> None:
    """Plot one interval per level: the recommended level first, then the others by increasing loss."""
    goal = next((goal for goal in analysis.model.task.goals if goal.outcome == outcome), Goal())
    is_other_level = np.arange(len(curve.mean)) != curve.reference_index
    order = np.lexsort([goal.compute_loss(curve.mean), is_other_level])[:_MAX_LEVELS]
    positions = np.arange(len(order))
    axes.hlines(positions, curve.low[order], curve.high[order], color=_BLUE, alpha=0.3, lw=7)
    axes.plot(curve.mean[order[1:]], positions[1:], "o", color=_BLUE)
    axes.plot(curve.mean[order[0]], 0, "*", color=_ORANGE, ms=13, mew=0)
    _draw_reference_lines(axes.axvline, analysis, outcome)
    axes.set_yticks(positions, [shorten_label(str(curve.values[index]), 18) for index in order])
    axes.set(xlim=outcome_range, ylim=(len(order) - 0.5, -0.5))
    axes.set_title(shorten_label(factor_name))
    _configure_axis(axes.xaxis, outcome)


def _plot_held_out(axes: Axes, analysis: CampaignAnalysis, outcome: str) -> None:
    held_out = analysis.model.calibrated_models[outcome].held_out
    outlier_rows = [outlier.row_index for outlier in analysis.outliers if outlier.outcome == outcome]
    is_outlier = np.isin(held_out.row_indices, outlier_rows)
    coordinates = np.array([held_out.predicted, held_out.observed])
    diagonal = [coordinates.min(), coordinates.max()]
    axes.plot(diagonal, diagonal, color=TEXT_COLOR, lw=0.8, alpha=0.5)
    axes.plot(*coordinates[:, _subsample_indices(len(is_outlier))], "o", color=_BLUE, ms=4, mew=0)
    axes.plot(*coordinates[:, is_outlier][:, :_MAX_MARKERS], "o", color=_RED, ms=6, mew=0)
    log_scale = _needs_log_scale(coordinates)
    _configure_axis(axes.xaxis, f"predicted {outcome}", log_scale=log_scale)
    _configure_axis(axes.yaxis, "measured", log_scale=log_scale)


def _draw_reference_lines(draw_line: Callable[..., Any], analysis: CampaignAnalysis, outcome: str) -> None:
    """Draw the constraint thresholds and the target of `outcome` with `axhline` or `axvline`."""
    for constraint in analysis.model.constraints_by_outcome.get(outcome, []):
        draw_line(constraint.threshold, color=_RED, ls="--", lw=1)
    for goal in analysis.model.task.goals:
        if goal.outcome == outcome and not isinstance(goal.direction, str):
            draw_line(goal.direction, color=_GREEN, ls=":", lw=1.4)


def _configure_axis(axis: Axis, label: str, *, log_scale: bool = False, integer_ticks: bool = False) -> None:
    if log_scale:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.minorticks_off()
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=integer_ticks, min_n_ticks=3))
    axis.set_major_formatter(lambda value, _: format_tick(value))
    axis.set_label_text(shorten_label(label, 44 if axis is axis.axes.xaxis else 24))


def _needs_log_scale(values: Array) -> bool:
    return bool(0 < 300 * np.nanmin(values) < np.nanmax(values))


def _subsample_indices(count: int) -> NDArray[np.int_]:
    """Return at most `_MAX_MARKERS` evenly spaced indices below `count`."""
    return np.unique(np.linspace(0, count - 1, _MAX_MARKERS).round().astype(int))
