"""Notes about factor values that are accepted, but may be data entry errors."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from bbo_env.space import Mask
from bbo_env.tables.reading.sheet import Sheet

_MIN_SIMILARITY = 0.7
_MAX_LISTED_LEVELS = 10
_MAX_COMPARED_LEVELS = 100  # each is compared with every other level
_SEPARATORS = re.compile(r"[\s_]|(?<=[^\W\d])[-.,;:]+(?=\w)|[.,;:]+$")


def find_similar_level(label: str, levels: Iterable[str]) -> str | None:
    """Return the level that `label` may be a misspelling of. Levels with other digits are never similar."""
    digits = re.findall(r"\d+", label)
    level_by_key = {
        _remove_separators(level): level for level in levels if re.findall(r"\d+", level) == digits
    }
    matches = get_close_matches(_remove_separators(label), level_by_key, n=1, cutoff=_MIN_SIMILARITY)
    return level_by_key[matches[0]] if matches else None


def report_similar_levels(sheet: Sheet, name: str) -> None:
    """Add a note for each level that resembles a more frequent one.

    The level must either differ from it only in separators, or occur once.
    """
    labels, codes = sheet.read_labels(name)
    counts = np.bincount(codes, minlength=len(labels))
    order = np.argsort(-counts, kind="stable")
    for rank, code in list(enumerate(order))[-_MAX_COMPARED_LEVELS:]:
        label = labels[code]
        similar = find_similar_level(label, (labels[other] for other in order[:rank][::-1]))
        if similar is None or label.casefold().removesuffix(".") == similar.casefold().removesuffix("."):
            continue  # labels that differ only in case or a trailing full stop are merged into one level
        is_singleton = counts[code] == 1 < counts[labels.index(similar)]
        if _remove_separators(label) == _remove_separators(similar) or is_singleton:
            description = f"have {label!r} as a separate level of {name!r}, close to {similar!r}"
            sheet.add_row_note(codes == code, description)


def report_widened_factors(
    sheet: Sheet, declarations: Mapping[str, Mapping[str, Any]], has_result: Mask
) -> None:
    """Add a note for the rows without a result that extend a factor's inferred bounds or levels."""
    if has_result.all() or not has_result.any():
        return
    for name, declaration in declarations.items():
        if "values" in declaration:
            continue
        values = sheet.read_quantities(name).values
        evaluated_values = values[has_result & ~np.isnan(values)]
        if 2 * len(evaluated_values) < has_result.sum():
            codes = sheet.read_labels(name)[1]
            is_new_level = ~np.isin(codes, codes[has_result])
            sheet.add_row_note(is_new_level, f"have no result, and add a level to {name!r}")
            continue
        low, high = evaluated_values.min(), evaluated_values.max()
        is_below = (values < low) & ("low" not in declaration)
        is_above = (values > high) & ("high" not in declaration)
        description = f"have no result, and widen the range of {name!r} beyond {low:g} to {high:g}"
        sheet.add_row_note(is_below | is_above, description)


def describe_unknown_level(name: str, label: str, levels: list[str]) -> str:
    """Return the note for `--set name=label`, where `label` is not among `levels`."""
    similar = find_similar_level(label, levels)
    examples = ", ".join(map(repr, levels[:_MAX_LISTED_LEVELS]))
    if len(levels) > _MAX_LISTED_LEVELS:
        examples += ", ..."
    hint = f"Did you mean {similar!r}?" if similar else f"The known levels are {examples}."
    return f"--set {name}={label}: {label!r} is a new level of {name!r}. {hint}"


def _remove_separators(label: str) -> str:
    """Case-fold `label`, and remove its whitespace and punctuation separators."""
    return _SEPARATORS.sub("", label.casefold())
