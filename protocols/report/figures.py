"""A run's figures: convergence curves and paired differences."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from bbo_env.protocols.report.analysis.comparisons import PairedComparison
from bbo_env.protocols.report.analysis.results import ProblemResult
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import format_tick
from bbo_env.protocols.report.parts.svg import COLORS, TEXT_COLOR, SvgFigure, render_svg, shorten_label

MAX_CURVES = 20
MAX_COMPARISONS = 12
MAX_SCATTER_POINTS = 100
_LINE_STYLES = ["-", (0, (4, 2)), (0, (1, 1.5))]
_MARKERS = "os^Dv<>"
_MAX_MAGNITUDE = 1e300  # larger values overflow inside matplotlib


def render_figures(analysis: RunAnalysis, problem: ProblemResult) -> Iterator[SvgFigure]:
    """Yield the convergence and paired-difference figures of `problem`, omitting one that has no data."""
    if arms := [result.arm for result in problem.arms if result.mean is not None]:
        yield _render_convergence_figure(analysis, problem, arms)
    comparisons = analysis.list_all_comparisons(problem.problem)
    if comparisons := [comparison for comparison in comparisons if comparison.difference is not None]:
        yield _render_difference_figure(analysis, problem, comparisons)


def _render_convergence_figure(analysis: RunAnalysis, problem: ProblemResult, arms: list[str]) -> SvgFigure:
    highlighted = [arm for arm in _find_verdict_arms(analysis) if arm in arms]
    plotted = sorted(sorted(arms, key=lambda arm: arm not in highlighted)[:MAX_CURVES], key=arms.index)
    caption = f"Mean {problem.measure.name} so far"
    if len(plotted) < len(problem.arms):
        caption += f", for {len(plotted)} of the {len(problem.arms)} arms"
    caption += "."
    if 0 < len(highlighted) < len(plotted):
        caption += " Heavy lines are the arms of the verdict."
    draw = partial(_plot_curves, analysis=analysis, problem=problem, arms=plotted, highlighted=highlighted)
    return SvgFigure("curves", caption, render_svg(f"curves {problem.problem}", 3.0, draw))


def _render_difference_figure(
    analysis: RunAnalysis, problem: ProblemResult, comparisons: list[PairedComparison]
) -> SvgFigure:
    plotted = comparisons[:MAX_COMPARISONS]
    caption = "Paired differences: a dot for each instance"
    if max(comparison.pairs for comparison in plotted) > MAX_SCATTER_POINTS:
        caption += f" of the first {MAX_SCATTER_POINTS}"
    caption += ", a diamond for the mean"
    if any(comparison.interval for comparison in plotted):
        caption += " and a bar for its 95% interval"
    caption += "."
    if len(comparisons) > len(plotted):
        caption += f" The first {MAX_COMPARISONS} comparisons."
    height = 0.5 + 0.65 * len(plotted)
    draw = partial(_plot_differences, analysis=analysis, problem=problem, comparisons=plotted)
    return SvgFigure("differences", caption, render_svg(f"pairs {problem.problem}", height, draw))


def _find_verdict_arms(analysis: RunAnalysis) -> set[str]:
    """Return the recommended arm, and a study's primary pair or the top two arms if all problems agree."""
    comparisons = analysis.primary_comparisons or list(analysis.runner_up_comparisons.values())
    arms = {name for comparison in comparisons for name in (comparison.arm, comparison.against)}
    return (arms if len(arms) == 2 else set()) | ({analysis.choice} if analysis.choice else set())


def get_line_style(
    analysis: RunAnalysis, arm: str, point_count: int, *, is_highlighted: bool
) -> dict[str, Any]:
    """Return the `plot` keywords for `arm`, which are the same in every figure."""
    arm_index = [planned_arm.name for planned_arm in analysis.plan.arms].index(arm)
    last_index = point_count - 1
    marker_indices = list(range(last_index - arm_index % 3, -1, -max(3, point_count // 5))) or [last_index]
    return {
        "color": COLORS[arm_index % len(COLORS)],
        "ls": _LINE_STYLES[arm_index % len(_LINE_STYLES)],
        "marker": _MARKERS[arm_index % len(_MARKERS)],
        "markevery": marker_indices if is_highlighted else [last_index],
        **({"lw": 2.4, "ms": 6, "zorder": 2} if is_highlighted else {"lw": 1.1, "ms": 3, "zorder": 3}),
    }


def _plot_curves(
    axes: Axes, analysis: RunAnalysis, problem: ProblemResult, arms: list[str], highlighted: list[str]
) -> None:
    """Plot each arm's mean best-so-far curve.

    Curves can coincide, so lines differ in dash pattern and marker, and thin lines are drawn on top.
    """
    metric = problem.measure
    lines = []
    for arm in arms:
        cell = analysis.cells[problem.problem][arm]
        means = metric.compute_curves(cell).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).mean(axis=0)
        style = get_line_style(analysis, arm, len(means), is_highlighted=arm in highlighted)
        lines += axes.plot(cell.steps, means, **style)
    y_values = np.concatenate([np.asarray(line.get_ydata()) for line in lines])
    low, high = np.nanmin(y_values), np.nanmax(y_values)
    is_log_scale = metric.name == "regret" and low > 0 and high > 10 * low
    if is_log_scale:
        set_log_scale(axes, low, high)
    axes.set(xlabel="evaluations", ylabel=metric.name + (" (log scale)" if is_log_scale else ""))
    axes.set_title(shorten_label(problem.problem))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_formatter(lambda value, _: format_tick(value))
    axes.grid(axis="y", color=TEXT_COLOR, alpha=0.12)
    add_arm_legend(axes, analysis, lines, arms)


def set_log_scale(axes: Axes, low: float, high: float) -> None:
    """Make the y axis logarithmic, with a margin around the positive values from `low` to `high`."""
    axes.set(yscale="log", ylim=(low / 1.2, high * 1.2))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,), numticks=12))
    axes.minorticks_off()


def add_arm_legend(axes: Axes, analysis: RunAnalysis, lines: list[Line2D], arms: list[str]) -> None:
    """Add a legend below `axes` that labels each of `lines` with its entry in `arms`."""
    labels = [shorten_arm_label(analysis, arm, 36) for arm in arms]
    max_label_length = max(map(len, labels))
    column_count = 3 if max_label_length <= 11 and len(labels) != 4 else 2 if max_label_length <= 22 else 1
    axes.legend(
        lines, labels, ncols=column_count, loc="upper center", bbox_to_anchor=(0.45, -0.19), handlelength=3
    )


def _plot_differences(
    axes: Axes, analysis: RunAnalysis, problem: ProblemResult, comparisons: list[PairedComparison]
) -> None:
    """Plot one row per comparison: the paired differences, their mean and its confidence interval."""
    cells, metric = analysis.cells[problem.problem], problem.measure
    for index, comparison in enumerate(comparisons):
        paired_values = metric.get_paired_values(cells[comparison.arm], cells[comparison.against])
        differences = np.subtract(*paired_values)[:MAX_SCATTER_POINTS].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        y_positions = index + np.linspace(-0.16, 0.16, len(differences))
        axes.plot(differences, y_positions, "o", color=COLORS[0], ms=4, alpha=0.8, mew=0)
        if interval := comparison.interval:
            axes.plot([interval.low, interval.high], [index, index], color=TEXT_COLOR, lw=1.6)
        mean_difference = np.clip([comparison.difference or 0], -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        axes.plot(mean_difference, [index], "D", color=TEXT_COLOR, ms=5)
        axes.plot([0, 0], [index - 0.28, index + 0.28], color=COLORS[3], lw=1)
        labels = [shorten_arm_label(analysis, arm, 24) for arm in (comparison.arm, comparison.against)]
        axes.text(0, index - 0.33, " vs ".join(labels), transform=axes.get_yaxis_transform(), fontsize=9)
    x_label = f"{metric.name}: {'above' if metric.higher_is_better else 'below'} 0 favours the first arm"
    axes.set(ylim=(len(comparisons) - 0.55, -0.7), yticks=[], xlabel=x_label)
    axes.set_title(shorten_label(problem.problem))
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: format_tick(value))


def shorten_arm_label(analysis: RunAnalysis, arm: str, max_length: int) -> str:
    """Shorten the name `arm` to `max_length`, and append its badge in full."""
    return shorten_label(arm, max_length) + analysis.format_arm(arm).removeprefix(arm)
