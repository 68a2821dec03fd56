"""What one pass learns of a table that is never whole: its columns, bin edges and classes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ensemble_core.data.batches import Batch
from ensemble_core.data.binning import SAMPLE_ROWS
from ensemble_core.data.columns.levels import (
    MAX_LEVELS,
    as_numbers,
    as_seconds,
    count_levels,
    holds_dates,
    keep_levels,
)
from ensemble_core.data.dataset import Task
from ensemble_core.data.edges import find_edges
from ensemble_core.data.schema import Schema
from ensemble_core.data.sketch import QuantileSketch
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.threads import parallel_map

EXACT_CELLS = 1 << 21  # A table this small gets the very edges that it would get in memory.
SKETCH_ENTRIES = 1 << 19  # In all columns together, unless that leaves under 4 for a bin.
MAX_COUNTED = 4 * MAX_LEVELS  # Beyond so many categories, the rarest are forgotten.
BLOCK_ROWS = 2_048


class Column(NamedTuple):
    """What some rows hold in one column.

    Attributes:
        kind: "numbers", "dates", "categories", or None if nothing but missing values was seen.
        seen: A `QuantileSketch`, or a Series with the count of each category.
        n_forgotten: How many categories were dropped from those counts.
    """

    kind: str | None
    seen: Any = None
    n_forgotten: int = 0


class Layout(NamedTuple):
    """All that is needed to bin any batch of a table.

    Attributes:
        marks: As in `Bins`.
        labels: In classification, each class's "rows" and "weight", indexed by its label.
    """

    schema: Schema
    marks: tuple[Array | int, ...]
    max_bins: int
    classes: Array | None
    labels: Any
    n_rows: int
    has_weights: bool
    total_weight: float


@dataclass(frozen=True)
class Survey:
    """A summary of some rows, which can be merged with that of others."""

    n_rows: int
    max_bins: int
    columns: dict[Any, Column]
    labels: Any
    label_type: Any
    has_weights: bool
    total_weight: float

    @classmethod
    def of(cls, batch: Batch, task: Task, max_bins: int) -> Self:
        """Summarise a checked batch."""
        frame = batch.X if isinstance(batch.X, pd.DataFrame) else _as_frame(batch.X)
        if frame.columns.has_duplicates:
            Schema.infer(frame)  # Refuses them.
        size = _sketch_size(len(frame), frame.shape[1], max_bins)
        found = parallel_map(
            lambda column: _look_at(column, batch.weight, size), [c for _, c in frame.items()]
        )
        labels = None
        if task == "classification":
            codes, classes = pd.factorize(batch.y)
            totals = {"rows": np.bincount(codes), "weight": np.bincount(codes, batch.weight)}
            labels = pd.DataFrame(totals, pd.Index(classes, dtype=object))
        columns = dict(zip(frame.columns, found, strict=True))
        total = len(frame) if batch.weight is None else float(batch.weight.sum())
        return cls(
            len(frame), max_bins, columns, labels, batch.y.dtype, batch.weight is not None, total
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
            lambda name: _merge(name, self.columns[name], other.columns[name], size),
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
        )

    def layout(self) -> Layout:
        """Settle the categories, the bin edges and the classes."""
        levels: list[Array | None] = []
        marks: list[Array | int] = []
        for kind, seen, n_forgotten in self.columns.values():
            if kind == "categories":
                levels.append(kept := keep_levels(seen, len(seen) + n_forgotten, self.n_rows))
                marks.append(len(kept) or np.empty(0))
            else:
                levels.append(None)
                edges = (
                    find_edges(seen.values, seen.weights, self.max_bins) if kind else np.empty(0)
                )
                marks.append(edges)
        is_named = all(isinstance(name, str) for name in self.columns)
        dates = [i for i, column in enumerate(self.columns.values()) if column.kind == "dates"]
        schema = Schema(tuple(self.columns) if is_named else None, tuple(levels), tuple(dates))
        labels = None if self.labels is None else self.labels.sort_index()
        classes = None if labels is None else np.asarray(labels.index, self.label_type)
        return Layout(
            schema,
            tuple(marks),
            self.max_bins,
            classes,
            labels,
            self.n_rows,
            self.has_weights,
            self.total_weight,
        )


def merge_surveys(surveys: Iterable[Survey | None]) -> Survey | None:
    """Merge like with like, so that the error grows with the logarithm of their number."""
    stack: list[Survey] = []
    for survey in filter(None, surveys):
        while stack and stack[-1].n_rows < 2 * survey.n_rows:
            survey = stack.pop().merge(survey)
        stack.append(survey)
    return reduce(lambda later, earlier: earlier.merge(later), stack[::-1]) if stack else None


def survey_batches(batches: Callable[[], Iterable[Batch]], task: Task, max_bins: int) -> Layout:
    """Return the layout of a table, given a function that goes through its checked batches."""
    return layout_of(merge_surveys(Survey.of(batch, task, max_bins) for batch in batches()))


def layout_of(survey: Survey | None) -> Layout:
    """Return the layout of a whole table, or refuse one without rows."""
    if survey is None:
        raise InputError("X needs at least one row of positive weight, but has none.")
    return survey.layout()


def _sketch_size(n_rows: int, n_columns: int, max_bins: int) -> int:
    if n_rows <= SAMPLE_ROWS and n_rows * n_columns <= EXACT_CELLS:
        return n_rows
    return min(max(SKETCH_ENTRIES // n_columns, 4 * max_bins), 16 * max(max_bins, 256))


def _look_at(column: Any, weight: Array | None, size: int) -> Column:
    if column.dtype.kind in "biuf":
        kind, values = "numbers", as_numbers(column)
    elif not column.notna().any():
        return Column(None)
    elif holds_dates(column):
        kind, values = "dates", as_seconds(column)
    elif (counts := count_levels(column)) is not None:
        return Column("categories", counts[counts > 0])
    else:
        kind, values = "numbers", as_numbers(column)
    sketch = QuantileSketch.of(values, weight, size)
    return Column(kind, sketch) if len(sketch.values) else Column(None)


def _merge(name: Any, first: Column, second: Column, size: int) -> Column:
    if not (first.kind and second.kind):
        return first if first.kind else second
    if first.kind != second.kind:
        raise InputError(
            f"Column {name!r} holds {first.kind} in some rows and {second.kind} in later ones. "
            "Give it one type throughout: read it as text, or mend the stray values."
        )
    if first.kind != "categories":
        return Column(first.kind, first.seen.merge(second.seen).prune(size))
    counts = _add_counts(first.seen, second.seen)
    kept = counts if len(counts) <= MAX_COUNTED else counts.nlargest(MAX_COUNTED)
    return Column(
        first.kind, kept, first.n_forgotten + second.n_forgotten + len(counts) - len(kept)
    )


def _add_counts(first: Any, second: Any) -> Any:
    return pd.concat([first, second]).groupby(level=0, sort=False).sum()


def _as_frame(X: Array) -> Any:
    """Lay an array out by column, in blocks that stay in the processor's cache."""
    by_column = np.empty(X.shape, X.dtype, order="F")
    for start in range(0, len(X), BLOCK_ROWS):
        by_column[start : start + BLOCK_ROWS] = X[start : start + BLOCK_ROWS]
    return pd.DataFrame(by_column, copy=False)
