"""Laying trees out for `lanes`.

A split tests a *byte column*, which is a table lookup on a feature's bin. One byte column
serves up to 255 consecutive thresholds with one direction for missing values, or seven
category splits.
"""

from collections.abc import Sequence

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.vectors import N_LANES
from ensemble_core.scoring.lanes import Lanes, Program
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

MAX_LEAVES = 256
MAX_BINS = 2**16
MAX_TABLE_BYTES = 64 << 20
_FORK_LEVELS = 3
_SETS_PER_BYTE = 7  # The eighth bit is the sign.
_BIAS = 128  # Bytes are compared as signed, which is all that AVX2 can do.
_FOUR_TIMES = 0x01010101


def lay_out(trees: Sequence[Tree], columns: Sequence[int]) -> Lanes | None:
    """Return the trees as `Lanes`, or None if they are too large for that.

    `columns` says where each tree's values start in a row of the sum.
    """
    n_leaves = np.array([len(tree.values) for tree in trees])
    if n_leaves.max() > MAX_LEAVES:
        return None
    feature, threshold, child, flags = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("feature", "threshold", "child", "flags")
    )
    node_starts = np.append(0, np.cumsum(2 * n_leaves - 1))
    owner = np.repeat(np.arange(len(trees)), 2 * n_leaves - 1)
    is_inner, is_set = flags & LEAF == 0, flags & CATEGORY > 0
    left = np.where(is_inner, node_starts[owner] + child, np.arange(len(flags)))
    leftmost, depth = np.zeros_like(left), np.zeros_like(left)
    _number_leaves(left, np.empty_like(left), leftmost, depth)

    tests = _ByteColumns(len(flags))
    inner = np.flatnonzero(is_inner)
    inner = inner[np.lexsort((is_set[inner], feature[inner]))]
    for nodes in np.split(inner, np.flatnonzero(np.diff(2 * feature[inner] + is_set[inner])) + 1):
        missing_left = flags[nodes] & MISSING_LEFT > 0
        if is_set[nodes].any():
            sets = [trees[owner[node]].left_levels(int(threshold[node])) for node in nodes]
            tests.add_sets(feature[nodes[0]], nodes, sets, missing_left)
        elif len(nodes):
            tests.add_thresholds(feature[nodes[0]], nodes, threshold[nodes], missing_left)
        if tests.is_too_large:
            return None

    roots = np.flatnonzero(is_inner & (depth % _FORK_LEVELS == 0))
    levels = [roots[:, None]]
    for _ in range(_FORK_LEVELS):  # A leaf stands in for both of its children.
        children = [left[levels[-1]], left[levels[-1]] + is_inner[levels[-1]]]
        levels.append(np.stack(children, axis=2).reshape(len(roots), 2 * levels[-1].shape[1]))
    splits = np.hstack(levels[:-1])
    in_bytes = np.hstack([tests.thresholds[splits], tests.masks[splits], leftmost[levels[-1]]])
    forks = np.hstack([tests.columns[splits] * N_LANES, in_bytes * _FOUR_TIMES]).astype(np.uint32)

    leaves = np.flatnonzero(~is_inner)
    in_order = np.split(
        child[leaves[np.lexsort((leftmost[leaves], owner[leaves]))]], n_leaves.cumsum()
    )
    values = [tree.values[order].T.ravel() for tree, order in zip(trees, in_order, strict=False)]
    sizes, fork_starts = np.array([len(v) for v in values]), np.searchsorted(roots, node_starts)
    has_sets = np.bincount(owner[is_set], minlength=len(trees))
    fields = [fork_starts[:-1], fork_starts[1:], sizes.cumsum() - sizes, n_leaves]
    program = Program(
        np.concatenate([np.empty(0, np.uint8), *tests.tables]),
        np.array(tests.sources, np.int64).reshape(-1, 2),
        forks,
        np.ascontiguousarray(np.column_stack([*fields, columns, sizes // n_leaves, has_sets])),
        np.concatenate(values),
    )
    return Lanes(program, tests.features, tests.marks)


class _ByteColumns:
    """Collects the byte columns, and each node's test: `column & mask > threshold`."""

    def __init__(self, n_nodes: int) -> None:
        self.features: list[int] = []
        self.marks: list[Array | int] = []
        self.tables: list[Array] = []
        self.sources: list[tuple[int, int]] = []
        self.columns, self.masks, self.thresholds = np.zeros((3, n_nodes), np.int64)
        self.is_too_large = False
        self._n_bytes = 0

    def add_thresholds(
        self, feature: int, nodes: Array, thresholds: Array, missing_left: Array
    ) -> None:
        edges, ranks = np.unique(thresholds, return_inverse=True)
        pages = 2 * (ranks // 255) + missing_left
        if not self._bin(feature, edges, len(edges) + 2, len(np.unique(pages))):
            return
        self.masks[nodes], self.thresholds[nodes] = 255, ranks % 255 ^ _BIAS
        for page in np.unique(pages):
            table = np.clip(np.arange(-1, len(edges) + 1) - page // 2 * 255, 0, 255)
            table[0] = 0 if page % 2 else 255
            self._add(nodes[pages == page], table ^ _BIAS)

    def add_sets(self, feature: int, nodes: Array, sets: list[Array], missing_left: Array) -> None:
        # All levels above those in the sets share one last bin.
        n_levels = 1 + int(np.concatenate(sets).max(initial=-1))
        if not self._bin(feature, n_levels, n_levels + 2, len(sets) // _SETS_PER_BYTE + 1):
            return
        self.masks[nodes] = 1 << np.arange(len(sets)) % _SETS_PER_BYTE
        for first in range(0, len(sets), _SETS_PER_BYTE):
            goes_right = np.full(n_levels + 2, 127)
            for bit, levels in enumerate(sets[first : first + _SETS_PER_BYTE]):
                goes_right[1:][levels] &= ~(1 << bit)
                goes_right[0] &= ~(int(missing_left[first + bit]) << bit)
            self._add(nodes[first : first + _SETS_PER_BYTE], goes_right)

    def _bin(self, feature: int, marks: Array | int, n_bins: int, n_tables: int) -> bool:
        self.features.append(feature)
        self.marks.append(marks)
        n_bytes = self._n_bytes + n_bins * n_tables + N_LANES * (len(self.tables) + n_tables)
        self.is_too_large = n_bins > MAX_BINS or n_bytes > MAX_TABLE_BYTES
        return not self.is_too_large

    def _add(self, nodes: Array, table: Array) -> None:
        self.columns[nodes] = len(self.sources)
        self.sources.append((len(self.features) - 1, self._n_bytes))
        self.tables.append(table.astype(np.uint8))
        self._n_bytes += len(table)


@kernel
def _number_leaves(left: Array, size: Array, leftmost: Array, depth: Array) -> None:
    """Write each node's depth and leftmost leaf. A leaf is its own `left`."""
    for node in range(len(left) - 1, -1, -1):
        size[node] = 1 if left[node] == node else size[left[node]] + size[left[node] + 1]
    for node in range(len(left)):
        child = left[node]
        if child != node:
            leftmost[child], leftmost[child + 1] = leftmost[node], leftmost[node] + size[child]
            depth[child] = depth[child + 1] = depth[node] + 1
