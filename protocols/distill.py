"""The distill stage: a model summarises the champion and the practice rounds as a table and a short text."""

import shlex
import sys
from collections.abc import Callable
from functools import partial

from pydantic import TypeAdapter, ValidationError

from bbo_env.errors import InputError, RunFailedError, RunInterruptedError
from bbo_env.policies.llm.parsing import (
    UnusableReplyError,
    extract_answer_text,
    parse_last_json_value,
    request_and_parse,
)
from bbo_env.policies.providers.base import Reply, Request
from bbo_env.protocols.authoring.audit import BANNED_WORDS, JARGON, audit_text
from bbo_env.protocols.authoring.practice_record import describe_problems, describe_rounds
from bbo_env.protocols.gate import require_gate_passed
from bbo_env.protocols.practice import make_practice_problems
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.store.records import Distillation, StrategyRow

TABLE_ROW_COUNT = 6


def run_distillation(run: Run) -> Distillation:
    """Request and store the strategy of a run that passed the gate. A second call raises `InputError`."""
    require_gate_passed(run)
    run_store = run.run_store
    if run.study.is_specialist:
        raise InputError(
            f"{run_store.path} is a specialist, and has no text to distil. Continue with `bbo seal`."
        )
    if run_store.distillation.read() is not None:
        raise InputError(f"{run_store.path} has been distilled. A run is distilled once, and never again.")
    # If the calls are recorded, a deleted distillation.json is rebuilt from them without a new request.
    required_stage = "distill" if run_store.seal_path.exists() else "practice"
    if not any(call.stage == required_stage for call in run_store.calls):
        raise InputError(
            f"{run_store.calls.path} lacks the {required_stage} calls, and a run is distilled once. "
            "Restore it."
        )
    distillation = request_strategy(run, "distill", "text", build_distill_prompt(run))
    run_store.distillation.write(distillation)
    run.print_status(f"Distilled into {len(distillation.text.split())} words.")
    return distillation


def matches_recorded_reply(run: Run, distillation: Distillation) -> bool:
    """Return whether the table and text of `distillation` are those of the last recorded distill reply."""
    replies = [call.reply for call in run.run_store.calls if call.stage == "distill" and not call.discarded]
    try:
        return bool(replies) and _parse_strategy(run, replies[-1]) == (distillation.table, distillation.text)
    except UnusableReplyError:
        return False


def build_distill_prompt(run: Run) -> str:
    """Return the user prompt that describes the practice problems and all rounds."""
    return run.render_template(
        "distill",
        setting=describe_problems(run, make_practice_problems(run)),
        record=describe_rounds(run, list(run.run_store.rounds)),
    )


def request_strategy(run: Run, stage: str, key: str, prompt: str) -> Distillation:
    """Request a table and a text that passes the audit.

    Args:
        stage: "distill" or "ablation".
        key: Identifies the request within `stage` in the call log.
        prompt: The user prompt.
    """
    system = run.render_template(
        "distill_system",
        words=run.study.distill.words,
        jargon=", ".join(JARGON),
        banned=", ".join(BANNED_WORDS),  # only the template of format 1 uses the whole list
    )
    request = run.make_request(key, system, prompt)
    (table, text), rejection_reasons = request_valid_reply(run, stage, request, _parse_strategy)
    return Distillation(table=table, text=text, refusals=tuple(rejection_reasons))


def request_valid_reply[T](
    run: Run, stage: str, request: Request, parse_reply: Callable[[Run, Reply], T]
) -> tuple[T, list[str]]:
    """Send `request`, and retry with the reason for as long as `parse_reply` raises `UnusableReplyError`.

    Returns:
        The parsed reply, and the reason for which each earlier reply was rejected.

    Raises:
        RunInterruptedError: An ablation has used all its attempts. Resuming allows more.
        RunFailedError: The distillation has used all its attempts.
    """
    provider = run.make_provider(stage)
    max_attempts = _get_attempt_limit(run, stage, request)
    parsed, rejection_reasons = request_and_parse(
        provider, request, partial(parse_reply, run), run.design.templates, max_attempts
    )
    if parsed is not None:
        return parsed, rejection_reasons
    failure = f"The model gave no usable text ({stage}, {request.key}): {'; '.join(rejection_reasons)}."
    if stage == "ablation":
        raise RunInterruptedError(
            f"{failure} Run the same command again for {run.study.distill.attempts} more attempts."
        )
    raise RunFailedError(
        f"{failure}\nThe practice is kept. Raise distill.attempts from {max_attempts} in the study file and "
        f"run it again, or run: bbo distill {shlex.quote(str(run.run_store.path))} "
        f"--attempts {2 * max_attempts}"
    )


def _get_attempt_limit(run: Run, stage: str, request: Request) -> int:
    """Return the maximum number of attempts, including the recorded ones.

    Ablations are written after the seal has fixed `distill.attempts`, so each resume allows as many again.
    """
    attempts = run.study.distill.attempts
    if stage != "ablation":
        return attempts
    if run.replay:
        return sys.maxsize  # bounded by the number of recorded replies
    prefix = f"{stage}-{request.key}-try"
    recorded_count = sum(call.key.startswith(prefix) and not call.discarded for call in run.run_store.calls)
    return attempts * (1 + recorded_count // attempts)


def _parse_strategy(run: Run, reply: Reply) -> tuple[tuple[StrategyRow, ...], str]:
    """Return the table and the audited text in `reply`, or raise `UnusableReplyError`."""
    answer = extract_answer_text(reply)
    rows = parse_last_json_value(answer, "table")
    try:
        table = TypeAdapter(tuple[StrategyRow, ...]).validate_python(rows)
        for row in table:
            (row.behaviour + row.principle).encode()  # a lone surrogate could not be stored
    except ValidationError, UnicodeError:
        raise UnusableReplyError(
            'each row of "table" needs the strings "behaviour" and "principle"'
        ) from None
    if len(table) != TABLE_ROW_COUNT:
        raise UnusableReplyError(f"the table has {len(table)} rows, and needs {TABLE_ROW_COUNT}")
    return table, audit_text(parse_last_json_value(answer, "text"), run.study.distill.words)
