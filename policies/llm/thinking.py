"""Removing the thinking that a model writes between tags in the text of its reply."""

import re

# Keyed by opening tag. A chat template may put the opening tag in the prompt, so a reply can lack it.
_CLOSING_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_ANY_TAG = "|".join(re.escape(tag) for pair in _CLOSING_TAGS.items() for tag in pair)
# A tag inside a match of one of these patterns is part of the answer.
_LITERAL_PATTERNS = (
    rf"^[ \t]*```\w*[ \r]*\n(?:(?![ \t]*(?:```|{_ANY_TAG})).*\n)*+[ \t]*```[ \r]*$",  # a complete code block
    r"(?<!`)`[^`\n]++`(?!`)",  # inline code
    r'(?<![\\\w])"(?:[^"\\\n]|\\.)*+"(?!\w)',  # a string on one line
    rf"'(?:{_ANY_TAG})'",
)
_TOKEN = re.compile(
    "|".join([*_LITERAL_PATTERNS, rf"(?P<tag>(?a:{_ANY_TAG}))"]), re.IGNORECASE | re.MULTILINE
)


def strip_thinking(text: str) -> str:
    """Return the part of `text` after its last thinking block, which is empty if a block is never closed."""
    answer_start = position = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["tag"] is None:
            continue
        if closing_tag := _CLOSING_TAGS.get(token["tag"].lower()):
            closing = re.compile(re.escape(closing_tag), re.IGNORECASE).search(text, position)
            if closing is None:
                return ""
            position = closing.end()
        answer_start = position
    return text[answer_start:]
