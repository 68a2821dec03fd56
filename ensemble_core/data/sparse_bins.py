"""Binning a sparse matrix, in time and memory that follow its entries and not its cells."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from ensemble_core.data.binning import Bins, bin_type, sample_rows
from ensemble_core.data.edges import Cuts, cut_sorted
from ensemble_core.data.entries import Entries
from ensemble_core.data.unseen import are_unseen
from ensemble_core.runtime.arrays import Array, order_by_column
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.mathematics import count_less
from ensemble_core.runtime.threads import parallel_map

MANY_EMPTY_COLUMNS = 10_000  # As hashed features have.
ENTRIES_PER_TASK = 50_000
MAX_SPARSE_SHARE = 0.05  # With more entries, a bin for every cell is faster and little larger.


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
    def of(cls, stored: Any, common: Array, marks: tuple[Array | int, ...]) -> Self:
        none = np.empty((stored.shape[0], 0), bin_type(marks))
        stored.sort_indices()
        return cls(none, none.reshape(0, len(none)), marks, common=common, stored=stored)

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
        is_worth_it = len(self.marks) - len(columns) > max(MANY_EMPTY_COLUMNS, len(columns))
        return (self.select(columns), columns) if is_worth_it and len(columns) else None

    def take(self, rows: Array | slice) -> Self:
        return self.of(self.stored[rows], self.common, self.marks)

    def select(self, columns: Array) -> Self:
        marks = tuple(self.marks[column] for column in columns)
        return self.of(self.stored[:, columns], self.common[columns], marks)

    def dense(self) -> Bins:
        """Return the same bins, with one for every cell."""
        bins, stored = Bins.empty(len(self.by_row), self.marks), self.stored
        bins.by_column[:] = self.common[:, None]
        columns = np.arange(len(self.marks), dtype=np.int32).repeat(np.diff(stored.indptr))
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
    marks = [edges for group in parallel_map(find_marks, groups) for edges in group]

    room = np.empty(whole.nnz, np.uint16)
    stored = sparse.csc_array((room, whole.indices, whole.indptr), whole.shape)
    bins = SparseBins.of(stored, np.empty(n_columns, np.int64), tuple(marks))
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
