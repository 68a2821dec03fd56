"""Tables in which most cells are in their column's commonest bin, however they were given.

Looking up which bin a value falls in, for training and for scoring alike.

Bin 0 holds missing values. A number's bin is 1 plus the count of edges below it, and a
category's is 1 plus its code; codes past the number of categories share the next bin.

Cutting columns into bins by weighted quantiles. `ruler` says how bins are numbered.

Binning a sparse matrix, in time and memory that follow its entries and not its cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ensemble_core.data.backends import IN_MEMORY, Backend
from ensemble_core.data.bin_edges import (
    TILE_ROWS,
    Cuts,
    are_unseen,
    cut_column,
    cut_sorted,
    find_edges,
    unseen_rows,
)
from ensemble_core.runtime.arrays import Array, aligned_empty, order_by_column, read_only
from ensemble_core.runtime.intrinsics import count_below, int64, pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.numerics import count_less
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map, thread_limit

ENTRY_SAMPLE_ROWS = 64
MAX_ENTRY_SHARE = 0.2  # Of uncommon cells. Above it, listing them is no faster than reading all.
MIN_ENTRY_COLUMNS = 16

SAMPLE_ROWS = 50_000  # Enough to place each of 255 edges within a few percent of a bin.
BYTE_BINS = 256
COLUMNS_PER_TASK = 4
THREAD_CELLS = 100_000  # Fewer are binned sooner by one thread.
CELLS_PER_TASK = 1 << 18

MANY_EMPTY_COLUMNS = 10_000  # As hashed features have.
ENTRIES_PER_TASK = 50_000
MAX_SPARSE_SHARE = 0.05  # With more entries, a bin for every cell is faster and little larger.


class Entries(NamedTuple):
    """The cells that are not in their column's common bin.

    A histogram need add up only these: the common bin holds whatever is left of the node.

    Attributes:
        common: Each column's common bin; empty if the entries are not listed.
        row_starts: Where each row's entries begin in `cells`, and where they end.
        cells: Their places in a histogram of all columns; int32.
        column_starts: The same for each column's in `rows` and `bins`, which only a table that
            is kept as nothing but its entries has.
        rows: Ascending within a column; int32.
        bins: The bin of each; uint16.
    """

    common: Array = np.empty(0, np.int64)
    row_starts: Array = np.empty(0, np.int64)
    cells: Array = np.empty(0, np.int32)
    column_starts: Array = np.empty(0, np.int64)
    rows: Array = np.empty(0, np.int32)
    bins: Array = np.empty(0, np.uint16)


DENSE = Entries()


def list_entries(by_row: Array, bin_starts: Array) -> Entries:
    """Return the uncommon cells of binned rows if they are few, and otherwise `DENSE`."""
    if by_row.shape[1] < MIN_ENTRY_COLUMNS or len(by_row) < ENTRY_SAMPLE_ROWS:
        return DENSE
    sample = np.sort(by_row[:: len(by_row) // ENTRY_SAMPLE_ROWS], axis=0)
    common = sample[len(sample) // 2]  # A bin that holds most of a column holds its median.
    if np.mean(sample != common) > MAX_ENTRY_SHARE:
        return DENSE
    starts = np.empty(len(by_row) + 1, np.int64)
    cells = np.empty(int(1.5 * MAX_ENTRY_SHARE * by_row.size) + by_row.shape[1], np.int32)
    if not _list_entries(by_row, common, bin_starts, starts, cells):
        return DENSE
    return Entries(common.astype(np.int64), starts, cells[: starts[-1]])


@kernel
def _list_entries(
    by_row: Array, common: Array, bin_starts: Array, starts: Array, cells: Array
) -> bool:
    """Return False if `cells` runs out of room."""
    (n_rows, n_columns), n_listed = by_row.shape, 0
    usual, offsets, listed = pointer(common, 0), pointer(bin_starts, 0), pointer(cells, 0)
    for row in range(n_rows):
        if n_listed + n_columns > len(cells):
            return False
        starts[row], bins = n_listed, pointer(by_row, row * n_columns)
        for column in range(n_columns):
            listed[n_listed] = offsets[column] + int64(bins[column])
            n_listed += int(bins[column] != usual[column])
    starts[n_rows] = n_listed
    return True


class BinMapper:
    """The bin edges of some columns, laid out as 16-way search trees.

    Args:
        features: The columns of the matrix to bin.
        bin_edges: For each of them, its ascending edges, or its number of categories.
        dtype: The type of the matrices to come.
    """

    def __init__(
        self, features: Sequence[int], bin_edges: Sequence[Array | int], dtype: type
    ) -> None:
        tables, layout, start = [np.empty(0)], [], 0
        for feature, edges in zip(features, bin_edges, strict=True):
            if isinstance(edges, int):
                layout.append((feature, 0, edges))
                continue
            depth = max(1, -(-len(edges).bit_length() // 4))
            padded = np.full(16**depth, np.inf)
            padded[: len(edges)] = edges
            layout.append((feature, depth, start))
            for level in reversed(range(depth)):
                tables.append(padded[16**level - 1 :: 16**level])
                start += len(tables[-1])
        exact = np.concatenate(tables)
        with np.errstate(over="ignore"):
            rounded: Array = exact.astype(dtype)
        # Rounded down, an edge is below exactly the float32 values that it was below before.
        self._tables = aligned_empty(len(rounded), dtype)
        self._tables[:] = np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)
        self._layout = np.array(layout, np.int64).reshape(-1, 3)

    def transform_into(self, matrix: Array, by_column: Array, offset: int = 0) -> None:
        """Write the matrix's bins to `by_column[:, offset : offset + n_rows]`."""
        ranks = np.empty(TILE_ROWS, np.int64)
        _map_to_bins(read_only(matrix), self._layout, self._tables, ranks, by_column, offset)


@kernel
def _map_to_bins(
    matrix: Array, layout: Array, tables: Array, ranks: Array, by_column: Array, offset: int
) -> None:
    n_rows, stride = matrix.shape
    rank = pointer(ranks, 0)
    for tile in range(0, n_rows, TILE_ROWS):
        size = min(TILE_ROWS, n_rows - tile)
        for column in range(len(layout)):
            feature, depth, start = layout[column, 0], layout[column, 1], layout[column, 2]
            values = pointer(matrix, tile * stride + feature)
            bins = pointer(by_column, column * by_column.shape[1] + offset + tile)
            if depth == 0:
                for row in range(size):
                    code = values[row * stride]
                    bins[row] = int(min(code, start)) + 1 if code >= 0 else 0
                continue
            table = pointer(tables, start)
            for row in range(size):
                rank[row] = count_below(table, 0, values[row * stride])
            for level in range(1, depth):
                table = pointer(table, 1 << 4 * level)
                for row in range(size):
                    first = 16 * rank[row]
                    rank[row] = first + count_below(table, first, values[row * stride])
            for row in range(size):
                bins[row] = (rank[row] + 1) * (values[row * stride] == values[row * stride])


@dataclass(frozen=True, eq=False)
class Bins:
    """A binned table.

    Attributes:
        by_row: Bins (n_rows, n_columns), for filling histograms; uint8, or uint16 if a column
            has more than 256 bins.
        by_column: The same, transposed, for dividing rows.
        bin_edges: For each column, its ascending edges, or its number of categories.
        backend: Where they live, and where a grower's per-row arrays go.
    """

    by_row: Array
    by_column: Array
    bin_edges: tuple[Array | int, ...]
    backend: Backend = IN_MEMORY

    @classmethod
    def empty(
        cls, n_rows: int, bin_edges: tuple[Array | int, ...], backend: Backend = IN_MEMORY
    ) -> Self:
        """Return room for the bins of some rows, to `fill`."""
        dtype, shape = bin_type(bin_edges), (n_rows, len(bin_edges))
        return cls(
            backend.empty(shape, dtype), backend.empty(shape[::-1], dtype), bin_edges, backend
        )

    def fill(self, matrix: Array, first: int = 0) -> Self:
        """Bin some rows of `Table.matrix`, and make them the rows from `first` on."""
        ruler = BinMapper(range(len(self.bin_edges)), self.bin_edges, matrix.dtype.type)

        def bin_rows(rows: slice) -> None:
            ruler.transform_into(matrix[rows], self.by_column, first + rows.start)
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
        by_column = self.by_column.ravel()[: len(self.bin_edges) * n_rows]
        by_column = by_column.reshape(len(self.bin_edges), n_rows)
        for shorter, longer in zip(by_column, self.by_column, strict=True):
            shorter[:] = longer[:n_rows]
        return replace(self, by_row=self.by_row[:n_rows], by_column=by_column)

    @cached_property
    def is_category(self) -> Array:
        return np.array([isinstance(bin_edges, int) for bin_edges in self.bin_edges])

    @cached_property
    def starts(self) -> Array:
        """Where each column's bins begin in a histogram of all columns, and where they end."""
        return np.cumsum([0, *map(count_bins, self.bin_edges)])

    @cached_property
    def upper_edges(self) -> Array:
        """The greatest value of every bin, laid out as `starts` says."""
        is_edge = np.repeat(~self.is_category, np.diff(self.starts))
        is_edge[self.starts[:-1]] = is_edge[self.starts[1:] - 1] = False
        upper = np.full(self.starts[-1], np.inf)
        upper[is_edge] = np.concatenate(
            [[], *(m for m in self.bin_edges if not isinstance(m, int))]
        )
        return upper

    @cached_property
    def entries(self) -> Entries:
        """The uncommon cells, if they are few and the table is held in memory."""
        return list_entries(self.by_row, self.starts) if self.backend is IN_MEMORY else DENSE

    def narrowed(self) -> tuple["Bins", Array | None]:
        """Return the columns that are worth searching, and their positions; None for all."""
        return self, None

    def take(self, rows: Array | slice) -> Self:
        by_row = np.ascontiguousarray(self.by_row[rows])
        by_column = np.empty(by_row.shape[::-1], by_row.dtype)
        _transpose(by_row, by_column, 0, by_row.shape[1])
        return replace(self, by_row=by_row, by_column=by_column)

    def select(self, columns: Array) -> Self:
        bin_edges, (n_rows, _) = (
            tuple(self.bin_edges[column] for column in columns),
            self.by_row.shape,
        )
        by_row = self.backend.empty((n_rows, len(columns)), self.by_row.dtype)
        by_column = self.backend.empty((len(columns), n_rows), self.by_row.dtype)
        # In its default mode, `take` would fill a temporary array first.
        self.by_row.take(columns, axis=1, out=by_row, mode="wrap")
        self.by_column.take(columns, axis=0, out=by_column, mode="wrap")
        return type(self)(by_row, by_column, bin_edges, self.backend)


def count_bins(bin_edges: Array | int) -> int:
    """Return a column's number of bins, the one for missing values included."""
    return 1 + (bin_edges if isinstance(bin_edges, int) else len(bin_edges) + 1)


def bin_type(bin_edges: tuple[Array | int, ...]) -> type:
    """Return the narrowest type that holds the bins of these columns."""
    return np.uint8 if max(map(count_bins, bin_edges)) <= BYTE_BINS else np.uint16


def bin_table(matrix: Array, n_levels: Array, weight: Array | None, max_bins: int) -> Bins:
    """Bin `Table.matrix`. Every category has a bin of its own, whatever `max_bins` is."""
    with thread_limit(1 if matrix.size < THREAD_CELLS else None):
        bin_edges = _find_bin_edges(
            matrix, n_levels, weight, max_bins, sample_rows(len(matrix), max_bins)
        )
    return Bins.empty(len(matrix), bin_edges).fill(matrix)


def bin_columns(columns: list[Array], n_levels: Array, weight: Array | None, max_bins: int) -> Bins:
    """Return what `bin_table` would, given the matrix's columns. That saves making the matrix."""
    rows, n_cells = sample_rows(len(columns[0]), max_bins), len(columns) * len(columns[0])

    def floats(position: int) -> Array:
        values = columns[position]
        return np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else float)

    def mark(position: int) -> Array | int:
        if n_levels[position]:
            return int(n_levels[position])
        return _find_bin_edges(
            floats(position)[:, None], n_levels[[position]], weight, max_bins, rows
        )[0]

    def measure(position: int) -> None:
        values, target = floats(position), bins.by_column[position, None]
        BinMapper([0], [bins.bin_edges[position]], values.dtype.type).transform_into(
            values[:, None], target
        )

    with thread_limit(1 if n_cells < THREAD_CELLS else None):
        bins = Bins.empty(len(columns[0]), tuple(parallel_map(mark, range(len(columns)))))
        parallel_map(measure, range(len(columns)))
        return bins.with_rows_filled()


def sample_rows(n_rows: int, max_bins: int) -> Array | slice:
    """Return the rows by which the edges are placed."""
    if n_rows <= (size := SAMPLE_ROWS * max(1, max_bins // 255)):
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _find_bin_edges(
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
    bin_edges = [
        int(n) if own is None else own.edges[0] for own, n in zip(cuts, n_levels, strict=True)
    ]
    unseen = {} if isinstance(rows, slice) else unseen_rows(matrix, cuts)
    for column, edges in zip(unseen, parallel_map(cut_again, list(unseen)), strict=True):
        bin_edges[column] = edges
    return tuple(bin_edges)


@kernel
def _transpose(source: Array, target: Array, start: int, stop: int) -> None:
    """Copy `source[:, start:stop].T` to `target[start:stop]`."""
    height, width = source.shape
    for tile in range(start, stop, TILE_ROWS):
        for line in range(height):
            origin, place = pointer(source, line * width), pointer(target, line)
            for index in range(tile, min(tile + TILE_ROWS, stop)):
                place[index * height] = origin[index]


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseBins(Bins):
    """Bins kept as their entries alone, so `by_row` and `by_column` have no columns.

    Attributes:
        common: The bin of 0 in each column.
        stored: A CSC matrix of the entries' bins.
    """

    common: Array
    stored: Any

    @classmethod
    def of(cls, stored: Any, common: Array, bin_edges: tuple[Array | int, ...]) -> Self:
        none = np.empty((stored.shape[0], 0), bin_type(bin_edges))
        stored.sort_indices()
        return cls(none, none.reshape(0, len(none)), bin_edges, common=common, stored=stored)

    @cached_property
    def entries(self) -> Entries:
        by_column, by_row = self.stored, self.stored.tocsr()
        cells = self.starts.astype(np.int32)[by_row.indices]
        cells += by_row.data
        row_starts, column_starts = (own.indptr.astype(np.int64) for own in (by_row, by_column))
        rows = by_column.indices.astype(np.int32, copy=False)
        return Entries(self.common, row_starts, cells, column_starts, rows, by_column.data)

    def narrowed(self) -> tuple[Bins, Array | None]:
        return self._filled or (self, None)

    @cached_property
    def _filled(self) -> tuple[Bins, Array] | None:
        columns = np.flatnonzero(np.diff(self.stored.indptr))
        is_worth_it = len(self.bin_edges) - len(columns) > max(MANY_EMPTY_COLUMNS, len(columns))
        return (self.select(columns), columns) if is_worth_it and len(columns) else None

    def take(self, rows: Array | slice) -> Self:
        return self.of(self.stored[rows], self.common, self.bin_edges)

    def select(self, columns: Array) -> Self:
        bin_edges = tuple(self.bin_edges[column] for column in columns)
        return self.of(self.stored[:, columns], self.common[columns], bin_edges)

    def dense(self) -> Bins:
        """Return the same bins, with one for every cell."""
        bins, stored = Bins.empty(len(self.by_row), self.bin_edges), self.stored
        bins.by_column[:] = self.common[:, None]
        columns = np.arange(len(self.bin_edges), dtype=np.int32).repeat(np.diff(stored.indptr))
        bins.by_column[columns, stored.indices] = stored.data
        return bins.with_rows_filled()


def bin_sparse(source: Any, weight: Array | None, max_bins: int) -> Bins:
    """Return the bins that `bin_table` would give a CSR matrix made dense."""
    n_rows, n_columns = source.shape
    whole, rows = _by_column(source), sample_rows(n_rows, max_bins)
    sample = whole if isinstance(rows, slice) else _by_column(source[rows])
    weight = np.ones(n_rows) if weight is None else weight
    sampled, share = weight[rows], sample.shape[0] / n_rows

    def find_marks(columns: slice) -> list[Array]:
        width, entries = columns.stop - columns.start, _entries(sample[:, columns], sampled)
        found = _cut(entries, width, max_bins)
        if sample is whole:
            return found.edges
        values, owners, weights = _entries(whole[:, columns], weight)
        if not (is_new := are_unseen(values, owners, found)).any():
            return found.edges
        unseen = values[is_new], owners[is_new], weights[is_new] * share
        return _cut(list(map(np.append, entries, unseen)), width, max_bins).edges

    cuts = np.searchsorted(sample.indptr, np.arange(0, sample.nnz, ENTRIES_PER_TASK))
    groups = [slice(*pair) for pair in pairwise(np.unique([0, *cuts, n_columns]))]
    bin_edges = [edges for group in parallel_map(find_marks, groups) for edges in group]

    room = np.empty(whole.nnz, np.uint16)
    stored = sparse.csc_array((room, whole.indices, whole.indptr), whole.shape)
    bins = SparseBins.of(stored, np.empty(n_columns, np.int64), tuple(bin_edges))
    starts = whole.indptr.astype(np.int64)
    _look_up(whole.data, starts, bins.upper_edges, bins.starts, stored.data, bins.common)
    return bins if whole.nnz <= MAX_SPARSE_SHARE * n_rows * n_columns else bins.dense()


def _by_column(source: Any) -> Any:
    matrix = source.tocsc()
    matrix.sum_duplicates()
    matrix.data = matrix.data.astype(
        np.float32 if matrix.dtype == np.float32 else float, copy=False
    )
    return matrix


def _entries(matrix: Any, weight: Array) -> list[Array]:
    """Return a CSC matrix's values, columns and weights. One more 0 stands for all the others."""
    n_rows, n_columns = matrix.shape
    sizes, weights = np.diff(matrix.indptr), weight[matrix.indices]
    columns, with_zeros = np.arange(n_columns).repeat(sizes), np.flatnonzero(sizes < n_rows)
    rest = np.maximum(weight.sum() - np.bincount(columns, weights, n_columns)[with_zeros], 0)
    values = np.append(matrix.data, np.zeros(len(with_zeros)))
    return [values, np.append(columns, with_zeros), np.append(weights, rest)]


def _cut(entries: list[Array], n_columns: int, max_bins: int) -> Cuts:
    values, columns, weights = entries
    order, starts = order_by_column(values, columns, n_columns)
    return cut_sorted(values[order], weights[order], starts, max_bins)


@kernel
def _look_up(
    values: Array, starts: Array, upper_edges: Array, bin_starts: Array, bins: Array, common: Array
) -> None:
    for column in range(len(common)):
        edges = pointer(upper_edges, bin_starts[column] + 1)
        n_edges = bin_starts[column + 1] - bin_starts[column] - 2
        common[column] = 1 + count_less(edges, n_edges, 0.0)
        for entry in range(starts[column], starts[column + 1]):
            value = values[entry]
            bins[entry] = 1 + count_less(edges, n_edges, value) if value == value else 0
