"""Detecting the API errors that report a prompt or a reply blocked by a content filter."""

import json
from contextlib import suppress

# Account-level codes, such as `usage_policy_violation`, are excluded because they are outages.
_ERROR_CODES = (
    "bio_policy",
    "content_filter",
    "content_policy_violation",
    "cyber_policy",
    "invalid_prompt",
    "misalignment_policy_violation",
)
_ANTHROPIC_MESSAGE = "blocked by content filtering policy"


def is_content_policy_error(body: object) -> bool:
    """Return whether the error `body`, as text or decoded JSON, reports a block by a content filter."""
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            return is_content_policy_error(json.loads(body))
        return _ANTHROPIC_MESSAGE in body
    if not isinstance(body, dict):
        return False
    # OpenRouter puts its own moderation result in `metadata`, and an upstream error in `metadata.raw`.
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    return (
        body.get("code") in _ERROR_CODES
        or body.get("type") in _ERROR_CODES
        or "flagged_input" in metadata
        or "reasons" in metadata
        or any(map(is_content_policy_error, (body.get("error"), body.get("message"), metadata.get("raw"))))
    )
