"""Exceptions that the command line reports without a traceback, and helpers for their messages."""

import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_NAMES = 40


class InputError(ValueError):
    """The user's input is invalid. The message names the cause. Exit status 2."""


class RunInterruptedError(Exception):
    """The run stopped with its state saved, and the same command resumes it. Exit status 3."""


class ReplyPendingError(RunInterruptedError):
    """One job is blocked on a model reply that has not arrived. Other jobs can continue."""


class RunFailedError(Exception):
    """The run ended without a result, and a retry would fail in the same way. Exit status 1."""


class GateFailedError(Exception):
    """The champion did not pass the gate, so the run remains a candidate. Exit status 4."""


def make_unknown_name_error(
    kind: str, name: str, valid_names: Iterable[str], suggestion: str | None = None
) -> InputError:
    """Return the error for a misspelt name.

    Args:
        kind: What the name denotes, such as "factor" or "key".
        name: The name that the user gave.
        valid_names: The accepted names, in the order in which the message lists them.
        suggestion: The name to suggest. By default, the valid name most similar to `name`, if any.
    """
    names = list(valid_names)
    names_by_folded = {valid.casefold(): valid for valid in reversed(names)}
    folded_name = name.casefold()
    matches = get_close_matches(folded_name, names_by_folded, n=1, cutoff=0.7) or [
        valid for valid in reversed(names_by_folded) if len(folded_name) > 2 and valid.startswith(folded_name)
    ]
    suggestion = suggestion or (names_by_folded[matches[0]] if matches else None)
    hint = f" Did you mean {suggestion!r}?" if suggestion else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Valid: {', '.join(names[:_MAX_LISTED_NAMES])}.")


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped, except line feeds, for output to a terminal."""
    return "".join(
        character
        if character.isprintable() or character == "\n" or unicodedata.category(character) == "Zs"
        else character.encode("unicode_escape").decode()
        for character in text
    )
