"""The `replay:RUN` provider, which returns an earlier run's replies to identical requests."""

import math
import re

from bbo_env.errors import InputError
from bbo_env.policies.providers.base import Reply, Request
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.store.records import ModelCall, PracticeRound

_NUMBER_PATTERN = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
_RELATIVE_TOLERANCE = 2e-5  # one or two units in the sixth significant digit


def is_equal_up_to_rounding(first_text: str, second_text: str) -> bool:
    """Return whether two texts are identical, except for rounding error in the numbers that they contain."""
    first_parts, second_parts = _NUMBER_PATTERN.split(first_text), _NUMBER_PATTERN.split(second_text)
    return first_parts[::2] == second_parts[::2] and all(
        math.isclose(float(first), float(second), rel_tol=_RELATIVE_TOLERANCE, abs_tol=1e-9)
        for first, second in zip(first_parts[1::2], second_parts[1::2], strict=True)
    )


def matches_recorded_call(request: Request, call: ModelCall) -> bool:
    """Return whether `request` has the prompts of `call`, up to rounding error in the user prompt."""
    return call.system == request.system and is_equal_up_to_rounding(call.prompt, request.prompt)


class ReplayProvider:
    """A provider that serves the replies in the call log of `recorded_run`."""

    def __init__(self, recorded_run: RunFolder) -> None:
        self._run_name = recorded_run.path.name
        self._calls = {call.key: call for call in recorded_run.calls if not call.discarded}
        self._rounds = {practice_round.number: practice_round for practice_round in recorded_run.rounds}

    def restore_recorded_scores(self, replayed: PracticeRound) -> PracticeRound:
        """Replace the scores of `replayed` with the recorded ones, if they differ by rounding error only.

        Later prompts count wins and ties, which rounding error could otherwise change.
        """
        recorded = self._rounds.get(replayed.number, replayed)
        if not is_equal_up_to_rounding(_format_losses(replayed), _format_losses(recorded)):
            return replayed
        return replayed.model_copy(
            update={"challenger": recorded.challenger, "incumbent": recorded.incumbent}
        )

    def complete(self, request: Request) -> Reply:
        """Return the recorded reply. Raises `InputError` if there is none, or if the request differs."""
        call = self._calls.get(request.key)
        if call is None:
            raise InputError(f"The run {self._run_name!r} recorded no reply for the request {request.key}.")
        if not matches_recorded_call(request, call):
            raise InputError(
                f"The request {request.key} differs from the one that {self._run_name!r} recorded."
            )
        return call.reply


def _format_losses(practice_round: PracticeRound) -> str:
    performances = (practice_round.challenger, practice_round.incumbent)
    return str([performance.losses if performance else None for performance in performances])
