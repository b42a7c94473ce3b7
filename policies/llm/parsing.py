"""Parsing a model's reply, and repeating the request if the reply is unusable."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from bbo_env.policies.llm.templates import Templates, render_template
from bbo_env.policies.llm.thinking import strip_thinking
from bbo_env.policies.providers.base import Provider, Reply, Request
from bbo_env.space import Array

# Stored in every seal. Increment it when the parsing of replies or the formatting of histories changes.
PARSER_VERSION = 2

_REASON_BY_OUTCOME = {
    "cut_off": "the reply was cut off before its end",
    "empty": "the reply was empty",
    "refused": "the reply was a refusal",
    "blocked": "the request was blocked",
    "paused": "the reply was paused before its end",
}


class UnusableReplyError(ValueError):
    """A reply failed parsing or validation. The message is sent to the model, so replay depends on it."""


def request_and_parse[T](
    provider: Provider,
    request: Request,
    parse_reply: Callable[[Reply], T],
    templates: Templates,
    max_attempts: int = 3,
) -> tuple[T | None, list[str]]:
    """Send `request` until a reply parses. Each retry's prompt includes the previous rejection reason.

    Args:
        provider: The model to call.
        request: The first request. Its key gets the suffix `-tryN` for attempt N.
        parse_reply: Returns the parsed answer, or raises `UnusableReplyError`.
        templates: Prompt templates that include `retry`.
        max_attempts: The maximum number of requests.

    Returns:
        The parsed answer, or None if every reply was unusable, and the reason for each rejected reply.
    """
    rejection_reasons: list[str] = []
    prompt = request.prompt
    for attempt in range(1, max_attempts + 1):
        attempt_request = request.model_copy(update={"key": f"{request.key}-try{attempt}", "prompt": prompt})
        try:
            return parse_reply(provider.complete(attempt_request)), rejection_reasons
        except UnusableReplyError as error:
            rejection_reasons.append(str(error))
            prompt = render_template(templates, "retry", prompt=request.prompt, reason=error)
    return None, rejection_reasons


def extract_answer_text(reply: Reply) -> str:
    """Return the reply's text without its thinking blocks. Parsers must use this instead of `reply.text`.

    Raises:
        UnusableReplyError: `reply.outcome` is not "answered", or the text contains only thinking.
    """
    if reply.outcome != "answered":
        raise UnusableReplyError(_REASON_BY_OUTCOME[reply.outcome])
    answer = strip_thinking(reply.text)
    if reply.text.strip() and not answer.strip():
        raise UnusableReplyError("the reply held no answer after its thinking")
    return answer


def parse_last_json_value(text: str, key: str) -> Any:
    """Decode the JSON value after the last `"key":` in `text`. Earlier matches are ignored as drafts."""
    matches = list(re.finditer(rf"""["']{key}["']\s*:\s*""", text))
    if not matches:
        raise UnusableReplyError(f'it holds no JSON object with the key "{key}"')
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, matches[-1].end())[0]
    except ValueError, RecursionError:
        raise UnusableReplyError(f'the value of "{key}" is not valid JSON') from None


def parse_points(reply: Reply, dim: int, max_points: int, min_points: int = 1) -> Array:
    """Parse the reply's `"points"` as an array of shape (n, dim), ignoring all after `max_points`.

    Raises:
        UnusableReplyError: A point is invalid, or there are fewer than `min_points`.
    """
    points = parse_last_json_value(extract_answer_text(reply), "points")
    if not isinstance(points, list) or not points:
        raise UnusableReplyError('"points" must be a list of at least one point')
    if not isinstance(points[0], list):  # a flat list is one point, or several if dim == 1
        points = [points] if dim > 1 else [[value] for value in points]
    if len(points) < min_points:
        raise UnusableReplyError(f"the batch needs {min_points} points, and the reply has {len(points)}")
    return np.array([_parse_point(point, dim) for point in points[:max_points]])


def _parse_point(point: Any, dim: int) -> list[float]:
    if not isinstance(point, list) or len(point) != dim:
        raise UnusableReplyError(f"every point must be a list of exactly {dim} numbers")
    try:
        coordinates = [float(value) for value in point]
    except TypeError, ValueError, OverflowError:
        raise UnusableReplyError("every coordinate must be a number") from None
    if not np.isfinite(coordinates).all():
        raise UnusableReplyError("every coordinate must be finite")
    return coordinates
