"""Anonymised export of a run on confidential tables.

The files are not redacted copies of the records: each is built from numbers and this package's own strings.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import numpy as np

from bbo_env.errors import InputError
from bbo_env.plugins import find_plugins
from bbo_env.policies.registry import list_policy_names
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.report.analysis.cells import compute_feasible_values
from bbo_env.protocols.report.analysis.results import ProblemResult
from bbo_env.protocols.report.exports.csv_files import (
    CsvRow,
    flatten_fields,
    require_empty_directory,
    write_csv,
)
from bbo_env.protocols.report.run_status import list_notices
from bbo_env.protocols.report.summary import RunSummary
from bbo_env.protocols.store.records import Episode
from bbo_env.space import Array
from bbo_env.splits import RowPartition
from bbo_env.tables.benchmark.env import CandidateListEnv

DECIMALS = 3
_EVALUATION_COLUMNS = ["problem", "arm", "resample", "evaluation", "feasible", "outcome_change", "regret"]


class _AnonymizedTable:
    """A table problem under `public_name`. Reloads the table, because episodes omit the baseline setting."""

    def __init__(self, run_store: RunFolder, result: ProblemResult, public_name: str, budget: int) -> None:
        design = run_store.manifest.design
        spec_path = run_store.base_directory / result.problem.removeprefix("table:")
        partition: RowPartition = "test"
        if design.plan.split != "test":
            partition = "bench" if design.plan.spare_test_rows else "all"
        env = CandidateListEnv(spec_path, budget, partition, reader_version=run_store.manifest.format)
        if env.fingerprint != design.inputs.get(result.problem):
            raise InputError(
                f"{spec_path} or its table has changed since the run. The public export needs both."
            )
        self.result = result
        self.public_name = public_name
        self.space = env.task.space
        baseline = env.task.earlier
        self.has_baseline = baseline is not None
        self.origin = self.space.from_unit(np.array(0.5)) if baseline is None else baseline.x[0]
        self.description: CsvRow = {
            "problem": public_name,
            "direction": "maximise" if env.maximize else "minimise",
            "factors": len(self.space.factors),
            "constraints": len(env.task.constraints),
            "candidates_rounded": int(float(f"{len(env.candidates):.1g}")),
            "budget": budget,
            "factors_relative_to": "deployed row" if self.has_baseline else "middle of the range",
        }

    def anonymize_point(self, x: Array) -> CsvRow:
        """Return unit-cube offsets from `origin` for numeric factors, and level numbers for the others."""
        offsets = self.space.to_unit(x) - self.space.to_unit(self.origin)
        row: CsvRow = {}
        for number, (name, axes) in enumerate(self.space.axes.items(), 1):
            if self.space.factors[name].is_categorical:
                is_baseline_level = self.has_baseline and not offsets[axes].any()
                row[f"factor_{number}"] = (
                    "as deployed" if is_baseline_level else f"level {x[axes].argmax() + 1}"
                )
            else:
                row[f"factor_{number}"] = offsets[axes].item()
        return row


def write_public_export(summary: RunSummary, output_directory: Path) -> None:
    """Write the anonymised results on table problems to `output_directory`, which must be absent or empty."""
    require_empty_directory(output_directory)
    if summary.runs.is_merged:
        raise InputError("The public export takes one run folder.")
    run_store = summary.runs.run_stores[0]
    results = [result for result in summary.started_problems if result.problem.startswith("table:")]
    if not results:
        raise InputError("The public export is for results on tables, and this run has none. Use --export.")
    tables = {
        result.problem: _AnonymizedTable(
            run_store, result, f"table {number}", summary.runs.budgets[result.problem]
        )
        for number, result in enumerate(results, 1)
    }
    arm_labels = _anonymize_arms(summary)
    factor_count = max(len(table.space.factors) for table in tables.values())
    factor_columns = [f"factor_{number}" for number in range(1, factor_count + 1)]
    statement = (files(__package__) / "public.md").read_text(encoding="utf-8")
    tags = ", ".join(notice.tag for notice in list_notices(summary))
    readme = f"{statement}\nThe full report is marked: {tags}.\n"
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / "README.md").write_text(readme, encoding="utf-8")
    write_csv(output_directory / "problems.csv", (table.description for table in tables.values()))
    write_csv(
        output_directory / "scorecard.csv", map(_round_floats, _iter_scorecard_rows(tables, arm_labels))
    )
    write_csv(output_directory / "wins.csv", _iter_win_rows(summary, tables, arm_labels))
    write_csv(
        output_directory / "evaluations.csv",
        map(_round_floats, _iter_evaluation_rows(summary, tables, arm_labels)),
        _EVALUATION_COLUMNS + factor_columns,
    )


def _anonymize_arms(summary: RunSummary) -> dict[str, str]:
    """Map each arm to its public label. A name that is not built in is replaced by a role and a number."""
    built_in_names = {*list_policy_names(), "champion", "harness"} - set(find_plugins("policies"))
    return {
        arm.name: (arm.name if arm.name in built_in_names else f"{arm.role} {number}")
        + summary.format_arm(arm.name).removeprefix(arm.name)
        for number, arm in enumerate(summary.plan.arms, 1)
    }


def _iter_scorecard_rows(tables: dict[str, _AnonymizedTable], arm_labels: dict[str, str]) -> Iterator[CsvRow]:
    for table in tables.values():
        for result in table.result.arms:
            yield {
                "problem": table.public_name,
                "arm": arm_labels[result.arm],
                "resamples": result.episodes,
                **(flatten_fields(asdict(result.scorecard)) if result.scorecard else {}),
                "errors": result.errors,
                "early_stops": result.early_stops,
                "random_share": result.random_share,
            }


def _iter_win_rows(
    summary: RunSummary, tables: dict[str, _AnonymizedTable], arm_labels: dict[str, str]
) -> Iterator[CsvRow]:
    for problem, table in tables.items():
        for comparison in summary.list_declared_comparisons(problem):
            yield {
                "problem": table.public_name,
                "arm": arm_labels[comparison.arm],
                "against": arm_labels[comparison.against],
                "wins": comparison.wins,
                "losses": comparison.losses,
                "ties": comparison.ties,
            }


def _iter_evaluation_rows(
    summary: RunSummary, tables: dict[str, _AnonymizedTable], arm_labels: dict[str, str]
) -> Iterator[CsvRow]:
    episode_counts: Counter[tuple[str, str]] = Counter()
    for episode in summary.runs.iter_episodes():
        if table := tables.get(episode.problem):
            episode_counts[episode.problem, episode.arm] += 1
            for index, value in enumerate(compute_feasible_values(episode)):
                yield {
                    "problem": table.public_name,
                    "arm": arm_labels[episode.arm],
                    "resample": episode_counts[episode.problem, episode.arm],
                    "evaluation": index + 1,
                    **_anonymize_outcome(episode, episode.ys[index], is_feasible=bool(np.isfinite(value))),
                    **table.anonymize_point(np.array(episode.xs[index])),
                }


def _anonymize_outcome(episode: Episode, y: float | None, *, is_feasible: bool) -> CsvRow:
    """Express the minimised value `y` as a relative change from the baseline, and as regret."""
    row: CsvRow = {"feasible": is_feasible}
    if y is not None and episode.baseline:
        sign = -1 if episode.maximize else 1
        row["outcome_change"] = sign * (y - episode.baseline) / abs(episode.baseline)
    if y is not None and is_feasible and episode.optimum is not None:
        row["regret"] = (y - episode.optimum) / episode.scale
    return row


def _round_floats(row: CsvRow) -> CsvRow:
    return {
        name: round(value, DECIMALS) + 0.0 if isinstance(value, float) else value
        for name, value in row.items()
    }
