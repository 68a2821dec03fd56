"""Prediction that stops early for some rows: cascades, and votes that are already decided."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map
from ensemble_core.trees.tree import LEAF, MISSING_LEFT, Tree

BLOCK_ROWS = 1_024
MIN_THREAD_ROWS = 20_000
MAX_TASK_ROWS = 1_000_000  # Keeps a task short enough for Ctrl-C.


class _Stages(NamedTuple):
    """The nodes of all trees. A leaf is its own left child, and sends every row left."""

    feature: Array
    threshold: Array
    child: Array
    missing_right: Array
    value: Array
    trees: Array  # (n_trees, 2): the root, and the depth.
    ends: Array  # Where each stage's trees end.
    bases: Array


class CascadePredictor:
    """Runs rows through stages of trees with numeric splits, a cache-sized block at a time.

    A row passes a stage if the stage's base plus the sum of its trees is not negative.
    """

    def __init__(self, stages: Sequence[Sequence[Tree]], bases: Sequence[float]) -> None:
        trees = [tree for stage in stages for tree in stage]
        roots = np.cumsum([0, *(len(tree.flags) for tree in trees)])[:-1]
        nodes = [_nodes(tree, root) for tree, root in zip(trees, roots, strict=True)]
        self._stages = _Stages._make(
            [
                *map(np.concatenate, zip(*nodes, strict=True)),
                np.column_stack([roots, [_depth(tree) for tree in trees]]),
                np.cumsum([len(stage) for stage in stages]),
                np.array(bases, np.float64),
            ]
        )
        self._n_features = int(self._stages.feature.max()) + 1

    def __call__(self, matrix: Array) -> Array:
        """Return each row's `cascade_score`."""
        if matrix.shape[1] < self._n_features:
            raise InputError("A tree tests a column that the model does not have.")
        matrix, result = read_only(np.ascontiguousarray(matrix)), np.empty(len(matrix))

        def predict(rows: slice) -> None:
            scratch = np.empty((2, BLOCK_ROWS), np.uint32), np.empty(BLOCK_ROWS)
            _run_stages(*self._stages, matrix[rows], result[rows], *scratch)

        n_tasks = max(min(n_threads(), len(matrix) // MIN_THREAD_ROWS), 1)
        parallel_map(predict, even_slices(len(matrix), n_tasks + len(matrix) // MAX_TASK_ROWS))
        return result


@inline
def cascade_score(stage_sum: Array, n_stages_left: int) -> Array:
    """Return a score that ranks rows by the last stage they reach, and then by their sum there.

    It is from 0 to 1 for a row that passes all stages, and lower by 1 for each stage not passed.
    """
    return stage_sum / (1 + abs(stage_sum)) - n_stages_left


def _nodes(tree: Tree, root: int) -> tuple[Array, ...]:
    is_leaf = tree.flags & LEAF > 0
    return (
        np.where(is_leaf, 0, tree.feature).astype(np.uint32),
        np.where(is_leaf, np.inf, tree.threshold),
        (root + np.where(is_leaf, np.arange(len(is_leaf)), tree.child)).astype(np.uint32),
        (~is_leaf & (tree.flags & MISSING_LEFT == 0)).view(np.uint8),
        tree.values.ravel()[np.where(is_leaf, tree.child, 0)],
    )


def _depth(tree: Tree) -> int:
    level, depth = np.zeros(1, np.intp), 0
    while len(left := tree.child[level[tree.flags[level] & LEAF == 0]]):
        level, depth = np.concatenate([left, left + 1]), depth + 1
    return depth


@kernel
def _run_stages(
    feature: Array,
    threshold: Array,
    child: Array,
    missing_right: Array,
    value: Array,
    trees: Array,
    ends: Array,
    bases: Array,
    matrix: Array,
    result: Array,
    scratch: Array,
    sums: Array,
) -> None:
    n_rows, stride = matrix.shape
    rows, place = pointer(scratch, 0), pointer(scratch, BLOCK_ROWS)
    totals, values = pointer(sums, 0), pointer(value, 0)
    features, limits = pointer(feature, 0), pointer(threshold, 0)
    children, goes_right = pointer(child, 0), pointer(missing_right, 0)
    for first in range(0, n_rows, BLOCK_ROWS):
        n_left, first_tree = min(BLOCK_ROWS, n_rows - first), 0
        cells, results = pointer(matrix, first * stride), pointer(result, first)
        for index in range(n_left):
            rows[index] = index
        for stage in range(len(ends)):
            for index in range(n_left):
                totals[index] = bases[stage]
            for tree in range(first_tree, ends[stage] if n_left else 0):
                root, depth = trees[tree, 0], trees[tree, 1]
                column, limit = pointer(cells, features[root]), limits[root]
                left, if_missing = children[root], goes_right[root]
                if depth == 1:
                    low, high = values[left], values[left + 1]
                    for index in range(n_left):
                        cell = column[rows[index] * stride]
                        right = (cell > limit) | ((cell != cell) & if_missing)
                        totals[index] += low + right * (high - low)
                    continue
                for index in range(n_left):
                    cell = column[rows[index] * stride]
                    place[index] = left + ((cell > limit) | ((cell != cell) & if_missing))
                for _ in range(1, depth):
                    for index in range(n_left):
                        node = place[index]
                        cell = cells[rows[index] * stride + features[node]]
                        right = (cell > limits[node]) | ((cell != cell) & goes_right[node])
                        place[index] = children[node] + right
                for index in range(n_left):
                    totals[index] += values[place[index]]
            n_passing, first_tree = 0, ends[stage]
            for index in range(n_left):
                row = rows[n_passing] = rows[index]
                results[row] = cascade_score(totals[index], len(ends) - 1 - stage)
                n_passing += totals[index] >= 0
            n_left = n_passing


def undecided_rows(scores: Array, least: Array, most: Array) -> Array:
    """Return the rows of `scores` (n_rows, width) whose class the remaining members could change.

    Those members add between `least` and `most` to each column. With one column, the sign of the
    score gives the class.
    """
    rows = np.empty(len(scores) + 1, np.intp)
    return rows[: _find_undecided(np.ascontiguousarray(scores), least, most, rows)]


@kernel
def _find_undecided(scores: Array, least: Array, most: Array, rows: Array) -> int:
    n_open, width = 0, scores.shape[1]
    for row in range(len(scores)):
        leader = 0
        for column in range(1, width):
            leader = column if scores[row, column] > scores[row, leader] else leader
        floor = scores[row, leader] + least[leader]
        is_open = width == 1 and floor <= 0 <= scores[row, 0] + most[0]
        for column in range(width):
            is_open |= column != leader and scores[row, column] + most[column] >= floor
        rows[n_open] = row
        n_open += is_open
    return n_open
