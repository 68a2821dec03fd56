"""What is learned of a table that is never whole: its columns, bin edges and classes.

One pass is enough for typed columns and for words. Text that turns out to be numbers or dates can
be read only once all of it has been seen, which takes a second pass.

Binning batches into a `Dataset` that keeps nothing but their bins.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ensemble_core.data.backends import Backend
from ensemble_core.data.batches import Batch, LocatedBatch, join_batches
from ensemble_core.data.bin_edges import find_edges
from ensemble_core.data.binning import SAMPLE_ROWS, Bins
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
from ensemble_core.data.schema import Schema, refuse_repeats
from ensemble_core.data.sketch import QuantileSketch
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Task, weight_lift
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.threads import parallel_map

EXACT_CELLS = 1 << 21  # A table this small gets the very edges that it would get in memory.
SKETCH_ENTRIES = 1 << 19  # In all columns together, unless that leaves under 4 for a bin.
MAX_COUNTED = 4 * MAX_LEVELS  # Beyond so many categories, the rarest are forgotten.
BLOCK_ROWS = 2_048
Formats = dict[Any, ColumnFormat]

TRAIN, STOP, SCORE, SKIP = range(4)  # What a row is for. STOP rows settle what is left open.


class ColumnStatistics(NamedTuple):
    """What some rows hold in one column.

    Attributes:
        sketch: Of its numbers, if any were read.
        n_sketched: How many cells went into that.
        counts: A Series with the count of each category, if any were counted.
        n_counted: How many cells went into that.
        n_forgotten: How many categories were dropped from those counts.
    """

    evidence: Evidence
    sketch: Any = None
    n_sketched: int = 0
    counts: Any = None
    n_counted: int = 0
    n_forgotten: int = 0


class TableSummary(NamedTuple):
    """All that is needed to bin any batch of a table.

    Attributes:
        bin_edges: As in `Bins`.
        labels: In classification, each class's "rows" and "weight", indexed by its label.
    """

    schema: Schema
    bin_edges: tuple[Array | int, ...]
    max_bins: int
    classes: Array | None
    labels: Any
    n_rows: int
    has_weights: bool
    total_weight: float


@dataclass(frozen=True)
class TableStatistics:
    """A summary of some rows, which can be merged with that of others.

    Attributes:
        known: The formats that were settled before the rows were read.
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

    @classmethod
    def of(cls, batch: Batch, task: Task, max_bins: int, known: Formats | None = None) -> Self:
        """Summarise a checked batch."""
        has_names = isinstance(batch.X, pd.DataFrame)
        frame = batch.X if has_names else _as_frame(batch.X)
        refuse_repeats(frame)
        formats = known or attached_formats(frame)
        size = _sketch_size(len(frame), frame.shape[1], max_bins)
        found = parallel_map(
            lambda column: _look_at(column, formats.get(column.name), batch.weight, size),
            [column for _, column in frame.items()],
        )
        labels = None
        if task == "classification":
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
            batch.y.dtype,
            has_weights,
            total,
            formats,
            has_names,
        )

    def merge(self, other: Self) -> Self:
        """Return the summary of these rows and the other's."""
        if differing := self.columns.keys() ^ other.columns.keys():
            raise InputError(f"Only some of the rows have the columns {listed(differing)}.")
        if self.has_weights != other.has_weights:
            raise InputError("Only some of the batches have weights; give them to all or to none.")
        if (self.label_type.kind in "biuf") != (other.label_type.kind in "biuf"):
            raise InputError("Unknown label type: y mixes kinds of value. Use text or numbers.")
        n_rows = self.n_rows + other.n_rows
        size = _sketch_size(n_rows, len(self.columns), self.max_bins)
        merged = parallel_map(
            lambda name: _merge(self.columns[name], other.columns[name], size),
            list(self.columns),
        )
        return type(self)(
            n_rows,
            self.max_bins,
            dict(zip(self.columns, merged, strict=True)),
            None if self.labels is None else _add_counts(self.labels, other.labels),
            np.result_type(self.label_type, other.label_type),
            self.has_weights,
            self.total_weight + other.total_weight,
            self.known,
            self.has_names,
        )

    @cached_property
    def formats(self) -> Formats:
        """The format of each column."""
        evidence = {n: own.evidence for n, own in self.columns.items() if n not in self.known}
        formats = choose_formats(evidence)
        for name, own in evidence.items():
            warn_of_merged(name, own, formats[name])
        return formats | self.known

    @property
    def is_complete(self) -> bool:
        """Whether every cell was summarised as what its column has turned out to be."""
        for name, own in self.columns.items():
            form = self.formats[name]
            n_done = own.n_counted if form.is_categorical else own.n_sketched
            is_stray = not form.is_categorical and own.evidence.is_mixed
            if n_done < own.evidence.n_filled or is_stray:
                return False
        return True

    def summary(self) -> TableSummary:
        """Settle the categories, the bin edges and the classes of a complete survey."""
        levels: list[Array | None] = []
        bin_edges: list[Array | int] = []
        n_filled = []
        for name, own in self.columns.items():
            if (form := self.formats[name]).is_categorical:
                counts = pd.Series([], dtype=int) if own.counts is None else own.counts
                kept, n_kept = keep_levels(
                    name,
                    counts,
                    self.n_rows,
                    is_text=form.kind == "text",
                    n_forgotten=own.n_forgotten,
                )
                levels.append(kept)
                bin_edges.append(len(kept) or np.empty(0))
                n_filled.append(n_kept)
            else:
                levels.append(None)
                seen = own.sketch
                bin_edges.append(
                    np.empty(0)
                    if seen is None
                    else find_edges(seen.values, seen.weights, self.max_bins)
                )
                n_filled.append(own.n_sketched)
        schema = Schema.of_columns(
            list(self.columns) if self.has_names else None,
            [self.formats[name] for name in self.columns],
            levels,
            (1 - np.array(n_filled) / self.n_rows).astype(np.float32),
        )
        labels = None if self.labels is None else self.labels.sort_index()
        classes = None if labels is None else np.asarray(labels.index, self.label_type)
        return TableSummary(
            schema,
            tuple(bin_edges),
            self.max_bins,
            classes,
            labels,
            self.n_rows,
            self.has_weights,
            self.total_weight,
        )


def merge_statistics(surveys: Iterable[TableStatistics | None]) -> TableStatistics | None:
    """Merge like with like, so that the error grows with the logarithm of their number."""
    stack: list[TableStatistics] = []
    for survey in filter(None, surveys):
        while stack and stack[-1].n_rows < 2 * survey.n_rows:
            survey = stack.pop().merge(survey)
        stack.append(survey)
    return reduce(lambda later, earlier: earlier.merge(later), stack[::-1]) if stack else None


def summarise_batches(
    batches: Callable[[], Iterable[Batch]], task: Task, max_bins: int
) -> TableSummary:
    """Return the summary of a table, given a function that goes through its checked batches."""

    def survey(known: Formats | None) -> TableStatistics | None:
        return merge_statistics(
            TableStatistics.of(batch, task, max_bins, known) for batch in batches()
        )

    return summarise(survey)


def summarise(survey: Callable[[Formats | None], TableStatistics | None]) -> TableSummary:
    """Return the summary of a table, given a function that surveys it with some known formats."""
    found = survey(None)
    if found is not None and not found.is_complete:
        found = survey(found.formats)
    return layout_of(found)


def layout_of(survey: TableStatistics | None) -> TableSummary:
    """Return the summary of a whole table, or refuse one without rows."""
    if survey is None:
        raise InputError("X needs at least one row of positive weight, but has none.")
    return survey.summary()


def _sketch_size(n_rows: int, n_columns: int, max_bins: int) -> int:
    if n_rows <= SAMPLE_ROWS and n_rows * n_columns <= EXACT_CELLS:
        return n_rows
    return min(max(SKETCH_ENTRIES // n_columns, 4 * max_bins), 16 * max(max_bins, 256))


def _look_at(
    column: Any, form: ColumnFormat | None, weight: Array | None, size: int
) -> ColumnStatistics:
    cells = Cells(column)
    evidence = Evidence() if form else Evidence.of(cells)
    if form is None and cells.stored:
        values = cells.stored[1]
    elif form is None and cells.plain is not None and evidence.n_filled:
        return ColumnStatistics(evidence)
    elif form is None or form.is_categorical:
        return ColumnStatistics(evidence, counts=count_levels(cells), n_counted=evidence.n_filled)
    else:
        values = form.read(cells)
    n_values = int(np.count_nonzero(values == values)) if form else evidence.n_filled
    return ColumnStatistics(
        evidence, QuantileSketch.of(values, weight, size) if n_values else None, n_values
    )


def _merge(first: ColumnStatistics, second: ColumnStatistics, size: int) -> ColumnStatistics:
    sketch = second.sketch if first.sketch is None else first.sketch
    if first.sketch is not None and second.sketch is not None:
        sketch = first.sketch.merge(second.sketch).prune(size)
    counts = second.counts if first.counts is None else first.counts
    n_forgotten = first.n_forgotten + second.n_forgotten
    if first.counts is not None and second.counts is not None:
        counts = _add_counts(first.counts, second.counts)
        if len(counts) > MAX_COUNTED:
            n_forgotten += len(counts) - MAX_COUNTED
            counts = counts.nlargest(MAX_COUNTED)
    return ColumnStatistics(
        first.evidence.merge(second.evidence),
        sketch,
        first.n_sketched + second.n_sketched,
        counts,
        first.n_counted + second.n_counted,
        n_forgotten,
    )


def _add_counts(first: Any, second: Any) -> Any:
    return pd.concat([first, second]).groupby(level=0, sort=False).sum()


def _as_frame(X: Array) -> Any:
    """Lay an array out by column, in blocks that stay in the processor's cache."""
    by_column = np.empty(X.shape, X.dtype, order="F")
    for start in range(0, len(X), BLOCK_ROWS):
        by_column[start : start + BLOCK_ROWS] = X[start : start + BLOCK_ROWS]
    return pd.DataFrame(by_column, copy=False)


def one_row_per_class(summary: TableSummary) -> Dataset:
    """Return a stand-in for the table, with its columns and each class's total weight."""
    totals = np.ones(1) if summary.labels is None else summary.labels["weight"].to_numpy(float)
    table = Table(np.empty((len(totals), summary.schema.n_columns)), summary.schema)
    return Dataset(table, np.arange(len(totals)), summary.classes, totals)


Sides = Callable[[LocatedBatch, Array, Array], Array]


def bin_batches(
    summary: TableSummary,
    class_weight: Any,
    sides: Sides | None,
    pieces: Iterable[LocatedBatch],
    n_rows: int,
    backend: Backend,
) -> tuple[Dataset, Dataset | None, Dataset | None]:
    """Return the rows to train on, to stop on and to score, from `n_rows` rows in pieces.

    `sides` says what each row is for, given its encoded features and target. The last two results
    are None if no worker has such rows.
    """
    schema, factors = summary.schema, _class_factors(summary, class_weight)
    bins = Bins.empty(n_rows, summary.bin_edges, backend)
    y = backend.empty(n_rows, np.float64 if summary.classes is None else np.int32)
    weight = (
        backend.empty(n_rows, np.float64) if summary.has_weights or factors is not None else None
    )
    held: dict[int, list[Batch]] = {STOP: [], SCORE: []}
    counts, start = dict[int, int](), 0
    for piece in pieces:
        batch = _encoded(piece.batch, summary, factors)
        side = np.full(len(batch.y), TRAIN) if sides is None else sides(piece, batch.X, batch.y)
        side = side if batch.weight is None else np.where(batch.weight > 0, side, SKIP)
        for wanted, batches in held.items():
            batches += [batch.take(np.flatnonzero(side == wanted))] * (wanted in side)
        batch = batch if (side == TRAIN).all() else batch.take(np.flatnonzero(side == TRAIN))
        stop = start + len(batch.y)
        if stop > n_rows:
            raise InputError("The table changed while it was being read.")
        if stop > start:
            bins.fill(batch.X, start)
            y[start:stop] = batch.y
            if weight is not None:
                weight[start:stop] = batch.weight
        counts[piece.partition], start = counts.get(piece.partition, 0) + stop - start, stop
    backend.set_partition_sizes(counts)
    if not backend.total_rows(start):
        raise InputError("No row is left to learn from. Lower validation_fraction.")

    def joined(batches: list[Batch]) -> Dataset | None:
        if not any(backend.all_gather(bool(batches))):
            return None
        rows = join_batches(
            batches or [Batch(np.empty((0, schema.n_columns)), np.empty(0, y.dtype))]
        )
        return Dataset(Table.encoded(rows.X, schema), rows.y, summary.classes, rows.weight)

    table = BinnedTable(bins.cut_to(start), schema, summary.max_bins)
    data = Dataset(table, y[:start], summary.classes, None if weight is None else weight[:start])
    return data, joined(held[STOP]), joined(held[SCORE])


def _class_factors(summary: TableSummary, class_weight: Any) -> Array | None:
    if summary.classes is None or class_weight is None:
        return None
    per_class = one_row_per_class(summary)
    return np.asarray(
        np.asarray(per_class.with_class_weight(class_weight).weight) / per_class.weight
    )


def _encoded(batch: Batch, summary: TableSummary, class_factors: Array | None) -> Batch:
    X, y, weight, _ = batch
    if weight is not None:
        weight = weight * weight_lift(summary.total_weight, summary.n_rows)
    if summary.classes is not None:
        y = pd.Index(summary.classes).get_indexer(y).astype(np.int32)
        if class_factors is not None:
            weight = class_factors[y] * (1.0 if weight is None else weight)
    return Batch(summary.schema.encode(summary.schema.align(X, "the model")), y, weight)


class BinnedTable(Table):
    """A table of which only the bins were kept."""

    def __init__(self, bins: Bins, schema: Schema, max_bins: int) -> None:
        super().__init__(bins.by_row, schema)
        self.backend, self._prepared["bins", max_bins] = bins.backend, bins

    @property
    def source(self) -> Any:
        raise InputError(
            "Out of core and on a cluster only the bins of the columns are kept, but these "
            "settings need their values. Fit a table in memory, or change the learner's settings."
        )
