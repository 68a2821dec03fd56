"""Where each column's distinct values lie, and scaling the columns by that."""

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, inline, kernel, order_by_column, pointer, read_only
from ensemble_plugins.learners.blocks import CELLS_PER_BLOCK, SPARSE_SHARE, Matrix, side_by_side

TAIL_SHARE = 0.1  # The scale ignores this share of a column's distinct values at each end...
NORMAL_SPAN = 2.56  # ...which leaves this many standard deviations of a normal column.
FENCE = 300.0  # Values further than this many scales from the centre are clipped.
MIN_COLUMNS = 8  # That are sorted together: copying fewer reads the whole table for little.
ROWS_PER_COPY = 256


def measure(matrix: Matrix) -> tuple[Array, Array]:
    """Return the spans, and whether each column has missing values.

    The spans are four rows: the columns' centres, scales, and least and greatest finite values.
    """
    n_rows, n_columns = matrix.shape
    if sparse.issparse(matrix):
        summary = _summarise(*_sorted_sparse(matrix))
    else:
        step = max(CELLS_PER_BLOCK // n_rows, MIN_COLUMNS)
        groups = [matrix[:, start : start + step] for start in range(0, n_columns, step)]
        summary = np.hstack(side_by_side(lambda own: _summarise(*_sorted(own)), groups))
    low, high, lowest, highest, n_nonzero, has_gaps = summary
    if n_nonzero.mean() < SPARSE_SHARE * n_rows:  # Then a zero is the rule, and no outlier.
        low = np.where(n_nonzero < n_rows, np.minimum(low, 0), low)
        high = np.where(n_nonzero < n_rows, np.maximum(high, 0), high)
    # Dividing first keeps the largest floats from overflowing.
    centre, scale = low / 2 + high / 2, high / NORMAL_SPAN - low / NORMAL_SPAN
    return np.array([centre, scale, lowest, highest]), has_gaps > 0


def _sorted(matrix: Array) -> tuple[Array, Array]:
    """Return the sorted values of one column after another, and where each column ends."""
    columns = np.empty(matrix.shape[::-1], matrix.dtype)
    _transpose(read_only(matrix), columns)
    columns.sort()
    return columns.ravel(), len(matrix) * np.arange(1, len(columns) + 1)


def _sorted_sparse(matrix: Matrix) -> tuple[Array, Array]:
    """Like `_sorted`, with one zero for all that a column leaves out."""
    n_rows, n_columns = matrix.shape
    with_zero = np.flatnonzero(np.bincount(matrix.indices, minlength=n_columns) < n_rows)
    values = np.append(matrix.data, np.zeros(len(with_zero)))
    columns = np.concatenate([matrix.indices, with_zero], dtype=matrix.indptr.dtype)
    order, starts = order_by_column(values, columns, n_columns)
    return values[order], starts[1:]


def _summarise(values: Array, ends: Array) -> Array:
    """Return what `measure` needs to know of sorted columns, whose values are overwritten."""
    has_gaps, starts = np.isnan(values[ends - 1]), np.append(0, ends[:-1])
    n_distinct, n_nonzero = np.zeros((2, len(ends)), np.intp)
    _keep_distinct(values, starts, ends, n_distinct, n_nonzero)
    last = np.maximum(n_distinct - 1, 0)
    cut = np.ceil(TAIL_SHARE * last).astype(np.intp) * (n_distinct > 4)
    marks = values[starts + np.array([cut, last - cut, 0 * last, last])]
    return np.vstack([np.where(n_distinct, marks, 0), n_nonzero, has_gaps], dtype=np.float64)


def scale_dense(matrix: Array, spans: Array, missing: float) -> Array:
    """Return a matrix without its units, given contiguous spans of as many columns."""
    scaled = np.empty(matrix.shape)
    _scale_dense(read_only(np.ascontiguousarray(matrix)), spans, missing, scaled)
    return scaled


def scale_sparse(matrix: Matrix, columns: Array, spans: Array, missing: float) -> Matrix:
    """Like `scale_dense`, for the stored cells of some columns."""
    place_of_column = np.full(matrix.shape[1], -1, np.int32)
    place_of_column[columns] = np.arange(len(columns))
    values, own, ends = map(read_only, (matrix.data, matrix.indices, matrix.indptr))
    scaled = np.empty_like(values), np.empty_like(own), np.zeros_like(ends)
    _scale_sparse(values, own, ends, place_of_column, spans, missing, *scaled)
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
    """Move each sorted column's distinct finite values to its start."""
    for column in range(len(ends)):
        own, distinct, nonzero, last = pointer(values, starts[column]), 0, 0, np.nan
        for index in range(ends[column] - starts[column]):
            own[distinct] = value = own[index]
            distinct += (value != last) & (abs(value) < np.inf)
            nonzero += value != 0
            last = value
        n_distinct[column], n_nonzero[column] = distinct, nonzero


@inline
def _scaled(value: float, spans: Array, width: int, column: int, missing: float) -> float:
    if value == -np.inf:
        value = spans[2 * width + column]
    if value == np.inf:
        value = spans[3 * width + column]
    scaled = (value - spans[column]) / spans[width + column]
    scaled = -FENCE if scaled < -FENCE else FENCE if scaled > FENCE else scaled
    return scaled if scaled == scaled else missing


@kernel
def _scale_dense(matrix: Array, spans: Array, missing: float, scaled: Array) -> None:
    n_rows, width = matrix.shape
    for row in range(n_rows):
        given, result = pointer(matrix, row * width), pointer(scaled, row * width)
        for column in range(width):
            result[column] = _scaled(given[column], pointer(spans, 0), width, column, missing)


@kernel
def _scale_sparse(
    values: Array,
    columns: Array,
    ends: Array,
    place_of_column: Array,
    spans: Array,
    missing: float,
    scaled: Array,
    places: Array,
    scaled_ends: Array,
) -> None:
    count, width = 0, spans.shape[1]
    for row in range(1, len(ends)):
        for index in range(ends[row - 1], ends[row]):
            place = place_of_column[columns[index]]
            if place >= 0:
                scaled[count] = _scaled(values[index], pointer(spans, 0), width, place, missing)
                places[count] = place
                count += 1
        scaled_ends[row] = count
