"""From a `time=` parameter to the rows' order in time, and splits that follow it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset, Timeline
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

TimeSpec = bool | str | int

LEAST_SCORED = 0.2  # The scored blocks cover at least this share of the rows.
OUT_OF_ORDER = 0.05  # The share of the steps in time that may go the other way.
LEAST_CORRELATION, LEAST_RANKED = 0.9, 20  # Of time with position, and the rows to show it.
SAMPLED_TIMES = 20_000
LEAST_EARLIER = 0.2  # A date column that leaves less to learn from is not taken for the time.


def with_timeline(data: Dataset, time: TimeSpec) -> Dataset:
    """Return the rows with their order settled. "auto" keeps what an enclosing ensemble found."""
    if time == "auto":
        return data if data.timeline else replace(data, timeline=_sorted_dates(data.table))
    if isinstance(time, bool | np.bool_):
        positions = data.positions
        return replace(data, timeline=Timeline(positions if time else None))
    times = data.table.column(time_column(data.table.schema, time))
    refuse_gaps(times, time)
    if np.ptp(times) == 0 and data.timeline is None:
        raise InputError(f"The time column {time!r} has one value, so no rows come later.")
    return replace(data, timeline=Timeline(times, str(time)))


def time_column(schema: Schema, name: str | int) -> int:
    """Return the position of the column that a user named as the time."""
    position = int(schema.positions([name], "time")[0])
    if schema.levels[position] is not None:
        raise InputError(
            f"The time column {name!r} holds text that has no order. Make it dates or numbers."
        )
    return position


def refuse_gaps(times: Array, name: TimeSpec, first_row: int = 0) -> None:
    """Refuse a time column that the user named, if some rows lack it."""
    if (is_missing := ~np.isfinite(times)).any():
        raise InputError(
            f"The time column {name!r} is missing in row {first_row + is_missing.argmax():,}. "
            "Fill it in, or drop the rows that lack it."
        )


def count_steps(times: Array) -> Array:
    """Return how often the known times rise, and how often they fall, from one to the next."""
    steps = np.diff(times[~np.isnan(times)])
    return np.array([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])


def is_sorted(steps: Array, sample: Array) -> bool:
    """Say whether times are in order, either way, given `count_steps` and evenly spaced values.

    Two joined exports have few steps back. Rows that were entered a little late, or that are
    sorted by month only, have many, but their times still follow their positions.
    """
    if not steps.any() or steps.min() <= OUT_OF_ORDER * steps.sum():
        return bool(steps.any())
    ranks = pd.Series(sample).dropna().rank().to_numpy()
    if len(ranks) < LEAST_RANKED or not np.ptp(ranks):
        return False
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) >= LEAST_CORRELATION)


def _sorted_dates(table: Table) -> Timeline:
    for name, values in _dates(table):
        # In sorted rows, one without a date happened beside its neighbours.
        times = pd.Series(values).ffill().bfill()
        leaves_enough = (times < times.quantile(1 - LEAST_SCORED)).mean() >= LEAST_EARLIER
        if (
            is_sorted(count_steps(values), values[:: 1 + len(values) // SAMPLED_TIMES])
            and leaves_enough
        ):
            return Timeline(times.to_numpy(), name)
    return Timeline()


def date_columns(table: Table) -> list[int]:
    """Return the positions of the columns of dates, and of numbers that read as dates."""
    if table.is_sparse or not table.n_rows:
        return list(table.schema.dates)
    ends = table.take(np.array([0, table.n_rows - 1])).matrix
    candidates = np.flatnonzero((ends > 1900_00).all(axis=0)).tolist()
    written = (p for p in candidates if _are_dates(table.column(p)))
    return list(dict.fromkeys([*table.schema.dates, *written]))


def _are_dates(values: Array) -> bool:
    """Say whether numbers read as 202401, 20240131, 202401311200 and so on, or as Unix time."""
    values = values[np.isfinite(values)]
    if (values % 1).any():
        return False
    first, last = values.min(), values.max()
    if any(unit * 1e9 <= first and last < unit * 2.2e9 for unit in (1, 1_000)):  # 2001 to 2039.
        return True
    n_digits = len(f"{first:.0f}")
    year, month, day = (values // 10.0 ** (n_digits - end) for end in (4, 6, 8))
    has_days = n_digits == 6 or np.isin(day % 100, np.arange(1, 32)).all()
    has_months = np.isin(month % 100, np.arange(1, 13)).all()
    is_recent = year.min() >= 1900 and year.max() < 2200
    return bool(n_digits in (6, 8, 10, 12, 14) and is_recent and has_months and has_days)


def _dates(table: Table) -> Iterator[tuple[str, Array]]:
    names = table.schema.column_names
    for position in date_columns(table):
        yield str(names[position] if names else position), table.column(position)
    index = getattr(table.source, "index", None)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        yield str(index.name or "index"), np.where(index.isna(), np.nan, index.asi8)


def later_blocks(times: Array, n_blocks: int, share: float) -> Iterator[tuple[Array, Array]]:
    """Cut the last share of the rows into blocks; yield masks of the rows before and in each.

    Rows of equal time stay together, so there may be fewer blocks, or none.
    """
    ordered = np.sort(times)
    later = ordered[ordered > ordered[0]]
    if not len(later):
        return
    shares = max(share, LEAST_SCORED) * np.arange(n_blocks, 0, -1) / n_blocks
    starts = ordered[np.floor(len(times) * (1 - shares) + 1e-9).astype(np.intp)]
    starts = np.unique(np.maximum(starts, later[0]))
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        yield times < start, (times >= start) & (times < stop)


def time_as_given(data: Dataset, time: TimeSpec) -> TimeSpec:
    """Return the value of `time` that names the order which "auto" found, if there is one."""
    timeline, names = data.timeline, data.table.schema.column_names or ()
    if time != "auto" or timeline is None:
        return time
    if timeline.times is None:
        return False
    # The index, or a column with gaps, can be found but not named.
    is_named = (
        timeline.column in names
        and not np.isnan(data.table.column(names.index(timeline.column))).any()
    )
    return str(timeline.column) if is_named else time
