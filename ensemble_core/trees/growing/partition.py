"""Dividing the rows among a node's children, and recording the leaf of each.

To read a column of a sparse table, a large node goes through all the entries of the column, and
a small node does a binary search for each of its rows.
"""

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    N_LANES,
    count_ones,
    int64,
    load_lanes,
    permute_eight,
    pointer,
    spread_lanes,
    store_lanes,
    where_above_unsigned,
    where_equal,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.numerics import count_less
from ensemble_core.trees.growing.workspace import (
    N_NODES,
    NOT_PARTITIONED,
    TreeParameters,
    Workspace,
    row_span,
    shard_rows,
)
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT

SplitTest = tuple[Array, int, bool, Array, int, int]  # A split, as `_goes_right` reads it.
# For each mask of which of eight rows go right: the others in order, then those in reverse.
_IS_RIGHT = np.arange(256)[:, None] >> np.arange(8) & 1
_ORDERS = np.argsort(np.where(_IS_RIGHT, 15 - np.arange(8), np.arange(8)))
_PARTITIONS = (_ORDERS @ 8 ** np.arange(8)).astype(np.int32)

MAX_LANE_LEAVES = 128  # Up to here, a byte can tell all nodes apart.
SEARCH_COST = 12  # The cost of one binary search, relative to reading one entry.


@inline
def _flag_left_levels(work: Workspace, node: int, is_left: Array, flag: int) -> None:
    is_left[0] = flag if work.flags[node] & MISSING_LEFT else 0
    for index in range(work.cut[node], work.cut[node] + work.set_size[node]):
        is_left[work.set_levels[index] + 1] = flag


@inline
def _goes_right(test: SplitTest, row: int) -> int:
    bins, stride, is_category, is_left, shift, cut = test
    code = int64(bins[row * stride])
    return int(is_left[code] == 0 if is_category else np.uint64(code - shift) > np.uint64(cut))


@inline
def _move(work: Workspace, test: SplitTest, start: int, stop: int, first: int) -> int:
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
def _apply_split(
    work: Workspace,
    params: TreeParameters,
    node: int,
    part: int,
    bins: Array,
    stride: int,
    first_leaf: int,
) -> None:
    """Partition a node's rows or, if `first_leaf` is not negative, record the leaf of each."""
    span, is_category = row_span(work, params, node, part), work.flags[node] & CATEGORY > 0
    is_left = pointer(work.is_left, part // 2 * params.scratch_bins)
    if is_category:
        _flag_left_levels(work, node, is_left, 1)
    # Shifting wraps the missing values' bin round, from the far left to the far right.
    shift = int(work.flags[node] & MISSING_LEFT == 0)
    test = bins, stride, is_category, is_left, shift, work.cut[node] - shift
    start, stop = span[0], span[1]
    if first_leaf >= 0:
        for position in range(start, stop):
            work.leaves[work.rows[position]] = first_leaf + _goes_right(test, work.rows[position])
    else:
        first = start + (-params.n_rows if work.depth[node] % 2 else params.n_rows)
        middle = _move(work, test, start, stop, first)
        left = row_span(work, params, int64(work.child[node]), part)
        right = pointer(left, 4 * params.n_shards)
        left[0], left[1], right[0], right[1] = first, middle, middle, first + stop - start
    if is_category:
        _flag_left_levels(work, node, is_left, 0)


@inline
def partition_rows_in_cache(work: Workspace, params: TreeParameters, node: int) -> None:
    """Partition a node's rows using the row-major bins, which filling has just put in cache."""
    bins = pointer(work.by_row, int64(work.feature[node]))
    _apply_split(work, params, node, 0, bins, params.n_features, -1)


@subroutine
def partition_rows(
    work: Workspace, params: TreeParameters, node: int, part: int, first_leaf: int
) -> None:
    """Apply a node's split to one part of its rows, using the column-major bins."""
    feature, span = int64(work.feature[node]), row_span(work, params, node, part)
    bins = pointer(work.by_column, feature * params.n_rows)
    if params.is_sparse:
        bins = work.dense_column
        _densify_column(work, feature, span)
    _apply_split(work, params, node, part, bins, 1, first_leaf)


@inline
def _in_all_lanes(byte: int) -> Array:
    return spread_lanes(int64(byte) * 0x01010101)


@inline
def _byte_label(work: Workspace, node: int) -> Array:
    """Return a byte that only this node has, in all lanes. That of a leaf is its number."""
    child = int64(work.child[node])
    return _in_all_lanes(child if work.flags[node] & LEAF else MAX_LANE_LEAVES + child // 2)


@inline
def _suits_lanes(work: Workspace, params: TreeParameters, n_rows: int) -> bool:
    if not params.has_byte_bins or n_rows < N_LANES or work.counts[N_NODES] >= 2 * MAX_LANE_LEAVES:
        return False
    flags = 0
    for node in range(work.counts[N_NODES]):
        flags |= 0 if work.flags[node] & LEAF else int64(work.flags[node])
    return not flags & CATEGORY


@subroutine
def _assign_by_lanes(
    work: Workspace, params: TreeParameters, shard: int, start: int, stop: int
) -> None:
    """Apply every split to N_LANES consecutive rows at once, as the vectorised predictor does.

    This is faster than following the partitions, and rows of weight 0 need none.
    """
    found = pointer(work.lanes, shard * N_LANES)
    for block in range(start, stop, N_LANES):
        first, labels = min(block, stop - N_LANES), _byte_label(work, 0)
        for node in range(work.counts[N_NODES]):
            if work.flags[node] & LEAF:
                continue
            bins = load_lanes(
                pointer(work.by_column, int64(work.feature[node]) * params.n_rows + first)
            )
            child = int64(work.child[node])
            left, right = _byte_label(work, child), _byte_label(work, child + 1)
            chosen = where_above_unsigned(bins, _in_all_lanes(work.cut[node]), right, left)
            if not work.flags[node] & MISSING_LEFT:
                chosen = where_equal(bins, _in_all_lanes(0), right, chosen)
            labels = where_equal(labels, _byte_label(work, node), chosen, labels)
        store_lanes(found, 0, labels)
        leaves = pointer(work.leaves, first)
        for row in range(N_LANES):
            leaves[row] = found[row]


@subroutine
def assign_leaves(work: Workspace, params: TreeParameters, shard: int) -> None:
    """Write the leaf of each of a shard's rows, those of weight 0 included."""
    start, stop = shard_rows(params, shard)
    if _suits_lanes(work, params, stop - start):
        _assign_by_lanes(work, params, shard, start, stop)
        return
    for part in range(2 * shard, 2 * shard + 2):
        for node in range(work.counts[N_NODES]):
            flags, child = work.flags[node], int64(work.child[node])
            if flags & LEAF and not flags & NOT_PARTITIONED:
                span = row_span(work, params, node, part)
                for position in range(span[0], span[1]):
                    work.leaves[work.rows[position]] = child
            elif not flags & LEAF and (flags & NOT_PARTITIONED or part % 2):
                partition_rows(
                    work, params, node, part, work.child[child] if flags & NOT_PARTITIONED else -1
                )


@inline
def uses_binary_search(work: Workspace, feature: int, span: Array) -> bool:
    n_entries = work.column_starts[feature + 1] - work.column_starts[feature]
    return bool(SEARCH_COST * (span[1] - span[0]) < n_entries)


@inline
def _first_entry_from(work: Workspace, feature: int, row: int) -> int:
    """Return the index of a column's first entry in this row or a later one."""
    first = work.column_starts[feature]
    n_entries = work.column_starts[feature + 1] - first
    return int64(first + count_less(pointer(work.entry_rows, first), n_entries, row))


@inline
def sparse_bin(work: Workspace, feature: int, row: int) -> int:
    entry = _first_entry_from(work, feature, row)
    is_stored = entry < work.column_starts[feature + 1] and work.entry_rows[entry] == row
    return int64(work.entry_bins[entry] if is_stored else work.common_bin[feature])


@subroutine
def _densify_column(work: Workspace, feature: int, span: Array) -> None:
    """Write a sparse column's bin for each row of a span to `work.dense_column`."""
    searches = uses_binary_search(work, feature, span)
    for position in range(span[0], span[1]):
        row = int64(work.rows[position])
        work.dense_column[row] = (
            sparse_bin(work, feature, row) if searches else work.common_bin[feature]
        )
    if not searches and span[0] < span[1]:
        # The rows are in order, up or down, and those beyond them may be another thread's.
        one, other = int64(work.rows[span[0]]), int64(work.rows[span[1] - 1])
        first = _first_entry_from(work, feature, min(one, other))
        for entry in range(first, _first_entry_from(work, feature, max(one, other) + 1)):
            work.dense_column[work.entry_rows[entry]] = work.entry_bins[entry]
