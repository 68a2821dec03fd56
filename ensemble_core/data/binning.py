"""Binning a table, whether it is dense or sparse.

Bin 0 holds missing values. A number's bin is 1 plus the count of edges below it. A category's bin
is 1 plus its code, and codes past the number of categories share the next bin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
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
from ensemble_core.runtime.arrays import Array, aligned_empty, order_by_column
from ensemble_core.runtime.intrinsics import count_below, int64, pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.numerics import count_less
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map, thread_limit

ENTRY_SAMPLE_ROWS = 64
MAX_ENTRY_SHARE = 0.2  # With more uncommon cells, a list of them is no faster than reading all.
MIN_ENTRY_COLUMNS = 16

SAMPLE_ROWS = 50_000  # Enough to place each of 255 edges within a few percent of a bin.
BYTE_BINS = 256
COLUMNS_PER_TASK = 4
MIN_THREADED_CELLS = 100_000  # One thread bins a smaller table faster.
CELLS_PER_TASK = 1 << 18

MANY_EMPTY_COLUMNS = 10_000  # As hashed features have.
ENTRIES_PER_TASK = 50_000
MAX_SPARSE_SHARE = 0.05  # With more entries, a bin for every cell is faster and little larger.


class Entries(NamedTuple):
    """The cells of a table that are not in their column's most common bin.

    A histogram needs to add up only these, since the common bin holds the rest of the node. The
    last three arrays are empty unless the table is a `SparseBins`.
    """

    common: Array = np.empty(0, np.int64)  # Each column's common bin; empty if nothing is listed.
    row_starts: Array = np.empty(0, np.int64)  # With `cells`, the entries in CSR form.
    cells: Array = np.empty(0, np.int32)  # Their indices in a histogram of all columns.
    column_starts: Array = np.empty(0, np.int64)  # With `rows` and `bins`, the same in CSC form.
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
    """Maps values to bins, with each column's edges laid out as a 16-way search tree.

    Parameters
    ----------
    features : sequence of int
        The columns of the matrix to bin.
    bin_edges : sequence of array or int
        For each of those, its ascending edges or its number of categories.
    dtype : type
        The float type of the matrices that will be binned.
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
        tables.clear()  # On a wide table, these take much room.
        self._tables = rounded = aligned_empty(len(exact), dtype)
        with np.errstate(over="ignore"):
            rounded[:] = exact
        # Round the edges down, so that float32 values compare with them exactly as before.
        np.nextafter(rounded, -np.inf, out=rounded, where=rounded > exact)
        self._layout = np.array(layout, np.int64).reshape(-1, 3)

    def transform_into(self, matrix: Array, by_column: Array) -> None:
        """Write the matrix's bins to `by_column[:, :n_rows]`.

        The matrix may be stored by row or by column.
        """
        (n_rows, n_columns), size = matrix.shape, matrix.itemsize
        steps = matrix.strides[0] // size, matrix.strides[1] // size
        extent = (n_rows - 1) * steps[0] + (n_columns - 1) * steps[1] + 1 if n_rows else 0
        cells = as_strided(matrix, (extent,), (size,), writeable=False)
        ranks = np.empty(TILE_ROWS, np.int64)
        _map_to_bins(cells, n_rows, steps, self._layout, self._tables, ranks, by_column)


@kernel
def _map_to_bins(
    cells: Array,
    n_rows: int,
    steps: tuple[int, int],
    layout: Array,
    tables: Array,
    ranks: Array,
    by_column: Array,
) -> None:
    stride, rank = steps[0], pointer(ranks, 0)
    for tile in range(0, n_rows, TILE_ROWS):
        size = min(TILE_ROWS, n_rows - tile)
        for column in range(len(layout)):
            feature, depth, start = layout[column, 0], layout[column, 1], layout[column, 2]
            values = pointer(cells, tile * stride + feature * steps[1])
            bins = pointer(by_column, column * by_column.shape[1] + tile)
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

    Attributes
    ----------
    by_row : array of shape (n_rows, n_columns)
        The bins, for filling histograms. They are uint8, or uint16 if a column has over 256.
    bin_edges : tuple of array or int
        For each column, its ascending edges or its number of categories.
    backend : Backend
        Where these arrays are kept, and where a grower allocates its per-row arrays.
    """

    by_row: Array
    bin_edges: tuple[Array | int, ...]
    backend: Backend = IN_MEMORY

    @classmethod
    def empty(
        cls, n_rows: int, bin_edges: tuple[Array | int, ...], backend: Backend = IN_MEMORY
    ) -> Self:
        """Allocate the bins of some rows, for `fill` to write."""
        by_row = backend.empty((n_rows, len(bin_edges)), bin_type(bin_edges))
        return cls(by_row, bin_edges, backend)

    @classmethod
    def from_columns(cls, by_column: Array, bin_edges: tuple[Array | int, ...]) -> Self:
        """Return the bins whose `by_column` is given."""
        bins = cls.empty(by_column.shape[1], bin_edges)
        parallel_map(lambda rows: _to_rows(by_column, rows.start, bins.by_row[rows]), bins._tasks)
        vars(bins)["by_column"] = by_column
        return bins

    def fill(self, matrix: Array, first: int = 0) -> Self:
        """Bin some rows of `Table.matrix`, and make them the rows from `first` on."""
        mapper = BinMapper(range(len(self.bin_edges)), self.bin_edges, matrix.dtype.type)

        def bin_rows(rows: slice) -> None:
            by_row = self.by_row[first + rows.start : first + rows.stop]
            by_column = np.empty(by_row.shape[::-1], by_row.dtype)
            mapper.transform_into(matrix[rows], by_column)
            _to_rows(by_column, 0, by_row)

        n_tasks = min(len(matrix), -(-matrix.size // CELLS_PER_TASK))
        parallel_map(bin_rows, even_slices(len(matrix), n_tasks))
        return self

    def truncate(self, n_rows: int) -> Self:
        """Return the first rows."""
        return replace(self, by_row=self.by_row[:n_rows])

    @cached_property
    def by_column(self) -> Array:
        """The same bins transposed, for partitioning rows. A forest does without them."""
        by_column = self.backend.empty(self.by_row.shape[::-1], self.by_row.dtype)
        parallel_map(
            lambda rows: _to_columns(self.by_row[rows], by_column, rows.start), self._tasks
        )
        return by_column

    @property
    def _tasks(self) -> list[slice]:
        n_tasks = min(n_threads(), self.by_row.size // CELLS_PER_TASK + 1)
        return even_slices(len(self.by_row), n_tasks)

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
        """Drop the empty columns if they are many. Return the bins, and the columns or None."""
        return self, None

    def take(self, rows: Array | slice) -> Self:
        return replace(self, by_row=np.ascontiguousarray(self.by_row[rows]))

    def select(self, columns: Array) -> Self:
        by_row = self.backend.empty((len(self.by_row), len(columns)), self.by_row.dtype)
        # In its default mode, `take` would fill a temporary array first.
        self.by_row.take(columns, axis=1, out=by_row, mode="wrap")
        return type(self)(by_row, tuple(self.bin_edges[column] for column in columns), self.backend)


def count_bins(bin_edges: Array | int) -> int:
    """Return a column's number of bins, the one for missing values included."""
    return 1 + (bin_edges if isinstance(bin_edges, int) else len(bin_edges) + 1)


def bin_type(bin_edges: tuple[Array | int, ...]) -> type:
    """Return the narrowest type that holds the bins of these columns."""
    return np.uint8 if max(map(count_bins, bin_edges)) <= BYTE_BINS else np.uint16


def bin_table(matrix: Array, n_levels: Array, weight: Array | None, max_bins: int) -> Bins:
    """Bin `Table.matrix`. Every category gets a separate bin, whatever `max_bins` is."""
    with thread_limit(1 if matrix.size < MIN_THREADED_CELLS else None):
        bin_edges = _find_bin_edges(
            matrix, n_levels, weight, max_bins, sample_rows(len(matrix), max_bins)
        )
    return Bins.empty(len(matrix), bin_edges).fill(matrix)


def bin_columns(columns: list[Array], n_levels: Array, weight: Array | None, max_bins: int) -> Bins:
    """Like `bin_table`, given the columns of the matrix, which saves building it."""
    n_rows, positions = len(columns[0]), range(len(columns))
    rows = sample_rows(n_rows, max_bins)

    def as_matrix(position: int) -> Array:
        dtype = np.float32 if columns[position].dtype == np.float32 else float
        return np.ascontiguousarray(columns[position], dtype)[:, None]

    def edges_of(position: int) -> Array | int:
        return _find_bin_edges(as_matrix(position), n_levels[[position]], weight, max_bins, rows)[0]

    def bin_column(position: int) -> None:
        values = as_matrix(position)
        mapper = BinMapper([0], [bin_edges[position]], values.dtype.type)
        mapper.transform_into(values, by_column[position, None])

    with thread_limit(1 if n_rows * len(columns) < MIN_THREADED_CELLS else None):
        bin_edges = tuple(parallel_map(edges_of, positions))
        by_column = IN_MEMORY.empty((len(columns), n_rows), bin_type(bin_edges))
        parallel_map(bin_column, positions)
        return Bins.from_columns(by_column, bin_edges)


def sample_rows(n_rows: int, max_bins: int) -> Array | slice:
    """Return the rows from which the bin edges are chosen."""
    if n_rows <= (size := SAMPLE_ROWS * max(1, max_bins // 255)):
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _find_bin_edges(
    matrix: Array, n_levels: Array, weight: Array | None, max_bins: int, rows: Array | slice
) -> tuple[Array | int, ...]:
    """Choose the edges from a sample of the rows, plus any unusual values that it missed."""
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
    cuts = [cut for group in parallel_map(cut_columns, groups) for cut in group]
    bin_edges = [
        int(n) if cut is None else cut.edges[0] for cut, n in zip(cuts, n_levels, strict=True)
    ]
    unseen = {} if isinstance(rows, slice) else unseen_rows(matrix, cuts)
    for column, edges in zip(unseen, parallel_map(cut_again, list(unseen)), strict=True):
        bin_edges[column] = edges
    return tuple(bin_edges)


@kernel
def _to_rows(by_column: Array, first: int, by_row: Array) -> None:
    """Fill `by_row` from as many of the rows in `by_column`, from `first` on."""
    n_rows, n_columns = by_row.shape
    for tile in range(0, n_rows, TILE_ROWS):
        for column in range(n_columns):
            source, target = (
                pointer(by_column, column * by_column.shape[1] + first),
                pointer(by_row, column),
            )
            for row in range(tile, min(tile + TILE_ROWS, n_rows)):
                target[row * n_columns] = source[row]


@kernel
def _to_columns(by_row: Array, by_column: Array, first: int) -> None:
    """Undo `_to_rows`."""
    n_rows, n_columns = by_row.shape
    for tile in range(0, n_rows, TILE_ROWS):
        for column in range(n_columns):
            source, target = (
                pointer(by_row, column),
                pointer(by_column, column * by_column.shape[1] + first),
            )
            for row in range(tile, min(tile + TILE_ROWS, n_rows)):
                target[row] = source[row * n_columns]


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseBins(Bins):
    """Bins that are stored only as their entries, so `by_row` and `by_column` are empty.

    `common` has the bin of the value 0 in each column, and `csc` the bins of the stored values.
    """

    common: Array
    csc: Any

    @classmethod
    def of(cls, csc: Any, common: Array, bin_edges: tuple[Array | int, ...]) -> Self:
        none = np.empty((csc.shape[0], 0), bin_type(bin_edges))
        csc.sort_indices()
        return cls(none, bin_edges, common=common, csc=csc)

    @cached_property
    def entries(self) -> Entries:
        by_column, by_row = self.csc, self.csc.tocsr()
        cells = self.starts.astype(np.int32)[by_row.indices]
        cells += by_row.data
        row_starts, column_starts = (
            matrix.indptr.astype(np.int64) for matrix in (by_row, by_column)
        )
        rows = by_column.indices.astype(np.int32, copy=False)
        return Entries(self.common, row_starts, cells, column_starts, rows, by_column.data)

    def narrowed(self) -> tuple[Bins, Array | None]:
        return self._non_empty or (self, None)

    @cached_property
    def _non_empty(self) -> tuple[Bins, Array] | None:
        columns = np.flatnonzero(np.diff(self.csc.indptr))
        are_many_empty = len(self.bin_edges) - len(columns) > max(MANY_EMPTY_COLUMNS, len(columns))
        return (self.select(columns), columns) if are_many_empty and len(columns) else None

    def take(self, rows: Array | slice) -> Self:
        return self.of(self.csc[rows], self.common, self.bin_edges)

    def select(self, columns: Array) -> Self:
        bin_edges = tuple(self.bin_edges[column] for column in columns)
        return self.of(self.csc[:, columns], self.common[columns], bin_edges)

    def dense(self) -> Bins:
        """Return the same bins, with one for every cell."""
        bins, csc = Bins.empty(len(self.by_row), self.bin_edges), self.csc
        bins.by_row[:] = self.common
        columns = np.arange(len(self.bin_edges), dtype=np.int32).repeat(np.diff(csc.indptr))
        bins.by_row[csc.indices, columns] = csc.data
        return bins


def bin_sparse(source: Any, weight: Array | None, max_bins: int) -> Bins:
    """Return the bins that `bin_table` would give a CSR matrix made dense."""
    n_rows, n_columns = source.shape
    whole, rows = _to_csc(source), sample_rows(n_rows, max_bins)
    sample = whole if isinstance(rows, slice) else _to_csc(source[rows])
    weight = np.ones(n_rows) if weight is None else weight
    sampled, share = weight[rows], sample.shape[0] / n_rows

    def edges_of(columns: slice) -> list[Array]:
        width, entries = (
            columns.stop - columns.start,
            _weighted_entries(sample[:, columns], sampled),
        )
        found = _cut_entries(entries, width, max_bins)
        if sample is whole:
            return found.edges
        values, entry_columns, weights = _weighted_entries(whole[:, columns], weight)
        if not (is_new := are_unseen(values, entry_columns, found)).any():
            return found.edges
        unseen = values[is_new], entry_columns[is_new], weights[is_new] * share
        return _cut_entries(list(map(np.append, entries, unseen)), width, max_bins).edges

    cuts = np.searchsorted(sample.indptr, np.arange(0, sample.nnz, ENTRIES_PER_TASK))
    groups = [slice(*pair) for pair in pairwise(np.unique([0, *cuts, n_columns]))]
    bin_edges = [edges for group in parallel_map(edges_of, groups) for edges in group]

    entry_bins = np.empty(whole.nnz, np.uint16)
    csc = sparse.csc_array((entry_bins, whole.indices, whole.indptr), whole.shape)
    bins = SparseBins.of(csc, np.empty(n_columns, np.int64), tuple(bin_edges))
    starts = whole.indptr.astype(np.int64)
    _bin_entries(whole.data, starts, bins.upper_edges, bins.starts, csc.data, bins.common)
    return bins if whole.nnz <= MAX_SPARSE_SHARE * n_rows * n_columns else bins.dense()


def _to_csc(source: Any) -> Any:
    matrix = source.tocsc()
    matrix.sum_duplicates()
    matrix.data = matrix.data.astype(
        np.float32 if matrix.dtype == np.float32 else float, copy=False
    )
    return matrix


def _weighted_entries(matrix: Any, weight: Array) -> list[Array]:
    """Return a CSC matrix's values, columns and weights, with one 0 for each column's zeros."""
    n_rows, n_columns = matrix.shape
    sizes, weights = np.diff(matrix.indptr), weight[matrix.indices]
    columns, with_zeros = np.arange(n_columns).repeat(sizes), np.flatnonzero(sizes < n_rows)
    rest = np.maximum(weight.sum() - np.bincount(columns, weights, n_columns)[with_zeros], 0)
    values = np.append(matrix.data, np.zeros(len(with_zeros)))
    return [values, np.append(columns, with_zeros), np.append(weights, rest)]


def _cut_entries(entries: list[Array], n_columns: int, max_bins: int) -> Cuts:
    values, columns, weights = entries
    order, starts = order_by_column(values, columns, n_columns)
    return cut_sorted(values[order], weights[order], starts, max_bins)


@kernel
def _bin_entries(
    values: Array, starts: Array, upper_edges: Array, bin_starts: Array, bins: Array, common: Array
) -> None:
    for column in range(len(common)):
        edges = pointer(upper_edges, bin_starts[column] + 1)
        n_edges = bin_starts[column + 1] - bin_starts[column] - 2
        common[column] = 1 + count_less(edges, n_edges, 0.0)
        for entry in range(starts[column], starts[column + 1]):
            value = values[entry]
            bins[entry] = 1 + count_less(edges, n_edges, value) if value == value else 0
