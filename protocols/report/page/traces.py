"""View models of a run's model calls: complete episodes in order, within a byte budget for the page."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
from markupsafe import escape

from bbo_env.policies.llm.parsing import UnusableReplyError, parse_points
from bbo_env.protocols.report.analysis.cells import (
    compute_best_so_far,
    compute_feasible_values,
)
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import (
    escape_control_characters,
    format_number,
    format_precise,
    truncate_middle,
)
from bbo_env.protocols.report.parts.table import ReportTable, build_tables
from bbo_env.protocols.statistics import to_finite_float
from bbo_env.protocols.store.records import Episode, ModelCall

MAX_SECTION_CHARACTERS = 8_000
MAX_DEVELOPMENT_BYTES = 1_500_000
MAX_EVALUATION_BYTES = 4_000_000  # divided equally between the cells of model arms
MAX_UNUSABLE_BYTES = 500_000
MAX_UNUSABLE_TURNS = 50
MAX_ROWS_PER_TURN = 100
MAX_POINT_CHARACTERS = 300

_CALL_KEY_PATTERN = re.compile(r"step(\d{1,9})-try(\d{1,9})$")
_MARKUP_OVERHEAD_BYTES = 200  # per section, and per table row

EpisodeKey = tuple[str, str, int]  # problem, arm and instance


@dataclass(frozen=True)
class TurnView:
    """One model call, prepared for the template.

    Attributes:
        sections: `(label, text)` pairs in chronological order.
        parse_error: The reason why the policy's parser rejects the reply, or None.
        first_step: One-based number of the first evaluation that the reply determined, if known.
        last_step: One-based number of the last such evaluation.
        best_value: Formatted best value after `last_step`.
        evaluation_tables: The table of those evaluations, or an empty list.
    """

    title: str
    sections: list[tuple[str, str]]
    parse_error: str | None = None
    first_step: int | None = None
    last_step: int = 0
    best_value: str = ""
    evaluation_tables: list[ReportTable] = field(default_factory=list)

    @property
    def byte_count(self) -> int:
        """The estimated size of the title and the sections as HTML."""
        texts = [self.title, *(text for _, text in self.sections)]
        return sum(
            len(escape(escape_control_characters(text)).encode()) + _MARKUP_OVERHEAD_BYTES for text in texts
        )


@dataclass
class EpisodeTrace:
    """The turns of one episode of a model arm. `result` is empty if the episode has not been stored."""

    system_prompt: str
    turns: list[TurnView] = field(default_factory=list)
    result: str = ""


@dataclass
class RunTraces:
    """The model calls that the page displays.

    Attributes:
        development_turns: Calls of practice and distillation.
        episodes: Traces keyed by `(problem, arm)` and then by instance, in the plan's order.
        unusable_turns: The first replies that could not be parsed.
        parse_error_counts: Number of all such replies, by reason.
        omitted_call_count: Number of calls that exceed the byte budgets.
    """

    development_turns: list[TurnView] = field(default_factory=list)
    episodes: dict[tuple[str, str], dict[int, EpisodeTrace]] = field(default_factory=dict)
    unusable_turns: list[TurnView] = field(default_factory=list)
    parse_error_counts: Counter[str] = field(default_factory=Counter)
    omitted_call_count: int = 0


def read_traces(analysis: RunAnalysis) -> RunTraces:
    """Read the calls to display. Episodes are interleaved, so a first pass finds those that fit."""
    traces = RunTraces()
    remaining_bytes = _allocate_byte_budgets(analysis, _scan_calls(analysis, traces))
    episode_traces: dict[EpisodeKey, EpisodeTrace] = {}
    for call in analysis.runs.iter_calls():
        if call.stage == "evaluate":
            key = _get_episode_key(call)
            turn = _build_episode_turn(analysis, call)
            if key in remaining_bytes:
                episode_traces.setdefault(
                    key, EpisodeTrace(truncate_middle(call.system, MAX_SECTION_CHARACTERS))
                )
                remaining_bytes[key] -= turn.byte_count
            if remaining_bytes.get(key, -1) >= 0:
                episode_traces[key].turns.append(turn)
            else:
                traces.omitted_call_count += 1
    for episode in analysis.runs.iter_episodes() if episode_traces else []:
        if trace := episode_traces.get((episode.problem, episode.arm, episode.instance)):
            _add_results(trace, episode)
    for problem, arm, instance in remaining_bytes:
        traces.episodes.setdefault((problem, arm), {})[instance] = episode_traces[problem, arm, instance]
    return traces


def _scan_calls(analysis: RunAnalysis, traces: RunTraces) -> Counter[EpisodeKey]:
    """Add the development turns and unusable replies to `traces`, and return each episode's size in bytes."""
    episode_sizes: Counter[EpisodeKey] = Counter()
    development_bytes = unusable_bytes = 0
    for call in analysis.runs.iter_calls():
        if call.stage == "evaluate":
            key = _get_episode_key(call)
            turn = _build_episode_turn(analysis, call)
            episode_sizes[key] += turn.byte_count + (0 if key in episode_sizes else len(call.system))
            if turn.parse_error:
                traces.parse_error_counts[turn.parse_error] += 1
                arm_label = analysis.format_arm(call.arm)
                title = f"{arm_label} on {call.problem}, instance {call.instance}, {turn.title}"
                unusable_turn = TurnView(title, turn.sections[-1:], turn.parse_error)
                unusable_bytes += unusable_turn.byte_count
                if len(traces.unusable_turns) < MAX_UNUSABLE_TURNS and unusable_bytes <= MAX_UNUSABLE_BYTES:
                    traces.unusable_turns.append(unusable_turn)
        elif call.stage != "check":
            turn = TurnView(_format_call_title(call), _list_sections(call, call.system))
            development_bytes += turn.byte_count
            if development_bytes <= MAX_DEVELOPMENT_BYTES:
                traces.development_turns.append(turn)
            else:
                traces.omitted_call_count += 1
    return episode_sizes


def _allocate_byte_budgets(
    analysis: RunAnalysis, episode_sizes: Counter[EpisodeKey]
) -> dict[EpisodeKey, int]:
    """Return the byte budget of each episode to display. A cell's first is included even if truncated."""
    instances_by_cell = defaultdict(list)
    for problem, arm, instance in sorted(episode_sizes):
        instances_by_cell[problem, arm].append(instance)
    budgets = {}
    for problem, cells in analysis.cells.items():
        for arm, cell in cells.items():
            remaining_bytes = MAX_EVALUATION_BYTES // max(len(instances_by_cell), 1)
            row_bytes = _MARKUP_OVERHEAD_BYTES + min(10 * cell.dim, MAX_POINT_CHARACTERS)
            for index, instance in enumerate(instances_by_cell.get((problem, arm), [])):
                episode_bytes = (
                    episode_sizes[problem, arm, instance] + analysis.runs.budgets[problem] * row_bytes
                )
                if index > 0 and episode_bytes > remaining_bytes:
                    break
                budgets[problem, arm, instance] = remaining_bytes
                remaining_bytes -= episode_bytes
    return budgets


def _get_episode_key(call: ModelCall) -> EpisodeKey:
    return call.problem, call.arm, call.instance or 0


def _build_episode_turn(analysis: RunAnalysis, call: ModelCall) -> TurnView:
    """Build the view of an evaluation call, re-parsing its reply to find its step range or parse error."""
    match = _CALL_KEY_PATTERN.search(call.key)
    if match is None or call.discarded:
        return TurnView(_format_call_title(call), _list_sections(call))
    first_step, attempt = map(int, match.groups())
    last_step = first_step
    parse_error = None
    cell = analysis.cells.get(call.problem, {}).get(call.arm)
    if cell and cell.dim:
        try:
            remaining_count = analysis.runs.budgets[call.problem] - first_step + 1
            last_step += len(parse_points(call.reply, cell.dim, remaining_count)) - 1
        except UnusableReplyError as error:
            parse_error = str(error)
    title = _format_step_range(first_step, last_step) + (f", try {attempt}" if attempt > 1 else "")
    return TurnView(title, _list_sections(call), parse_error, first_step, last_step)


def _format_step_range(first_step: int, last_step: int) -> str:
    return (
        f"evaluations {first_step} to {last_step}" if last_step > first_step else f"evaluation {first_step}"
    )


def _format_call_title(call: ModelCall) -> str:
    if not call.discarded:
        return call.key
    reason = "the model's version had changed" if call.reply.model_version else "no reply arrived"
    return f"{call.key} (discarded: {reason})"


def _list_sections(call: ModelCall, system_prompt: str = "") -> list[tuple[str, str]]:
    """Return the non-empty texts of `call` as truncated `(label, text)` pairs, ending with the reply."""
    reply = call.reply
    sections = [
        ("system prompt", system_prompt),
        ("prompt", call.prompt),
        ("thought summary", reply.thoughts),
    ]
    for code_run in reply.code_runs:
        sections += [("code", code_run.code), ("output", code_run.output)]
    sections.append(("answer", reply.text or "(empty)"))
    return [(label, truncate_middle(text, MAX_SECTION_CHARACTERS)) for label, text in sections if text]


def _add_results(trace: EpisodeTrace, episode: Episode) -> None:
    """Attach each step's evaluations to its last attempt, and those of omitted calls to a final turn."""
    sign = -1 if episode.maximize else 1
    evaluation_count = len(episode.ys)
    is_feasible = np.isfinite(compute_feasible_values(episode))
    best_values = sign * compute_best_so_far(episode, evaluation_count)

    def format_evaluation(index: int) -> dict[str, str]:
        y = episode.ys[index]
        constraint_status = "met" if is_feasible[index] else "broken"
        return {
            "no.": str(index + 1),
            "value": "failed" if y is None else format_precise(sign * y),
            "best so far": format_precise(to_finite_float(best_values[index])),
            "limits": constraint_status if y is not None and episode.slacks else "",
            "point": truncate_middle(", ".join(map(format_precise, episode.xs[index])), MAX_POINT_CHARACTERS),
        }

    def attach_evaluations(turn: TurnView, first_step: int, last_step: int) -> TurnView:
        indices = range(first_step - 1, min(last_step, evaluation_count))
        records = [format_evaluation(index) for index in indices[-MAX_ROWS_PER_TURN:]]
        note = "After this answer, a random point stood in." if turn.parse_error else ""
        if len(indices) > MAX_ROWS_PER_TURN:
            note += f" These are the last {MAX_ROWS_PER_TURN}."
        best_value = format_number(to_finite_float(best_values[indices[-1]])) if indices else ""
        tables = build_tables(
            _format_step_range(first_step, last_step), records, note, text_columns=["point"]
        )
        return replace(turn, best_value=best_value, evaluation_tables=tables)

    last_attempts = {
        turn.first_step: (index, turn) for index, turn in enumerate(trace.turns) if turn.first_step
    }
    for first_step, (index, turn) in last_attempts.items():
        trace.turns[index] = attach_evaluations(turn, first_step, turn.last_step)
    next_step = max((turn.last_step for _, turn in last_attempts.values()), default=0) + 1
    if next_step <= evaluation_count:
        final_turn = TurnView(f"{_format_step_range(next_step, evaluation_count)}, without the calls", [])
        trace.turns.append(attach_evaluations(final_turn, next_step, evaluation_count))
    trace.result = (
        "no result" if episode.best is None else f"best value {format_precise(sign * episode.best)}"
    )
    if episode.regret is not None:
        trace.result += f", regret {format_number(episode.regret)}"
    if episode.error:
        trace.result += f"; it ended in an error: {truncate_middle(episode.error, 300)}"
