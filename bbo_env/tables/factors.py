"""Infer the search space from a table's factor columns, and encode the rows as points in it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bbo_env.errors import InputError
from bbo_env.schema import Percent, parse_percent
from bbo_env.space import MAX_DIM, Array, Factor, Level, Mask, Space
from bbo_env.space.grid import snap_to_levels
from bbo_env.tables.factor_notes import find_similar_level, report_similar_levels
from bbo_env.tables.labels import list_most_frequent_spellings, normalize_label
from bbo_env.tables.percentages import check_factor_scales, is_percent_column
from bbo_env.tables.reading.files import check_size
from bbo_env.tables.reading.header import NUMBER_LIKE, normalize_text
from bbo_env.tables.reading.sheet import Sheet

MAX_COORDINATES = 50_000_000
_MAX_SPELLING_NOTES = 20
_BOOLEAN_LABELS = {"false": False, "true": True}


def infer_space(declarations: Mapping[str, Mapping[str, Any]], sheets: Sequence[Sheet]) -> Space:
    """Build the search space, inferring from `sheets` any bounds or levels that `declarations` omits."""
    non_empty_sheets = [sheet for sheet in sheets if len(sheet)]
    if all(sheet.reader_config.parse_percentages for sheet in sheets):
        declarations = {name: parse_percent_levels(declaration) for name, declaration in declarations.items()}
    return Space(
        {
            name: _complete_declaration(name, dict(declaration), non_empty_sheets)
            for name, declaration in declarations.items()
        }
    )


def encode_rows(sheet: Sheet, space: Space, *, allow_missing_pinned: bool = False) -> tuple[Array, Mask]:
    """Encode each row as a point of `space`.

    Args:
        sheet: A table with a column for each factor.
        space: The search space.
        allow_missing_pinned: A pinned factor without a column takes its pinned value.

    Returns:
        The points, shape (n, dim), with NaN on the axes of an undeclared level, and a mask of the points
        within the bounds.
    """
    check_size(sheet.path, len(sheet) * space.dim, MAX_COORDINATES, "coordinates (rows times axes)")
    check_factor_scales(sheet, space)
    x = np.empty((len(sheet), space.dim), order="F")
    for name, factor in space.factors.items():
        if allow_missing_pinned and factor.is_pinned and not sheet.has_column(name):
            x[:, space.axes[name]] = space.upper[space.axes[name]]
        elif factor.is_categorical:
            x[:, space.axes[name]] = _encode_one_hot(sheet, name, factor)
        else:
            x[:, space.axes[name].start] = factor.to_box(_read_factor_values(sheet, name, log=factor.log))
    # The last digit of a vectorised logarithm depends on the array's length, so the bounds need a tolerance.
    span = space.upper - space.lower
    tolerance = np.where(span > 0, 1e-12 * span, 1e-15 * np.abs(space.upper))
    in_bounds = np.all((x >= space.lower - tolerance) & (x <= space.upper + tolerance), axis=1)
    np.clip(x, space.lower, space.upper, out=x, where=in_bounds[:, None])
    return np.ascontiguousarray(snap_to_levels(space, x)), in_bounds


def is_numeric_column(sheet: Sheet, name: str) -> bool:
    """Return whether at least half of the non-empty cells resemble numbers. Other cells are then invalid."""
    is_numeric = sheet.read_quantities(name).is_numeric
    if is_numeric.all():
        return True
    labels, codes = sheet.read_labels(name)
    is_numeric = is_numeric | np.array([bool(NUMBER_LIKE.fullmatch(label)) for label in labels])[codes]
    return bool(is_numeric.any() and 2 * is_numeric.sum() >= (~sheet.find_blank_cells(name)).sum())


def parse_percent_levels(declaration: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert levels such as `5%` to numbers, unless another level is non-numeric."""
    if not isinstance(declaration.get("values"), list):
        return declaration
    levels = list(map(parse_percent, declaration["values"]))
    is_numeric = all(type(level) in (int, float, Percent) for level in levels)
    return {**declaration, "values": levels} if is_numeric else declaration


def _complete_declaration(name: str, declaration: dict[str, Any], sheets: Sequence[Sheet]) -> dict[str, Any]:
    if "values" in declaration or {"low", "high"} <= set(declaration):
        return declaration
    if not sheets:
        raise InputError(
            f"There are no rows to take the range of {name!r} from. "
            "Declare it under [factors], with `low` and `high`, or `values`."
        )
    if declaration or is_numeric_column(max(sheets, key=len), name):
        log = bool(declaration.get("log"))
        values = np.concatenate([_read_factor_values(sheet, name, log=log) for sheet in sheets])
        has_percent_format = any(sheet.has_percent_format(name) for sheet in sheets)
        is_percent = has_percent_format or all(is_percent_column(sheet, name) for sheet in sheets)
        number_type = Percent if is_percent else float
        return {"low": number_type(values.min()), "high": number_type(values.max()), **declaration}
    return {"values": _infer_levels(name, sheets)}


def _infer_levels(name: str, sheets: Sequence[Sheet]) -> list[Level]:
    levels: dict[str, str] = {}
    for sheet in sheets:
        sheet.require_non_blank(name)
        labels, codes = sheet.read_labels(name)
        check_size(sheet.path, len(labels), MAX_DIM, f"levels in column {name!r}")
        for code, label in enumerate(labels):
            first = levels.setdefault(label.casefold(), label)
            if first != label and label.casefold() not in _BOOLEAN_LABELS:
                message = f"is also spelt {first!r}. Use one spelling, or list the levels under `values`"
                sheet.raise_for_rows(codes == code, name, message)
    if set(levels) <= set(_BOOLEAN_LABELS):
        return [_BOOLEAN_LABELS[key] for key in sorted(levels)]
    if not sheets[0].reader_config.merge_level_spellings:
        return [levels[key] for key in sorted(levels)]
    spellings: dict[str | float, str] = {}
    for sheet in sheets:
        report_similar_levels(sheet, name)
        labels = list_most_frequent_spellings(sheet, name)
        spellings = {normalize_label(label): label for label in labels} | spellings
    return sorted(spellings.values(), key=str.casefold)


def _read_factor_values(sheet: Sheet, name: str, *, log: bool) -> Array:
    values = sheet.read_numbers(name)
    message = "is not a number. Give its number under `words`, or list the levels under `values`"
    sheet.raise_for_rows(np.isnan(values), name, message)
    if log:
        sheet.raise_for_rows(values <= 0, name, "is not positive, which a log scale requires")
    return values


def _encode_one_hot(sheet: Sheet, name: str, factor: Factor) -> Array:
    """Encode a categorical column, with a row of NaN for an undeclared level."""
    normalize = partial(normalize_label, normalize_unicode=sheet.reader_config.normalize_labels)
    values = factor.values or ()
    levels = [normalize_text(str(level)) for level in values]
    index_by_label = {normalize(level): index for index, level in enumerate(levels)}
    index_by_label |= {level: index for index, level in enumerate(levels)}
    if None in values:
        index_by_label.setdefault("", values.index(None))
    if "" not in index_by_label:
        sheet.require_non_blank(name)
    labels, codes = sheet.read_labels(name)
    level_indexes = np.array(
        [index_by_label.get(label, index_by_label.get(normalize(label), -1)) for label in labels],
        dtype=np.intp,
    )
    for code in np.flatnonzero([label not in levels for label in labels])[:_MAX_SPELLING_NOTES]:
        label, index = labels[code], level_indexes[code]
        prefix = f"have {label!r} in {name!r}"
        if index < 0 and not factor.is_pinned and (similar := find_similar_level(label, levels)):
            sheet.add_row_note(codes == code, f"{prefix}, which may be a misspelling of {similar!r}")
        elif index >= 0 and label.endswith(".") != levels[index].endswith("."):
            sheet.add_row_note(codes == code, f"{prefix}, which is read as {levels[index]!r}")
    return np.vstack([np.eye(factor.width), np.full(factor.width, np.nan)])[level_indexes[codes]]
