"""Comparison of independent runs of one study."""

import re
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from tabulate import tabulate

from bbo_env.protocols.authoring.audit import split_sentences
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.store.records import GateResult


@dataclass(frozen=True)
class RunComparison:
    """The output of `bbo replicate`. Results are never pooled: each run keeps its own report.

    Attributes:
        runs: One table row for each run, with its gate result and seal.
        pairs: One table row for each pair of sealed texts, with their number of shared sentences.
    """

    runs: list[dict[str, Any]]
    pairs: list[dict[str, Any]]

    def format_text(self) -> str:
        """Format both tables for the terminal."""
        tables = [
            tabulate(rows, "keys", floatfmt=".4g", missingval="-") for rows in (self.runs, self.pairs) if rows
        ]
        return "\n\n".join(tables)

    def as_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {"runs": self.runs, "pairs": self.pairs}


def compare_runs(run_stores: list[RunFolder]) -> RunComparison:
    """Tabulate the gate results of `run_stores`, and the overlap between their sealed texts."""
    runs, texts = [], {}
    for run_store in run_stores:
        gate, seal = run_store.gate.read(), run_store.read_seal()
        runs.append(
            {
                "run": run_store.path.name,
                "gate": _format_gate_status(gate),
                "score": gate.champion.score if gate and gate.champion else None,
                "limit": gate.limit if gate else None,
                "words": len(seal.text.split()) if seal else None,
                "seal": seal.sha256 if seal else None,
            }
        )
        if seal:
            texts[run_store.path.name] = seal.text
    pairs = [
        {
            "texts": f"{first} and {second}",
            "shared sentences": count_shared_sentences(texts[first], texts[second]),
        }
        for first, second in combinations(texts, 2)
    ]
    return RunComparison(runs, pairs)


def count_shared_sentences(first_text: str, second_text: str) -> int:
    """Count the sentences that occur in both texts, ignoring case and punctuation."""
    return len((_tokenize_sentences(first_text) & _tokenize_sentences(second_text)) - {()})


def _tokenize_sentences(text: str) -> set[tuple[str, ...]]:
    return {tuple(re.findall(r"\w+", sentence.lower())) for sentence in split_sentences(text)}


def _format_gate_status(gate: GateResult | None) -> str:
    if gate is None:
        return "unfinished"
    return "passed" if gate.passed else "failed: candidate"
