"""Scoring by walking: for deep trees, and for few rows.

One walk is a chain of dependent loads. Here many walkers, over rows or over trees, each take
one step before any takes the next, so that the processor overlaps their chains.
"""

from collections.abc import Sequence

import numpy as np

from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import int64, pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

N_WALKERS = 512
# A split is six int32: a float64 threshold, the feature, and where left, right and missing
# values go. That is the position of another split, or ~leaf. A category split has ~feature,
# and in place of a threshold the span of its levels.
FEATURE, NEXT, SPLIT_SIZE = 2, 3, 6
ROOT, FIRST_VALUE, COLUMN, WIDTH, TREE_SIZE = range(5)
MAX_SPLITS = (2**31 - 1) // SPLIT_SIZE


class Walks:
    """Trees laid out for walking. `columns` says where each tree's values start in a row."""

    def __init__(self, trees: Sequence[Tree], columns: Sequence[int]) -> None:
        sizes = [(len(tree.values) - 1, tree.values.size, len(tree.set_levels)) for tree in trees]
        starts = np.cumsum([(0, 0, 0), *sizes], axis=0)
        if starts[-1, 0] > MAX_SPLITS or starts[-1, 2] >= 2**31:
            raise InputError(f"A model can have at most {MAX_SPLITS:,} splits; grow smaller trees.")
        splits, roots = np.empty(SPLIT_SIZE * starts[-1, 0], np.int32), []
        thresholds = splits.view(np.float64)
        places = np.empty(max(len(tree.flags) for tree in trees), np.int32)
        for tree, (first, _, first_level) in zip(trees, starts.tolist(), strict=False):
            nodes = map(read_only, (tree.feature, tree.threshold, tree.child, tree.flags))
            _pack(*nodes, tree.set_starts + first_level, first, places, splits, thresholds)
            roots.append(places[0])
        widths = [tree.values.size // len(tree.values) for tree in trees]
        self._arrays = (
            splits,
            thresholds,
            np.concatenate([tree.set_levels for tree in trees]),
            np.concatenate([tree.values.ravel() for tree in trees]),
            np.column_stack([roots, starts[:-1, 1], columns, widths]).ravel(),
        )

    def add(self, matrix: Array, totals: Array) -> None:
        """Add every tree's values for the rows of `matrix` to `totals` (n_rows, width)."""
        _add_walks(*self._arrays, read_only(matrix), totals, np.empty(3 * N_WALKERS, np.int64))


@kernel
def _pack(
    feature: Array,
    threshold: Array,
    child: Array,
    flags: Array,
    set_starts: Array,
    first: int,
    places: Array,
    splits: Array,
    thresholds: Array,
) -> None:
    place = SPLIT_SIZE * first
    for node in range(len(flags)):
        is_leaf = flags[node] & LEAF
        places[node] = ~child[node] if is_leaf else place
        place += 0 if is_leaf else SPLIT_SIZE
    for node in range(len(flags)):
        if flags[node] & LEAF:
            continue
        split = pointer(splits, int64(places[node]))
        split[NEXT], split[NEXT + 1] = places[child[node]], places[child[node] + 1]
        split[NEXT + 2] = split[NEXT if flags[node] & MISSING_LEFT else NEXT + 1]
        if flags[node] & CATEGORY:
            number = int(threshold[node])
            split[0], split[1] = set_starts[number], set_starts[number + 1]
            split[FEATURE] = ~feature[node]
        else:
            thresholds[places[node] // 2], split[FEATURE] = threshold[node], feature[node]


@inline
def _is_among(levels: Array, start: int, stop: int, level: float) -> bool:
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * int(levels[start + half] <= level)
        size -= half
    return bool(size > 0 and levels[start] == level)


@inline
def _step(splits: Array, thresholds: Array, levels: Array, place: int, row: Array) -> int:
    """Return where a row goes from the split at `place`."""
    split = pointer(splits, place)
    feature = int64(split[FEATURE])
    if feature >= 0:
        value = row[feature]
        way = int(value > thresholds[place >> 1])
    else:
        value = row[~feature]
        way = int(value == value and not _is_among(levels, int64(split[0]), int64(split[1]), value))
    return int64(split[NEXT + way + 2 * int(value != value)])


@kernel
def _add_walks(
    splits: Array,
    thresholds: Array,
    levels: Array,
    values: Array,
    trees: Array,
    matrix: Array,
    totals: Array,
    scratch: Array,
) -> None:
    (n_rows, stride), n_trees, n_totals = matrix.shape, len(trees) // TREE_SIZE, totals.shape[1]
    forest = pointer(splits, 0), pointer(thresholds, 0), pointer(levels, 0)
    walking, place = pointer(scratch, 0), pointer(scratch, N_WALKERS)
    row_start = pointer(scratch, 2 * N_WALKERS)
    # Many rows pass through one tree while it is in cache; few rows go through many at once.
    block = min(max(n_rows, 1), N_WALKERS)
    group = N_WALKERS // block
    for first_tree in range(0, n_trees, group):
        members, n_members = (
            pointer(trees, first_tree * TREE_SIZE),
            min(group, n_trees - first_tree),
        )
        for first_row in range(0, n_rows, block):
            size, n_walking = min(block, n_rows - first_row), 0
            cells = pointer(matrix, first_row * stride)
            for row in range(size):
                for member in range(n_members):
                    walker = row * n_members + member
                    place[walker], row_start[walker] = (
                        members[member * TREE_SIZE + ROOT],
                        row * stride,
                    )
                    walking[n_walking] = walker
                    n_walking += int(place[walker] >= 0)
            while n_walking:
                n_kept = 0
                for index in range(n_walking):
                    walker = walking[index]
                    row_cells = pointer(cells, row_start[walker])
                    after = _step(forest[0], forest[1], forest[2], place[walker], row_cells)
                    place[walker], walking[n_kept] = after, walker
                    n_kept += int(after >= 0)  # One that has arrived drops out.
                n_walking = n_kept
            for row in range(size):
                for member in range(n_members):
                    tree = pointer(members, member * TREE_SIZE)
                    leaf, width = ~place[row * n_members + member], tree[WIDTH]
                    source = pointer(values, tree[FIRST_VALUE] + leaf * width)
                    target = pointer(totals, (first_row + row) * n_totals + tree[COLUMN])
                    target[0] += source[0]
                    for lane in range(1, width):
                        target[lane] += source[lane]
