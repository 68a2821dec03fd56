"""The two-stage predictor, for many rows and deep trees, as a forest has.

The vectorised predictor takes the rows through the top levels of every tree, which costs less than
one level does in traversal. Traversal then goes on from the node that each row has reached.
"""

from collections.abc import Sequence

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import N_LANES, int64, pointer, stack_words
from ensemble_core.runtime.jit import kernel
from ensemble_core.trees.predicting.traversal import (
    DEPTH,
    LEAVES,
    MISSING,
    NUMBERS,
    PLACES,
    ROOT,
    ROWS,
    TREE_SIZE,
    TraversalPredictor,
    add_values,
    may_be_missing,
    walk,
)
from ensemble_core.trees.predicting.vectorised import VectorisedPredictor, vectorise_trees
from ensemble_core.trees.tree import LEAF, Tree, child_indices

TOP_LEVELS = 6  # Two levels of forks. A third would cost more than it saves.
FIRST_STEPS = 6
MAX_FOUND_BYTES = 4 << 20


class TwoStagePredictor:
    """The tops of some trees, whose leaves hold node numbers, and the whole trees."""

    def __init__(self, tops: VectorisedPredictor, whole: TraversalPredictor) -> None:
        self._tops, self._whole = tops, whole
        self._entries = 2 * tops.leaf_table().astype(np.int64)  # A node takes two words.

    def add(self, matrix: Array, totals: Array) -> None:
        """Add every tree's values for the rows of `matrix` to `totals` (n_rows, width)."""
        words, values, n_trees, mode, block_bytes = self._whole.packed
        size = min(block_bytes // matrix[0].nbytes, MAX_FOUND_BYTES // n_trees)
        size = max(size - size % N_LANES, N_LANES)
        for start in range(0, len(matrix), size):
            rows, sums = matrix[start : start + size], totals[start : start + size]
            _add_rest(words, values, mode, self._entries, self._tops.find_leaves(rows), rows, sums)


def in_two_stages(trees: Sequence[Tree], whole: TraversalPredictor) -> TwoStagePredictor | None:
    """Return a predictor for the trees of `whole`, or None if their tops are too large for one."""
    tops = vectorise_trees([_top_of(tree) for tree in trees], [0] * len(trees))
    return None if tops is None else TwoStagePredictor(tops, whole)


def _top_of(tree: Tree) -> Tree:
    """Return the first levels of a tree. The value of a leaf is its node's number in the tree."""
    levels = [np.zeros(1, np.int32)]
    for _ in range(TOP_LEVELS):
        left = tree.child[levels[-1][tree.flags[levels[-1]] & LEAF == 0]]
        levels.append(np.column_stack([left, left + 1]).ravel())
    nodes = np.concatenate(levels)
    flags = tree.flags[nodes]
    flags[len(nodes) - len(levels[-1]) :] = LEAF
    is_leaf = flags & LEAF > 0
    child = child_indices(is_leaf)
    tests, sets = (tree.feature[nodes], tree.threshold[nodes]), (tree.set_starts, tree.set_levels)
    return Tree(*tests, child, flags, *sets, nodes[is_leaf].astype(np.float64))


@kernel
def _add_rest(
    packed: Array,
    leaf_values: Array,
    least_mode: int,
    entries: Array,
    found: Array,
    matrix: Array,
    totals: Array,
) -> None:
    """`found` has the leaf of each tree's top for each row, and `entries` that leaf's position."""
    (n_rows, stride), n_trees, n_totals = matrix.shape, len(found), totals.shape[1]
    words, values, scratch = pointer(packed, 0), pointer(leaf_values, 0), stack_words()
    mode = max(least_mode, MISSING * may_be_missing(pointer(matrix, 0), n_rows, stride, n_trees))
    for number in range(n_trees):
        tree = pointer(words, number * TREE_SIZE)
        root, offsets = tree[ROOT], pointer(entries, number * entries.shape[1])
        for first in range(0, n_rows, N_LANES):
            size, leaves = (
                min(N_LANES, n_rows - first),
                pointer(found, number * found.shape[1] + first),
            )
            for row in range(size):
                scratch[PLACES + row] = root + offsets[int64(leaves[row])]
                scratch[ROWS + row], scratch[NUMBERS + row] = row * stride, row
            cells, depth = pointer(matrix, first * stride), tree[DEPTH] - TOP_LEVELS
            walk(words, cells, scratch, size, depth, FIRST_STEPS, mode, False)
            sums = pointer(totals, first * n_totals)
            add_values(values, tree, pointer(scratch, LEAVES), size, sums, n_totals)
