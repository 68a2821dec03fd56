"""Finding the values that a sample missed and that may need a bin, such as a rare flag's 1."""

from collections.abc import Sequence

import numpy as np

from ensemble_core.data.edges import Cuts
from ensemble_core.data.ruler import TILE_ROWS
from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.runtime.mathematics import count_less
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map

USUAL_COUNT = 4_096  # With more, the rows are searched a second time.
RUN_CELLS = 2_048  # So many are compared at once, however few columns a row has.


def unseen_rows(matrix: Array, cuts: Sequence[Cuts | None]) -> dict[int, Array]:
    """Return, for the columns that have any, the rows outside the ranges of the column's cuts."""
    known = [own for own in cuts if own is not None]
    if not known:
        return {}
    columns = np.flatnonzero([own is not None for own in cuts])
    lows, highs = (np.concatenate(side) for side in zip(*(own[1:3] for own in known), strict=True))
    starts = np.cumsum([0, *(len(own.lows) for own in known)])
    matrix = read_only(np.ascontiguousarray(matrix))
    # Most columns have one range, and nearly all of their cells are cleared in vectors.
    fences, is_plain = np.full((2, matrix.shape[1]), [[-np.inf], [np.inf]]), np.diff(starts) == 1
    fences[:, columns[is_plain]] = lows[starts[:-1][is_plain]], highs[starts[:-1][is_plain]]
    with np.errstate(over="ignore"):
        fences = np.tile(fences.astype(matrix.dtype), 1 + RUN_CELLS // matrix.shape[1])
    ranges = fences, columns, lows, highs, starts

    def search(rows: slice, room: int = USUAL_COUNT) -> Array:
        cells = np.empty(room, np.int64)
        count = _list_cells(matrix, rows.start, rows.stop, *ranges, cells)
        return cells[:count] if count <= room else search(rows, count)

    cells = np.sort(np.concatenate(parallel_map(search, even_slices(len(matrix), n_threads()))))
    owners, rows = np.divmod(cells, len(matrix))
    owners, firsts = np.unique(owners, return_index=True)
    return dict(zip(owners.tolist(), np.split(rows, firsts)[1:], strict=True))


def are_unseen(values: Array, columns: Array, cuts: Cuts) -> Array:
    """Return which of some entries lie outside the ranges of their columns."""
    mask = np.empty(len(values), bool)
    values, columns = np.asarray(values, np.float64), np.asarray(columns, np.int64)
    _mask_entries(values, columns, cuts.lows, cuts.highs, cuts.starts, mask)
    return mask


@inline
def _is_outside(value: float, lows: Array, highs: Array, n_ranges: int) -> bool:
    own = count_less(highs, n_ranges, value)
    return value == value and (own == n_ranges or value < lows[own])


@inline
def _is_within(cells: Array, n_cells: int, fences: Array) -> bool:
    """Return whether no cell passes its fences, which are those of some whole rows."""
    run, n_outside = fences.shape[1], 0
    floor, ceiling = pointer(fences, 0), pointer(fences, run)
    for start in range(0, n_cells, run):
        values = pointer(cells, start)
        for cell in range(min(run, n_cells - start)):
            n_outside += (values[cell] < floor[cell]) | (values[cell] > ceiling[cell])
    return n_outside == 0


@kernel
def _mask_entries(
    values: Array, columns: Array, lows: Array, highs: Array, starts: Array, mask: Array
) -> None:
    for entry in range(len(values)):
        first, stop = starts[columns[entry]], starts[columns[entry] + 1]
        low, high = pointer(lows, first), pointer(highs, first)
        mask[entry] = _is_outside(values[entry], low, high, stop - first)


@kernel
def _list_cells(
    matrix: Array,
    start: int,
    stop: int,
    fences: Array,
    columns: Array,
    lows: Array,
    highs: Array,
    starts: Array,
    cells: Array,
) -> int:
    """Write `column * n_rows + row` while there is room, and return how many there are."""
    (n_rows, stride), count = matrix.shape, 0
    for tile in range(start, stop, TILE_ROWS):
        size = min(TILE_ROWS, stop - tile)
        is_clear = _is_within(pointer(matrix, tile * stride), size * stride, fences)
        for place, column in enumerate(columns):
            values = pointer(matrix, tile * stride + column)
            n_ranges = starts[place + 1] - starts[place]
            if is_clear and n_ranges == 1:
                continue
            low, high = pointer(lows, starts[place]), pointer(highs, starts[place])
            for row in range(size):
                if _is_outside(values[row * stride], low, high, n_ranges):
                    if count < len(cells):
                        cells[count] = column * n_rows + tile + row
                    count += 1
    return count
