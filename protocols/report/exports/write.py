"""Export of a run's results as JSON, CSV, Markdown, LaTeX, SVG and IOHprofiler files."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bbo_env.protocols.report.analysis.cells import compute_feasible_values
from bbo_env.protocols.report.exports.csv_files import (
    CsvRow,
    flatten_fields,
    require_empty_directory,
    write_csv,
)
from bbo_env.protocols.report.exports.evaluations import iter_named_columns
from bbo_env.protocols.report.exports.iohprofiler import write_iohprofiler_logs
from bbo_env.protocols.report.exports.markup import format_latex, format_markdown
from bbo_env.protocols.report.figures import render_figures
from bbo_env.protocols.report.parts.formatting import slugify, to_single_line
from bbo_env.protocols.report.ranking_figures import render_ranking_figures
from bbo_env.protocols.report.summary import RunSummary
from bbo_env.protocols.store.records import Episode, ObjectiveDescription

_KEY_COLUMNS = ["problem", "arm", "mark", "instance"]
_EPISODE_COLUMNS = [*_KEY_COLUMNS, "best", "regret", "evaluations", "stopped_early", "random_steps", "error"]
_EVALUATION_COLUMNS = [*_KEY_COLUMNS, "evaluation", "y", "feasible", "distance"]
_OPTIONAL_EPISODE_COLUMNS = ["violation_rate", "selected_regret", "cpu_seconds"]


@np.errstate(over="ignore", invalid="ignore")
def write_exports(summary: RunSummary, output_directory: Path) -> None:
    """Write every export format to `output_directory`, which must be absent or empty."""
    require_empty_directory(output_directory)
    (output_directory / "figures").mkdir(parents=True)
    text_files = {
        "summary.json": json.dumps(summary.as_json(), indent=1) + "\n",
        "results.md": format_markdown(summary),
        "results.tex": format_latex(summary),
    }
    for number, problem in enumerate(summary.started_problems, 1):
        for figure in render_figures(summary, problem):
            text_files[f"figures/{number}-{slugify(problem.problem)}-{figure.name}.svg"] = figure.svg
    for figure in render_ranking_figures(summary):
        text_files[f"figures/{figure.name}.svg"] = figure.svg
    for name, text in text_files.items():
        (output_directory / name).write_text(text, encoding="utf-8")

    max_dim = max((cell.dim for cells in summary.cells.values() for cell in cells.values()), default=0)
    evaluation_columns = _EVALUATION_COLUMNS + [f"x{axis}" for axis in range(1, max_dim + 1)]
    named_columns = dict.fromkeys(
        name for episode in summary.runs.iter_episodes() for name in _get_extra_columns(summary, episode)
    )
    if ranking := summary.ranking:
        rows = [
            {key: value for key, value in asdict(row).items() if key not in ("shares", "curve")}
            for row in ranking.arms
        ]
        write_csv(output_directory / "ranking.csv", rows)
        write_csv(output_directory / "ranking_comparisons.csv", map(asdict, ranking.comparisons))
    write_csv(output_directory / "results.csv", _iter_result_rows(summary))
    write_csv(output_directory / "comparisons.csv", _iter_comparison_rows(summary))
    write_csv(output_directory / "spending.csv", map(asdict, summary.spending))
    write_csv(
        output_directory / "episodes.csv",
        _iter_episode_rows(summary),
        _EPISODE_COLUMNS + _OPTIONAL_EPISODE_COLUMNS,
    )
    write_csv(
        output_directory / "evaluations.csv",
        _iter_evaluation_rows(summary),
        [*evaluation_columns, *named_columns],
    )
    write_iohprofiler_logs(summary, summary.runs.iter_episodes(), output_directory / "iohprofiler")


def _iter_result_rows(summary: RunSummary) -> Iterator[CsvRow]:
    for problem in summary.started_problems:
        for result in problem.arms:
            yield {
                "problem": problem.problem,
                "arm": result.arm,
                "mark": summary.badges.get(result.arm),
                "measure": problem.measure.name,
                **flatten_fields(asdict(result)),
                "apart": problem.apart,
            }


def _iter_comparison_rows(summary: RunSummary) -> Iterator[CsvRow]:
    for comparison in summary.comparisons:
        fields: dict[str, Any] = asdict(comparison)
        fields["interval"] = fields["interval"] or dict.fromkeys(["low", "high", "method"])
        fields["wilcoxon"] = fields["wilcoxon"] or dict.fromkeys(["p", "statistic", "method"])
        fields["arm_mark"] = summary.badges.get(comparison.arm)
        fields["against_mark"] = summary.badges.get(comparison.against)
        yield flatten_fields(fields)


def _iter_episode_rows(summary: RunSummary) -> Iterator[CsvRow]:
    results = {(row.arm, row.problem, row.instance): row for row in summary.list_episode_results()}
    for episode in summary.runs.iter_episodes():
        result = results[episode.arm, episode.problem, episode.instance]
        yield _get_key_fields(summary, episode) | {
            "best": _restore_sign(episode, episode.best),
            "regret": episode.regret,
            "evaluations": len(episode.ys),
            "stopped_early": episode.stopped_early,
            "random_steps": episode.counters.get("random_steps", 0),
            "error": episode.error,
            **{name: getattr(result, name) for name in _OPTIONAL_EPISODE_COLUMNS},
        }


def _iter_evaluation_rows(summary: RunSummary) -> Iterator[CsvRow]:
    for episode in summary.runs.iter_episodes():
        key_fields = _get_key_fields(summary, episode)
        is_feasible = np.isfinite(compute_feasible_values(episode)).tolist()
        extra_columns = _get_extra_columns(summary, episode)
        distances = dict(enumerate(episode.distances))
        for index, (x, y) in enumerate(zip(episode.xs, episode.ys, strict=True)):
            yield key_fields | {
                "evaluation": index + 1,
                "y": _restore_sign(episode, y),
                "feasible": is_feasible[index],
                "distance": distances.get(index),
                **{f"x{axis}": value for axis, value in enumerate(x, 1)},
                **{name: values[index] for name, values in extra_columns.items()},
            }


def _get_extra_columns(summary: RunSummary, episode: Episode) -> dict[str, list[object]]:
    """Return the columns that only some problems have. A user's name that is reserved gets a suffix."""
    columns: dict[str, list[object]] = {}
    if episode.batch_size > 1:
        columns["batch"] = [index // episode.batch_size + 1 for index in range(len(episode.ys))]
    if episode.true_ys:
        columns["true_y"] = [_restore_sign(episode, y) for y in episode.true_ys]
    objective = summary.manifest.objectives.get(episode.problem, ObjectiveDescription())
    for name, values in iter_named_columns(episode, objective):
        is_reserved = name in _EVALUATION_COLUMNS or re.fullmatch(r"batch|true_y|x\d+", name)
        columns.setdefault(to_single_line(f"{name} (named)" if is_reserved else name), values)
    return columns


def _get_key_fields(summary: RunSummary, episode: Episode) -> CsvRow:
    badge = summary.badges.get(episode.arm)
    return {"problem": episode.problem, "arm": episode.arm, "mark": badge, "instance": episode.instance}


def _restore_sign(episode: Episode, value: float | None) -> float | None:
    return 0.0 - value if episode.maximize and value is not None else value
