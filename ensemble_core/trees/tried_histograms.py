"""Summing a node's rows by bin for the few features that it tries.

Most nodes of a deep tree are tiny, so they must never sweep all bins: they flag those that they
touch. For a large node the sweep is the cheaper.
"""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import int64, lowest_bit, pointer
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.vectors import take_flags
from ensemble_core.trees.histograms import add_to_cell, lanes_of, read_row
from ensemble_core.trees.sparse_columns import bin_of, is_searched
from ensemble_core.trees.workspace import Rules, Work


@inline
def _add_rows(
    work: Work, rules: Rules, span: Array, tried: Array, n_tried: int, flags_bins: bool
) -> None:
    for position in range(span[0], span[1]):
        bins, lanes = read_row(work, rules, position, (0, rules.n_features), False)
        for place in range(n_tried):
            cell = work.tried_starts[place] + int64(bins[tried[place]])
            add_to_cell(rules, work.histograms, cell, lanes)
            if flags_bins:
                work.occupied[cell] = 1


@inline
def _add_entry(work: Work, rules: Rules, row: int, cell: int, common: int) -> None:
    """Move a row from the common bin's cell to its own."""
    g, h = lanes_of(work, row, False)
    add_to_cell(rules, work.histograms, cell, (g, h))
    if rules.width == 1:
        add_to_cell(rules, work.histograms, common, (-g, -h))
    else:
        work.histograms[common * (rules.width + 1) + g] -= h >> rules.count_bits
        work.histograms[common * (rules.width + 1) + rules.width] -= h
    work.occupied[cell] = 1


@subroutine
def _add_sparse(
    work: Work, rules: Rules, span: Array, tried: Array, n_tried: int, totals: Array
) -> None:
    for position in range(span[0], span[1]):
        work.is_in_node[work.rows[position]] = 1
    for place in range(n_tried):
        feature, start = tried[place], work.tried_starts[place]
        common = start + work.common_bin[feature]
        rest = pointer(work.histograms, common * (rules.width + 1))
        for lane in range(rules.width + 1):
            rest[lane] = totals[lane]
        if is_searched(work, feature, span):
            for position in range(span[0], span[1]):
                row = int64(work.rows[position])
                _add_entry(work, rules, row, start + bin_of(work, feature, row), common)
        else:
            for entry in range(work.column_starts[feature], work.column_starts[feature + 1]):
                row = int64(work.entry_rows[entry])
                if work.is_in_node[row]:
                    _add_entry(work, rules, row, start + int64(work.entry_bins[entry]), common)
        work.occupied[common] = rest[rules.width] != 0
    for position in range(span[0], span[1]):
        work.is_in_node[work.rows[position]] = 0


@inline
def fill_tried(
    work: Work, rules: Rules, span: Array, tried: Array, n_tried: int, totals: Array
) -> bool:
    """Add a node's rows to the zeroed cells of some features. Return whether bins were flagged."""
    start = 0
    for place in range(n_tried):
        work.tried_starts[place] = start
        start += (work.bin_starts[tried[place] + 1] - work.bin_starts[tried[place]] + 63) & -64
    work.tried_starts[n_tried] = start
    if rules.is_sparse:
        _add_sparse(work, rules, span, tried, n_tried, totals)
    elif span[1] - span[0] < 2 * rules.scratch_bins:
        _add_rows(work, rules, span, tried, n_tried, True)
    else:  # A literal argument gives each case a loop of its own.
        _add_rows(work, rules, span, tried, n_tried, False)
        return False
    return True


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
