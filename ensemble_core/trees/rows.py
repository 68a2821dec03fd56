"""Per-row work: fixed-point lanes, dividing a node's rows, and telling rows their leaves."""

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, count_ones, float_of, int64, pointer
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.vectors import permute_eight
from ensemble_core.trees.sparse_columns import spread_column
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT
from ensemble_core.trees.workspace import N_NODES, UNDIVIDED, Rules, Work

Test = tuple[Array, int, bool, Array, int, int]  # A split, as `_goes_right` reads it.

# For each mask of which of eight rows go right: the others in order, then those in reverse.
_IS_RIGHT = np.arange(256)[:, None] >> np.arange(8) & 1
_ORDERS = np.argsort(np.where(_IS_RIGHT, 15 - np.arange(8), np.arange(8)))
_PARTITIONS = (_ORDERS @ 8 ** np.arange(8)).astype(np.int32)


@inline
def span_of(work: Work, rules: Rules, node: int, part: int) -> Array:
    """Return where a node's rows start and stop. Shard s has the parts 2s and 2s + 1."""
    return pointer(work.spans, 2 * (node * 2 * rules.n_shards + part))


@inline
def _rounded(value: float) -> int:
    return bits_of(value + 1.5 * 2.0**52) - 0x4338000000000000


@inline
def _fix_lanes(
    work: Work, rules: Rules, start: int, stop: int, is_packed: bool
) -> tuple[int, int, int]:
    """Turn loaded rows into fixed point. Return their G, their H and how many have a weight."""
    pairs, total_g, total_h, n_counted = work.pairs, 0, 0, 0
    for row in range(start, stop):
        g, counts = float_of(pairs[2 * row]), int(pairs[2 * row + 1] > 0)
        h = max(_rounded(float_of(pairs[2 * row + 1]) * rules.h_scale), counts)
        lane = _rounded(g * rules.g_scale)
        if rules.has_labels and rules.width == 1:
            lane = h if lane else -h
        h = h << rules.count_bits | min(counts, rules.count_bits)
        if is_packed:
            work.words[row] = (lane << rules.packed_bits) + h
        else:
            pairs[2 * row], pairs[2 * row + 1] = lane, h
        total_g, total_h, n_counted = total_g + lane, total_h + h, n_counted + counts
        work.rows[row] = row
    return total_g, total_h, n_counted


@subroutine
def start_rows(work: Work, rules: Rules, shard: int, totals: Array) -> None:
    """Turn a shard's loaded rows into fixed point, total them and put them in the root."""
    start = shard * rules.n_rows // rules.n_shards
    stop = (shard + 1) * rules.n_rows // rules.n_shards
    if rules.packed_bits:  # A literal argument gives each case a loop of its own.
        totals[0], totals[rules.width], n_counted = _fix_lanes(work, rules, start, stop, True)
    else:
        totals[0], totals[rules.width], n_counted = _fix_lanes(work, rules, start, stop, False)
    pairs, middle = work.pairs, start + n_counted
    if rules.width > 1:
        for label in range(rules.width):
            totals[label] = 0
        for row in range(start, stop):
            totals[pairs[2 * row]] += pairs[2 * row + 1] >> rules.count_bits
    if middle < stop:
        front, back = start, middle
        for row in range(start, stop):
            counts = int(pairs[2 * row + 1] > 0)
            work.rows[back + (front - back) * counts] = row
            front, back = front + counts, back + 1 - counts
    span = span_of(work, rules, 0, 2 * shard)
    span[0], span[1], span[2], span[3] = start, middle, middle, stop


@inline
def _mark_levels(work: Work, node: int, is_left: Array, mark: int) -> None:
    is_left[0] = mark if work.flags[node] & MISSING_LEFT else 0
    for index in range(work.cut[node], work.cut[node] + work.set_size[node]):
        is_left[work.set_levels[index] + 1] = mark


@inline
def _goes_right(test: Test, row: int) -> int:
    bins, stride, is_category, is_left, shift, cut = test
    code = int64(bins[row * stride])
    return int(is_left[code] == 0 if is_category else np.uint64(code - shift) > np.uint64(cut))


@inline
def _move(work: Work, test: Test, start: int, stop: int, first: int) -> int:
    """Copy rows to `first` on, the left ones from the front and the right from the back.

    Return where they meet. Every row is written at both ends, which saves a branch.
    """
    rows, middle, position = work.rows, first, start
    while stop - position >= 16:
        mask = 0
        for index in range(7, -1, -1):
            mask = 2 * mask + _goes_right(test, rows[position + index])
        front = pointer(rows, middle)
        back, order = pointer(front, stop - position - 8), _PARTITIONS[mask]
        permute_eight(pointer(rows, position), order, front, back)
        middle, position = middle + 8 - count_ones(mask), position + 8
    for rest in range(position, stop):
        row = rows[middle] = rows[middle + stop - 1 - rest] = rows[rest]
        middle += 1 - _goes_right(test, row)
    return middle


@inline
def _send(
    work: Work, rules: Rules, node: int, part: int, bins: Array, stride: int, first_leaf: int
) -> None:
    """Apply a node's split to its rows: move them, or with `first_leaf`, record their leaves."""
    span, is_category = span_of(work, rules, node, part), work.flags[node] & CATEGORY > 0
    is_left = pointer(work.is_left, part // 2 * rules.scratch_bins)
    if is_category:
        _mark_levels(work, node, is_left, 1)
    # Shifting wraps the missing values' bin round, from the far left to the far right.
    shift = int(work.flags[node] & MISSING_LEFT == 0)
    test = bins, stride, is_category, is_left, shift, work.cut[node] - shift
    start, stop = span[0], span[1]
    if first_leaf >= 0:
        for position in range(start, stop):
            work.leaves[work.rows[position]] = first_leaf + _goes_right(test, work.rows[position])
    else:
        first = start + (-rules.n_rows if work.depth[node] % 2 else rules.n_rows)
        middle = _move(work, test, start, stop, first)
        left = span_of(work, rules, int64(work.child[node]), part)
        right = pointer(left, 4 * rules.n_shards)
        left[0], left[1], right[0], right[1] = first, middle, middle, first + stop - start
    if is_category:
        _mark_levels(work, node, is_left, 0)


@inline
def divide_by_row(work: Work, rules: Rules, node: int) -> None:
    """Divide a node's rows, reading the cache lines that its histograms were filled from."""
    bins = pointer(work.by_row, int64(work.feature[node]))
    _send(work, rules, node, 0, bins, rules.n_features, -1)


@subroutine
def divide(work: Work, rules: Rules, node: int, part: int, first_leaf: int) -> None:
    """Divide one part of a node's rows between its children; see `_send`."""
    feature, span = int64(work.feature[node]), span_of(work, rules, node, part)
    bins = pointer(work.by_column, feature * rules.n_rows)
    if rules.is_sparse:
        bins = work.spread_bins
        spread_column(work, feature, span)
    _send(work, rules, node, part, bins, 1, first_leaf)


@subroutine
def assign_leaves(work: Work, rules: Rules, shard: int) -> None:
    """Write the leaf of each of a shard's rows, those of weight 0 included."""
    for part in range(2 * shard, 2 * shard + 2):
        for node in range(work.counts[N_NODES]):
            flags, child = work.flags[node], int64(work.child[node])
            if flags & LEAF and not flags & UNDIVIDED:
                span = span_of(work, rules, node, part)
                for position in range(span[0], span[1]):
                    work.leaves[work.rows[position]] = child
            elif not flags & LEAF and (flags & UNDIVIDED or part % 2):
                divide(work, rules, node, part, work.child[child] if flags & UNDIVIDED else -1)


@inline
def has_one_target(work: Work, start: int, stop: int, bits: int) -> bool:
    """Say whether G / H is the same in all rows, up to rounding. A mixed node exits soon."""
    first = pointer(work.pairs, 2 * work.rows[start])
    g_first, h_first = float(first[0]), float(first[1] >> bits)
    for position in range(start + 1, stop):
        pair = pointer(work.pairs, 2 * work.rows[position])
        g, h = float(pair[0]), float(pair[1] >> bits)
        if abs(g * h_first - g_first * h) > abs(g) + abs(g_first) + h + h_first:
            return False
    return True
