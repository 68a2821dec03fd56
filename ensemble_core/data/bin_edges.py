"""Choosing the edges between the bins of a numeric column.

Edges go at weighted quantiles, and also into very wide gaps, so that a filler value such as -999
gets a separate bin. A large table is judged by a sample. The other rows are then searched for
values that the sample missed and that may need a bin, such as the 1 of a rare flag.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.runtime.numerics import count_less
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map

UNWEIGHTED = np.empty(0)
LARGEST = float(np.finfo(np.float64).max)
WIDE_GAP_BINS = 16.0  # A gap is wide if it spans this many of the bins beside it.
MIN_BLOCK = 8  # The fewest distinct values by which the width of a bin is judged.
BINS_PER_GAP = 8  # So at most an eighth of the edges go to wide gaps.

INITIAL_UNSEEN_CAPACITY = 4_096  # With more unseen values, the rows are searched again.
RUN_CELLS = 2_048  # The cells that are compared at once, however few columns a row has.

TILE_ROWS = 256  # A tile of the matrix stays in cache while it is read column by column.


class Cuts(NamedTuple):
    """The bin edges of some columns, and the ranges of values that were seen in making them.

    A value outside all the ranges of its column might have got a separate bin, had it been seen.
    """

    edges: list[Array]  # Ascending, for each column.
    lows: Array  # With `highs`, closed ranges that ascend within each column.
    highs: Array
    starts: Array  # Where each column's ranges begin, followed by their total number.


def find_edges(values: Array, weight: Array | None, max_bins: int) -> Array:
    """Return ascending edges, each halfway between two neighbouring values."""
    return cut_column(values, weight, max_bins).edges[0]


def cut_column(values: Array, weight: Array | None, max_bins: int) -> Cuts:
    """Cut one column, whose values are in any order."""
    if weight is None:
        values, weight = np.sort(values), UNWEIGHTED
    else:
        order = np.argsort(values)
        values, weight = values[order], weight[order]
    return cut_sorted(values, weight, np.array([0, len(values)]), max_bins)


def cut_sorted(values: Array, weight: Array, starts: Array, max_bins: int) -> Cuts:
    """Cut several columns, whose sorted values lie end to end from `starts`."""
    sizes = starts[1:] - starts[:-1]
    found = np.empty((3, np.minimum(sizes, max_bins).sum()))
    ends = np.zeros((2, len(starts)), np.int64)
    scratch, gaps = np.empty((2, sizes.max() + 1)), _allocate_gaps(max_bins)
    values, weight = np.asarray(values, np.float64), np.asarray(weight, np.float64)
    _place_edges(values, weight, np.asarray(starts, np.int64), max_bins, scratch, gaps, found, ends)
    edges, (lows, highs) = found[0].copy(), found[1:, : ends[1, -1]]
    return Cuts([edges[a:b] for a, b in pairwise(ends[0].tolist())], lows, highs, ends[1])


def wide_gaps(distinct: Array, max_bins: int) -> Array:
    """Return the positions of the ascending distinct values that follow a very wide gap."""
    gaps, distinct = _allocate_gaps(max_bins), np.array(distinct, np.float64)
    return gaps[: _list_gaps(distinct, max_bins, gaps)]


def _allocate_gaps(max_bins: int) -> Array:
    n_gaps = max_bins // BINS_PER_GAP
    return np.empty(n_gaps if n_gaps > 1 else 0, np.int64)  # Fewer bins have none to spare.


@kernel
def _list_gaps(distinct: Array, max_bins: int, gaps: Array) -> int:
    return _find_gaps(pointer(distinct, 0), len(distinct), max_bins, gaps)


@kernel
def _place_edges(
    values: Array,
    weight: Array,
    starts: Array,
    max_bins: int,
    scratch: Array,
    gaps: Array,
    found: Array,
    ends: Array,
) -> None:
    """Write edges, lows and highs to the rows of `found`, and each column's counts to `ends`."""
    distinct, masses = pointer(scratch, 0), pointer(scratch, scratch.shape[1])
    n_edges = n_ranges = 0
    for column in range(len(starts) - 1):
        n_distinct, previous, mass = 0, np.nan, 0.0
        for index in range(starts[column], starts[column + 1]):
            value = pointer(values, index)[0]
            if value != value:  # NaN is sorted last.
                break
            is_new = value != previous
            n_distinct += is_new
            mass = (0.0 if is_new else mass) + (weight[index] if len(weight) else 1.0)
            distinct[n_distinct - 1], masses[n_distinct - 1], previous = value, mass, value
        edges = pointer(found, n_edges)
        lows = pointer(found, found.shape[1] + n_ranges)
        highs = pointer(lows, found.shape[1])
        if n_distinct <= max_bins:
            for index in range(n_distinct):
                lows[index] = highs[index] = distinct[index]
            for index in range(1, n_distinct):
                edges[index - 1] = _midpoint(distinct[index - 1], distinct[index])
            n_edges, n_ranges = n_edges + max(n_distinct - 1, 0), n_ranges + n_distinct
        else:
            n_gaps = _find_gaps(distinct, n_distinct, max_bins, gaps)
            n_edges += _quantile_edges(
                distinct, masses, n_distinct, max_bins - n_gaps, gaps, n_gaps, edges
            )
            for segment in range(n_gaps + 1):
                first = gaps[segment - 1] if segment else 0
                last = gaps[segment] - 1 if segment < n_gaps else n_distinct - 1
                lows[segment] = distinct[first] - _widest_normal_gap(
                    distinct, n_distinct, max_bins, first - 1
                )
                highs[segment] = distinct[last] + _widest_normal_gap(
                    distinct, n_distinct, max_bins, last
                )
            n_ranges += n_gaps + 1
        ends[0, column + 1], ends[1, column + 1] = n_edges, n_ranges


@inline
def _midpoint(lower: float, upper: float) -> float:
    middle = min(lower / 2 + upper / 2, LARGEST)  # Keeps infinity in a separate bin.
    return middle if middle < upper else lower


@inline
def _quantile_edges(
    distinct: Array,
    masses: Array,
    n_distinct: int,
    n_bins: int,
    gaps: Array,
    n_gaps: int,
    edges: Array,
) -> int:
    """Write the edges of `n_bins` bins of equal weight and those in the gaps; return how many."""
    step = _capped_total(masses, n_distinct, n_bins) / n_bins
    running, n_passed, n_edges, start = 0.0, 0, 0, 0
    for segment in range(n_gaps + 1):
        stop = gaps[segment] if segment < n_gaps else n_distinct
        for index in range(start, stop):
            is_cut, centre = index == start, running + masses[index] / 2
            # Slightly off the exact quantiles, so that rounding in the weights cannot move a cut.
            while n_passed < n_bins - 1 and (n_passed + 1 - 1e-6) * step <= centre:
                is_cut, n_passed = True, n_passed + 1
            running += masses[index]
            if is_cut and index:
                edges[n_edges] = _midpoint(distinct[index - 1], distinct[index])
                n_edges += 1
        start = stop
    return n_edges


@inline
def _capped_total(masses: Array, n_distinct: int, max_bins: int) -> float:
    """Cap the weights of very common values, which would use up the bins. Return the new total."""
    cap = total = np.inf
    for _ in range(20):
        total, largest, n_positive = 0.0, 0.0, 0
        for index in range(n_distinct):
            mass = masses[index] = min(masses[index], cap)
            total, largest, n_positive = total + mass, max(largest, mass), n_positive + (mass > 0)
        cap = 2 * total / max_bins
        if largest <= 1.25 * cap or n_positive < max_bins:
            break
    return total


@inline
def _count_blocks(n_distinct: int, max_bins: int) -> int:
    """Return the number of blocks, each about a bin of distinct values, used to judge gaps."""
    return max(2, min(max_bins, n_distinct // MIN_BLOCK))


@inline
def _usual_width(distinct: Array, n_distinct: int, n_blocks: int, block: int) -> float:
    """Return the width of the narrower block beside this one."""
    width = np.inf
    for other in (block - 1, block + 1):
        if 0 <= other < n_blocks:
            first = other * (n_distinct - 1) // n_blocks
            last = (other + 1) * (n_distinct - 1) // n_blocks
            width = min(width, distinct[last] - distinct[first])
    return width


@inline
def _widest_normal_gap(distinct: Array, n_distinct: int, max_bins: int, index: int) -> float:
    """Return how wide the gap after a value may be without counting as wide."""
    n_blocks = _count_blocks(n_distinct, max_bins)
    block = min(max(((index + 1) * n_blocks - 1) // (n_distinct - 1), 0), n_blocks - 1)
    return min(WIDE_GAP_BINS * _usual_width(distinct, n_distinct, n_blocks, block), LARGEST)


@inline
def _find_gaps(distinct: Array, n_distinct: int, max_bins: int, gaps: Array) -> int:
    """Write the positions that follow wide gaps, the widest if there is no room for all."""
    if n_distinct <= max_bins or not len(gaps):
        return 0
    n_blocks, factor = _count_blocks(n_distinct, max_bins), WIDE_GAP_BINS
    while True:
        n_gaps = 0
        for block in range(n_blocks):
            limit = min(factor * _usual_width(distinct, n_distinct, n_blocks, block), LARGEST)
            first = block * (n_distinct - 1) // n_blocks
            last = (block + 1) * (n_distinct - 1) // n_blocks
            if distinct[last] - distinct[first] <= limit:
                continue
            for index in range(first + 1, last + 1):
                if distinct[index] - distinct[index - 1] > limit:
                    if n_gaps < len(gaps):
                        gaps[n_gaps] = index
                    n_gaps += 1
        if n_gaps <= len(gaps) or factor == np.inf:
            return min(n_gaps, len(gaps))
        factor *= 2


def unseen_rows(matrix: Array, cuts: Sequence[Cuts | None]) -> dict[int, Array]:
    """Return the rows whose value is outside the ranges of `cuts`, for each column that has any."""
    known = [cut for cut in cuts if cut is not None]
    if not known:
        return {}
    columns = np.flatnonzero([cut is not None for cut in cuts])
    lows, highs = (np.concatenate(side) for side in zip(*(cut[1:3] for cut in known), strict=True))
    starts = np.cumsum([0, *(len(cut.lows) for cut in known)])
    matrix = read_only(np.ascontiguousarray(matrix))
    # Most columns have one range, so a vectorised comparison rules out nearly all of their cells.
    limits, has_one_range = (
        np.full((2, matrix.shape[1]), [[-np.inf], [np.inf]]),
        np.diff(starts) == 1,
    )
    limits[:, columns[has_one_range]] = (
        lows[starts[:-1][has_one_range]],
        highs[starts[:-1][has_one_range]],
    )
    with np.errstate(over="ignore"):
        limits = np.tile(limits.astype(matrix.dtype), 1 + RUN_CELLS // matrix.shape[1])
    ranges = limits, columns, lows, highs, starts

    def search(rows: slice, capacity: int = INITIAL_UNSEEN_CAPACITY) -> Array:
        cells = np.empty(capacity, np.int64)
        count = _list_unseen_cells(matrix, rows.start, rows.stop, *ranges, cells)
        return cells[:count] if count <= capacity else search(rows, count)

    cells = np.sort(np.concatenate(parallel_map(search, even_slices(len(matrix), n_threads()))))
    cell_columns, rows = np.divmod(cells, len(matrix))
    cell_columns, firsts = np.unique(cell_columns, return_index=True)
    return dict(zip(cell_columns.tolist(), np.split(rows, firsts)[1:], strict=True))


def are_unseen(values: Array, columns: Array, cuts: Cuts) -> Array:
    """Return which of some entries lie outside the ranges of their columns."""
    mask = np.empty(len(values), bool)
    values, columns = np.asarray(values, np.float64), np.asarray(columns, np.int64)
    _flag_unseen_entries(values, columns, cuts.lows, cuts.highs, cuts.starts, mask)
    return mask


@inline
def _is_outside(value: float, lows: Array, highs: Array, n_ranges: int) -> bool:
    index = count_less(highs, n_ranges, value)
    return value == value and (index == n_ranges or value < lows[index])


@inline
def _is_within(cells: Array, n_cells: int, limits: Array) -> bool:
    """Return whether all cells are within `limits`, which holds lows and highs for whole rows."""
    run, n_outside = limits.shape[1], 0
    floor, ceiling = pointer(limits, 0), pointer(limits, run)
    for start in range(0, n_cells, run):
        values = pointer(cells, start)
        for cell in range(min(run, n_cells - start)):
            n_outside += (values[cell] < floor[cell]) | (values[cell] > ceiling[cell])
    return n_outside == 0


@kernel
def _flag_unseen_entries(
    values: Array, columns: Array, lows: Array, highs: Array, starts: Array, mask: Array
) -> None:
    for entry in range(len(values)):
        first, stop = starts[columns[entry]], starts[columns[entry] + 1]
        low, high = pointer(lows, first), pointer(highs, first)
        mask[entry] = _is_outside(values[entry], low, high, stop - first)


@kernel
def _list_unseen_cells(
    matrix: Array,
    start: int,
    stop: int,
    limits: Array,
    columns: Array,
    lows: Array,
    highs: Array,
    starts: Array,
    cells: Array,
) -> int:
    """Write `column * n_rows + row` of unseen values while there is room; return their number."""
    (n_rows, stride), count = matrix.shape, 0
    for tile in range(start, stop, TILE_ROWS):
        size = min(TILE_ROWS, stop - tile)
        is_clear = _is_within(pointer(matrix, tile * stride), size * stride, limits)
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
