"""View models of the practice rounds: scores, and each challenger's diff against the incumbent."""

from dataclasses import dataclass
from difflib import unified_diff

from bbo_env.protocols.design.study import Study
from bbo_env.protocols.folder import get_incumbent
from bbo_env.protocols.report.parts.formatting import truncate_middle
from bbo_env.protocols.store.records import PracticeRound, ProgramPerformance

MAX_PROGRAM_CHARACTERS = 300_000  # divided equally between the rounds


@dataclass(frozen=True)
class RoundView:
    """A practice round prepared for the template. `sections` holds `(label, text)` pairs."""

    number: int
    verdict: str
    incumbent_score: float | None
    challenger_score: float | None
    sections: list[tuple[str, str]]
    diff_lines: list[str]
    program: str


def build_round_views(rounds: list[PracticeRound], study: Study | None) -> list[RoundView]:
    """Build a view of each round, with long texts truncated. `study` determines the initial incumbent."""
    max_length = MAX_PROGRAM_CHARACTERS // max(len(rounds), 15)
    return [
        _build_round_view(practice_round, get_incumbent(rounds[:index], study)[1], max_length)
        for index, practice_round in enumerate(rounds)
    ]


def _build_round_view(practice_round: PracticeRound, incumbent_source: str, max_length: int) -> RoundView:
    sections = {
        "the model's idea": practice_round.idea,
        "error": practice_round.error,
        "the examiner's objective": practice_round.objective,
        "the examiner's error": practice_round.examiner_error,
    }
    old_lines = truncate_middle(incumbent_source, max_length).splitlines()
    new_lines = truncate_middle(practice_round.source or incumbent_source, max_length).splitlines()
    return RoundView(
        number=practice_round.number,
        verdict=practice_round.verdict,
        incumbent_score=_get_display_score(practice_round.incumbent),
        challenger_score=_get_display_score(practice_round.challenger),
        sections=[(label, truncate_middle(text, max_length)) for label, text in sections.items() if text],
        diff_lines=list(unified_diff(old_lines, new_lines, "incumbent", "challenger", lineterm="")),
        program=truncate_middle(practice_round.source or "", max_length),
    )


def _get_display_score(performance: ProgramPerformance | None) -> float | None:
    """Return the score: a regret, or a best value in the objective's original sign."""
    if performance is None:
        return None
    is_negated = any(sample.maximize and sample.optimum is None for sample in performance.samples.values())
    return -performance.score if is_negated else performance.score
