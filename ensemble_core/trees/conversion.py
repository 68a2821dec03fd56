"""Making a `Tree` from nodes that link to their children in any order, as other libraries' do."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ensemble_core.data.reading_rules import OTHER_CODE
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.jit import kernel
from ensemble_core.trees.tree import CATEGORY, LEAF, MAX_FEATURES, MISSING_LEFT, Tree, child_indices

_FLOAT32_END = 2.0**128  # Where the next float32 after the greatest would be.


class LinkedNodes(NamedTuple):
    """A tree with one entry for each node in each array. Node 0 is the root.

    Attributes
    ----------
    left, right : int array
        The children. `left` is negative at a leaf.
    feature, threshold, missing_left : array
        The test, as in `Tree`.
    values : array of shape (n_nodes,) or (n_nodes, width)
        The outputs. Only those of the leaves are read.
    weights : array
        How much of the training data reached each node. Only those of the leaves are read.
    sets : mapping of int to int array
        For each node that tests a category, the codes that go left.
    """

    left: Array
    right: Array
    feature: Array
    threshold: Array
    missing_left: Array
    values: Array
    weights: Array
    sets: Mapping[int, Array] = {}

    def to_tree(self) -> Tree:
        """Return the nodes that the root leads to, or raise `ValueError` if they are no tree."""
        order = self._breadth_first()
        is_leaf = self.left[order] < 0
        feature = np.where(is_leaf, 0, self.feature[order])
        if feature.min() < 0 or feature.max() >= MAX_FEATURES:
            raise ValueError("a split tests a column that the model does not have")
        threshold = np.where(is_leaf, 0.0, self.threshold[order].astype(np.float64))
        flags = np.where(is_leaf, LEAF, (self.missing_left[order] != 0) * MISSING_LEFT)
        with_sets = np.flatnonzero(np.isin(order, list(self.sets)) & ~is_leaf)
        sets = [np.unique(self.sets[node]) for node in order[with_sets].tolist()]
        threshold[with_sets] = np.arange(len(sets))
        flags[with_sets] |= CATEGORY
        levels = np.concatenate([np.empty(0, np.int64), *sets])
        if len(levels) and not 0 <= levels.min() <= levels.max() < OTHER_CODE:
            raise InputError(f"Its category codes must be from 0 to {OTHER_CODE - 1:,}.")
        values, weights = self.values[order[is_leaf]], self.weights[order[is_leaf]].astype(float)
        if not np.isfinite(values).all() or np.isnan(threshold).any():
            raise ValueError("a threshold or a leaf's value is not a number")
        # Negative sample weights can leave a leaf with no meaningful share.
        has_shares = weights.min() >= 0 and np.isfinite(total := weights.sum())
        return Tree(
            feature=feature.astype(np.int32),
            threshold=threshold,
            child=child_indices(is_leaf),
            flags=flags.astype(np.uint8),
            set_starts=np.cumsum([0, *map(len, sets)], dtype=np.int32),
            set_levels=levels.astype(np.int32),
            values=values.astype(np.float64),
            leaf_shares=(weights / (total or 1)).astype(np.float32) if has_shares else None,
        )

    def _breadth_first(self) -> Array:
        """Return the nodes level by level, which puts siblings side by side."""
        n_nodes = len(self.left)
        if not n_nodes or any(len(array) != n_nodes for array in self[:-1]):
            raise ValueError("the arrays of a tree differ in length")
        children = np.column_stack([self.left, self.right]).astype(np.int64)
        order = np.zeros(n_nodes, np.int64)
        if not (n_found := _list_nodes(children, np.zeros(n_nodes, bool), order)):
            raise ValueError("the nodes of a tree do not link up")
        return order[:n_found]


@kernel
def _list_nodes(children: Array, is_seen: Array, order: Array) -> int:
    """Return the number of nodes, or 0 if a link leads outside or to a node for a second time."""
    n_found, index, is_seen[0] = 1, 0, True
    while index < n_found:
        node = order[index]
        for side in range(2 if children[node, 0] >= 0 else 0):
            child = children[node, side]
            if not 0 <= child < len(order) or is_seen[child]:
                return 0
            order[n_found], is_seen[child] = child, True
            n_found += 1
        index += 1
    return n_found


def for_float64(threshold: Array) -> Array:
    """Return the greatest doubles that are at most the thresholds once rounded to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = threshold.astype(np.float32)
        below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
        ends = np.array([below, np.nextafter(below, np.float32(np.inf))], np.float64)
        midway = ends.clip(-_FLOAT32_END, _FLOAT32_END).mean(axis=0)
        is_left = midway.astype(np.float32) <= threshold
    greatest = np.where(is_left, midway, np.nextafter(midway, -np.inf))
    return np.where(threshold == np.inf, np.inf, greatest)


def below_for_float64(threshold: Array) -> Array:
    """Return the greatest doubles that are below some float32 thresholds once rounded."""
    with np.errstate(over="ignore", invalid="ignore"):
        return for_float64(np.nextafter(threshold.astype(np.float32), np.float32(-np.inf)))
