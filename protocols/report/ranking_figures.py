"""The figures of a ranking: the anytime curve and the critical-difference plot."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bbo_env.protocols.report.analysis.ranking import RankedArm, Ranking
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.figures import (
    MAX_CURVES,
    add_arm_legend,
    get_line_style,
    set_log_scale,
    shorten_arm_label,
)
from bbo_env.protocols.report.parts.formatting import format_tick
from bbo_env.protocols.report.parts.svg import TEXT_COLOR, SvgFigure, render_svg


def render_ranking_figures(analysis: RunAnalysis) -> Iterator[SvgFigure]:
    """Yield the anytime curve and the critical-difference plot, omitting one that has no data."""
    if (ranking := analysis.ranking) is None:
        return
    rows = ranking.arms[:MAX_CURVES]
    scope = f" The first {MAX_CURVES} arms." if len(ranking.arms) > MAX_CURVES else ""
    if curve_rows := [row for row in rows if row.curve]:
        caption = (
            f"The score so far, against the final regret of {ranking.reference}. "
            f"Below 1, an arm has less regret than {ranking.reference} has at the end.{scope}"
        )
        draw = partial(_plot_anytime_curves, analysis=analysis, rows=curve_rows)
        yield SvgFigure("anytime", caption, render_svg("anytime", 3.0, draw))
    if len(rows) > 1:
        rows = sorted(rows, key=lambda row: row.mean_rank)
        groups = find_unseparated_groups(ranking, [row.arm for row in rows])
        caption = "Mean rank over problems. "
        if groups:
            caption += "A bar joins arms that the tests across problems (Wilcoxon, Holm) do not separate."
        else:
            caption += "The tests across problems (Wilcoxon, Holm) separate each arm from the next."
        draw = partial(_plot_mean_ranks, analysis=analysis, rows=rows, groups=groups)
        height = 0.7 + 0.3 * len(rows) + 0.12 * len(groups)
        yield SvgFigure("critical-difference", caption + scope, render_svg("ranks", height, draw))


def find_unseparated_groups(ranking: Ranking, arms: list[str]) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal run of `arms` without a significant pair."""
    separated = {frozenset([pair.arm, pair.against]) for pair in ranking.comparisons if pair.is_significant}
    groups: list[tuple[int, int]] = []
    for first in range(len(arms)):
        last = max(
            index
            for index in range(first, len(arms))
            if separated.isdisjoint(map(frozenset, combinations(arms[first : index + 1], 2)))
        )
        if last > max(first, groups[-1][1] if groups else 0):
            groups.append((first, last))
    return groups


def _plot_anytime_curves(axes: Axes, analysis: RunAnalysis, rows: list[RankedArm]) -> None:
    lines = []
    for row in rows:
        style = get_line_style(analysis, row.arm, len(row.curve), is_highlighted=row is rows[0])
        lines += axes.plot(np.arange(1, len(row.curve) + 1) / len(row.curve), row.curve, **style)
    scores = np.array([row.curve for row in rows])
    set_log_scale(axes, min(scores.min(), 0.5), max(scores.max(), 2))
    axes.axhline(1, color=TEXT_COLOR, lw=0.6, alpha=0.5)
    axes.set(xlabel="share of the budget", ylabel="score (log scale)", xlim=(0, 1.02), title="Anytime score")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(lambda value, _: format_tick(value))
    axes.grid(axis="y", color=TEXT_COLOR, alpha=0.12)
    add_arm_legend(axes, analysis, lines, [row.arm for row in rows])


def _plot_mean_ranks(
    axes: Axes, analysis: RunAnalysis, rows: list[RankedArm], groups: list[tuple[int, int]]
) -> None:
    """Plot a line from the rank axis to each arm's label, and a bar across the lines of each group."""
    arm_count = len(analysis.ranking.arms if analysis.ranking else rows)
    left = 1 - 0.04 * arm_count
    label_positions = 0.4 * len(groups) + np.arange(1, len(rows) + 1)
    for row, position in zip(rows, label_positions, strict=True):
        color = get_line_style(analysis, row.arm, 1, is_highlighted=False)["color"]
        axes.plot([row.mean_rank, row.mean_rank, left], [0, position, position], color=color, lw=1.4)
    for index, (first, last) in enumerate(groups, 1):
        ranks = [rows[first].mean_rank, rows[last].mean_rank]
        axes.plot(ranks, [0.4 * index] * 2, color=TEXT_COLOR, lw=4, solid_capstyle="round")
    labels = [f"{shorten_arm_label(analysis, row.arm, 20)} ({row.mean_rank:.2f})" for row in rows]
    axes.set_yticks(label_positions, labels)
    axes.set(xlim=(left, arm_count + 1 - left), ylim=(label_positions[-1] + 0.4, 0))
    axes.set_title("Critical difference")
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True))
    axes.xaxis.tick_top()
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
