"""Cutting columns into bins by weighted quantiles. `ruler` says how bins are numbered."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ensemble_core.data.home import MEMORY, Home
from ensemble_core.data.ruler import TILE_ROWS, Ruler
from ensemble_core.data.sparse_bins import DENSE, Entries, list_entries
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map

SAMPLE_ROWS = 50_000  # Enough to place each of 255 edges within a few percent of a bin.
BYTE_BINS = 256
COLUMNS_PER_TASK = 8
CELLS_PER_TASK = 1 << 18


@dataclass(frozen=True, eq=False)
class Bins:
    """A binned table.

    Attributes:
        by_row: Bins (n_rows, n_columns), for filling histograms; uint8, or uint16 if a column
            has more than 256 bins.
        by_column: The same, transposed, for dividing rows.
        marks: For each column, its ascending edges, or its number of categories.
        home: Where they live, and where a grower's per-row arrays go.
    """

    by_row: Array
    by_column: Array
    marks: tuple[Array | int, ...]
    home: Home = MEMORY

    @classmethod
    def empty(cls, n_rows: int, marks: tuple[Array | int, ...], home: Home = MEMORY) -> Self:
        """Return room for the bins of some rows, to `fill`."""
        dtype = np.uint8 if max(map(count_bins, marks)) <= BYTE_BINS else np.uint16
        shape = n_rows, len(marks)
        return cls(home.empty(shape, dtype), home.empty(shape[::-1], dtype), marks, home)

    def fill(self, matrix: Array, first: int = 0) -> Self:
        """Bin some rows of `Table.matrix`, and make them the rows from `first` on."""
        ruler = Ruler(range(len(self.marks)), self.marks, matrix.dtype.type)

        def bin_rows(rows: slice) -> None:
            ruler.measure(matrix[rows], self.by_column, first + rows.start)
            _transpose(self.by_column, self.by_row, first + rows.start, first + rows.stop)

        n_tasks = min(len(matrix), -(-matrix.size // CELLS_PER_TASK))
        parallel_map(bin_rows, even_slices(len(matrix), n_tasks))
        return self

    def cut_to(self, n_rows: int) -> Self:
        """Return the first rows, in the same memory. This object is then of no use."""
        if n_rows == len(self.by_row):
            return self
        by_column = self.by_column.ravel()[: len(self.marks) * n_rows]
        by_column = by_column.reshape(len(self.marks), n_rows)
        for shorter, longer in zip(by_column, self.by_column, strict=True):
            shorter[:] = longer[:n_rows]
        return replace(self, by_row=self.by_row[:n_rows], by_column=by_column)

    @cached_property
    def is_category(self) -> Array:
        return np.array([isinstance(marks, int) for marks in self.marks])

    @cached_property
    def starts(self) -> Array:
        """Where each column's bins begin in a histogram of all columns, and where they end."""
        return np.cumsum([0, *map(count_bins, self.marks)])

    @cached_property
    def upper_edges(self) -> Array:
        """The greatest value of every bin, laid out as `starts` says."""
        upper = np.full(self.starts[-1], np.inf)
        for start, marks in zip(self.starts, self.marks, strict=False):
            if not isinstance(marks, int):
                upper[start + 1 : start + 1 + len(marks)] = marks
        return upper

    @cached_property
    def entries(self) -> Entries:
        """The uncommon cells, if they are few and the table is held in memory."""
        return list_entries(self.by_row, self.starts) if self.home is MEMORY else DENSE

    def take(self, rows: Array | slice) -> Self:
        by_row = np.ascontiguousarray(self.by_row[rows])
        by_column = np.empty(by_row.shape[::-1], by_row.dtype)
        _transpose(by_row, by_column, 0, by_row.shape[1])
        return replace(self, by_row=by_row, by_column=by_column)

    def select(self, columns: Array) -> Self:
        marks, (n_rows, _) = tuple(self.marks[column] for column in columns), self.by_row.shape
        by_row = self.home.empty((n_rows, len(columns)), self.by_row.dtype)
        by_column = self.home.empty((len(columns), n_rows), self.by_row.dtype)
        # In its default mode, `take` would fill a temporary array first.
        self.by_row.take(columns, axis=1, out=by_row, mode="wrap")
        self.by_column.take(columns, axis=0, out=by_column, mode="wrap")
        return type(self)(by_row, by_column, marks, self.home)


def count_bins(marks: Array | int) -> int:
    """Return a column's number of bins, the one for missing values included."""
    return 1 + (marks if isinstance(marks, int) else len(marks) + 1)


def bin_table(matrix: Array, n_levels: Array, weight: Array | None, max_bins: int) -> Bins:
    """Bin `Table.matrix`. Every category has a bin of its own, whatever `max_bins` is."""
    return Bins.empty(len(matrix), _find_marks(matrix, n_levels, weight, max_bins)).fill(matrix)


def bin_sparse(source: Any, weight: Array | None, max_bins: int) -> Bins:
    """Return what `bin_table` would for a CSR matrix made dense, reading only its entries."""
    rows = _sample_rows(source.shape[0], max_bins)
    sample, whole = source[rows].tocsc(), source.tocsc()
    weight = np.ones(sample.shape[0]) if weight is None else weight[rows]
    total = weight.sum()

    def columns_of(matrix: Any) -> Iterator[tuple[Array, Array]]:
        matrix.sum_duplicates()
        values = matrix.data.astype(np.float64)
        for start, stop in pairwise(matrix.indptr.tolist()):
            yield matrix.indices[start:stop], values[start:stop]

    marks: list[Array] = []
    for stored, values in columns_of(sample):
        weights = weight[stored]
        if len(stored) < len(weight):
            values, weights = np.append(values, 0), np.append(weights, total - weights.sum())
        marks.append(find_edges(values, weights, max_bins))
    bins = Bins.empty(source.shape[0], tuple(marks))
    for target, edges, (stored, values) in zip(
        bins.by_column, marks, columns_of(whole), strict=True
    ):
        target[:] = 1 + edges.searchsorted(0)
        target[stored] = (1 + edges.searchsorted(values)) * (values == values)
    parts = even_slices(source.shape[0], n_threads())
    parallel_map(lambda part: _transpose(bins.by_column, bins.by_row, part.start, part.stop), parts)
    return bins


def _sample_rows(n_rows: int, max_bins: int) -> Array | slice:
    if n_rows <= (size := SAMPLE_ROWS * max(1, max_bins // 255)):
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _find_marks(
    matrix: Array, n_levels: Array, weight: Array | None, max_bins: int
) -> tuple[Array | int, ...]:
    rows = _sample_rows(len(matrix), max_bins)
    weight = None if weight is None else weight[rows]

    def mark_columns(columns: slice) -> list[Array | int]:
        sample = matrix[rows, columns].T
        return [
            int(levels) or find_edges(values, weight, max_bins)
            for values, levels in zip(sample, n_levels[columns], strict=True)
        ]

    groups = even_slices(len(n_levels), -(-len(n_levels) // COLUMNS_PER_TASK))
    return tuple(marks for group in parallel_map(mark_columns, groups) for marks in group)


def find_edges(values: Array, weight: Array | None, max_bins: int) -> Array:
    """Return ascending edges, each halfway between two neighbouring values."""
    order = None if weight is None else np.argsort(values)
    values = np.sort(values) if order is None else values[order]
    values = values[: np.searchsorted(values, values.dtype.type(np.nan))]
    cuts = np.flatnonzero(values[1:] != values[:-1]) + 1  # The first row of each new value.
    if len(cuts) >= max_bins:
        bounds = np.concatenate(([0], cuts, [len(values)]))
        running = bounds if weight is None else np.append(0, np.cumsum(weight[order]))[bounds]
        cuts = bounds[_even_cuts(running, max_bins)]
    below, above = values[cuts - 1].astype(np.float64), values[cuts].astype(np.float64)
    with np.errstate(invalid="ignore"):
        middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)


def _even_cuts(running: Array, max_bins: int) -> Array:
    """Choose where to cut the running weight of the distinct values, which starts at 0."""
    weights = np.diff(running)
    # A very common value, such as 0, would use up the bins that the others need.
    for _ in range(20):
        cap = 2 * running[-1] / max_bins
        if weights.max() <= 1.25 * cap or np.count_nonzero(weights) < max_bins:
            break
        weights = np.minimum(weights, cap)
        running = np.append(0, np.cumsum(weights))
    # Slightly off the exact quantiles, so that rounding in the weights cannot move a cut.
    targets = (np.arange(1, max_bins) - 1e-6) * (running[-1] / max_bins)
    cuts = np.unique(np.searchsorted(running[1:] - weights / 2, targets))
    inner: Array = cuts[(cuts > 0) & (cuts < len(weights))]
    return inner


@kernel
def _transpose(source: Array, target: Array, start: int, stop: int) -> None:
    """Copy `source[:, start:stop].T` to `target[start:stop]`."""
    height, width = source.shape
    for tile in range(start, stop, TILE_ROWS):
        for line in range(height):
            origin, place = pointer(source, line * width), pointer(target, line)
            for index in range(tile, min(tile + TILE_ROWS, stop)):
                place[index * height] = origin[index]
