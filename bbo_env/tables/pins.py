"""Apply `--set NAME=VALUE`, which pins a factor or another column to one value."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.schema import Percent, parse_percent
from bbo_env.space import Factor, Level
from bbo_env.tables.factor_notes import describe_unknown_level
from bbo_env.tables.factors import is_numeric_column, parse_percent_levels
from bbo_env.tables.labels import list_most_frequent_spellings, normalize_label
from bbo_env.tables.reading.header import normalize_column_name, normalize_text
from bbo_env.tables.reading.sheet import Sheet

_MAX_FLOAT = sys.float_info.max


def apply_pins(
    declarations: Mapping[str, Mapping[str, Any]], pins: Mapping[str, Level], table: Sheet | None
) -> tuple[dict[str, Mapping[str, Any]], list[str]]:
    """Return the declarations with `pins` applied, and a note for each value that is out of range or new.

    Any column of `table` may be pinned.
    """
    factors = {name: parse_percent_levels(declaration) for name, declaration in declarations.items()}
    notes = []
    for pin_name, value in pins.items():
        name = _resolve_factor_name(pin_name, factors)
        sheet = table if table is not None and table.has_column(name) else None
        if name not in factors and sheet is None:
            raise make_unknown_name_error("factor in --set:", pin_name, factors)
        declaration = factors.get(name, {})
        factors[name] = _build_pinned_declaration(name, declaration, str(value), sheet)
        if note := _describe_unusual_pin(name, declaration, factors[name]["values"][0], sheet):
            notes.append(note)
    return factors, notes


def _resolve_factor_name(name: str, factors: Mapping[str, Any]) -> str:
    """Return the factor's name that matches `name` exactly or after normalisation, or else `name`."""
    if name in factors:
        return name
    key = normalize_column_name(name)
    return next((factor_name for factor_name in factors if normalize_column_name(factor_name) == key), name)


def _find_level(text: str, levels: Iterable[Any]) -> Any:
    """Return the first of `levels` that equals `text` after normalisation, or None."""
    key = normalize_label(normalize_text(text))
    return next((level for level in levels if normalize_label(normalize_text(str(level))) == key), None)


def _build_pinned_declaration(
    name: str, declaration: Mapping[str, Any], text: str, table: Sheet | None
) -> dict[str, Any]:
    levels = declaration.get("values") or ()
    level = _find_level(text, levels)
    number, percent = normalize_label(text), parse_percent(text)
    if levels:
        is_numeric = not Factor.from_input(declaration, f"Factor {name!r}").is_categorical
    elif declaration or table is None or not len(table):
        is_numeric = bool(declaration) or isinstance(number, float) or isinstance(percent, Percent)
    else:
        is_numeric = is_numeric_column(table, name)
    if not is_numeric:
        if not levels and table is not None:
            level = _find_level(text, list_most_frequent_spellings(table, name))
        # A level such as 2 stays a string, so that the labels in other rows are not parsed as numbers.
        return {"values": [level if isinstance(level, str | bool) else text]}
    log = declaration.get("log", False)
    if isinstance(percent, Percent):
        return {"values": [percent], "log": log}
    if isinstance(number, str):
        raise InputError(
            f"--set {name}={text}: {name!r} takes numbers, with a decimal point and no unit but %."
        )
    return {"values": [int(number) if number.is_integer() else number], "log": log}


def _describe_unusual_pin(
    name: str, declaration: Mapping[str, Any], value: Level, table: Sheet | None
) -> str | None:
    """Return a note if `value` is outside the declared bounds or levels, which default to the table's."""
    if table is not None and not len(table):
        table = None
    if isinstance(value, str | bool):
        known = declaration.get("values") or (list_most_frequent_spellings(table, name) if table else ())
        levels = [str(level) for level in known if level != ""]
        if not levels or _find_level(str(value), levels) is not None:
            return None
        return describe_unknown_level(name, str(value), levels)
    option = f"--set {name}={value:.15g}"
    if numeric_levels := declaration.get("values"):
        nearest = min(numeric_levels, key=lambda level: abs(level - value))
        if nearest == value:
            return None
        return f"{option} is not a declared level of {name!r}. The nearest is {nearest:g}."
    column = table.read_quantities(name).values if table else np.empty(0)
    column = column[~np.isnan(column)]
    low, high = (column.min(), column.max()) if len(column) else (-math.inf, math.inf)
    factor = Factor.from_input(
        {"low": -_MAX_FLOAT, "high": _MAX_FLOAT, **declaration, "log": False}, f"Factor {name!r}"
    )
    if "low" in declaration:
        low = factor.bounds[0]
    if "high" in declaration:
        high = factor.bounds[1]
    if low <= value <= high:
        return None
    source = "declared range" if {"low", "high"} & set(declaration) else "table's range"
    return f"{option} is outside the {source} of {name!r}, {low:g} to {high:g}."
