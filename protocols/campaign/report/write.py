"""Output of a campaign report as terminal text, JSON or an HTML page."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError
from bbo_env.policies.ask_tell.log.metadata import LogMetadata
from bbo_env.policies.ask_tell.log.reader import read_log_problem
from bbo_env.policies.ask_tell.recommender import build_recommender
from bbo_env.protocols.campaign.report import headline, notices, summary, tables
from bbo_env.protocols.campaign.report.analysis import CampaignAnalysis
from bbo_env.protocols.report.parts import page_file
from bbo_env.protocols.report.parts.html import render_page
from bbo_env.protocols.report.parts.table import wrap_lines
from bbo_env.tables.campaign import read_campaign
lazy from bbo_env.protocols.campaign.report import figures


@dataclass(frozen=True)
class CampaignReport:
    """Renders the `analysis` of a campaign."""

    analysis: CampaignAnalysis

    @classmethod
    def from_file(cls, path: Path, pins: dict[str, str]) -> Self:
        """Analyse a spec's table or a log.

        Args:
            path: A spec, with the suffix `.toml`, or a log of `minimize`.
            pins: Values at which to pin factors, by column name. Must be empty for a log.
        """
        if path.suffix.lower() == ".toml":
            campaign = read_campaign(path, pins)
            budget = campaign.spec.budget if "budget" in campaign.spec.model_fields_set else None
            analysis = _build_analysis(path, OptimizationProblem.from_campaign(campaign))
            return cls(replace(analysis, factor_columns=campaign.factor_columns, budget=budget))
        if pins:
            raise InputError(f"--set needs a spec, and {path} is not one.")
        try:
            problem = read_log_problem(path)
        except InputError as error:
            hint = "If this is not a log of `minimize`, give its spec. `bbo init --table` drafts one."
            raise InputError(f"{error}\n{hint}") from None
        analysis = _build_analysis(path, problem)
        return cls(replace(analysis, has_metadata=LogMetadata.load_sidecar(path) is not None))

    def as_json(self) -> dict[str, Any]:
        """Return the output of `bbo report --json`."""
        return {"summary": headline.format_verdict(self.analysis), **self.analysis.as_json()}

    def format_text(self) -> str:
        """Return the report for a terminal, without figures."""
        analysis = self.analysis
        lines = [f"{label} {text}" for label, text in summary.generate_summary_lines(analysis)]
        lines += [f"{notice.tag} {notice.text}" for notice in notices.generate_notices(analysis)]
        report_tables = [
            *tables.build_recommendation_tables(analysis),
            *tables.build_top_row_tables(analysis),
            *tables.build_front_tables(analysis),
            *tables.build_accuracy_tables(analysis),
            *tables.build_outlier_tables(analysis),
        ]
        sections = [
            wrap_lines(headline.format_verdict(analysis)),
            wrap_lines(*lines),
            *(table.format_text() for table in report_tables),
            wrap_lines(headline.format_subtitle(analysis), *analysis.notes),
        ]
        return "\n\n".join(sections)

    def write_page(self, path: Path, *, is_default_path: bool = False) -> Path:
        """Write the HTML page, and return the path that was written.

        Args:
            path: The output path.
            is_default_path: If `path` holds a file that must not be replaced, choose another name instead of
                raising `InputError`.
        """
        page = render_page(
            __package__,
            "page.html",
            analysis=self.analysis,
            headline=headline,
            summary=summary,
            notices=notices,
            tables=tables,
            figures=figures,
        )
        try:
            if is_default_path:
                return page_file.save_page(page, path, self.analysis.name)
            page_file.check_replaceable(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            page_file.write_page(page, path, self.analysis.name)
            return path
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Name another file with --out."
            ) from None


def _build_analysis(path: Path, problem: OptimizationProblem) -> CampaignAnalysis:
    return CampaignAnalysis(
        name=path.name,
        recommender=build_recommender(problem),
        raw_history=problem.history,
        row_numbers=[] if problem.row_numbers is None else problem.row_numbers.tolist(),
        factor_columns=[*problem.task.space.factors],
        notes=problem.notes,
    )
