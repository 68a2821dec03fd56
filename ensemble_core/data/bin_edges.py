"""Placing the edges between a numeric column's bins: at quantiles, and in very wide gaps.

Finding the values that a sample missed and that may need a bin, such as a rare flag's 1.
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
WIDE = 16.0  # A gap is wide if it spans this many of the bins beside it.
MIN_BLOCK = 8  # The fewest distinct values by which the width of a bin is judged.
BINS_PER_GAP = 8  # So at most an eighth of the edges go to wide gaps.

USUAL_COUNT = 4_096  # With more, the rows are searched a second time.
RUN_CELLS = 2_048  # So many are compared at once, however few columns a row has.

TILE_ROWS = 256  # A tile of the matrix stays in cache while it is read column by column.


class Cuts(NamedTuple):
    """The bins of some columns, and the values for which they were made.

    Attributes:
        edges: Ascending, for each column.
        lows, highs: Closed ranges, ascending within a column. A value in none of its column's
            ranges might have got a bin of its own, had it been seen.
        starts: Where each column's ranges begin, and where they end.
    """

    edges: list[Array]
    lows: Array
    highs: Array
    starts: Array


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
    scratch, gaps = np.empty((2, sizes.max() + 1)), _room_for_gaps(max_bins)
    values, weight = np.asarray(values, np.float64), np.asarray(weight, np.float64)
    _place_edges(values, weight, np.asarray(starts, np.int64), max_bins, scratch, gaps, found, ends)
    edges, (lows, highs) = found[0].copy(), found[1:, : ends[1, -1]]
    return Cuts([edges[a:b] for a, b in pairwise(ends[0].tolist())], lows, highs, ends[1])


def wide_gaps(distinct: Array, max_bins: int) -> Array:
    """Return the positions of the ascending distinct values that follow a very wide gap."""
    gaps, distinct = _room_for_gaps(max_bins), np.array(distinct, np.float64)
    return gaps[: _list_gaps(distinct, max_bins, gaps)]


def _room_for_gaps(max_bins: int) -> Array:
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
            if value != value:  # They are sorted last.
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
                edges[index - 1] = _between(distinct[index - 1], distinct[index])
            n_edges, n_ranges = n_edges + max(n_distinct - 1, 0), n_ranges + n_distinct
        else:
            n_gaps = _find_gaps(distinct, n_distinct, max_bins, gaps)
            n_edges += _cut(distinct, masses, n_distinct, max_bins - n_gaps, gaps, n_gaps, edges)
            for own in range(n_gaps + 1):
                first = gaps[own - 1] if own else 0
                last = gaps[own] - 1 if own < n_gaps else n_distinct - 1
                lows[own] = distinct[first] - _reach(distinct, n_distinct, max_bins, first - 1)
                highs[own] = distinct[last] + _reach(distinct, n_distinct, max_bins, last)
            n_ranges += n_gaps + 1
        ends[0, column + 1], ends[1, column + 1] = n_edges, n_ranges


@inline
def _between(lower: float, upper: float) -> float:
    middle = min(lower / 2 + upper / 2, LARGEST)  # No finite value goes with an infinite one.
    return middle if middle < upper else lower


@inline
def _cut(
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
    for own in range(n_gaps + 1):
        stop = gaps[own] if own < n_gaps else n_distinct
        for index in range(start, stop):
            is_cut, centre = index == start, running + masses[index] / 2
            # Slightly off the exact quantiles, so that rounding in the weights cannot move a cut.
            while n_passed < n_bins - 1 and (n_passed + 1 - 1e-6) * step <= centre:
                is_cut, n_passed = True, n_passed + 1
            running += masses[index]
            if is_cut and index:
                edges[n_edges] = _between(distinct[index - 1], distinct[index])
                n_edges += 1
        start = stop
    return n_edges


@inline
def _capped_total(masses: Array, n_distinct: int, max_bins: int) -> float:
    """Lower the weight of very common values, which would use up the bins that others need."""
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
    """Gaps are judged in blocks of equally many distinct values, about a bin's worth."""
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
def _reach(distinct: Array, n_distinct: int, max_bins: int, index: int) -> float:
    """Return how wide the gap after a value may be without counting as wide."""
    n_blocks = _count_blocks(n_distinct, max_bins)
    block = min(max(((index + 1) * n_blocks - 1) // (n_distinct - 1), 0), n_blocks - 1)
    return min(WIDE * _usual_width(distinct, n_distinct, n_blocks, block), LARGEST)


@inline
def _find_gaps(distinct: Array, n_distinct: int, max_bins: int, gaps: Array) -> int:
    """Write the positions that follow wide gaps, the widest if there is no room for all."""
    if n_distinct <= max_bins or not len(gaps):
        return 0
    n_blocks, factor = _count_blocks(n_distinct, max_bins), WIDE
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
