"""Summing rows' lanes by bin, and listing the bins that hold anything."""

from ensemble_core.data.binning import BYTE_BINS
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    add_pair,
    int64,
    lowest_bit,
    pointer,
    prefetch,
    take_flags,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.trees.workspace import LOOKAHEAD, Rules, Work


@inline
def _add_to_cell(cells: Array, cell: int, g: int, h: int, width: int, count_bits: int) -> None:
    if width == 1:
        add_pair(cells, 2 * cell, g, h)
    else:
        cells[cell * (width + 1) + g] += h >> count_bits
        cells[cell * (width + 1) + width] += h


@inline
def _add_rows(
    work: Work,
    rules: Rules,
    span: Array,
    cells: Array,
    tried: Array,
    n_tried: int,
    width: int,
    stride: int,
    flags_bins: bool,
) -> None:
    """Add rows to the cells of all features if `n_tried` is 0, else to those of the tried.

    `stride` is every feature's number of bins, or 0 if they differ.
    """
    rows, pairs, n_features = work.rows, work.pairs, rules.n_features
    starts = work.tried_starts if n_tried else work.bin_starts
    for position in range(int64(span[0]), int64(span[1])):
        upcoming = int64(rows[position + LOOKAHEAD])
        prefetch(work.by_row, upcoming * n_features)
        prefetch(work.by_row, (upcoming + 1) * n_features - 1)
        prefetch(pairs, 2 * upcoming)
        row = int64(rows[position])
        bins, g, h = pointer(work.by_row, row * n_features), pairs[2 * row], pairs[2 * row + 1]
        for place in range(n_tried if n_tried else n_features):
            start = place * stride if stride else starts[place]
            cell = start + int64(bins[tried[place] if n_tried else place])
            _add_to_cell(cells, cell, g, h, width, rules.count_bits)
            if flags_bins:
                work.occupied[cell] = 1


@inline
def _add_entries(work: Work, rules: Rules, span: Array, cells: Array) -> None:
    for position in range(int64(span[0]), int64(span[1])):
        row = int64(work.rows[position])
        g, h = work.pairs[2 * row], work.pairs[2 * row + 1]
        for entry in range(work.entry_starts[row], work.entry_starts[row + 1]):
            _add_to_cell(cells, int64(work.entry_cells[entry]), g, h, rules.width, rules.count_bits)


@inline
def fill_common_bin(cells: Array, n_bins: int, common: int, totals: Array, width: int) -> None:
    """Give a sparse feature's common bin, still empty, what its other bins lack of the totals."""
    if width == 1:
        g, h = totals[0], totals[1]
        for bin_ in range(n_bins):
            g, h = g - cells[2 * bin_], h - cells[2 * bin_ + 1]
        cells[2 * common], cells[2 * common + 1] = g, h
        return
    for lane in range(width + 1):
        rest = totals[lane]
        for bin_ in range(n_bins):
            rest -= cells[bin_ * (width + 1) + lane]
        cells[common * (width + 1) + lane] = rest


@subroutine
def fill_all(work: Work, rules: Rules, span: Array, cells: Array) -> None:
    """Make `cells` the histogram of some rows over all features."""
    n_bins = work.bin_starts[rules.n_features]
    for cell in range(n_bins * (rules.width + 1)):
        cells[cell] = 0
    # Literal arguments give the commonest cases loops of their own.
    if rules.is_sparse:
        _add_entries(work, rules, span, cells)
    elif rules.width > 1:
        _add_rows(work, rules, span, cells, work.features, 0, rules.width, 0, False)
    elif rules.has_even_bins:
        _add_rows(work, rules, span, cells, work.features, 0, 1, BYTE_BINS, False)
    else:
        _add_rows(work, rules, span, cells, work.features, 0, 1, 0, False)


@inline
def fill_tried(work: Work, rules: Rules, span: Array, tried: Array, n_tried: int) -> bool:
    """Add some rows to the zeroed cells of a few features. Return whether bins were flagged.

    Most nodes of a deep tree are tiny, so they must never sweep all bins: they flag those that
    they touch. For a large node the sweep is the cheaper.
    """
    start = 0
    for place in range(n_tried):
        work.tried_starts[place] = start
        start += (work.bin_starts[tried[place] + 1] - work.bin_starts[tried[place]] + 63) & -64
    work.tried_starts[n_tried] = start
    is_small = bool(span[1] - span[0] < 2 * rules.scratch_bins)
    if n_tried > 0 and is_small:
        _add_rows(work, rules, span, work.histograms, tried, n_tried, rules.width, 0, True)
    elif n_tried > 0:
        _add_rows(work, rules, span, work.histograms, tried, n_tried, rules.width, 0, False)
    return is_small


@inline
def list_flagged(occupied: Array, n_bins: int, order: Array) -> int:
    """List the flagged bins, the missing values' aside, and clear the flags; return how many."""
    n_listed = 0
    for first in range(0, n_bins, 64):
        mask = take_flags(occupied, first) & (-1 if first else -2)
        while mask:
            order[n_listed] = first + lowest_bit(mask)
            mask &= mask - 1
            n_listed += 1
    return n_listed


@inline
def list_filled(cells: Array, n_bins: int, width: int, order: Array) -> int:
    """List the bins that hold rows, the missing values' aside; return how many."""
    n_listed = 0
    for bin_ in range(1, n_bins):
        order[n_listed] = bin_
        n_listed += int(cells[bin_ * (width + 1) + width] != 0)
    return n_listed
