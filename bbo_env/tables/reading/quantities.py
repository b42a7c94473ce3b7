"""Parse numbers with a unit, an error or a censoring relation: `77.8%`, `30 min`, `62.8 ± 2.8`, `<0.05`."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bbo_env.space import Array, Mask

MIN_BARE_PERCENTAGE = 2  # a smaller number without a percent sign may be a fraction

_ASCII_RELATIONS = {"≤": "<=", "⩽": "<=", "≥": ">=", "⩾": ">="}
_MAGNITUDE = r"[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?"
# Only these units may follow their number without a space, because 1a and 2a are labels.
_KNOWN_UNIT = (
    "(?:(?:wt|mol|vol|v/v|w/w)[.]? ?)?%|[‰$€£x\u00d7]|[°º] ?[CF]?|[℃CK]|"
    r"[kcmuµμn]?(?:[sgmlLMVAW]|mol|Pa|Hz|bar)|[MG](?:Pa|Hz)|[kKMGT]i?B|"
    r"(?:sec|second|min|minute|hr|hour|day|week)s?|[hd]|rpm|ppm|psi|atm|eq|equiv"
)
_UNIT = rf"(?: ?(?:{_KNOWN_UNIT})(?:[/·][^ ]+)?| [\pL%°][^ ±]*(?: [^\d ±+][^ ±]*)?)?"
_QUANTITY = (
    f"^'?(?P<relation>[<>]=?|[≤≥⩽⩾]|) ?(?P<sign>[-+\u2212]?)(?P<currency>[$€£]?) ?"
    f"(?P<number>-?{_MAGNITUDE})(?P<unit>{_UNIT})"
    f"(?: ?(?:±|[+]/?[-\u2212]) ?(?P<error>{_MAGNITUDE})(?P<error_unit>{_UNIT}))?$"
)

NumberParser = Callable[[pa.ChunkedArray], Array]


class ScaleAmbiguity(NamedTuple):
    """A row whose scale may differ from that of the other rows, with the error text for its cell."""

    row_index: int
    message: str


@dataclass(frozen=True)
class Quantities:
    """A parsed numeric column. Each array has one entry per row.

    Attributes:
        values: The numbers, NaN where a cell has none.
        is_numeric: Marks the cells that are written as numbers.
        errors: The numbers after ±, or None if no cell has one.
        relations: <, <=, > or >= for a censored cell, and "" for any other. None if no cell is censored.
        unit: The most frequent unit.
        ambiguity: The first row whose scale is ambiguous, if any.
    """

    values: Array
    is_numeric: Mask
    errors: Array | None = None
    relations: NDArray[np.str_] | None = None
    unit: str = ""
    ambiguity: ScaleAmbiguity | None = None


def is_quantity(cell: str) -> bool:
    """Return whether `cell` is a number with an optional unit, error or relation."""
    return bool(pc.match_substring_regex(cell, _QUANTITY).as_py())


def parse_quantities(cells: pa.ChunkedArray, parse_numbers: NumberParser, heading: str) -> Quantities:
    """Parse a column of quantities.

    Args:
        cells: The column's strings.
        parse_numbers: Converts strings to floats, with NaN for those that are not numbers.
        heading: The column's name, which may state its unit.
    """
    values = parse_numbers(cells)
    is_plain = ~np.isnan(values)
    if is_plain.all() or not pc.any(pc.match_substring_regex(cells.filter(~is_plain), r"\d")).as_py():
        return Quantities(values, is_plain)
    groups = pc.extract_regex(pc.replace_substring_regex(cells, r"[\s\p{Zs}]+", " "), _QUANTITY)

    def join_groups(*names: str) -> pa.ChunkedArray:
        texts = [pc.struct_field(groups, name).fill_null("") for name in names]
        return pc.utf8_trim_whitespace(pc.binary_join_element_wise(*texts, ""))

    values = np.where(is_plain, values, parse_numbers(join_groups("sign", "number")))
    is_numeric = ~np.isnan(values)
    units = _singularize_units(join_groups("currency", "unit"))
    error_units = _singularize_units(join_groups("error_unit"))
    errors = parse_numbers(join_groups("error"))
    # In `62.8 ± 2.8 nm` the unit applies to both numbers. In `62.8 ± 5%` the error may be relative.
    has_ambiguous_error = (error_units != "") & np.where(
        units == "", error_units == "%", units != error_units
    )
    units = np.where(units == "", error_units, units)
    units[is_plain | ~is_numeric] = ""
    unit_counts = Counter(units[units != ""])
    unknown_unit_count = sum(
        count for unit, count in unit_counts.items() if not re.fullmatch(f"({_KNOWN_UNIT})([/·].+)?", unit)
    )
    is_mostly_unknown = 2 * unknown_unit_count >= unit_counts.total() > 0
    if is_mostly_unknown and (len(unit_counts) > 1 or np.ptp(values[is_numeric]) == 0):
        # The cells are categorical labels, such as `1 M HCl`.
        return Quantities(np.where(units == "", values, np.nan), is_numeric & (units == ""))
    unit = max(unit_counts, key=unit_counts.__getitem__, default="")
    if unit == "%" and ("%" in heading or (error_units[is_numeric] == "%").all()):
        has_ambiguous_error &= error_units != "%"
    ambiguity = _find_scale_ambiguity(values, units, unit, heading)
    if has_ambiguous_error.any():
        message = "has an error that may be on another scale. Give it in the value's unit"
        ambiguity = ScaleAmbiguity(int(has_ambiguous_error.argmax()), message)
    relations = np.where(is_numeric, np.array(join_groups("relation"), dtype="U2"), "")
    for symbol, ascii_relation in _ASCII_RELATIONS.items():
        relations[relations == symbol] = ascii_relation
    return Quantities(
        values,
        is_numeric,
        errors=None if np.isnan(errors).all() else errors,
        relations=relations if (relations != "").any() else None,
        unit=unit,
        ambiguity=ambiguity,
    )


def _singularize_units(units: pa.ChunkedArray) -> np.ndarray:
    return np.array(pc.replace_substring_regex(units, "^(..+)s$", r"\1"), dtype=object)


def _find_scale_ambiguity(values: Array, units: np.ndarray, unit: str, heading: str) -> ScaleAmbiguity | None:
    """Find a cell in a unit other than `unit`, or a unitless number that could plausibly be in another."""
    if not unit:
        return None
    has_unit = units != ""
    has_other_unit = has_unit & (units != unit)
    if has_other_unit.any():
        message = f"is not in {unit!r}, as another cell is. Use one unit in the column"
        return ScaleAmbiguity(int(has_other_unit.argmax()), message)
    magnitudes = np.abs(values)
    is_unitless = ~has_unit & ~np.isnan(values) & (values != 0)
    if unit == "%":
        is_ambiguous = is_unitless & (magnitudes < MIN_BARE_PERCENTAGE)
    elif re.search(rf"(?<![^\W_]){re.escape(unit)}s?(?![^\W_])", heading):
        return None
    else:  # suggestions are printed without units, and users paste them below the existing rows
        low, high = magnitudes[has_unit].min() / 4, magnitudes[has_unit].max() * 4
        is_plausible = (magnitudes >= low) & (magnitudes <= high) & (has_unit.cumsum() >= 2)
        is_ambiguous = is_unitless & ~is_plausible
    if not is_ambiguous.any():
        return None
    if has_unit.sum() < is_unitless.sum():
        message = (
            f"has a unit, but numbers such as {values[is_ambiguous][0]:g} have none, and may be on another "
            "scale. Write it in their format"
        )
        return ScaleAmbiguity(int(has_unit.argmax()), message)
    message = f"has no unit, but other cells are in {unit!r}, so it may be on another scale. Add its unit"
    return ScaleAmbiguity(int(is_ambiguous.argmax()), message)
