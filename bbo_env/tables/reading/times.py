"""Read the time column of a table, which may contain numbers, numbered labels or dates."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bbo_env.errors import InputError
from bbo_env.space import Array
from bbo_env.tables.reading.date_formats import infer_date_formats
from bbo_env.tables.reading.dates import parse_dates, parse_iso_dates
from bbo_env.tables.reading.sheet import Sheet

_NUMBERED_LABEL = re.compile(r"([^\W\d_]+)[ _#.-]*(\d{1,9})")
_ISO_WEEK = re.compile(r"\d{4}-W\d\d")


def read_times(sheet: Sheet, name: str, time_format: str | None) -> Array:
    """Return each row's time: days since 1970 for a date, and the number itself for `3` or `week 3`.

    An empty cell gives NaN. `time_format` is a `strptime` format, which is inferred if it is None.
    """
    is_blank = sheet.find_blank_cells(name)
    if time_format is None and not np.isnan(sheet.read_quantities(name).values[~is_blank]).any():
        return sheet.read_numbers(name)
    labels, codes = sheet.read_labels(name)
    if is_blank.any():  # the empty label sorts first
        labels, codes = labels[1:], np.maximum(codes - 1, 0)
    if not labels:
        return np.full(len(sheet), np.nan)
    return np.where(is_blank, np.nan, _parse_labels(sheet, name, time_format, labels, codes)[codes])


def _parse_labels(
    sheet: Sheet, name: str, time_format: str | None, labels: list[str], codes: NDArray[np.intp]
) -> Array:
    """Return the time of each of the distinct `labels`. `codes` maps rows to labels, for error messages."""
    if time_format is None and all(map(_NUMBERED_LABEL.fullmatch, labels)):
        matches = [match for label in labels if (match := _NUMBERED_LABEL.fullmatch(label))]
        if len({match[1].casefold() for match in matches}) == 1:
            return np.array([float(match[2]) for match in matches])
    interpretations = _list_interpretations(labels, time_format)
    complete = [days for days in interpretations if not np.isnan(days).any()]
    is_filled = ~sheet.find_blank_cells(name)
    if not complete:
        closest = min(interpretations, key=lambda days: np.isnan(days).sum())
        message = 'is not a date like the others. Correct it, or state the format: time_format = "%d/%m/%Y"'
        sheet.raise_for_rows(np.isnan(closest)[codes] & is_filled, name, message)
    ranks = [np.unique(days, return_inverse=True)[1] for days in complete]
    message = 'could have the day or the month first. State the form, such as time_format = "%d/%m/%Y"'
    sheet.raise_for_rows((np.ptp(ranks, axis=0) > 0)[codes] & is_filled, name, message)
    return min(complete, key=np.ptp)  # the orders agree, and a span of days is more probable than months


def _list_interpretations(labels: list[str], time_format: str | None) -> list[Array]:
    """Parse `labels` under each plausible format, with NaN for a label that does not match it."""
    if time_format is None and all(map(_ISO_WEEK.fullmatch, labels)):
        labels, time_format = [f"{label}-1" for label in labels], "%G-W%V-%u"
    texts = pa.array(labels, pa.string())
    if time_format:
        try:
            return [parse_dates(texts, time_format, allow_extra_text=True)]
        except ValueError as error:
            raise InputError(f"time_format {time_format!r} is not usable: {error}.") from None
    iso_days = parse_iso_dates(texts)
    if time_format is None and np.isnan(iso_days).any():
        return [iso_days, *(parse_dates(texts, date_format) for date_format in infer_date_formats(labels[0]))]
    return [iso_days]
