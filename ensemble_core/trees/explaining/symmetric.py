"""Path-dependent Shapley values of symmetric trees, such as CatBoost's, by looking them up.

All nodes of a level of such a tree have the same test. So a row's leaf tells the outcome of every
test, and all rows in a leaf have the same values. These are computed once, for a made-up row.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer, stack_words
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.threads import even_slices, parallel_map
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

TASK_ROWS = 512
MAX_TABLE_CELLS = 1 << 24


class LeafTables(NamedTuple):
    """The tests of each tree's levels, (n_trees, depth), and what they add to their columns.

    `effects` is (n_trees, depth, n_leaves). `column` is a position in `tested`.
    """

    tested: Array
    column: Array
    threshold: Array
    missing_left: Array
    effects: Array

    def add_values(self, matrix: Array, values: Array) -> None:
        """Add the values of some rows to an array of the same shape."""

        def explain(rows: slice) -> None:
            cells = np.array(matrix[rows, self.tested].T, np.float64, order="C")
            totals = np.zeros(cells.shape)
            _add_effects(self, cells, totals)
            values[rows, self.tested] += totals.T

        parallel_map(explain, even_slices(len(matrix), -(-len(matrix) // TASK_ROWS)))


def leaf_tables(
    trees: Sequence[Tree], explain: Callable[[list[Tree], Array], Array]
) -> LeafTables | None:
    """Return the tables, or None unless all trees are symmetric.

    `explain` gives the values of any trees for the rows of a matrix.
    """
    n_leaves = np.array([tree.n_leaves for tree in trees])
    depths = np.log2(n_leaves).astype(np.intp)
    shape = _, depth = len(trees), int(depths.max())
    if len(trees) * depth << depth > MAX_TABLE_CELLS or (n_leaves != 2**depths).any():
        return None
    # A shallower tree gets levels on top at which every row goes left.
    feature, threshold = np.full(shape, -1), np.full(shape, np.inf)
    flags = np.full(shape, MISSING_LEFT)
    for own in np.unique(depths).tolist():
        numbers = np.flatnonzero(depths == own).tolist()
        if (splits := _splits_by_level([trees[number] for number in numbers], own)) is None:
            return None
        levels = numbers, slice(depth - own, depth)
        feature[levels], threshold[levels], flags[levels] = splits
    missing_left = flags & MISSING_LEFT > 0
    is_same_column = feature[:, :, None] == feature[:, None, :]
    differs = missing_left[:, :, None] != missing_left[:, None, :]
    if (is_same_column & differs).any() or (threshold[feature >= 0] == np.inf).any():
        return None  # A missing value could then take a path that no number takes.

    # Each tree gets columns of its own, so that row k of one matrix is in leaf k of every tree.
    own_columns = is_same_column.argmax(axis=2) + depth * np.arange(len(trees))[:, None]
    goes_left = np.arange(2**depth)[:, None] >> np.arange(depth)[::-1] & 1 == 0
    rows = np.full((2**depth, len(trees) * depth), np.inf)
    for level in range(depth):
        bound = np.where(goes_left[:, level, None], threshold[:, level], np.inf)
        rows[:, own_columns[:, level]] = np.minimum(rows[:, own_columns[:, level]], bound)
    moved = [
        _on_levels(tree, columns)
        for tree, columns in zip(trees, own_columns.astype(np.int32), strict=True)
    ]
    effects = np.ascontiguousarray(explain(moved, rows).T).reshape(*shape, -1)
    tested, column = np.unique(np.maximum(feature, 0), return_inverse=True)
    return LeafTables(tested, column.reshape(shape), threshold, missing_left, effects)


def _splits_by_level(trees: Sequence[Tree], depth: int) -> tuple[Array, Array, Array] | None:
    """Return the column, threshold and flags of each level of trees that all have one depth.

    Return None unless they are complete, in breadth-first order, with one test for each level.
    """
    n_splits = 2**depth - 1
    feature, threshold, flags, child = (
        np.array([getattr(tree, name) for tree in trees])[:, :n_splits]
        for name in ("feature", "threshold", "flags", "child")
    )
    firsts = 2 ** np.arange(depth) - 1
    if (flags & (LEAF | CATEGORY)).any() or (child != 2 * np.arange(n_splits) + 1).any():
        return None
    if any((a != a[:, firsts.repeat(firsts + 1)]).any() for a in (feature, threshold, flags)):
        return None
    return feature[:, firsts], threshold[:, firsts], flags[:, firsts]


def _on_levels(tree: Tree, columns: Array) -> Tree:
    """Return the tree with the last of some columns for its levels."""
    return replace(tree, feature=columns[_heights(tree.n_leaves)])


@cache
def _heights(n_leaves: int) -> Array:
    """Return each node's level counted from the end: -1 for the last splits, and for leaves."""
    levels = np.log2(np.arange(1, 2 * n_leaves)).astype(np.intp)
    return np.asarray(np.minimum(levels - levels[-1], -1))


@kernel
def _add_effects(tables: LeafTables, cells: Array, totals: Array) -> None:
    """`cells` and `totals` are (n_tested, n_rows)."""
    (n_trees, depth, n_leaves), n_rows, leaves = tables.effects.shape, cells.shape[1], stack_words()
    for tree in range(n_trees):
        for row in range(n_rows):
            leaves[row] = 0
        for level in range(depth):
            values = pointer(cells, tables.column[tree, level] * n_rows)
            threshold = tables.threshold[tree, level]
            missing_right = not tables.missing_left[tree, level]
            for row in range(n_rows):
                is_right = (values[row] > threshold) | (
                    (values[row] != values[row]) & missing_right
                )
                leaves[row] = 2 * leaves[row] + is_right
        for level in range(depth):
            effects = pointer(tables.effects, (tree * depth + level) * n_leaves)
            sums = pointer(totals, tables.column[tree, level] * n_rows)
            for row in range(n_rows):
                sums[row] += effects[leaves[row]]
