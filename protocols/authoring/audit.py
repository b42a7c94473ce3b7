"""Validation of a strategy text. It depends on the wording only, never on results."""

import re

from bbo_env.policies.llm.parsing import UnusableReplyError

JARGON = ("Python", "numpy", "def", "array", "boolean", "float", "Hessian", "eigenvalue", "matrix", "kernel")
# These words identify test families, so a prompt mentions one only after the model has used it.
BANNED_WORDS = (
    "quadratic", "convex", "bowl", "sphere", "ellipsoid", "funnel", "rugged", "ill-conditioned", "multimodal",
    "unimodal", "separable", "rotated", "Rastrigin", "Rosenbrock", "Gallagher", "cigar", "BBOB",
    *JARGON,
)  # fmt: skip

_BANNED_PATTERN = re.compile(rf"\b(?:{'|'.join(BANNED_WORDS)})s?\b|```", re.IGNORECASE)
_MAX_CHARACTERS_PER_WORD = 12  # on average, so that concatenating words cannot bypass `max_words`


def audit_text(text: object, max_words: int) -> str:
    """Validate `text` and return it without surrounding whitespace. It is never truncated.

    Raises:
        UnusableReplyError: `text` is invalid. The message is sent to the model with the next attempt.
    """
    if not isinstance(text, str) or not text.strip():
        raise UnusableReplyError('"text" must be a string that is not empty')
    if re.search(r"[\ud800-\udfff\x00-\x08\x0b-\x1f\x7f]", text):
        raise UnusableReplyError("the text holds control characters")
    if (word_count := len(text.split())) > max_words:
        raise UnusableReplyError(f"the text has {word_count} words, and the limit is {max_words}")
    if len(text) > (max_characters := _MAX_CHARACTERS_PER_WORD * max_words):
        raise UnusableReplyError(f"the text has more than {max_characters} characters")
    if banned_words := sorted({word.lower() for word in _BANNED_PATTERN.findall(text)}):
        raise UnusableReplyError(f"the text uses refused words: {', '.join(banned_words)}")
    if not re.search(r"\byour?\b", text, re.IGNORECASE):
        raise UnusableReplyError('the text does not address the reader as "you"')
    return text.strip()


def split_sentences(text: str) -> list[str]:
    """Split `text` at line breaks and sentence ends. The number of a list item stays with the item."""
    return [
        part.strip() for part in re.split(r"(?<=[.!?])(?<!^\d\.)(?<!\s\d\.)\s+|\n+", text) if part.strip()
    ]
