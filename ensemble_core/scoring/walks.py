"""Scoring by walking: for deep trees, and for few rows.

One walk is a chain of dependent loads. Here many walkers, over rows or over trees, each take
one step before any takes the next, so that the processor overlaps their chains.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import int64, pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

N_WALKERS = 512
# Scratch: each walker's split; its row's start times N_WALKERS plus its number; its leaf.
PLACES, WALKERS, LEAVES = range(0, 3 * N_WALKERS, N_WALKERS)
# A split is six int32: a float64 threshold, the feature, and where left, right and missing
# values go. That is the position of another split, or ~leaf. A category split has ~feature,
# and in place of a threshold the span of its levels.
FEATURE, NEXT, SPLIT_SIZE = 2, 3, 6
ROOT, FIRST_VALUE, COLUMN, WIDTH, TREE_SIZE = range(5)
MAX_SPLITS = (2**31 - 1) // SPLIT_SIZE


class _Forest(NamedTuple):
    splits: Array
    thresholds: Array  # The same memory, as float64.
    levels: Array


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
            nodes = tree.feature, tree.threshold, tree.child, tree.flags
            _pack(*nodes, tree.set_starts + first_level, first, places, splits, thresholds)
            roots.append(places[0])
        widths = [tree.values.size // len(tree.values) for tree in trees]
        self._arrays = (
            splits,
            thresholds,
            np.concatenate([tree.set_levels for tree in trees]),
            np.concatenate([tree.values.ravel() for tree in trees]),
            np.column_stack([roots, starts[:-1, 1], columns, widths]).ravel(),
            any(len(tree.set_starts) > 1 for tree in trees),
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
def _step(forest: _Forest, place: int, row: Array, is_plain: bool) -> int:
    """Return where a row goes from a split. `is_plain` rules out categories and NaN."""
    split = pointer(forest.splits, place)
    feature = int64(split[FEATURE])
    if is_plain or feature >= 0:
        value = row[feature]
        way = int(value > forest.thresholds[place >> 1])
    else:
        value = row[~feature]
        start, stop = int64(split[0]), int64(split[1])
        way = int(value == value and not _is_among(forest.levels, start, stop, value))
    return int64(split[NEXT + (way if is_plain else way + 2 * int(value != value))])


@inline
def _walk(forest: _Forest, cells: Array, scratch: Array, n_walking: int, is_plain: bool) -> None:
    """Take walkers from their places to their leaves, which are written by walker."""
    place, walkers = pointer(scratch, PLACES), pointer(scratch, WALKERS)
    leaves, any_place = pointer(scratch, LEAVES), -1
    while n_walking:
        if any_place < 0:  # Those that have arrived drop out.
            n_kept = 0
            for index in range(n_walking):
                own, walker = place[index], walkers[index]
                leaves[walker % N_WALKERS] = ~own
                place[n_kept], walkers[n_kept] = own, walker
                n_kept += int(own >= 0)
            n_walking = n_kept
        any_place = 0
        for index in range(n_walking):
            row = pointer(cells, walkers[index] // N_WALKERS)
            place[index] = _step(forest, place[index], row, is_plain)
            any_place |= place[index]


@kernel
def _add_walks(
    splits: Array,
    thresholds: Array,
    levels: Array,
    values: Array,
    trees: Array,
    has_sets: bool,
    matrix: Array,
    totals: Array,
    arrays: Array,
) -> None:
    (n_rows, stride), n_trees, n_totals = matrix.shape, len(trees) // TREE_SIZE, totals.shape[1]
    forest = _Forest(pointer(splits, 0), pointer(thresholds, 0), pointer(levels, 0))
    scratch, cells, n_missing = pointer(arrays, 0), pointer(matrix, 0), 0
    for cell in range(n_rows * stride):
        n_missing += int(cells[cell] != cells[cell])
    # Many rows pass through one tree while it is in cache; few rows go through many at once.
    block = min(max(n_rows, 1), N_WALKERS)
    group = N_WALKERS // block
    for first_tree in range(0, n_trees, group):
        members, n_members = (
            pointer(trees, first_tree * TREE_SIZE),
            min(group, n_trees - first_tree),
        )
        for first_row in range(0, n_rows, block):
            size, cells = min(block, n_rows - first_row), pointer(matrix, first_row * stride)
            for member in range(n_members):
                root = members[member * TREE_SIZE + ROOT]
                for row in range(size):
                    walker = member * size + row
                    scratch[PLACES + walker] = root
                    scratch[WALKERS + walker] = row * stride * N_WALKERS + walker
            if has_sets or n_missing:
                _walk(forest, cells, scratch, size * n_members, False)
            else:
                _walk(forest, cells, scratch, size * n_members, True)
            for member in range(n_members):
                tree, leaves = (
                    pointer(members, member * TREE_SIZE),
                    pointer(scratch, LEAVES + member * size),
                )
                source, width = pointer(values, tree[FIRST_VALUE]), tree[WIDTH]
                target = pointer(totals, first_row * n_totals + tree[COLUMN])
                for lane in range(width):
                    for row in range(size):
                        target[row * n_totals + lane] += source[leaves[row] * width + lane]
