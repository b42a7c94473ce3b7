"""Construction of the summary of a stored run, finished or not."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.report.analysis.cells import read_cells
from bbo_env.protocols.report.analysis.comparisons import compare_declared_pairs, compare_with_runners_up
from bbo_env.protocols.report.analysis.results import compute_problem_result
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.analysis.run_set import RunSet
from bbo_env.protocols.report.analysis.spending import aggregate_spending
from bbo_env.protocols.report.run_status import list_notices
from bbo_env.protocols.report.terminal import format_terminal_report
from bbo_env.protocols.report.verdict import build_verdict
from bbo_env.protocols.store.records import Seal


class RunSummary(RunAnalysis):
    """A `RunAnalysis` that can be rendered as terminal text or as JSON."""

    def format_text(self) -> str:
        """Format the verdict and the result tables for a terminal."""
        return format_terminal_report(self)

    def as_json(self) -> dict[str, Any]:
        """Return the summary as JSON-serialisable data, unrounded. Unknown values are None, not 0 or NaN."""
        gate = self.gate and {
            **self.gate.model_dump(include={"passed", "rule", "limit"}),
            "champion": self.gate.champion and self.gate.champion.score,
            "reference": self.gate.reference and self.gate.reference.score,
        }
        verdict = build_verdict(self)
        return {
            "kind": "benchmark" if self.is_benchmark else "study",
            "state": self.state,
            "verdict": verdict.headline,
            "answer": verdict.details,
            "choice": self.choice,
            **self._dump_ranking(),
            "notices": {notice.tag: notice.text for notice in list_notices(self)},
            "replay": self.manifest.replay,
            "practice": self.round_verdict_counts,
            "gate": gate,
            "seal": self.seal and self.seal.sha256,
            "parent": self.manifest.design.parent,
            "ledger": [entry.model_dump() for entry in self.ledger],
            "episodes": self.episode_count,
            "planned_episodes": self.plan.episode_count,
            "problems": [asdict(problem) for problem in self.problems],
            "comparisons": [asdict(comparison) for comparison in self.comparisons],
            "leads": [asdict(comparison) for comparison in self.runner_up_comparisons.values()],
            "spending": [asdict(totals) for totals in self.spending],
        }

    def _dump_ranking(self) -> dict[str, Any]:
        if (ranking := self.ranking) is None:
            return {}
        return {
            "ranking": [asdict(row) for row in ranking.arms],
            "ranking_reference": ranking.reference,
            "ranking_comparisons": [asdict(comparison) for comparison in ranking.comparisons],
            "ranking_omitted": ranking.omitted_problems,
        }


@np.errstate(over="ignore", invalid="ignore")  # a mean that overflows is reported as missing
def summarise(folder: RunFolder | Sequence[RunFolder]) -> RunSummary:
    """Read a stored run, in any state, and compute its results and paired comparisons.

    Args:
        folder: The run, or several benchmarks with the same seed and split, which are merged.

    Raises:
        InputError: Several runs conflict, or one of them is a study.
    """
    runs = RunSet([folder] if isinstance(folder, RunFolder) else folder)
    plan = runs.manifest.design.plan
    first_run = runs.run_stores[0]  # only a study has the records of development, and it is never merged
    seal = first_run.read_seal()
    cells = read_cells(runs, seal)
    problems = [compute_problem_result(problem, cells[problem], plan) for problem in plan.problems]
    comparisons = compare_declared_pairs(plan, problems, cells)
    return RunSummary(
        runs=runs,
        experience=first_run.experience.read(),
        rounds=list(first_run.rounds),
        gate=first_run.gate.read(),
        seal=seal,
        ledger=[entry for run_store in runs.run_stores for entry in run_store.ledger],
        modified_files=[
            f"{run_store.path.name}/{name}" if runs.is_merged else name
            for run_store in runs.run_stores
            for name in _list_modified_files(run_store, seal)
        ],
        cells=cells,
        problems=problems,
        comparisons=comparisons,
        runner_up_comparisons=compare_with_runners_up(plan, problems, cells, comparisons),
        spending=aggregate_spending(runs.iter_calls()),
    )


def _list_modified_files(run_store: RunFolder, seal: Seal | None) -> list[str]:
    names = {name for name, _ in run_store.find_modifications(seal)}
    if (
        run_store.manifest.design_sha256
        and not list(run_store.ledger)
        and any(run_store.episodes.iter_lines())
    ):
        names.add(run_store.ledger.path.name)
    return sorted(names)
