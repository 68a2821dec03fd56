"""Placing the edges between a numeric column's bins: at quantiles, and in very wide gaps."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import inline, kernel

UNWEIGHTED = np.empty(0)
LARGEST = float(np.finfo(np.float64).max)
WIDE = 16.0  # A gap is wide if it spans this many of the bins beside it.
MIN_BLOCK = 8  # The fewest distinct values by which the width of a bin is judged.
BINS_PER_GAP = 8  # So at most an eighth of the edges go to wide gaps.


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
