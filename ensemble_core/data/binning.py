"""Cutting columns into bins by weighted quantiles. `ruler` says how bins are numbered."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ensemble_core.data.edges import Cuts, cut_column, find_edges
from ensemble_core.data.entries import DENSE, Entries, list_entries
from ensemble_core.data.home import MEMORY, Home
from ensemble_core.data.ruler import TILE_ROWS, Ruler
from ensemble_core.data.unseen import unseen_rows
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map, thread_limit

SAMPLE_ROWS = 50_000  # Enough to place each of 255 edges within a few percent of a bin.
BYTE_BINS = 256
COLUMNS_PER_TASK = 4
THREAD_CELLS = 100_000  # Fewer are binned sooner by one thread.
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
        dtype, shape = bin_type(marks), (n_rows, len(marks))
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

    def with_rows_filled(self) -> Self:
        """Copy `by_column` to `by_row`."""
        parts = even_slices(len(self.by_row), n_threads())
        parallel_map(
            lambda own: _transpose(self.by_column, self.by_row, own.start, own.stop), parts
        )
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
        is_edge = np.repeat(~self.is_category, np.diff(self.starts))
        is_edge[self.starts[:-1]] = is_edge[self.starts[1:] - 1] = False
        upper = np.full(self.starts[-1], np.inf)
        upper[is_edge] = np.concatenate([[], *(m for m in self.marks if not isinstance(m, int))])
        return upper

    @cached_property
    def entries(self) -> Entries:
        """The uncommon cells, if they are few and the table is held in memory."""
        return list_entries(self.by_row, self.starts) if self.home is MEMORY else DENSE

    def narrowed(self) -> tuple["Bins", Array | None]:
        """Return the columns that are worth searching, and their positions; None for all."""
        return self, None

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


def bin_type(marks: tuple[Array | int, ...]) -> type:
    """Return the narrowest type that holds the bins of these columns."""
    return np.uint8 if max(map(count_bins, marks)) <= BYTE_BINS else np.uint16


def bin_table(matrix: Array, n_levels: Array, weight: Array | None, max_bins: int) -> Bins:
    """Bin `Table.matrix`. Every category has a bin of its own, whatever `max_bins` is."""
    with thread_limit(1 if matrix.size < THREAD_CELLS else None):
        marks = _find_marks(matrix, n_levels, weight, max_bins, sample_rows(len(matrix), max_bins))
    return Bins.empty(len(matrix), marks).fill(matrix)


def bin_columns(columns: list[Array], n_levels: Array, weight: Array | None, max_bins: int) -> Bins:
    """Return what `bin_table` would, given the matrix's columns. That saves making the matrix."""
    rows, n_cells = sample_rows(len(columns[0]), max_bins), len(columns) * len(columns[0])

    def floats(position: int) -> Array:
        values = columns[position]
        return np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else float)

    def mark(position: int) -> Array | int:
        if n_levels[position]:
            return int(n_levels[position])
        return _find_marks(floats(position)[:, None], n_levels[[position]], weight, max_bins, rows)[
            0
        ]

    def measure(position: int) -> None:
        values, target = floats(position), bins.by_column[position, None]
        Ruler([0], [bins.marks[position]], values.dtype.type).measure(values[:, None], target)

    with thread_limit(1 if n_cells < THREAD_CELLS else None):
        bins = Bins.empty(len(columns[0]), tuple(parallel_map(mark, range(len(columns)))))
        parallel_map(measure, range(len(columns)))
        return bins.with_rows_filled()


def sample_rows(n_rows: int, max_bins: int) -> Array | slice:
    """Return the rows by which the edges are placed."""
    if n_rows <= (size := SAMPLE_ROWS * max(1, max_bins // 255)):
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _find_marks(
    matrix: Array, n_levels: Array, weight: Array | None, max_bins: int, rows: Array | slice
) -> tuple[Array | int, ...]:
    """Place the edges by a sample of the rows, and by the values that it should not have missed."""
    sampled = None if weight is None else weight[rows]

    def cut_columns(columns: slice) -> list[Cuts | None]:
        sample = np.ascontiguousarray(matrix[rows, columns]).T
        return [
            None if levels else cut_column(values, sampled, max_bins)
            for values, levels in zip(sample, n_levels[columns], strict=True)
        ]

    def cut_again(column: int) -> Array:
        assert not isinstance(rows, slice)
        both = np.append(rows, unseen[column])
        weights = np.ones(len(both)) if weight is None else weight[both].astype(float)
        weights[len(rows) :] *= len(rows) / len(matrix)  # A sampled row stands for many.
        return find_edges(matrix[both, column], weights, max_bins)

    groups = even_slices(len(n_levels), -(-len(n_levels) // COLUMNS_PER_TASK))
    cuts = [own for group in parallel_map(cut_columns, groups) for own in group]
    marks = [int(n) if own is None else own.edges[0] for own, n in zip(cuts, n_levels, strict=True)]
    unseen = {} if isinstance(rows, slice) else unseen_rows(matrix, cuts)
    for column, edges in zip(unseen, parallel_map(cut_again, list(unseen)), strict=True):
        marks[column] = edges
    return tuple(marks)


@kernel
def _transpose(source: Array, target: Array, start: int, stop: int) -> None:
    """Copy `source[:, start:stop].T` to `target[start:stop]`."""
    height, width = source.shape
    for tile in range(start, stop, TILE_ROWS):
        for line in range(height):
            origin, place = pointer(source, line * width), pointer(target, line)
            for index in range(tile, min(tile + TILE_ROWS, stop)):
                place[index * height] = origin[index]
