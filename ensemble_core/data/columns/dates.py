"""Dates and times as people write them: 2024-01-31, 1/31/24 3:00 PM, 31 Jan 2024, 13:45."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_core.data.columns.text import matches
from ensemble_core.runtime.arrays import Array

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
_MONTH = r"((19|20)\d\d-\d\d|[A-Za-z]{3,9} (19|20)\d\d)$"
_RUN_TOGETHER = r"\d\d[A-Za-z]{3}\d{4}"
_DATE_LIKE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}|"
_DATE_LIKE += f"{_MONTH}|{_RUN_TOGETHER})"
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_CLEAR = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y")
_MONTHS = ("%b %Y", "%B %Y")
_SHORT_YEAR = r"^\d\d\.\d\d\.\d\d( |$)"  # Without the zeros, 1.2.10 is rather a version.
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_SHAPES = {"Y": r"\d{4}", "b": "[A-Za-z]{3}", "B": "[A-Za-z]{4,9}", "p": "[AaPp][Mm]"}
_CLOCK = (
    r"^(?:(?P<days>-?\d+) days?,? ?\+?)?(?:(?P<hours>\d{1,3}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?P<half>[AaPp][Mm])?)?$"
)


def read_dates(text: Any) -> dict[bool, Array]:
    """Return seconds since 1970 if the day comes first (True), and if the month does (False)."""
    seconds = np.full(len(text), np.nan)
    if not (is_likely := matches(text, _DATE_LIKE)).any():
        return {True: seconds, False: seconds}
    is_iso = is_likely & matches(text, r"^\d{4}")  # Pandas would take 1.2.10 for an ISO date.
    seconds[is_iso] = parse(
        pc.replace_substring(text.filter(pa.array(is_iso)), " UTC", "").to_pandas()
    )
    if (is_iso == is_likely).all():
        return {True: seconds, False: seconds}
    seconds = _filled(seconds, text, (*_CLEAR, *_MONTHS, "%d%b%Y"))
    seconds = _filled(seconds, pc.if_else(matches(text, _SHORT_YEAR), text, None), ("%d.%m.%y",))
    return {True: _filled(seconds, text, _DAY_FIRST), False: _filled(seconds, text, _MONTH_FIRST)}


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


def parse(values: Any, form: str = "ISO8601") -> Array:
    """Return a Series of dates, or of text in one form, as seconds since 1970; else NaN.

    A time without a zone is taken as UTC.
    """
    dates = pd.to_datetime(values, format=form, utc=True, errors="coerce")
    instants = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.asarray((instants - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def _filled(seconds: Array, text: Any, days: tuple[str, ...]) -> Array:
    """Read each cell by the form that it has: midnight is often written without a time."""
    seconds = seconds.copy()
    for day in days:
        if not matches(text, f"^{_shape(day)}( |$)").any():
            continue
        for form in (day + time for time in _TIMES):
            if (fits := matches(text, f"^{_shape(form)}$")).any():
                seconds[fits] = parse(text.filter(pa.array(fits)).to_pandas(), form)
    return seconds


def _shape(form: str) -> str:
    pattern = form.replace(".", r"\.").replace(" ", " +")
    return re.sub("%(.)", lambda field: _SHAPES.get(field[1], r"\d\d?"), pattern)
