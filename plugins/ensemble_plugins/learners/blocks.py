"""A table's cells, dense or sparse, and working through them in blocks that stay in cache."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, Table, one_blas_thread, parallel_map

Matrix: TypeAlias = Any  # An array, or a CSR array without repeated entries.
Item = TypeVar("Item")
Result = TypeVar("Result")

CELLS_PER_BLOCK = 2**18
MIN_ROWS = 128  # Matrix products are slow with fewer.
SPARSE_SHARE = 0.1  # A table with fewer cells that are not zero is mostly zeros.
WIDE = 500  # Columns.
MAX_RUNS = 16  # Of a sum. Not the number of threads, on which rounding must not depend.


def cells_of(table: Table) -> Matrix:
    """Return `table.numbers`, as a `Matrix`."""
    if not sparse.issparse(numbers := table.numbers):
        return numbers

    def tidy() -> Matrix:
        is_tidy = numbers.has_canonical_format
        matrix = sparse.csr_array(numbers, dtype=np.float64, copy=not is_tidy)
        if not is_tidy:
            matrix.sum_duplicates()
        return matrix

    return table.prepared(cells_of, tidy)


def is_wide_and_sparse(table: Table) -> bool:
    """Return whether a dense copy would be many times larger, and large for each row."""
    if not (table.is_sparse and table.schema.n_columns > WIDE and sparse.issparse(table.numbers)):
        return False
    return bool(table.source.nnz < SPARSE_SHARE * table.n_rows * table.schema.n_columns)


def sample_size(table: Table) -> int:
    """Return how many rows are enough to measure the moments of a table's columns."""
    return min(max(2**21 // table.schema.n_columns, 2_000), 20_000)


def stored(matrix: Matrix) -> Array:
    """Return a view of the cells that a matrix holds."""
    cells: Array = matrix.data if sparse.issparse(matrix) else matrix
    return cells


def with_stored(matrix: Matrix, cells: Array) -> Matrix:
    """Return a matrix with other values in the place of `stored(matrix)`."""
    if sparse.issparse(matrix):
        return sparse.csr_array((cells, matrix.indices, matrix.indptr), matrix.shape)
    return cells


def squared(matrix: Matrix) -> Matrix:
    return with_stored(matrix, np.square(stored(matrix)))


def dense(matrix: Matrix) -> Array:
    array: Array = matrix.toarray() if sparse.issparse(matrix) else matrix
    return array


def joined(parts: Sequence[Matrix], dtype: Any = np.float64) -> Matrix:
    """Return matrices next to one another; sparse if any of them is."""
    if len(parts) == 1:
        return parts[0].astype(dtype, copy=False)
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], "csr", dtype)
    return np.concatenate(parts, axis=1, dtype=dtype)


def row_blocks(matrix: Matrix, cells_per_row: int = 0, cells_per_block: int = 0) -> list[slice]:
    """Cut up a matrix for a job that works on roughly so many numbers besides its input."""
    n_rows, n_cells = matrix.shape[0], max(CELLS_PER_BLOCK, 16 * cells_per_block)
    step = max(n_cells // (matrix.size // n_rows + cells_per_row + 1), MIN_ROWS)
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def rows_of(matrix: Matrix, rows: slice) -> Matrix:
    """Return one of the `row_blocks`. SciPy's own slicing is slow."""
    if not sparse.issparse(matrix):
        return matrix[rows]
    if rows == slice(0, matrix.shape[0]):
        return matrix
    ends = matrix.indptr[rows.start : rows.stop + 1]
    own = slice(ends[0], ends[-1])
    arrays = matrix.data[own], matrix.indices[own], ends - ends[0]
    return sparse.csr_array(arrays, (len(ends) - 1, matrix.shape[1]))


def by_blocks(
    function: Callable[[Matrix], Array], matrix: Matrix, result: Array, cells_per_row: int = 0
) -> Array:
    """Fill and return `result`, whose rows a function gives for each block of a matrix."""

    def fill(rows: slice) -> None:
        result[rows] = function(rows_of(matrix, rows))

    side_by_side(fill, row_blocks(matrix, result.shape[1] + cells_per_row))
    return result


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, with our threads in the place of BLAS's."""
    if len(items) == 1:
        return [function(items[0])]
    with one_blas_thread():
        return parallel_map(function, items)


def add_up(function: Callable[[Item], list[Any]], items: Sequence[Item]) -> list[Any]:
    """Return the sum over the items of each of the values that a function gives."""

    def add(totals: list[Any], values: list[Any]) -> list[Any]:
        return [total + value for total, value in zip(totals, values, strict=True)]

    runs = [items[start::MAX_RUNS] for start in range(min(len(items), MAX_RUNS))]
    return reduce(add, side_by_side(lambda run: reduce(add, map(function, run)), runs))
