"""Formatting of numbers, and escaping of text that users or models wrote."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

import numpy as np

MISSING_VALUE = "-"
NEGLIGIBLE_WIDTH = 1e-9  # relative to the value; a narrower interval is printed with zero width

_NON_PRINTING_CATEGORIES = ("Cc", "Cf", "Cs", "Cn")  # control, format, surrogate and unassigned
_BADGE_PATTERN = r"(\[(?:UNSEALED|ABLATION|CANDIDATE)\]|[\d,]+ FAILED|[\d,]+ WITHOUT RESULT)"


def format_number(value: float | None) -> str:
    """Format `value` with three significant digits, or as an integer from a thousand up to a million."""
    if value is None:
        return MISSING_VALUE
    if 999.5 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    mantissa, _, exponent = f"{value + 0.0:#.3g}".partition("e")
    if exponent:
        return f"{mantissa}e{int(exponent)}"
    return mantissa.rstrip(".") if value else "0"


def format_estimate(value: float | None, margin: float | None) -> str:
    """Format `value ± margin`, both rounded to the same decimal place.

    The larger of the two gets at least three significant digits, and `margin` at least two.
    """
    if value is None or margin is None:
        return format_number(value)
    if margin <= NEGLIGIBLE_WIDTH * abs(value):
        return f"{format_number(value)} ± 0"
    magnitude = Decimal(max(abs(value), margin)).adjusted()
    exponent = 0 if -4 < magnitude < 6 else magnitude
    decimal_places = max(2 - magnitude, min(1 - Decimal(margin).adjusted(), 9 - magnitude))
    precision = max(decimal_places + exponent, 0)
    mantissas = (f"{Decimal(number).scaleb(-exponent):z,.{precision}f}" for number in (value, margin))
    return " ± ".join(f"{mantissa}e{exponent}" if exponent else mantissa for mantissa in mantissas)


def format_interval(low: float | None, high: float | None) -> str:
    """Format an interval as `[low, high]`."""
    return MISSING_VALUE if low is None else f"[{format_number(low)}, {format_number(high)}]"


def format_precise(value: float | None) -> str:
    """Format a measured `value` with six significant digits."""
    return MISSING_VALUE if value is None else f"{value + 0.0:.6g}"


def format_value_pair(first: float | None, second: float | None) -> str:
    """Format `first against second`, with six significant digits if three do not distinguish them."""
    formatter = format_precise if format_number(first) == format_number(second) else format_number
    return f"{formatter(first)} against {formatter(second)}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage with one decimal, or one significant digit below 0.1%."""
    if fraction is None:
        return MISSING_VALUE
    return f"{fraction:.1%}" if abs(fraction) >= 0.001 else f"{100 * fraction:z.1g}%"


def format_p_value(p_value: float | None) -> str:
    """Format `p_value` with four decimals, or as `<0.0001`."""
    if p_value is None:
        return MISSING_VALUE
    return "<0.0001" if p_value < 0.0001 else f"{p_value:.4f}"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, pluralised with an `s` unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_range(counts: Collection[int]) -> str:
    """Format the smallest and largest of `counts` as `3 to 10`, or as one number if they are equal."""
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)})) if counts else "0"


def format_list(items: Sequence[str], max_items: int = 6) -> str:
    """Join `items` as `a, b and c`. Beyond `max_items`, the last entry counts the omitted items."""
    if len(items) > max_items:
        items = [*items[: max_items - 1], f"{len(items) - max_items + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_tick(value: float) -> str:
    """Format an axis tick label without trailing zeros."""
    rounded = float(f"{value + 0.0:.12g}")
    if rounded and not 1e-3 <= abs(rounded) < 1e6:
        return np.format_float_scientific(rounded, trim="-", exp_digits=1).replace("e+", "e")
    return f"{rounded:,.12g}"


def truncate_middle(text: str, max_length: int) -> str:
    """Keep `max_length` characters of `text`: its start, and its end, which holds a model's answer."""
    if len(text) <= max_length:
        return text
    placeholder = f"[... {len(text) - max_length:,} characters left out ...]"
    return f"{text[: max_length // 2]} {placeholder} {text[-max_length // 2 :]}"


def escape_control_characters(text: str) -> str:
    """Replace control and bidirectional characters, other than newline and tab, by escape sequences.

    Unescaped, they could move a terminal's cursor or reorder the displayed text.
    """
    characters = set(text) - set("\n\t")
    non_printing = [char for char in characters if unicodedata.category(char) in _NON_PRINTING_CATEGORIES]
    return text.translate({ord(char): ascii(char)[1:-1] for char in non_printing})


def to_single_line(text: str) -> str:
    """Escape the control characters in `text`, and collapse each run of whitespace to one space."""
    return " ".join(escape_control_characters(text).split())


def slugify(name: str) -> str:
    """Convert `name` to a file name component. Slugs can collide, so callers add a number."""
    return re.sub(r"[^A-Za-z0-9]+", "-", name)[-40:].strip("-")


def split_badges(text: str) -> list[tuple[str, bool]]:
    """Split `text` at the badges that a page highlights, such as `[UNSEALED]` and `2 FAILED`.

    Returns:
        A `(segment, is_badge)` pair for each segment. Badges lose their square brackets.
    """
    segments = enumerate(re.split(_BADGE_PATTERN, text))
    return [(segment.strip("[]"), True) if index % 2 else (segment, False) for index, segment in segments]
