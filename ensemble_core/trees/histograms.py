"""Summing rows' lanes by bin, and listing the bins that hold anything."""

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

TILE_ROWS = 8_192  # Their lanes stay in cache while one group of columns after another is added.


@inline
def _add_to_cell(cells: Array, cell: int, g: int, h: int, width: int, count_bits: int) -> None:
    if width == 1:
        add_pair(cells, 2 * cell, g, h)
    else:
        cells[cell * (width + 1) + g] += h >> count_bits
        cells[cell * (width + 1) + width] += h


@inline
def _read_row(work: Work, rules: Rules, position: int, stop: int) -> tuple[Array, int, int]:
    """Return a row's bins and lanes, and prefetch a later row's. Past `stop`, the lanes are 0."""
    upcoming, n_features = int64(work.rows[min(position, stop) + LOOKAHEAD - 1]), rules.n_features
    prefetch(work.by_row, upcoming * n_features)
    prefetch(work.by_row, (upcoming + 1) * n_features - 1)
    prefetch(work.pairs, 2 * upcoming)
    row, keep = int64(work.rows[min(position, stop - 1)]), -int(position < stop)
    pair = pointer(work.pairs, 2 * row)
    return pointer(work.by_row, row * n_features), pair[0] & keep, pair[1] & keep


@inline
def _add_rows(
    work: Work,
    rules: Rules,
    span: Array,
    cells: Array,
    features: Array,
    starts: Array,
    n_features: int,
    flags_bins: bool,
) -> None:
    """Add rows to the cells of some features, for any number of lanes."""
    for position in range(int64(span[0]), int64(span[1])):
        bins, g, h = _read_row(work, rules, position, position + 1)
        for place in range(n_features):
            cell = starts[place] + int64(bins[features[place]])
            _add_to_cell(cells, cell, g, h, rules.width, rules.count_bits)
            if flags_bins:
                work.occupied[cell] = 1


@inline
def _add_four_rows(work: Work, rules: Rules, span: Array, cells: Array) -> None:
    """`_add_rows` for two lanes and all features, with four rows sharing each turn of the loop."""
    stop = int64(span[1])
    for position in range(int64(span[0]), stop, 4):
        a, b = _read_row(work, rules, position, stop), _read_row(work, rules, position + 1, stop)
        c, d = (
            _read_row(work, rules, position + 2, stop),
            _read_row(work, rules, position + 3, stop),
        )
        for feature in range(rules.n_features):
            own = pointer(cells, 2 * work.bin_starts[feature])
            add_pair(own, 2 * int64(a[0][feature]), a[1], a[2])
            add_pair(own, 2 * int64(b[0][feature]), b[1], b[2])
            add_pair(own, 2 * int64(c[0][feature]), c[1], c[2])
            add_pair(own, 2 * int64(d[0][feature]), d[1], d[2])


@inline
def _column(work: Work, rules: Rules, cells: Array, feature: int) -> tuple[Array, Array]:
    own = pointer(cells, 2 * work.bin_starts[feature])
    return own, pointer(work.by_column, feature * rules.n_rows)


@inline
def _add_four_columns(work: Work, rules: Rules, start: int, stop: int, cells: Array) -> None:
    """The same for consecutive rows, four columns at a time, whose cells then stay in cache."""
    pairs, n_grouped = work.pairs, rules.n_features & -4
    for first in range(start, stop, TILE_ROWS):
        last = min(first + TILE_ROWS, stop)
        for feature in range(0, n_grouped, 4):
            a, b = _column(work, rules, cells, feature), _column(work, rules, cells, feature + 1)
            c, d = (
                _column(work, rules, cells, feature + 2),
                _column(work, rules, cells, feature + 3),
            )
            for row in range(first, last):
                g, h = pairs[2 * row], pairs[2 * row + 1]
                add_pair(a[0], 2 * int64(a[1][row]), g, h)
                add_pair(b[0], 2 * int64(b[1][row]), g, h)
                add_pair(c[0], 2 * int64(c[1][row]), g, h)
                add_pair(d[0], 2 * int64(d[1][row]), g, h)
        for feature in range(n_grouped, rules.n_features):
            a = _column(work, rules, cells, feature)
            for row in range(first, last):
                add_pair(a[0], 2 * int64(a[1][row]), pairs[2 * row], pairs[2 * row + 1])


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
def fill_all(work: Work, rules: Rules, span: Array, cells: Array, is_root: bool) -> None:
    """Make `cells` the histogram of a shard's rows in one node, over all features."""
    for cell in range(work.bin_starts[rules.n_features] * (rules.width + 1)):
        cells[cell] = 0
    if rules.is_sparse:
        _add_entries(work, rules, span, cells)
    elif rules.width > 1:
        _add_rows(work, rules, span, cells, work.features, work.bin_starts, rules.n_features, False)
    elif is_root and span[3] - span[2] <= (span[1] - span[0]) // 4:  # Few rows have weight 0.
        _add_four_columns(work, rules, int64(span[0]), int64(span[3]), cells)
    else:
        _add_four_rows(work, rules, span, cells)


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
    if is_small:  # A literal argument gives each case a loop of its own.
        _add_rows(work, rules, span, work.histograms, tried, work.tried_starts, n_tried, True)
    else:
        _add_rows(work, rules, span, work.histograms, tried, work.tried_starts, n_tried, False)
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
