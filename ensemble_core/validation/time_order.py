"""From a `time=` parameter to the rows' order in time, and splits that follow it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.data.timeline import Timeline
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

TimeSpec = bool | str | int

LEAST_SCORED = 0.2  # The scored blocks cover at least this share of the rows.
LEAST_EARLIER = 0.2  # A date column that leaves less to learn from is not taken for the time.


def with_timeline(data: Dataset, time: TimeSpec) -> Dataset:
    """Return the rows with their order settled. "auto" keeps what an enclosing ensemble found."""
    if time == "auto":
        return data if data.timeline else replace(data, timeline=_sorted_dates(data.table))
    if isinstance(time, bool | np.bool_):
        positions = np.arange(data.n_rows) if data.kept is None else data.kept
        return replace(data, timeline=Timeline(positions if time else None))
    times = column_values(data.table, time_column(data.table.schema, time))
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


def column_values(table: Table, position: int) -> Array:
    """Return one column as numbers."""
    source, schema = table.source, table.schema.select(np.array([position]))
    if isinstance(source, pd.DataFrame):  # Encoding every column would take much memory.
        return np.asarray(schema.encode(source.iloc[:, [position]])[:, 0], np.float64)
    return np.asarray(table.select(np.array([position])).matrix[:, 0], np.float64)


def _sorted_dates(table: Table) -> Timeline:
    for position in table.schema.dates:
        # In sorted rows, one without a date happened beside its neighbours.
        times = pd.Series(column_values(table, position)).ffill().bfill()
        is_sorted = times.is_monotonic_increasing or times.is_monotonic_decreasing
        if is_sorted and (times < times.quantile(1 - LEAST_SCORED)).mean() >= LEAST_EARLIER:
            names = table.schema.column_names
            return Timeline(times.to_numpy(), str(names[position] if names else position))
    return Timeline()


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
