"""Rendering and writing of a run's report.html, which has no scripts and makes no network requests."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bbo_env.policies.seals import RECORDED_DIRECTORY
from bbo_env.protocols.folder import RunFolder, get_incumbent
from bbo_env.protocols.report import definitions, ranking_tables, run_status, tables
from bbo_env.protocols.report.page.rounds import build_round_views
from bbo_env.protocols.report.page.traces import read_traces
from bbo_env.protocols.report.parts.html import render_page
from bbo_env.protocols.report.parts.page_file import check_replaceable, save_page, write_page
from bbo_env.protocols.report.summary import RunSummary
from bbo_env.protocols.report.verdict import build_verdict
lazy from bbo_env.protocols.report.figures import render_figures
lazy from bbo_env.protocols.report.ranking_figures import render_ranking_figures

MAX_PLOTTED_PROBLEMS = 30
MAX_PLOTTED_RANKED_PROBLEMS = 12  # a ranking has figures of its own
MERGED_PAGE_NAME = "merged-report.html"
_MAX_SOURCE_LENGTH = 200  # the marker with the source must fit into the head of the page


@np.errstate(over="ignore", invalid="ignore")
def write_report(
    folder: RunFolder | Sequence[RunFolder], summary: RunSummary, output_path: Path | None = None
) -> Path:
    """Write the HTML report to the run directory or, for a packaged or merged run, to the working directory.

    Args:
        folder: The stored run, or several benchmarks.
        summary: The result of `summarise(folder)`.
        output_path: Another path for the page. Only a report or an empty file is replaced there.

    Returns:
        The path of the page, which differs from the default path if a user's file is there.
    """
    first_run = folder if isinstance(folder, RunFolder) else folder[0]
    study = summary.manifest.design.study
    plotted_problems = summary.started_problems[
        : MAX_PLOTTED_RANKED_PROBLEMS if summary.ranking else MAX_PLOTTED_PROBLEMS
    ]
    page = render_page(
        __package__,
        "report.html",
        summary=summary,
        run_name=summary.runs.name,
        verdict=build_verdict(summary),
        definitions=definitions,
        run_status=run_status,
        tables=tables,
        ranking_tables=ranking_tables,
        ranking_figures=list(render_ranking_figures(summary)) if summary.ranking else [],
        figures={problem.problem: list(render_figures(summary, problem)) for problem in plotted_problems},
        rounds=build_round_views(summary.rounds, study),
        champion=summary.seal.champion if summary.seal else get_incumbent(summary.rounds, study)[1],
        distillation=first_run.distillation.read(),
        ablations=list(first_run.ablations),
        traces=read_traces(summary),
    )
    source = summary.runs.name[:_MAX_SOURCE_LENGTH] if summary.runs.is_merged else "run"
    if output_path:
        check_replaceable(output_path)
        write_page(page, output_path, source)
        return output_path
    default_path = first_run.report_path
    if summary.runs.is_merged:
        default_path = Path.cwd() / MERGED_PAGE_NAME
    elif first_run.path.is_relative_to(RECORDED_DIRECTORY.resolve()):
        default_path = Path.cwd() / f"{first_run.path.name}-report.html"
    return save_page(page, default_path, source)
