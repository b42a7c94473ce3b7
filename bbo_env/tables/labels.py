"""Compare and merge the spellings of categorical labels."""

import math
import unicodedata
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from bbo_env.tables.reading.sheet import Sheet


def normalize_label(label: str, *, normalize_unicode: bool = True) -> str | float:
    """Return a comparison key for `label`: its numeric value if it has one, or else its case-folded text.

    Spreadsheets save True as TRUE and 2.0 as 2, and users type K₂CO₃ as K2CO3.

    Args:
        label: The text of a cell or a level.
        normalize_unicode: Also apply NFKC normalisation, and remove a trailing full stop.
    """
    with suppress(ValueError):
        if math.isfinite(number := float(label)):
            return number
    if normalize_unicode:
        return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
    return label.casefold()


def read_merged_labels(sheet: Sheet, name: str) -> tuple[list[str], NDArray[np.intp]]:
    """Factorise a column as `Sheet.read_labels` does, but merge labels with equal `normalize_label` keys."""
    labels, codes = sheet.read_labels(name)
    first_code_by_key: dict[str | float, int] = {}
    first_codes = [
        first_code_by_key.setdefault(normalize_label(label), code) for code, label in enumerate(labels)
    ]
    unique_codes, merged_codes = np.unique(np.array(first_codes, dtype=np.intp), return_inverse=True)
    return [labels[code] for code in unique_codes], merged_codes[codes]


def list_most_frequent_spellings(sheet: Sheet, name: str) -> list[str]:
    """Return each of the column's merged labels in its most frequent spelling, sorted."""
    labels, codes = sheet.read_labels(name)
    levels, merged_codes = read_merged_labels(sheet, name)
    level_indexes = np.zeros(len(labels), dtype=np.intp)
    level_indexes[codes] = merged_codes
    for code in np.argsort(np.bincount(codes), kind="stable"):
        levels[level_indexes[code]] = labels[code]
    return sorted(levels, key=str.casefold)
