"""Extracting source code from a model's reply."""

import re
import textwrap

from bbo_env.policies.llm.parsing import UnusableReplyError, extract_answer_text
from bbo_env.policies.providers.base import Reply
from bbo_env.policies.sandbox.interpreter import MAX_SOURCE_CHARACTERS

_FENCE_PATTERN = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_MAX_PROSE_CHARACTERS = 1500


def extract_code(reply: Reply, function_name: str) -> tuple[str, str]:
    """Return the prose of `reply` and its last code block that defines `function_name`.

    A reply without code fences is treated as one code block.

    Raises:
        UnusableReplyError: No block defines the function, or the block is too long.
    """
    parts = _FENCE_PATTERN.split(extract_answer_text(reply))
    prose_parts, blocks = (parts[::2], parts[1::2]) if len(parts) > 1 else ([], parts)
    matching_blocks = [block for block in blocks if re.search(rf"\bdef {function_name}\s*\(", block)]
    if not matching_blocks:
        raise UnusableReplyError(f"no code block defines `{function_name}`")
    code = matching_blocks[-1]
    if len(code) > MAX_SOURCE_CHARACTERS:
        raise UnusableReplyError(f"the code is longer than {MAX_SOURCE_CHARACTERS:,} characters")
    return "".join(prose_parts).strip()[:_MAX_PROSE_CHARACTERS], textwrap.dedent(code).strip() + "\n"
