"""Infer the `strptime` formats that a date may be written in."""

import calendar
import re
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa

from bbo_env.tables.reading.dates import parse_dates

_MAX_DATE_LENGTH = 100
# A two-digit year is recognised only in these formats, which spreadsheets write.
_TWO_DIGIT_YEAR_FORMATS = [
    date_format + time_format
    for date_format in ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y")
    for time_format in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
_WORD_DIRECTIVES = {
    **{word.casefold(): "%b" for word in [*calendar.month_abbr[1:], *calendar.month_name[1:]]},
    **{word.casefold(): "%a" for word in calendar.day_abbr},
    **{word.casefold(): "%A" for word in calendar.day_name},
    **{"am": "%p", "pm": "%p", "z": "%z", "utc": "%Z", "gmt": "%Z"},
    **{word: word for word in ["at", "on", "of", "and", "st", "nd", "rd", "th", "t", "h", "m", "s"]},
}
_WORD = re.compile(r"[^\W\d_]+")
_SHORT_NUMBER = re.compile(r"(?<!\d)\d\d?(?!\d)")
# Each is applied once, in this order.
_NUMBER_SUBSTITUTIONS = [
    (r"((?::\d\d|[ t]\d{6})(?:\.\d+)? ?(?:%p ?)?)[+-]\d\d(?::?\d\d)?(?!\d)", r"\1%z"),
    (r"(?<!\d)\d\d?([:h])\d\d?([:m])\d\d?(?!\d)", r"%H\1%M\2%S"),
    (r"(?<!\d)\d\d?([:h])\d\d?(?!\d)", r"%H\1%M"),
    (r"(?<!\d)\d\d?(?=h| ?%p)", "%H"),
    (r"%S\.\d+", "%S.%f"),
]


def infer_date_formats(text: str) -> list[str]:
    """Return the sorted formats under which `text` is a valid date, except for the order year-day-month.

    If `text` names a weekday, the formats that agree with it take precedence.
    """
    candidates = _list_four_digit_year_formats(text) if re.search(r"\d{4}", text) else _TWO_DIGIT_YEAR_FORMATS
    date_formats = sorted(
        date_format
        for date_format in set(candidates)
        if not (date_format.startswith("%Y") and date_format[3:5] == "%d") and _is_match(text, date_format)
    )
    return [
        date_format for date_format in date_formats if _has_correct_weekday(text, date_format)
    ] or date_formats


def _is_match(text: str, date_format: str) -> bool:
    try:
        return not np.isnan(parse_dates(pa.array([text], pa.string()), date_format)[0])
    except ValueError:  # a repeated directive, as from a text with two month names
        return False


def _has_correct_weekday(text: str, date_format: str) -> bool:
    if "%a" not in date_format.lower():
        return False
    try:
        parsed = datetime.strptime(re.sub(r"(?<=\.\d{6})\d+", "", text), date_format)  # %f has 6 digits
    except ValueError:
        return False
    return parsed.strftime("%a").casefold() in text.casefold()


def _list_four_digit_year_formats(text: str) -> list[str]:
    """Replace each word and number of `text` by a directive, with the day first and with the month first."""
    is_known = all(word.casefold() in _WORD_DIRECTIVES for word in _WORD.findall(text))
    if "%" in text or len(text) > _MAX_DATE_LENGTH or not is_known:
        return []
    template = _WORD.sub(lambda match: _WORD_DIRECTIVES[match[0].casefold()], text)
    for pattern, replacement in _NUMBER_SUBSTITUTIONS:
        template = re.sub(pattern, replacement, template, count=1)
    template, compact_date_count = re.subn(r"(?<!\d)\d{8}", "%Y%m%d", template, count=1)
    if compact_date_count:
        orders: list[list[str]] = [[]]
    else:
        template = re.sub(r"(?<!\d)\d{4}(?!\d)", "%Y", template, count=1)
        orders = [["%d"]] if "%b" in template else [["%d", "%m"], ["%m", "%d"]]
    date_formats = []
    for order, month_directive in product(orders, ["%b", "%B"]):
        date_format = template.replace("%b", month_directive)
        for directive in order:
            date_format = _SHORT_NUMBER.sub(directive, date_format, count=1)
        if "%m" in date_format and re.search(r"\d.*%Y", date_format):
            continue  # in 24-03-05 1030, the four digits are not the year
        for directive in ("%H", "%M", "%S"):  # the remaining digits, as in 20240102-1030
            date_format = re.sub(r"\d\d?", directive, date_format, count=1)
        is_complete = all(directive in date_format for directive in ["%Y", *order])
        if is_complete and not re.search(r"\d", date_format):
            date_formats.append(date_format.replace("%H", "%I") if "%p" in date_format else date_format)
    return date_formats
