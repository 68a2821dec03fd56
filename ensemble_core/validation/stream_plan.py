"""The validation plan for a table that is read in batches: each row is assigned by itself."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ensemble_core.data.backends import Backend
from ensemble_core.data.batch_binning import SCORE, SKIP, STOP, TRAIN
from ensemble_core.data.batches import LocatedBatch, group_keys
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.data.table_statistics import TableSummary
from ensemble_core.runtime.arrays import Array, keyed_uniform
from ensemble_core.validation.copies import repeats_by_chance, row_keys, target_keys
from ensemble_core.validation.horizon import Horizon
from ensemble_core.validation.plan import describe_split
from ensemble_core.validation.time_order import (
    LEAST_EARLIER,
    LEAST_SCORED,
    SAMPLED_TIMES,
    TimeSpec,
    count_steps,
    date_columns,
    is_sorted,
    later_blocks,
    refuse_gaps,
    time_column,
)

MAX_HELD_CELLS = 1 << 24  # Held-out rows keep their values, in memory.
SCORED_SHARE = 1 / 3  # Of the held-out rows. They have no say, so that their score is honest.
HELD_GROUPS = 1 / 3  # In time order, the groups whose later rows are scored.


@dataclass(frozen=True)
class StreamPlan:
    """Says which rows are held back. It is the same for every worker.

    Attributes
    ----------
    share
        The chance that a row or a group is held back; in time order, that a later row is.
    keeps_copies
        Whether a row's values decide its side, rather than its position.
    cut
        In time order, when the later rows begin.
    column
        The position of the time column; None if the time is the rows' position.
    horizon
        In time order, where the rows end.
    """

    summary: TableSummary
    seed: int
    share: float
    keeps_copies: bool
    has_groups: bool
    cut: float | None = None
    column: int | None = None
    horizon: Horizon | None = None

    def describe(self) -> str:
        """Say in a few words which rows are scored."""
        names = self.summary.schema.column_names
        column = None if self.column is None else str(names[self.column] if names else self.column)
        return describe_split("random rows", self.cut is not None, column, self.has_groups, False)

    def sides(self, located: LocatedBatch, matrix: Array, y: Array) -> Array:
        """Return what each row is for, given its encoded features and target."""
        positions, groups = located.first_row + np.arange(len(y)), located.batch.groups
        keys = positions
        if groups is not None:
            keys = group_keys(groups)
        elif self.keeps_copies:
            keys = row_keys(Table.encoded(matrix, self.summary.schema)) + target_keys(y)
        draw = keyed_uniform(keys, self.seed)
        held = np.where(draw < SCORED_SHARE * self.share, SCORE, STOP)
        if self.cut is None:
            is_held = draw < self.share
            if self.summary.classes is not None and groups is None:  # A rare class must be learned.
                is_held &= (self.summary.labels["rows"].to_numpy() * self.share >= 1)[y]
            return np.where(is_held, held, TRAIN)
        is_later = (positions if self.column is None else matrix[:, self.column]) >= self.cut
        is_seen = draw >= self.share if groups is not None else True
        earlier = np.where(is_seen, TRAIN, SKIP)
        return np.where(is_later, np.where(draw < self.share, held, SKIP), earlier)


class _Times(NamedTuple):
    """One column in one batch: some evenly spaced values, its first and last, and `count_steps`.

    `targets` are those of the sampled rows, in regression.
    """

    sample: Array
    targets: Array | None
    ends: Array
    steps: Array


def plan_stream(
    summary: TableSummary,
    time: TimeSpec,
    fraction: float,
    seed: int,
    batches: Iterable[LocatedBatch],
    backend: Backend,
) -> StreamPlan:
    """Read as many batches as it takes to know whether the rows are in time order or copied."""
    schema, batches = summary.schema, iter(batches)
    first = next(batches)
    by_chance = min(backend.all_gather((first.first_row, _repeats_by_chance(first, summary))))[1]
    most = MAX_HELD_CELLS / (summary.n_rows * schema.n_columns)
    has_groups = first.batch.groups is not None
    plan = StreamPlan(summary, seed, min(fraction, most), not by_chance, has_groups)
    later = max(fraction, LEAST_SCORED)
    in_time = replace(plan, share=min(HELD_GROUPS if has_groups else 1.0, most / later))
    if isinstance(time, bool):
        n_earlier = int(summary.n_rows * (1 - later))
        return replace(in_time, cut=n_earlier, horizon=Horizon()) if time else plan
    columns = (
        _date_columns(first, summary, backend) if time == "auto" else [time_column(schema, time)]
    )
    found = _read_times(summary, columns, time, first, batches)
    everywhere = sorted(
        (pair for pairs in backend.all_gather(found) for pair in pairs), key=lambda p: p[0]
    )
    for column in columns:
        parts = [by_column[column] for _, by_column in everywhere]
        if time == "auto" and not _is_sorted(parts):
            continue
        sample = np.concatenate([part.sample for part in parts])
        is_known = ~np.isnan(sample)
        targets = [part.targets for part in parts if part.targets is not None]
        sample, y = sample[is_known], np.concatenate(targets)[is_known] if targets else None
        for is_earlier, is_later in later_blocks(sample, 1, later) if len(sample) else ():
            if time != "auto" or is_earlier.mean() >= LEAST_EARLIER:
                cut, horizon = float(sample[is_later].min()), Horizon.of(column, sample, y)
                return replace(in_time, cut=cut, column=column, horizon=horizon)
    return plan


def _date_columns(first: LocatedBatch, summary: TableSummary, backend: Backend) -> list[int]:
    return min(backend.all_gather((first.first_row, date_columns(_table(first, summary)))))[1]


def _read_times(
    summary: TableSummary,
    columns: list[int],
    time: TimeSpec,
    located: LocatedBatch | None,
    rest: Any,
) -> list[tuple[int, dict[int, _Times]]]:
    found, step = [], max(1, summary.n_rows // SAMPLED_TIMES)
    while located is not None and columns:
        table, by_column = _table(located, summary), {}
        sampled = slice(-located.first_row % step, None, step)
        is_regression = summary.target.task == "regression"
        y = np.asarray(located.batch.y, float)[sampled] if is_regression else None
        for column in columns:
            times = table.column(column)
            if time != "auto":
                refuse_gaps(times, time, located.first_row)
            known = times[~np.isnan(times)]
            ends = np.append(known[:1], known[-1:])
            by_column[column] = _Times(times[sampled], y, ends, count_steps(known))
        found.append((located.first_row, by_column))
        located = next(rest, None)
    return found


def _is_sorted(parts: list[_Times]) -> bool:
    joins = np.diff(np.concatenate([part.ends for part in parts]))[1::2]
    steps = sum(part.steps for part in parts) + count_steps(np.append(0, joins).cumsum())
    return is_sorted(steps, np.concatenate([part.sample for part in parts]))


def _table(located: LocatedBatch, summary: TableSummary) -> Table:
    return Table(summary.schema.align(located.batch.X, "the model"), summary.schema)


def _repeats_by_chance(located: LocatedBatch, summary: TableSummary) -> bool:
    y = np.asarray(located.batch.y)
    y = y if summary.classes is None else pd.factorize(y)[0]
    return repeats_by_chance(Dataset(_table(located, summary), y, summary.classes))
