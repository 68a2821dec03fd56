"""The sum of many trees' outputs, by whichever path is faster for the input."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map
from ensemble_core.scoring.lane_layout import lay_out
from ensemble_core.scoring.lanes import Lanes
from ensemble_core.scoring.walks import Walks
from ensemble_core.trees.tree import Tree

MIN_LANE_ROWS = 64
MIN_LANE_TREES = 4
MIN_LANE_WORK = 200_000  # Rows times trees. Below this, laying out lanes would not pay.
MIN_THREAD_WORK = 50_000
MAX_TASK_WORK = 5_000_000  # Keeps a task short enough for Ctrl-C.


class TreeSum:
    """Adds up the leaf values of trees, without an array of members by rows.

    Args:
        trees: Their values have shape (n_leaves, width), or (n_leaves,) for one column.
        width: The number of columns of the sum.
        columns: The column that each tree of one column adds to; 0 if not given.
        base: What the sum starts from: a number, or one per column.
    """

    def __init__(
        self,
        trees: Sequence[Tree],
        width: int,
        columns: Sequence[int] | None = None,
        base: Array | float = 0.0,
    ) -> None:
        columns = [0] * len(trees) if columns is None else columns
        for tree, column in zip(trees, columns, strict=True):
            if not isinstance(tree, Tree) or 2 * len(tree.values) != len(tree.flags) + 1:
                raise InputError("A tree does not have one output for each leaf.")
            if not 0 <= column <= width - tree.values.size // len(tree.values):
                raise InputError("A tree has outputs that the model has no column for.")
        # Stable, so each column still adds its trees in their own order.
        order = sorted(range(len(trees)), key=columns.__getitem__)
        self._trees, self._columns = [trees[i] for i in order], [columns[i] for i in order]
        self._base = np.broadcast_to(np.asarray(base, np.float64), (1, width))
        # Read as unsigned, a negative column is beyond any table too.
        highest = (int(tree.feature.view(np.uint32).max()) for tree in trees)
        self._n_features = max(highest, default=-1) + 1

    @cached_property
    def _walks(self) -> Walks:
        return Walks(self._trees, self._columns)

    @cached_property
    def _lanes(self) -> Lanes | None:
        return lay_out(self._trees, self._columns)

    def __call__(self, matrix: Array) -> Array:
        """Return the sums (n_rows, width) for the rows of `Table.matrix`."""
        n_rows, n_trees = len(matrix), len(self._trees)
        if matrix.shape[1] < self._n_features:
            raise InputError("A tree tests a column that the model does not have.")
        matrix, totals = np.ascontiguousarray(matrix), self._base.repeat(n_rows, axis=0)
        if not (work := n_rows * n_trees):
            return totals
        suits_lanes = (
            n_rows >= MIN_LANE_ROWS and n_trees >= MIN_LANE_TREES and work >= MIN_LANE_WORK
        )
        layout = (self._lanes if suits_lanes else None) or self._walks
        if work < 2 * MIN_THREAD_WORK:
            layout.add(matrix, totals)
            return totals
        n_tasks = n_threads() * -(-work // (MAX_TASK_WORK * n_threads()))
        tasks = even_slices(n_rows, min(n_tasks, work // MIN_THREAD_WORK, n_rows))
        parallel_map(lambda rows: layout.add(matrix[rows], totals[rows]), tasks)
        return totals


def find_leaves(tree: Tree, matrix: Array) -> Array:
    """Return the number of each row's leaf."""
    numbered = tree.with_values(np.arange(len(tree.values), dtype=np.float64))
    return TreeSum([numbered], 1)(matrix)[:, 0].astype(np.intp)
