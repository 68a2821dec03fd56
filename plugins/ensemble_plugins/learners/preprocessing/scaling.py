"""Robust scaling of numeric columns by their percentiles."""

import numpy as np
from scipy import sparse

from ensemble_core.kit import (
    Array,
    inline,
    kernel,
    order_by_column,
    pointer,
    read_only,
)
from ensemble_plugins.learners.matrices import (
    CELLS_PER_BLOCK,
    SPARSE_SHARE,
    Matrix,
    map_threads,
)

TAIL_SHARE = 0.1  # The scale ignores this share of a column's distinct values at each end.
NORMAL_RANGE = 2.56  # The rest of a normal column covers this many standard deviations.
MAX_SCALED = 300.0  # Values further than this many scales from the centre are clipped.
MIN_COLUMNS_PER_SORT = 8  # Copying fewer columns at a time would read the table too often.
ROWS_PER_COPY = 256


def fit_scaling(matrix: Matrix) -> tuple[Array, Array]:
    """Return the scaling of the columns, and whether each has missing values.

    The scaling has four rows: the centres, the scales, and the lowest and highest finite values.
    """
    n_rows, n_columns = matrix.shape
    if sparse.issparse(matrix):
        summary = _summarise(*_sort_sparse_columns(matrix))
    else:
        step = max(CELLS_PER_BLOCK // n_rows, MIN_COLUMNS_PER_SORT)
        parts = [matrix[:, start : start + step] for start in range(0, n_columns, step)]
        summary = np.hstack(map_threads(lambda part: _summarise(*_sort_columns(part)), parts))
    low, high, lowest, highest, n_nonzero, has_missing = summary
    if n_nonzero.mean() < SPARSE_SHARE * n_rows:  # In a table of mostly zeros, 0 is no outlier.
        low = np.where(n_nonzero < n_rows, np.minimum(low, 0), low)
        high = np.where(n_nonzero < n_rows, np.maximum(high, 0), high)
    # Dividing first keeps the largest floats from overflowing.
    centre, scale = low / 2 + high / 2, high / NORMAL_RANGE - low / NORMAL_RANGE
    return np.array([centre, scale, lowest, highest]), has_missing > 0


def _sort_columns(matrix: Array) -> tuple[Array, Array]:
    """Return the sorted values of one column after another, and where each column ends."""
    columns = np.empty(matrix.shape[::-1], matrix.dtype)
    _transpose(read_only(np.ascontiguousarray(matrix)), columns)
    columns.sort()
    return columns.ravel(), len(matrix) * np.arange(1, len(columns) + 1)


def _sort_sparse_columns(matrix: Matrix) -> tuple[Array, Array]:
    """Like `_sort_columns`, with a single 0 for all the cells that a column does not store."""
    n_rows, n_columns = matrix.shape
    with_zero = np.flatnonzero(np.bincount(matrix.indices, minlength=n_columns) < n_rows)
    values = np.append(matrix.data, np.zeros(len(with_zero)))
    columns = np.concatenate([matrix.indices, with_zero], dtype=matrix.indptr.dtype)
    order, starts = order_by_column(values, columns, n_columns)
    return values[order], starts[1:]


def _summarise(values: Array, ends: Array) -> Array:
    """Return the statistics that `fit_scaling` needs of sorted columns. Overwrites `values`."""
    has_missing, starts = np.isnan(values[ends - 1]), np.append(0, ends[:-1])
    n_distinct, n_nonzero = np.zeros((2, len(ends)), np.intp)
    _keep_distinct(values, starts, ends, n_distinct, n_nonzero)
    last = np.maximum(n_distinct - 1, 0)
    tail = np.ceil(TAIL_SHARE * last).astype(np.intp) * (n_distinct > 4)
    quantiles = np.where(
        n_distinct, values[starts + np.array([tail, last - tail, 0 * last, last])], 0
    )
    return np.vstack([quantiles, n_nonzero, has_missing], dtype=np.float64)


def scale_dense(matrix: Array, scaling: Array, missing: float) -> Array:
    """Return a scaled copy of a matrix. `scaling` must be contiguous and have as many columns."""
    scaled = np.empty(matrix.shape)
    _scale_dense(read_only(np.ascontiguousarray(matrix)), scaling, missing, scaled)
    return scaled


def scale_tensor(matrix: Array, scaling: Array, missing: float) -> Matrix:
    """Like `scale_dense`, for exporting."""
    centre, scale, lowest, highest = scaling
    finite = np.nan_to_num(matrix, nan=np.nan, posinf=highest, neginf=lowest)
    scaled = ((finite - centre) / scale).clip(-MAX_SCALED, MAX_SCALED)
    return np.where(np.isnan(matrix), missing, scaled)


def scale_sparse(matrix: Matrix, columns: Array, scaling: Array, missing: float) -> Matrix:
    """Like `scale_dense`, for the stored cells of some columns."""
    new_column = np.full(matrix.shape[1], -1, np.int32)
    new_column[columns] = np.arange(len(columns))
    values, indices, ends = map(read_only, (matrix.data, matrix.indices, matrix.indptr))
    scaled = np.empty_like(values), np.empty_like(indices), np.zeros_like(ends)
    _scale_sparse(values, indices, ends, new_column, scaling, missing, *scaled)
    return sparse.csr_array(scaled, (matrix.shape[0], len(columns)))


@kernel
def _transpose(matrix: Array, columns: Array) -> None:
    for start in range(0, len(matrix), ROWS_PER_COPY):
        block = matrix[start : start + ROWS_PER_COPY]
        for column in range(len(columns)):
            copy = pointer(columns, column * len(matrix) + start)
            for row in range(len(block)):
                copy[row] = block[row, column]


@kernel
def _keep_distinct(
    values: Array, starts: Array, ends: Array, n_distinct: Array, n_nonzero: Array
) -> None:
    """Move each sorted column's distinct finite values to its start, and count them."""
    for column in range(len(ends)):
        cells, distinct, nonzero, previous = pointer(values, starts[column]), 0, 0, np.nan
        for index in range(ends[column] - starts[column]):
            cells[distinct] = value = cells[index]
            distinct += (value != previous) & (abs(value) < np.inf)
            nonzero += value != 0
            previous = value
        n_distinct[column], n_nonzero[column] = distinct, nonzero


@inline
def _scale_value(value: float, scaling: Array, width: int, column: int, missing: float) -> float:
    if value == -np.inf:
        value = scaling[2 * width + column]
    if value == np.inf:
        value = scaling[3 * width + column]
    scaled = (value - scaling[column]) / scaling[width + column]
    scaled = -MAX_SCALED if scaled < -MAX_SCALED else MAX_SCALED if scaled > MAX_SCALED else scaled
    return scaled if scaled == scaled else missing


@kernel
def _scale_dense(matrix: Array, scaling: Array, missing: float, scaled: Array) -> None:
    (n_rows, width), flat = matrix.shape, pointer(scaling, 0)
    for row in range(n_rows):
        given, result = pointer(matrix, row * width), pointer(scaled, row * width)
        for column in range(width):
            result[column] = _scale_value(given[column], flat, width, column, missing)


@kernel
def _scale_sparse(
    values: Array,
    indices: Array,
    ends: Array,
    new_column: Array,
    scaling: Array,
    missing: float,
    scaled_values: Array,
    scaled_indices: Array,
    scaled_ends: Array,
) -> None:
    count, width, flat = 0, scaling.shape[1], pointer(scaling, 0)
    for row in range(1, len(ends)):
        for entry in range(ends[row - 1], ends[row]):
            column = new_column[indices[entry]]
            if column >= 0:
                scaled_values[count] = _scale_value(values[entry], flat, width, column, missing)
                scaled_indices[count] = column
                count += 1
        scaled_ends[row] = count
