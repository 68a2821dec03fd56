"""Scoring by walking: for deep trees, and for few rows.

One walk is a chain of dependent loads. Here many walkers, over rows or over trees, each take
one step before any takes the next, so that the processor overlaps their chains.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.intrinsics import float_of, pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

N_WALKERS = 512
_FLAG_BITS = 3
_LOW = (1 << 32) - 1


class _Forest(NamedTuple):
    nodes: Array  # (n_nodes, 2) int64: the threshold's bits; child << 32 | feature << 3 | flags.
    set_starts: Array
    set_levels: Array
    values: Array
    trees: Array  # (n_trees, 5): first node, first set, first value, first column, width.


class Walks:
    """Trees laid out for walking. `columns` says where each tree's values start in a row."""

    def __init__(self, trees: Sequence[Tree], columns: Sequence[int]) -> None:
        sizes = [(len(t.flags), len(t.set_starts), t.values.size, len(t.set_levels)) for t in trees]
        starts = np.cumsum([(0, 0, 0, 0), *sizes], axis=0)
        nodes = np.empty((starts[-1, 0], 2), np.int64)
        for tree, start in zip(trees, starts[:, 0], strict=False):
            _pack(
                tree.feature, tree.threshold.view(np.int64), tree.child, tree.flags, nodes[start:]
            )
        widths = [tree.values.size // len(tree.values) for tree in trees]
        self._forest = _Forest(
            nodes,
            np.concatenate([t.set_starts + n for t, n in zip(trees, starts[:, 3], strict=False)]),
            np.concatenate([tree.set_levels for tree in trees]),
            np.concatenate([tree.values.ravel() for tree in trees]),
            np.ascontiguousarray(np.column_stack([starts[:-1, :3], columns, widths])),
        )

    def add(self, matrix: Array, totals: Array) -> None:
        """Add every tree's values for the rows of `matrix` to `totals` (n_rows, width)."""
        scratch = np.empty((4, N_WALKERS), np.int64)
        _add_walks(*self._forest, read_only(matrix), totals, scratch)


@kernel
def _pack(feature: Array, threshold: Array, child: Array, flags: Array, nodes: Array) -> None:
    for node in range(len(flags)):
        nodes[node, 0] = threshold[node]
        test = np.int64(feature[node]) << _FLAG_BITS | flags[node] & (
            LEAF | MISSING_LEFT | CATEGORY
        )
        nodes[node, 1] = np.int64(child[node]) << 32 | test


@inline
def _is_among(levels: Array, start: int, stop: int, level: float) -> bool:
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (levels[start + half] <= level)
        size -= half
    return bool(size > 0 and levels[start] == level)


@kernel
def _add_walks(
    nodes: Array,
    set_starts: Array,
    set_levels: Array,
    values: Array,
    trees: Array,
    matrix: Array,
    totals: Array,
    scratch: Array,
) -> None:
    n_rows, stride = matrix.shape
    cells, packed = pointer(matrix, 0), pointer(nodes, 0)
    sets, levels = pointer(set_starts, 0), pointer(set_levels, 0)
    walking, place = pointer(scratch, 0), pointer(scratch, N_WALKERS)
    root, row_start = pointer(scratch, 2 * N_WALKERS), pointer(scratch, 3 * N_WALKERS)
    # Many rows pass through one tree while it is in cache; few rows go through many at once.
    block = min(n_rows, N_WALKERS)
    group = N_WALKERS // max(block, 1)
    for first_tree in range(0, len(trees), group):
        last_tree = min(first_tree + group, len(trees))
        for first_row in range(0, n_rows, block):
            size, n_walking = min(block, n_rows - first_row), 0
            for tree in range(first_tree, last_tree):
                for row in range(first_row, first_row + size):
                    walking[n_walking], row_start[n_walking] = n_walking, row * stride
                    place[n_walking] = root[n_walking] = trees[tree, 0]
                    n_walking += 1
            while n_walking:
                n_kept = 0
                for index in range(n_walking):
                    walker = walking[index]
                    node = pointer(packed, 2 * place[walker])
                    threshold, word = float_of(node[0]), node[1]
                    value = cells[row_start[walker] + ((word & _LOW) >> _FLAG_BITS)]
                    right = value > threshold
                    if word & CATEGORY:
                        tree = first_tree + walker // size
                        span = pointer(sets, trees[tree, 1] + int(threshold))
                        right = not _is_among(levels, span[0], span[1], value)
                    right = (word & MISSING_LEFT == 0) if value != value else right
                    is_inner = word & LEAF ^ LEAF
                    # A walker that has arrived drops out, and keeps its leaf's number.
                    place[walker] = (word >> 32) + ((root[walker] + right) & -is_inner)
                    walking[n_kept] = walker
                    n_kept += is_inner
                n_walking = n_kept
            for tree in range(first_tree, last_tree):
                leaves = pointer(place, (tree - first_tree) * size)
                table, width = pointer(values, trees[tree, 2]), trees[tree, 4]
                target = pointer(totals, first_row * totals.shape[1] + trees[tree, 3])
                for row in range(size):
                    if width == 1:
                        target[row * totals.shape[1]] += table[leaves[row]]
                        continue
                    for lane in range(width):
                        target[row * totals.shape[1] + lane] += table[leaves[row] * width + lane]
