"""Parse columns of dates, as days since 1970-01-01 UTC.

`datetime.strptime` is too slow for a million timestamps, and Arrow's `strptime` supports neither fractions of
a second nor ISO weeks, and reads 26 as a four-digit year. So a regular expression splits each text into
fields first, and the calendar date and the time of day are converted separately.
"""

import calendar
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bbo_env.space import Array

_EPOCH = datetime(1970, 1, 1)
_SECONDS_PER_DAY = 86_400
_MICROSECONDS_PER_DAY = 1e6 * _SECONDS_PER_DAY

# Regular expressions, by `strptime` directive.
_DATE_FIELDS = {
    **dict.fromkeys("YG", r"\d{4}"),
    **dict.fromkeys("yC", r"\d\d"),
    "m": r"1[0-2]|0?[1-9]",
    "b": "|".join(calendar.month_abbr[1:]),
    "B": "|".join(calendar.month_name[1:]),
    "d": r"3[01]|[12]\d|0?[1-9]",
    "j": r"\d{1,3}",
    **dict.fromkeys("UVW", r"5[0-3]|[0-4]?\d"),
    **dict.fromkeys("uw", r"\d"),
    "a": "|".join(calendar.day_abbr),
    "A": "|".join(calendar.day_name),
}
_TIME_FIELDS = {
    "H": r"2[0-3]|[01]?\d",
    "I": r"1[0-2]|0?[1-9]",
    "p": "AM|PM",
    "M": r"[0-5]?\d",
    "S": r"6[01]|[0-5]?\d",
    "f": r"\d+",
    "z": r"Z|[+-]\d\d(?::?[0-5]\d){1,2}",
    "Z": r"[A-Z][\w/+-]+",
}
_DIRECTIVE_ALIASES = {
    **{"%e": "%d", "%h": "%b", "%k": "%H", "%l": "%I", "%P": "%p", "%:z": "%z", "%n": " ", "%t": " "},
    **{"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%x": "%m/%d/%y", "%c": "%a %b %d %H:%M:%S %Y"},
    **{"%R": "%H:%M", "%T": "%H:%M:%S", "%X": "%H:%M:%S", "%r": "%I:%M:%S %p"},
}
_DIRECTIVE = re.compile(r"(%:?.?)")
_YEAR_MONTH_DAY = re.compile("[aA]?([bB]d|dm)[yY]")  # sorted directives that Arrow supports on every platform

# ISO 8601, also with other date separators and without leading zeros.
_ISO_DATE = r"(?P<date>\d{4}(?:\d{4}|" + "|".join(rf"\{sep}\d\d?\{sep}\d\d?" for sep in "-./\\ ") + "))"
_ISO_DATE_NUMBER = re.compile(r"^\d{4}|\d\d?")
_ISO_OFFSET = r" ?(?P<z>Z|[+-](?:2[0-3]|[01]?\d)(?::?[0-5]\d)?)?"
_ISO_PATTERNS = [
    rf"^{_ISO_DATE}(?:[T ](?P<H>2[0-3]|[01]?\d):(?P<M>[0-5]?\d)(?::(?P<S>[0-5]?\d)(?:\.(?P<f>\d*))?)?"
    rf"{_ISO_OFFSET})?$",
    rf"^{_ISO_DATE}[T ](?P<H>2[0-3]|[01]\d)(?:(?P<M>[0-5]\d)(?:(?P<S>[0-5]\d)(?:\.(?P<f>\d*))?)?)?"
    rf"{_ISO_OFFSET}$",
    r"^(?P<date>\d{4}(?:[-./\\ ]\d\d?)?)$",
]


def parse_iso_dates(texts: pa.Array) -> Array:
    """Parse ISO 8601 dates of mixed precision, with NaN for any other text."""
    for time_zone in (None, "UTC"):  # Arrow's cast needs strict ISO 8601, with an offset in all texts or none
        with suppress(pa.ArrowInvalid):
            timestamp_type = pa.timestamp("us", time_zone)
            texts[:1].cast(timestamp_type)  # a failing cast of the whole column is slow
            return np.asarray(texts.cast(timestamp_type).cast(pa.int64())) / _MICROSECONDS_PER_DAY
    days = np.full(len(texts), np.nan)
    for pattern in _ISO_PATTERNS:
        if (is_missing := np.isnan(days)).any():
            days[is_missing] = _extract_days(
                texts.filter(is_missing), pattern, ["date"], _parse_iso_midnights
            )
    return days


def parse_dates(texts: pa.Array, date_format: str, *, allow_extra_text: bool = False) -> Array:
    """Parse dates in the `strptime` format `date_format`, with NaN for any other text.

    Args:
        texts: The strings to parse.
        date_format: The format. `ValueError` is raised if it is invalid.
        allow_extra_text: Ignore any text before and after the date.
    """
    pattern, directives = _translate_format(date_format)
    pattern = f"(?i){pattern}" if allow_extra_text else f"(?i)^{pattern}$"
    date_directives = [directive for directive in directives if directive in _DATE_FIELDS]
    calendar_format = " ".join(f"%{directive}" for directive in date_directives)
    if re.search("[UW]", calendar_format) and not re.search("[aAuw]", calendar_format):
        raise ValueError("a week directive, %U or %W, requires a weekday directive")
    # This raises for an invalid combination of directives, such as %G without %V.
    datetime.strptime(_EPOCH.strftime(calendar_format), calendar_format)

    def parse_midnights(dates: pa.Array) -> Array:
        if _YEAR_MONTH_DAY.fullmatch("".join(sorted(date_directives, key=str.lower))):
            timestamps = pc.strptime(dates, calendar_format, "s", error_is_null=True)
            return np.array(timestamps.cast(pa.int64()), dtype=float)
        return _convert_distinct(dates, lambda text: _count_seconds(datetime.strptime(text, calendar_format)))

    return _extract_days(texts, pattern, date_directives, parse_midnights)


def _translate_format(date_format: str) -> tuple[str, list[str]]:
    """Return a regular expression with a named group for each directive, and the directives' letters."""
    patterns = _DATE_FIELDS | _TIME_FIELDS
    pattern, directives = "", []
    expanded = _DIRECTIVE.sub(lambda match: _DIRECTIVE_ALIASES.get(match[0], match[0]), date_format)
    for token in _DIRECTIVE.split(expanded):
        directive = token[1:]
        if token == "%%":
            pattern += "%"
        elif not token.startswith("%"):
            pattern += r"\s+".join(map(re.escape, re.split(r"\s+", token)))
        elif directive not in patterns or directive in directives:
            raise ValueError(f"the directive {token!r} is unknown or repeated")
        else:
            pattern += f"(?P<{directive}>{patterns[directive]})"
            directives.append(directive)
    return pattern, directives


def _extract_days(
    texts: pa.Array, pattern: str, date_groups: Iterable[str], parse_midnights: Callable[[pa.Array], Array]
) -> Array:
    """Match `pattern`, and convert its groups to days.

    Args:
        texts: The strings to parse.
        pattern: A regular expression whose groups are named by `date_groups` and `_TIME_FIELDS`.
        date_groups: The groups that `parse_midnights` receives, joined by spaces.
        parse_midnights: Converts calendar dates to seconds since 1970, with NaN for an invalid date.
    """
    days = np.full(len(texts), np.nan)
    matches = pc.extract_regex(texts, pattern)
    is_match = np.asarray(matches.is_valid(), dtype=bool)
    if not is_match.any():
        return days
    matches = matches.filter(is_match)
    fields = {field.name: matches.field(field.name) for field in matches.type}

    def convert_field(name: str, convert: Callable[[str], float]) -> Array | float:
        return _convert_distinct(fields[name], convert) if name in fields else 0.0

    date_fields = [fields[name] for name in date_groups] or [pa.repeat("", len(matches))]
    seconds = parse_midnights(pc.binary_join_element_wise(*date_fields, " "))
    if "I" in fields:
        hours = convert_field("I", int) % 12 + convert_field("p", lambda text: 12 * (text.upper() == "PM"))
    else:
        hours = convert_field("H", _parse_optional_int)
    seconds += 3600 * hours + 60 * convert_field("M", _parse_optional_int)
    seconds += convert_field("S", _parse_optional_int) - convert_field("z", _parse_utc_offset)
    if "Z" in fields and "z" not in fields:
        seconds -= _compute_zone_offsets(fields["Z"], seconds)
    microseconds = 1e6 * seconds
    if "f" in fields:
        nanoseconds = pc.utf8_rpad(pc.utf8_slice_codeunits(fields["f"], 0, 9), 9, "0").cast(pa.float64())
        microseconds += np.asarray(nanoseconds) / 1000
    days[is_match] = microseconds / _MICROSECONDS_PER_DAY
    return days


def _convert_distinct(texts: pa.Array, convert: Callable[[str], float]) -> Array:
    """Apply `convert` once to each distinct text, with NaN where it raises `ValueError`."""
    encoded = texts.dictionary_encode()
    values = np.empty(len(encoded.dictionary))
    for index, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            values[index] = convert(text)
        except ValueError:
            values[index] = np.nan
    return values[np.asarray(encoded.indices)]


def _parse_iso_midnights(dates: pa.Array) -> Array:
    def parse_midnight(text: str) -> int:
        year, month, day, *_ = [*map(int, _ISO_DATE_NUMBER.findall(text)), 1, 1]
        return _count_seconds(date(year, month, day))

    return _convert_distinct(dates, parse_midnight)


def _count_seconds(day: date) -> int:
    """Return the seconds from 1970-01-01 to the start of `day`."""
    return (day.toordinal() - _EPOCH.toordinal()) * _SECONDS_PER_DAY


def _parse_optional_int(text: str) -> int:
    return int(text or 0)


def _parse_utc_offset(text: str) -> int:
    """Return the seconds in an offset such as `+01:00`, `-0530`, `Z` or an empty text."""
    hours, minutes, seconds, *_ = [*map(int, re.findall(r"\d\d?", text)), 0, 0, 0]
    return (-1 if text.startswith("-") else 1) * (3600 * hours + 60 * minutes + seconds)


def _compute_zone_offsets(zone_names: pa.Array, local_seconds: Array) -> Array:
    """Return the UTC offset in seconds of each local time, or NaN if its time zone is unknown."""
    offsets = np.zeros(len(local_seconds))
    is_utc = np.asarray(pc.is_in(pc.utf8_upper(zone_names), pa.array(["UTC", "GMT"])), dtype=bool)
    for index in np.flatnonzero(~is_utc):
        try:
            local_time = _EPOCH + timedelta(seconds=local_seconds[index])
            offset = ZoneInfo(zone_names[index].as_py()).utcoffset(local_time)
            offsets[index] = offset.total_seconds() if offset else 0
        except KeyError, ValueError, OSError:
            offsets[index] = np.nan
    return offsets
