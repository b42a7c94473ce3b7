"""Markdown and LaTeX rendering of a run's verdict and result tables."""

import re

from tabulate import LATEX_ESCAPE_RULES, tabulate

from bbo_env.protocols.report import definitions, ranking_tables, run_status, tables
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import to_single_line
from bbo_env.protocols.report.parts.table import ReportTable
from bbo_env.protocols.report.verdict import build_verdict

_LATEX_ESCAPES = str.maketrans(
    {**LATEX_ESCAPE_RULES, "±": r"$\pm$", "[": "{[}", "]": "{]}", "|": r"\textbar{}"}
)


def format_markdown(analysis: RunAnalysis) -> str:
    """Format the report as a Markdown document with pipe tables."""
    blocks = [f"# {_escape_markdown(run_status.format_heading(analysis))}"]
    blocks += map(_escape_markdown, _collect_paragraphs(analysis))
    for table in _collect_tables(analysis):
        header, *rows = ([_escape_markdown(cell) for cell in row] for row in [table.header, *table.rows])
        body = tabulate(rows, header, "pipe", disable_numparse=True, colalign=table.alignments)
        blocks += [f"## {_escape_markdown(table.title)}", body, _escape_markdown(table.note)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def format_latex(analysis: RunAnalysis) -> str:
    """Format the report as a LaTeX fragment, for `\\input` in a document that loads booktabs."""
    blocks = [_escape_latex(paragraph) for paragraph in _collect_paragraphs(analysis)]
    for table in _collect_tables(analysis):
        header, *rows = (" & ".join(map(_escape_latex, row)) + r" \\" for row in [table.header, *table.rows])
        lines = [
            r"\begin{table}[htbp]\centering\small",
            rf"\caption{{{_escape_latex(f'{table.title}. {table.note}')}}}",
            rf"\begin{{tabular}}{{{''.join(alignment[0] for alignment in table.alignments)}}}",
            *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
            r"\end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def _collect_paragraphs(analysis: RunAnalysis) -> list[str]:
    verdict = build_verdict(analysis)
    paragraphs = [
        verdict.headline,
        *(f"{label}: {text}" for label, text in verdict.details.items()),
        definitions.define_terms(analysis),
        *(f"{notice.tag}: {notice.text}" for notice in run_status.list_notices(analysis)),
        *run_status.describe_development(analysis),
        *ranking_tables.describe_ranking_exceptions(analysis),
        tables.describe_methods(analysis),
    ]
    for problem in analysis.started_problems:
        paragraphs += tables.describe_problem(analysis, problem)
    return list(filter(None, paragraphs))


def _collect_tables(analysis: RunAnalysis) -> list[ReportTable]:
    problems = analysis.started_problems
    return [
        *ranking_tables.build_ranking_tables(analysis),
        *ranking_tables.build_problem_tables(analysis),
        *ranking_tables.build_pair_tables(analysis),
        *(table for problem in problems for table in tables.build_result_tables(analysis, problem)),
        *(table for problem in problems for table in tables.build_signature_tables(analysis, problem)),
        *tables.build_exact_solve_tables(analysis),
        *tables.build_spending_tables(analysis),
    ]


def _escape_markdown(text: str) -> str:
    text = to_single_line(text).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*_|\[\]$~]", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return to_single_line(text).translate(_LATEX_ESCAPES)
