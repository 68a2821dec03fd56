"""Summarising a table that is never in memory whole.

A pass over the batches collects `TableStatistics`, which give a `TableSummary`: the schema, the bin
edges and the classes. If a column of text turns out to hold numbers or dates, the pass is repeated
with the formats now known.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ensemble_core.data.alignment import refuse_repeats
from ensemble_core.data.batches import Batch
from ensemble_core.data.bin_edges import find_edges
from ensemble_core.data.binning import SAMPLE_ROWS
from ensemble_core.data.columns.cells import Cells
from ensemble_core.data.columns.formats import (
    MAX_LEVELS,
    ColumnFormat,
    attached_formats,
    count_levels,
    keep_levels,
)
from ensemble_core.data.columns.inference import Evidence, choose_formats, warn_of_merged
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.schema import Schema
from ensemble_core.data.sketch import QuantileSketch
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Task, task_and_names
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.threads import parallel_map

EXACT_CELLS = 1 << 21  # A table this small gets exactly the edges that it would get in memory.
SKETCH_ENTRIES = 1 << 19  # The size of all sketches together, but at least 4 for each bin.
MAX_COUNTED = 4 * MAX_LEVELS  # With more categories than this, the rarest are dropped.
BLOCK_ROWS = 2_048
Formats = dict[Any, ColumnFormat]


class ColumnStatistics(NamedTuple):
    """What some rows hold in one column."""

    evidence: Evidence
    sketch: Any = None  # A `QuantileSketch` of its numbers, if any were read.
    n_sketched: int = 0  # The number of cells in the sketch.
    counts: Any = None  # A Series with the count of each category, if any were counted.
    n_counted: int = 0  # The number of cells in the counts.
    n_dropped: int = 0  # The number of rare categories that were dropped from the counts.


class TargetOutline(NamedTuple):
    """What kind of target some rows have, as in a `Dataset`."""

    task: Task
    names: tuple[str, ...] | None
    has_groups: bool
    has_events: bool

    @classmethod
    def of(cls, batch: Batch, task: Task) -> Self:
        task, names = task_and_names(batch.y, task)
        has_events = task == "survival" and bool(batch.y[:, 1].any())
        return cls(task, names, batch.groups is not None, has_events)

    def merge(self, other: Self) -> Self:
        if self.names != other.names:
            first, second = (listed(names or ["y"]) for names in (self.names, other.names))
            raise InputError(f"Some rows have the targets {first}, and others {second}.")
        if self.has_groups != other.has_groups:
            raise InputError("Only some of the batches have groups; give them to all or to none.")
        return self._replace(has_events=self.has_events or other.has_events)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's target."""
        return (2,) if self.task == "survival" else (len(self.names),) if self.names else ()

    def dataset(self, table: Table, y: Array, classes: Array | None, *per_row: Any) -> Dataset:
        """Return rows with this kind of target, and optionally their weights and groups."""
        task = self.task if classes is None else "regression"
        return replace(
            Dataset(table, y, classes, *per_row), numeric_task=task, target_names=self.names
        )


class TableSummary(NamedTuple):
    """All that is needed to bin any batch of a table."""

    schema: Schema
    bin_edges: tuple[Array | int, ...]  # As in `Bins`.
    max_bins: int
    classes: Array | None
    labels: Any  # In classification, a DataFrame of each class's "rows" and "weight".
    n_rows: int
    has_weights: bool
    total_weight: float
    target: TargetOutline


@dataclass(frozen=True)
class TableStatistics:
    """Statistics of some rows, which can be merged with those of other rows.

    `known` has the formats that were decided before the rows were read.
    """

    n_rows: int
    max_bins: int
    columns: dict[Any, ColumnStatistics]
    labels: Any
    label_type: Any
    has_weights: bool
    total_weight: float
    known: Formats
    has_names: bool
    target: TargetOutline

    @classmethod
    def of(cls, batch: Batch, task: Task, max_bins: int, known: Formats | None = None) -> Self:
        """Collect the statistics of a checked batch."""
        has_names = isinstance(batch.X, pd.DataFrame)
        frame = batch.X if has_names else _as_column_major_frame(batch.X)
        refuse_repeats(frame)
        formats = known or attached_formats(frame)
        size = _sketch_size(len(frame), frame.shape[1], max_bins)
        found = parallel_map(
            lambda column: _column_statistics(column, formats.get(column.name), batch.weight, size),
            [column for _, column in frame.items()],
        )
        labels, target = None, TargetOutline.of(batch, task)
        if target.task == "classification":
            codes, classes = pd.factorize(batch.y)
            totals = {"rows": np.bincount(codes), "weight": np.bincount(codes, batch.weight)}
            labels = pd.DataFrame(totals, pd.Index(classes, dtype=object))
        columns = dict(zip(frame.columns, found, strict=True))
        total = len(frame) if batch.weight is None else float(batch.weight.sum())
        has_weights = batch.weight is not None
        return cls(
            len(frame),
            max_bins,
            columns,
            labels,
            np.asarray(batch.y).dtype,
            has_weights,
            total,
            formats,
            has_names,
            target,
        )

    def merge(self, other: Self) -> Self:
        """Return the statistics of both sets of rows."""
        if differing := self.columns.keys() ^ other.columns.keys():
            raise InputError(f"Only some of the rows have the columns {listed(differing)}.")
        if self.has_weights != other.has_weights:
            raise InputError("Only some of the batches have weights; give them to all or to none.")
        if (self.label_type.kind in "biuf") != (other.label_type.kind in "biuf"):
            raise InputError("Unknown label type: y mixes kinds of value. Use text or numbers.")
        n_rows, target = self.n_rows + other.n_rows, self.target.merge(other.target)
        size = _sketch_size(n_rows, len(self.columns), self.max_bins)
        merged = parallel_map(
            lambda name: _merge_columns(self.columns[name], other.columns[name], size),
            list(self.columns),
        )
        return replace(
            self,
            n_rows=n_rows,
            columns=dict(zip(self.columns, merged, strict=True)),
            labels=None if self.labels is None else _add_counts(self.labels, other.labels),
            label_type=np.result_type(self.label_type, other.label_type),
            total_weight=self.total_weight + other.total_weight,
            target=target,
        )

    @cached_property
    def formats(self) -> Formats:
        """The format of each column."""
        evidence = {n: column.evidence for n, column in self.columns.items() if n not in self.known}
        formats = choose_formats(evidence)
        warn_of_merged(evidence, formats)
        return formats | self.known

    @property
    def is_complete(self) -> bool:
        """Whether every cell was read as the kind that its column has turned out to be."""
        for name, column in self.columns.items():
            fmt = self.formats[name]
            n_done = column.n_counted if fmt.is_categorical else column.n_sketched
            has_other_kinds = not fmt.is_categorical and column.evidence.is_mixed
            if n_done < column.evidence.n_filled or has_other_kinds:
                return False
        return True

    def summary(self) -> TableSummary:
        """Choose the categories, the bin edges and the classes from complete statistics."""
        levels, bin_edges, n_filled = zip(*map(self._summarise_column, self.columns), strict=True)
        schema = Schema.of_columns(
            list(self.columns) if self.has_names else None,
            [self.formats[name] for name in self.columns],
            levels,
            (1 - np.array(n_filled) / self.n_rows).astype(np.float32),
        )
        labels = None if self.labels is None else self.labels.sort_index()
        classes = None if labels is None else np.asarray(labels.index, self.label_type)
        totals = self.n_rows, self.has_weights, self.total_weight
        return TableSummary(schema, bin_edges, self.max_bins, classes, labels, *totals, self.target)

    def _summarise_column(self, name: Any) -> tuple[Array | None, Array | int, int]:
        """Return a column's categories, its bin edges, and how many rows have a value."""
        column, fmt, no_edges = self.columns[name], self.formats[name], np.empty(0)
        if fmt.is_categorical:
            counts = pd.Series([], dtype=int) if column.counts is None else column.counts
            levels, n_kept = keep_levels(
                name, counts, is_text=fmt.kind == "text", n_dropped=column.n_dropped
            )
            return levels, len(levels) or no_edges, n_kept
        if (sketch := column.sketch) is None:
            return None, no_edges, 0
        return None, find_edges(sketch.values, sketch.weights, self.max_bins), column.n_sketched


def merge_statistics(parts: Iterable[TableStatistics | None]) -> TableStatistics | None:
    """Merge parts of similar size first, so that the error grows with the log of their number."""
    stack: list[TableStatistics] = []
    for part in filter(None, parts):
        while stack and stack[-1].n_rows < 2 * part.n_rows:
            part = stack.pop().merge(part)
        stack.append(part)
    return reduce(lambda later, earlier: earlier.merge(later), stack[::-1]) if stack else None


def summarise_batches(
    batches: Callable[[], Iterable[Batch]], task: Task, max_bins: int
) -> TableSummary:
    """Summarise a table, given a function that goes through its checked batches."""
    return summarise(
        lambda known: merge_statistics(
            TableStatistics.of(batch, task, max_bins, known) for batch in batches()
        )
    )


def summarise(collect: Callable[[Formats | None], TableStatistics | None]) -> TableSummary:
    """Summarise a table, given a function from any known formats to its statistics."""
    statistics = collect(None)
    if statistics is not None and not statistics.is_complete:
        statistics = collect(statistics.formats)
    if statistics is None:
        raise InputError("X needs at least one row of positive weight, but has none.")
    return statistics.summary()


def _sketch_size(n_rows: int, n_columns: int, max_bins: int) -> int:
    if n_rows <= SAMPLE_ROWS and n_rows * n_columns <= EXACT_CELLS:
        return n_rows
    return min(max(SKETCH_ENTRIES // n_columns, 4 * max_bins), 16 * max(max_bins, 256))


def _column_statistics(
    column: Any, fmt: ColumnFormat | None, weight: Array | None, size: int
) -> ColumnStatistics:
    cells = Cells(column)
    evidence = Evidence() if fmt else Evidence.of(cells)
    if fmt is None and cells.typed_column:
        values = cells.typed_column[1]
    elif fmt is None and cells.plain_numbers is not None and evidence.n_filled:
        return ColumnStatistics(evidence)
    elif fmt is None or fmt.is_categorical:
        return ColumnStatistics(evidence, counts=count_levels(cells), n_counted=evidence.n_filled)
    else:
        values = fmt.read(cells)
    n_values = int(np.count_nonzero(values == values)) if fmt else evidence.n_filled
    return ColumnStatistics(
        evidence, QuantileSketch.of(values, weight, size) if n_values else None, n_values
    )


def _merge_columns(
    first: ColumnStatistics, second: ColumnStatistics, size: int
) -> ColumnStatistics:
    sketch = second.sketch if first.sketch is None else first.sketch
    if first.sketch is not None and second.sketch is not None:
        sketch = first.sketch.merge(second.sketch).prune(size)
    counts = second.counts if first.counts is None else first.counts
    n_dropped = first.n_dropped + second.n_dropped
    if first.counts is not None and second.counts is not None:
        counts = _add_counts(first.counts, second.counts)
        if len(counts) > MAX_COUNTED:
            n_dropped += len(counts) - MAX_COUNTED
            counts = counts.nlargest(MAX_COUNTED)
    return ColumnStatistics(
        first.evidence.merge(second.evidence),
        sketch,
        first.n_sketched + second.n_sketched,
        counts,
        first.n_counted + second.n_counted,
        n_dropped,
    )


def _add_counts(first: Any, second: Any) -> Any:
    return pd.concat([first, second]).groupby(level=0, sort=False).sum()


def _as_column_major_frame(X: Array) -> Any:
    """Lay an array out by column, in blocks that stay in the processor's cache."""
    by_column = np.empty(X.shape, X.dtype, order="F")
    for start in range(0, len(X), BLOCK_ROWS):
        by_column[start : start + BLOCK_ROWS] = X[start : start + BLOCK_ROWS]
    return pd.DataFrame(by_column, copy=False)


def one_row_per_class(summary: TableSummary) -> Dataset:
    """Return a dataset with the table's columns, and one row with each class's total weight."""
    totals = np.ones(1) if summary.labels is None else summary.labels["weight"].to_numpy(float)
    table = Table(np.empty((len(totals), summary.schema.n_columns)), summary.schema)
    target, y = summary.target, np.arange(len(totals))
    if target.shape:
        y = np.full((1, *target.shape), float(target.has_events))
    groups = np.arange(len(totals)) if target.has_groups else None
    return target.dataset(table, y, summary.classes, totals, groups)
