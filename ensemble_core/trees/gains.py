"""The importance of each column to a tree whose gains in training are not known."""

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.jit import kernel
from ensemble_core.trees.tree import LEAF, Tree


def column_gains(tree: Tree, n_columns: int) -> Array:
    """Return how much of the variance of a tree's output is due to the splits on each column."""
    n_leaves = tree.n_leaves
    shares = np.full(n_leaves, 1 / n_leaves) if tree.leaf_shares is None else tree.leaf_shares
    values, is_leaf = tree.values.reshape(n_leaves, -1), tree.flags & LEAF > 0
    sums = np.zeros((len(is_leaf), 1 + values.shape[1]))
    sums[is_leaf] = (shares[:, None] * np.column_stack([np.ones(n_leaves), values]))[
        tree.child[is_leaf]
    ]
    _add_up(tree.child, is_leaf, sums)
    squares = (sums[:, 1:] ** 2).sum(axis=1) / np.where(sums[:, 0] > 0, sums[:, 0], 1)
    left = tree.child[~is_leaf]
    gains = np.maximum(squares[left] + squares[left + 1] - squares[~is_leaf], 0)
    return np.bincount(tree.feature[~is_leaf], gains, n_columns).astype(np.float64)


@kernel
def _add_up(child: Array, is_leaf: Array, sums: Array) -> None:
    for node in range(len(child) - 1, -1, -1):
        for column in range(0 if is_leaf[node] else sums.shape[1]):
            sums[node, column] = sums[child[node], column] + sums[child[node] + 1, column]
