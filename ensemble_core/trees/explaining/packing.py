"""Trees laid out for the Shapley kernel: the splits of one output, in depth-first order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

LEFT_IS_LEAF, RIGHT_IS_LEAF = 8, 16  # Further bits of `flags`.
ROOT_SLOT = 1

# The kernel keeps its state in slots. The children of a split at depth d have 2d + 2 and 2d + 3.
SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("left_share", "f8"),  # Of the split's training weight.
        ("left_value", "f8"),
        ("right_value", "f8"),
        ("column", "i4"),
        ("flags", "i4"),
        ("slot", "i4"),
        ("earlier", "i4"),  # The slot below the last split on the same column, or ROOT_SLOT.
        ("end", "i4"),  # The first split after this one's subtree.
        ("first_level", "i4"),
        ("last_level", "i4"),
    ],
    align=True,
)


class ShapleyTrees(NamedTuple):
    """The trees of one output. A subtree whose leaves are all equal has become one leaf.

    Attributes
    ----------
    splits : array of SPLIT
        One tree after another.
    roots : int array
        Where each tree begins in `splits`.
    n_points : int array
        The number of quadrature points that each tree needs.
    levels : int array
        The category codes of all sets.
    mean : float
        The mean of the sum over the training rows.
    """

    splits: Array
    roots: Array
    n_points: Array
    levels: Array
    mean: float


class _Nodes(NamedTuple):
    """All trees' arrays joined, with `child` counting from the first tree's root or leaf."""

    feature: Array
    threshold: Array
    child: Array
    flags: Array
    set_starts: Array
    values: Array
    shares: Array


def pack_trees(trees: Sequence[Tree], n_columns: int) -> ShapleyTrees:
    """Lay out trees that have one number in each leaf. Leaves without shares count alike."""

    def joined(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    def firsts(name: str) -> Array:
        sizes = np.array([len(getattr(tree, name)) for tree in trees])
        return np.asarray(sizes.cumsum() - sizes)

    sizes, flags = [len(tree.flags) for tree in trees], joined("flags")
    roots, threshold = firsts("flags"), joined("threshold")
    child = joined("child") + np.where(
        flags & LEAF, firsts("values").repeat(sizes), roots.repeat(sizes)
    )
    threshold += np.where(flags & CATEGORY, firsts("set_starts").repeat(sizes), 0)
    n_sets = [len(tree.set_starts) for tree in trees]
    set_starts = joined("set_starts") + firsts("set_levels").repeat(n_sets)
    shares = [np.ones(len(t.values)) if t.leaf_shares is None else t.leaf_shares for t in trees]
    by_leaf = joined("values"), np.concatenate(shares, dtype=np.float64)
    nodes = _Nodes(joined("feature"), threshold, child, flags, set_starts, *by_leaf)

    weight, mean, n_splits = np.empty(len(flags)), np.empty(len(flags)), np.empty_like(child)
    _summarise(nodes, weight, mean, n_splits)
    total, roots = float(mean[roots].sum()), roots[n_splits[roots] > 0]
    starts = n_splits[roots].cumsum() - n_splits[roots]
    splits, n_points = np.zeros(n_splits[roots].sum(), SPLIT), np.empty_like(roots)
    scratch = np.empty((4, max(sizes) + 2), np.int64), np.full(n_columns, ROOT_SLOT)
    _lay_out(nodes, weight, mean, n_splits, roots, splits, n_points, *scratch)
    return ShapleyTrees(splits, starts, n_points, joined("set_levels"), total)


@inline
def _left_share(weight: Array, left: int) -> float:
    both = weight[left] + weight[left + 1]
    return weight[left] / both if both > 0 else 0.5


@kernel
def _summarise(nodes: _Nodes, weight: Array, mean: Array, n_splits: Array) -> None:
    """Find each subtree's weight and mean value, and count its splits that matter."""
    for node in range(len(weight) - 1, -1, -1):
        left = nodes.child[node]
        if nodes.flags[node] & LEAF:
            weight[node], mean[node], n_splits[node] = nodes.shares[left], nodes.values[left], 0
            continue
        weight[node] = weight[left] + weight[left + 1]
        gap, below = mean[left] - mean[left + 1], n_splits[left] + n_splits[left + 1]
        mean[node] = mean[left + 1] + _left_share(weight, left) * gap
        n_splits[node] = below + 1 if below or gap else 0


@kernel
def _lay_out(
    nodes: _Nodes,
    weight: Array,
    mean: Array,
    n_splits: Array,
    roots: Array,
    splits: Array,
    n_points: Array,
    scratch: Array,
    last_slot: Array,
) -> None:
    """Write the splits. `last_slot` has, for each column, what `earlier` is on the present path."""
    waiting, slots, path, n_columns = scratch[0], scratch[1], scratch[2], scratch[3]
    index = 0
    for tree in range(len(roots)):
        waiting[0], slots[0], n_waiting, n_open, most_columns = roots[tree], ROOT_SLOT, 1, 0, 0
        while n_waiting:
            n_waiting -= 1
            node, slot = waiting[n_waiting], slots[n_waiting]
            depth, left, split = slot // 2, nodes.child[node], splits[index]
            _close(splits, path, n_open, depth, last_slot)
            if depth:
                last_slot[splits[path[depth - 1]]["column"]] = slot
            path[depth], n_open = index, depth + 1
            split["column"], split["threshold"] = nodes.feature[node], nodes.threshold[node]
            split["slot"], split["earlier"] = slot, last_slot[nodes.feature[node]]
            split["left_value"], split["right_value"] = mean[left], mean[left + 1]
            split["left_share"], split["end"] = _left_share(weight, left), index + n_splits[node]
            flags = nodes.flags[node] & (MISSING_LEFT | CATEGORY)
            if flags & CATEGORY:
                number = int(nodes.threshold[node])
                split["first_level"] = nodes.set_starts[number]
                split["last_level"] = nodes.set_starts[number + 1] - 1
            for side in range(1, -1, -1):
                if n_splits[left + side]:
                    waiting[n_waiting], slots[n_waiting] = left + side, 2 * depth + 2 + side
                    n_waiting += 1
                else:
                    flags |= LEFT_IS_LEAF << side
            split["flags"] = flags
            n_columns[depth] = (n_columns[depth - 1] if depth else 0) + (
                split["earlier"] == ROOT_SLOT
            )
            most_columns = max(most_columns, n_columns[depth])
            index += 1
        _close(splits, path, n_open, 0, last_slot)
        n_points[tree] = (most_columns + 1) // 2


@inline
def _close(splits: Array, path: Array, n_open: int, depth: int, last_slot: Array) -> None:
    """Take the splits from `depth` down off the path."""
    for level in range(n_open - 1, depth - 1, -1):
        last_slot[splits[path[level]]["column"]] = splits[path[level]]["earlier"]
