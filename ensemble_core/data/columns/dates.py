"""Dates as people write them: 2024-01-31, 31/01/2024, 1/31/24 3:00 PM, 31 Jan 2024."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ensemble_core.data.columns.cells import Cells, matches, most_complete
from ensemble_core.runtime.arrays import Array

_ISO = "ISO8601"
_DATE_LIKE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|\pL{3,9} \d\d?, \d{4})"
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


@dataclass
class Dates:
    """Reads the dates of one file.

    Attributes:
        day_first: Whether the user said that 01/02/2024 is in February.
        proven: The same for each column whose dates have shown it, here or in training.
    """

    day_first: bool | None = None
    proven: dict[str, bool] = field(default_factory=dict)

    def read(self, cells: Cells) -> Array:
        """Return UTC times, with NaT for what is no date."""
        rows, distinct = cells.distinct
        is_date_like = matches(distinct, _DATE_LIKE)
        times = np.full(len(distinct) + 1, np.datetime64("NaT", "us"))
        if is_date_like.any():
            text = pc.if_else(is_date_like, distinct, None).to_pandas()
            times[:-1] = self._best_reading(cells, text, rows)
        return times.take(rows)

    def _best_reading(self, cells: Cells, text: Any, rows: Array) -> Array:
        examples = text.dropna()[:3].tolist()
        # Pandas would take 1.2.10 for an ISO date.
        readings = {_ISO: _parse(text.where(text.str.match(r"\d{4}", na=False)), [_ISO])}
        for day in _DAYS:
            if any(_fits(example, day + time) for example in examples for time in _TIMES):
                readings[day] = _parse(text, [day + time for time in _TIMES])
        form, *rivals = most_complete(readings)
        if rivals and (is_twofold := np.abs(readings[form] - readings[rivals[0]]) > 0).any():
            day_first = self.proven.get(cells.name) if self.day_first is None else self.day_first
            if day_first is None:
                problem = "and no date there shows the order. Pass --day-first or --month-first."
                raise cells.refuse(np.append(is_twofold, False)[rows], problem)
            form = form if day_first else rivals[0]
        elif rivals:
            return readings[form]
        if form.startswith(("%d/", "%d-%m", "%d.", "%m")):
            self.proven[cells.name] = form.startswith("%d")
        return readings[form]


def _fits(example: str, form: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.strptime(example, form))
    return False


def _parse(text: Any, forms: list[str]) -> Array:
    """Read each cell by the first form that fits: midnight is often written without a time."""
    times = np.full(len(text), np.datetime64("NaT", "us"))
    for form in forms:
        if (is_open := pd.isna(times) & text.notna().to_numpy()).any():
            dates = pd.to_datetime(text[is_open], format=form, utc=True, errors="coerce")
            times[is_open] = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return times
