"""The warning record that run and campaign reports share."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Notice:
    """A warning or caveat, shown below a report's headline.

    Attributes:
        tag: Upper-case label, such as `UNFINISHED`.
        text: The explanation, in complete sentences.
        is_severe: Whether the page styles the notice as an error.
    """

    tag: str
    text: str
    _: KW_ONLY
    is_severe: bool = False
