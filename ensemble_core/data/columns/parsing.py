"""Parsing text as people write it, vectorised over Arrow arrays.

- Missing values: NA, ?, #N/A and so on.
- Numbers: 1,234.5 or 1.234,5 or (12) or $5 or 70 kg, and true and false.
- Dates and times: 2024-01-31, 1/31/24 3:00 PM, 31 Jan 2024 or 13:45.

Where text is ambiguous, every reading is returned, and `inference` chooses between them.
"""

import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.runtime.arrays import Array

ALWAYS_MISSING = frozenset(
    {"", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A"}
)
# These could be categories, so they are missing only among numbers and dates.
MISSING_NUMBER = ALWAYS_MISSING | {
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "-", "--", ".", "\\N"),
    *("na", "n.a.", "NAN", "NaT", "None", "none", "missing", "Missing", "unknown", "Unknown"),
}

DECIMAL_MARKS = (".", ",")
_GROUPED = r"^-?(?:[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+|\d*)(?:[{1}]\d*)?(?:[eE][-+]?\d+)?$"
_DIGITS = {".": _GROUPED.format(",", "."), ",": _GROUPED.format(".", ",")}
_NUMBER_START = r"^[-+($€£¥ .,]*\d"
_AMOUNT = (
    r"^(?P<sign>[-+(]?)(?P<before>[$€£¥]?) ?(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?"
    r"(?:[eE][-+]?\d+)?)(?P<close>[-)]?) ?(?P<after>(?:[%$€£¥°\pL][\pL/]{0,7}[23]?)?)$"
)
_NUMBER_WORDS = {"true": 1, "false": 0, "inf": np.inf, "-inf": -np.inf}
_NUMBER_WORDS |= {"infinity": np.inf, "-infinity": -np.inf}

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_MONTH = r"((19|20)\d\d-\d\d|[A-Za-z]{3,9} (19|20)\d\d)$"
_RUN_TOGETHER = r"\d\d[A-Za-z]{3}\d{4}"
_DATE_LIKE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}|"
_DATE_LIKE += f"{_MONTH}|{_RUN_TOGETHER})"
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_UNAMBIGUOUS_DATES = (
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
)
_MONTHS = ("%b %Y", "%B %Y")
_SHORT_YEAR = r"^\d\d\.\d\d\.\d\d( |$)"  # Without the zeros, 1.2.10 is rather a version.
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_FIELD_PATTERNS = {"Y": r"\d{4}", "b": "[A-Za-z]{3}", "B": "[A-Za-z]{4,9}", "p": "[AaPp][Mm]"}
_CLOCK = (
    r"^(?:(?P<days>-?\d+) days?,? ?\+?)?(?:(?P<hours>\d{1,3}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?P<half>[AaPp][Mm])?)?$"
)


def as_text(value: object) -> str:
    """Return a category or a column's name as text."""
    # 3 and 3.0 are the same: a single missing value turns an integer column into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def matches(text: Any, pattern: str) -> Array:
    """Return the mask of the cells in which a regular expression is found."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def null_out(text: Any, markers: frozenset[str]) -> Any:
    """Return Arrow text in which the cells that equal one of the markers are null."""
    if not markers or not (is_marker := pc.is_in(text, _arrow_words(markers))).true_count:
        return text
    # Not if_else, which garbles a slice of text in some releases of Arrow.
    return text.take(pa.array(np.arange(len(text)), mask=np.asarray(is_marker)))


@cache
def _arrow_words(words: frozenset[str]) -> Any:
    return pa.array(list(words), pa.large_string())


class Amounts(NamedTuple):
    """Some text read as numbers."""

    by_decimal_mark: dict[str, Array]  # The values under each mark; NaN where that fails.
    units: Array  # What is written beside each number, or "".


def read_amounts(text: Any) -> Amounts:
    """Read Arrow text in every way that it could be meant."""
    if pc.string_is_ascii(text).false_count:
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    word = pc.index_in(pc.ascii_lower(text), pa.array(list(_NUMBER_WORDS), text.type)).fill_null(-1)
    values = np.array([*_NUMBER_WORDS.values(), np.nan]).take(np.asarray(word))
    amounts = Amounts(
        {mark: values.copy() for mark in DECIMAL_MARKS}, np.full(len(text), "", object)
    )
    if (is_likely := matches(text, _NUMBER_START)).any():
        parts = pc.extract_regex(text.filter(pa.array(is_likely)), _AMOUNT)
        sign, before, inner, digits, close, after = (p.cast(pa.string()) for p in parts.flatten())
        signs = pc.binary_join_element_wise(sign, inner, close, "")
        factors = np.where(matches(signs, r"[-(]"), -1.0, 1.0)
        factors[~matches(signs, r"^([-+]?|\(\))$")] = np.nan
        units = pc.binary_join_element_wise(before, after, "").fill_null("")
        amounts.units[is_likely] = np.asarray(units)
        for mark in DECIMAL_MARKS:
            amounts.by_decimal_mark[mark][is_likely] = factors * _magnitudes(digits, mark)
    return amounts


def detect_decimal_mark(text: Any) -> str | None:
    """Return the decimal mark that some cells require, or None if both or neither is required."""
    point, comma = (matches(text, _DIGITS[mark]) & matches(text, r"\d$") for mark in DECIMAL_MARKS)
    if (has_point := (point & ~comma).any()) == (comma & ~point).any():
        return None
    return "." if has_point else ","


def count_with_comma(text: Any) -> int:
    """Count the cells of plain numbers that could also be written with a decimal comma."""
    return int(matches(text, _DIGITS[","]).sum())


def _magnitudes(digits: Any, mark: str) -> Array:
    valid = pc.if_else(matches(digits, _DIGITS[mark]), digits, None)
    bare = pc.replace_substring_regex(valid, rf"[^\d{mark}eE+-]", "")
    return np.asarray(pc.replace_substring(bare, ",", ".").cast(pa.float64()))


def read_dates(text: Any) -> dict[bool, Array]:
    """Return seconds since 1970 if the day comes first (True), and if the month does (False)."""
    seconds = np.full(len(text), np.nan)
    if not (is_likely := matches(text, _DATE_LIKE)).any():
        return {True: seconds, False: seconds}
    is_iso = is_likely & matches(text, r"^\d{4}")  # Pandas would take 1.2.10 for an ISO date.
    seconds[is_iso] = parse_dates(
        pc.replace_substring(text.filter(pa.array(is_iso)), " UTC", "").to_pandas()
    )
    if (is_iso == is_likely).all():
        return {True: seconds, False: seconds}
    seconds = _fill_dates(seconds, text, (*_UNAMBIGUOUS_DATES, *_MONTHS, "%d%b%Y"))
    seconds = _fill_dates(
        seconds, pc.if_else(matches(text, _SHORT_YEAR), text, None), ("%d.%m.%y",)
    )
    return {
        True: _fill_dates(seconds, text, _DAY_FIRST),
        False: _fill_dates(seconds, text, _MONTH_FIRST),
    }


def read_times(text: Any) -> Array:
    """Return times of day and durations in seconds; NaN for anything else."""
    times = np.full(len(text), np.nan)
    if (is_time := matches(text, r"^-?\d") & matches(text, _CLOCK)).any():
        *parts, half = pc.extract_regex(text.filter(pa.array(is_time)), _CLOCK).flatten()
        days, hours, minutes, seconds = (
            np.asarray(pc.utf8_lpad(part, 1, "0").cast(pa.float64())) for part in parts
        )
        hours = np.where(matches(half, "."), hours % 12 + 12 * matches(half, "[Pp]"), hours)
        times[is_time] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return times


def parse_dates(values: Any, date_format: str = "ISO8601") -> Array:
    """Convert a Series of dates, or of text in one format, to seconds since 1970, or else NaN.

    A time without a zone is taken as UTC.
    """
    dates = pd.to_datetime(values, format=date_format, utc=True, errors="coerce")
    instants = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.asarray((instants - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def _fill_dates(seconds: Array, text: Any, days: tuple[str, ...]) -> Array:
    """Fill in the cells that have one of these date formats, with or without a time of day."""
    seconds = seconds.copy()
    for day in days:
        if not matches(text, f"^{_pattern_of(day)}( |$)").any():
            continue
        for date_format in (day + time for time in _TIMES):
            if (fits := matches(text, f"^{_pattern_of(date_format)}$")).any():
                seconds[fits] = parse_dates(text.filter(pa.array(fits)).to_pandas(), date_format)
    return seconds


def _pattern_of(date_format: str) -> str:
    pattern = date_format.replace(".", r"\.").replace(" ", " +")
    return re.sub("%(.)", lambda field: _FIELD_PATTERNS.get(field[1], r"\d\d?"), pattern)
