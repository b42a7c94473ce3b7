"""Plain-text rendering of a run's report."""

from dataclasses import replace

from bbo_env.protocols.report import definitions, ranking_tables, run_status, tables
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import format_count, format_list
from bbo_env.protocols.report.parts.table import TERMINAL_WIDTH, ReportTable, wrap_lines
from bbo_env.protocols.report.verdict import build_verdict

_MAX_FAILURE_ROWS = 3
_MAX_PROBLEM_ROWS = 24
_MAX_RANKING_LINES = 76  # leaves room for the progress line and the path of the page
_MIN_PROBLEM_ROWS = 12


def format_terminal_report(analysis: RunAnalysis) -> str:
    """Format the report, verdict first. The headline is repeated last, so it is visible without scrolling."""
    verdict = build_verdict(analysis)
    notices = run_status.list_notices(analysis)
    details = [f"{label}: {text}" for label, text in verdict.details.items()]
    blocks = [
        wrap_lines(run_status.format_heading(analysis)),
        wrap_lines(verdict.headline, *details, definitions.define_terms(analysis)),
        wrap_lines(*(f"{notice.tag}: {notice.text}" for notice in notices)),
        wrap_lines(*run_status.describe_development(analysis)),
    ]
    closing_blocks = [
        *map(ReportTable.format_text, tables.build_failure_tables(analysis, _MAX_FAILURE_ROWS)),
        *map(ReportTable.format_text, tables.build_spending_tables(analysis)),
    ]
    if analysis.started_problems:
        severe_tags = "".join(f" [{notice.tag}]" for notice in notices if notice.is_severe)
        closing_blocks.append(wrap_lines(f"In short: {verdict.headline}{severe_tags}"))
    if analysis.ranking:
        blocks += map(ReportTable.format_text, ranking_tables.build_ranking_tables(analysis))
        blocks.append(wrap_lines(*ranking_tables.describe_ranking_exceptions(analysis)))
        line_count = len(_join_blocks(blocks + closing_blocks).splitlines())
        (problem_table,) = ranking_tables.build_problem_tables(analysis)
        blocks.append(_format_problem_table(problem_table, _MAX_RANKING_LINES - line_count - 1))
    elif analysis.started_problems:
        blocks += _format_problem_details(analysis)
    return _join_blocks(blocks + closing_blocks)


def _join_blocks(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def _format_problem_details(analysis: RunAnalysis) -> list[str]:
    descriptions = definitions.describe_arms(analysis)
    legend = "; ".join(f"{arm} is {description}" for arm, description in descriptions.items())
    blocks = [wrap_lines(legend and f"Arms: {legend}.", tables.describe_methods(analysis))]
    for problem in analysis.started_problems:
        ranking, *other_tables = map(ReportTable.format_text, tables.build_result_tables(analysis, problem))
        blocks += [ranking, wrap_lines(*tables.describe_problem(analysis, problem)), *other_tables]
    return blocks


def _format_problem_table(table: ReportTable, max_lines: int) -> str:
    """Format the first rows and columns of `table` that fit into `max_lines` and the terminal's width."""
    row_count, column_count = min(len(table.rows), _MAX_PROBLEM_ROWS), len(table.header)
    while True:
        omitted = [
            format_count(count, f"more {noun}")
            for noun, count in [
                ("problem", len(table.rows) - row_count),
                ("arm", len(table.header) - column_count),
            ]
            if count
        ]
        scope = f"{format_list(omitted)}, " if omitted else ""
        text = replace(
            table,
            header=table.header[:column_count],
            rows=[row[:column_count] for row in table.rows[:row_count]],
            note=f"{table.note} The page and --json have {scope}the tests and each problem's details.",
        ).format_text()
        lines = text.splitlines()
        if column_count > 2 and max(map(len, lines)) > TERMINAL_WIDTH:
            column_count -= 1
        elif row_count > _MIN_PROBLEM_ROWS and len(lines) > max_lines:
            row_count -= 1
        else:
            return text
