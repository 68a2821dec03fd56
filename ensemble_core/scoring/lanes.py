"""Scoring shallow trees on many rows at once, one byte lane per row.

Every split of a tree is applied to all N_LANES rows, parents first. That is many more
comparisons than a walk makes, but with no gather and no branch, and 32 or 64 rows to an
instruction. Leaves are numbered left to right, and each lane holds the leftmost leaf that its
row can still reach, so a row is at a split exactly when that is the split's own leftmost leaf.

A split tests a *byte column*, which is a table lookup on a feature's bin: either up to 255
consecutive thresholds with one direction for missing values, or seven category splits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ensemble_core.data.ruler import Ruler
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    N_LANES,
    pointer,
    pointers,
    store_lanes,
    take_split,
    zero_lanes,
)
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

MAX_LEAVES = 256
MAX_BINS = 2**16
MAX_TABLE_BYTES = 64 << 20
GROUP = 4  # Trees whose leaf values are added in one pass over a block's totals.
CHUNK_CELLS = 1 << 17
_SETS_PER_BYTE = 7  # The eighth bit is the sign.
_BIAS = 128  # Bytes are compared as signed, which is all that AVX2 can do.


class _Program(NamedTuple):
    tables: Array  # uint8, one table per byte column.
    sources: Array  # (n_byte_columns, 2): the binned feature, and the table's start.
    splits: Array  # (n_splits, 4) uint8: mask, threshold, leftmost leaf, leftmost on the right.
    split_columns: Array  # (n_splits,) int32
    trees: Array  # (n_trees, 6): splits' start and stop, first value, column, width, has sets.
    values: Array


class Lanes:
    """Trees laid out for byte lanes. `columns` says where each tree's values start in a row."""

    def __init__(self, program: _Program, features: list[int], marks: list[Array | int]) -> None:
        self._program, self._n_binned = program, len(features)
        self._rulers = {np.dtype(t): Ruler(features, marks, t) for t in (np.float32, np.float64)}

    def add(self, matrix: Array, totals: Array) -> None:
        """Add every tree's values for the rows of `matrix` to `totals` (n_rows, width)."""
        program = self._program
        size = N_LANES * max(1, CHUNK_CELLS // (N_LANES * matrix.shape[1]))
        bins = np.zeros((self._n_binned, size), np.uint16)
        columns = np.empty((len(program.sources) + GROUP, N_LANES), np.uint8)
        sums = np.empty((totals.shape[1], N_LANES))
        for start in range(0, len(matrix), size):
            self._rulers[matrix.dtype].measure(matrix[start : start + size], bins)
            _add_blocks(program, bins, totals[start : start + size], columns, sums)


def lay_out(trees: Sequence[Tree], columns: Sequence[int]) -> Lanes | None:
    """Return the trees as `Lanes`, or None if they are too large for that."""
    if max(len(tree.values) for tree in trees) > MAX_LEAVES:
        return None
    node_starts = np.cumsum([0, *(len(tree.flags) for tree in trees)])
    feature, threshold, child, flags = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("feature", "threshold", "child", "flags")
    )
    leftmost = np.empty(len(flags), np.int64)
    _number_leaves(child, flags, node_starts, leftmost, np.empty_like(leftmost))
    owner = np.repeat(np.arange(len(trees)), np.diff(node_starts))
    inner = np.flatnonzero(flags & LEAF == 0)

    builder = _ByteColumns(len(inner))
    # A feature that is tested both as a number and as a category is binned twice.
    keys = 2 * feature[inner] + (flags[inner] & CATEGORY > 0)
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    for key, splits in zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False):
        nodes = inner[splits]
        missing_left = flags[nodes] & MISSING_LEFT > 0
        if key % 2:
            sets = [trees[owner[node]].left_levels(int(threshold[node])) for node in nodes]
            fits = builder.add_sets(key // 2, splits, sets, missing_left)
        else:
            fits = builder.add_thresholds(key // 2, splits, threshold[nodes], missing_left)
        if not fits:
            return None
    builder.splits[:, 2] = leftmost[inner]
    builder.splits[:, 3] = leftmost[node_starts[owner[inner]] + child[inner] + 1]

    values = []
    for tree, start, stop in zip(trees, node_starts, node_starts[1:], strict=False):
        is_leaf = tree.flags & LEAF > 0
        left_to_right = tree.child[is_leaf][np.argsort(leftmost[start:stop][is_leaf])]
        values.append(tree.values[left_to_right].T.ravel())
    split_starts = np.searchsorted(inner, node_starts)
    layout = [
        split_starts[:-1],
        split_starts[1:],
        np.cumsum([0, *map(len, values[:-1])]),
        columns,
        [tree.values.size // len(tree.values) for tree in trees],
        np.bincount(owner[flags & CATEGORY > 0], minlength=len(trees)),
    ]
    program = _Program(
        np.concatenate([np.empty(0, np.uint8), *builder.tables]),
        np.array(builder.sources, np.int64).reshape(-1, 2),
        builder.splits,
        builder.split_columns,
        np.ascontiguousarray(np.column_stack(layout)),
        np.concatenate(values),
    )
    return Lanes(program, builder.features, builder.marks)


class _ByteColumns:
    """Collects the byte columns, and which one each split tests."""

    def __init__(self, n_splits: int) -> None:
        self.features: list[int] = []
        self.marks: list[Array | int] = []
        self.tables: list[Array] = []
        self.sources: list[tuple[int, int]] = []
        self.splits = np.zeros((n_splits, 4), np.uint8)
        self.split_columns = np.zeros(n_splits, np.int32)
        self._n_bytes = 0

    def add_thresholds(
        self, feature: int, splits: Array, thresholds: Array, missing_left: Array
    ) -> bool:
        edges, ranks = np.unique(thresholds, return_inverse=True)
        pages = 2 * (ranks // 255) + missing_left
        if not self._bin(feature, edges, len(edges) + 2, len(np.unique(pages))):
            return False
        self.splits[splits, 0], self.splits[splits, 1] = 255, ranks % 255 ^ _BIAS
        for page in np.unique(pages):
            table = np.clip(np.arange(-1, len(edges) + 1) - page // 2 * 255, 0, 255)
            table[0] = 0 if page % 2 else 255
            self._add(splits[pages == page], table ^ _BIAS)
        return True

    def add_sets(self, feature: int, splits: Array, sets: list[Array], missing_left: Array) -> bool:
        # All levels above those in the sets share one last bin.
        n_levels = 1 + max(int(levels.max(initial=-1)) for levels in sets)
        if not self._bin(feature, n_levels, n_levels + 2, len(sets) // _SETS_PER_BYTE + 1):
            return False
        self.splits[splits, 0] = 1 << np.arange(len(sets)) % _SETS_PER_BYTE
        for first in range(0, len(sets), _SETS_PER_BYTE):
            goes_right = np.full(n_levels + 2, 127)
            for bit, levels in enumerate(sets[first : first + _SETS_PER_BYTE]):
                goes_right[levels + 1] &= ~(1 << bit)
                goes_right[0] &= ~(int(missing_left[first + bit]) << bit)
            self._add(splits[first : first + _SETS_PER_BYTE], goes_right)
        return True

    def _bin(self, feature: int, marks: Array | int, n_bins: int, n_tables: int) -> bool:
        self.features.append(feature)
        self.marks.append(marks)
        return n_bins <= MAX_BINS and self._n_bytes + n_bins * n_tables <= MAX_TABLE_BYTES

    def _add(self, splits: Array, table: Array) -> None:
        self.split_columns[splits] = len(self.sources)
        self.sources.append((len(self.features) - 1, self._n_bytes))
        self.tables.append(table.astype(np.uint8))
        self._n_bytes += len(table)


@kernel
def _number_leaves(child: Array, flags: Array, starts: Array, leftmost: Array, size: Array) -> None:
    """Write each node's leftmost leaf, counting leaves from left to right."""
    for tree in range(len(starts) - 1):
        root = starts[tree]
        for node in range(starts[tree + 1] - 1, root - 1, -1):
            left = root + child[node]
            size[node] = 1 if flags[node] & LEAF else size[left] + size[left + 1]
        leftmost[root] = 0
        for node in range(root, starts[tree + 1]):
            if not flags[node] & LEAF:
                left = root + child[node]
                leftmost[left], leftmost[left + 1] = leftmost[node], leftmost[node] + size[left]


@inline
def _find_leaves(
    program: _Program, tree: Array, columns: Array, found: Array, masked: bool
) -> None:
    leaves = zero_lanes()
    for index in range(tree[0], tree[1]):
        split = pointer(program.splits, 4 * index)
        column = pointer(columns, N_LANES * np.int64(program.split_columns[index]))
        mask = split[0] if masked else np.uint8(255)
        leaves = take_split(leaves, column, mask, split[1], split[2], split[3])
    store_lanes(found, 0, leaves)


@kernel
def _add_blocks(arrays: _Program, bins: Array, totals: Array, scratch: Array, sums: Array) -> None:
    program, columns = pointers(arrays), pointer(scratch, 0)
    n_columns, n_trees, (n_rows, width) = len(arrays.sources), len(arrays.trees), totals.shape
    found = pointer(columns, n_columns * N_LANES)
    for start in range(0, n_rows, N_LANES):
        size = min(N_LANES, n_rows - start)
        for column in range(n_columns):
            source = pointer(bins, program.sources[2 * column] * bins.shape[1] + start)
            table = pointer(program.tables, program.sources[2 * column + 1])
            for row in range(N_LANES):
                columns[column * N_LANES + row] = table[source[row]]
        for row in range(size):
            for lane in range(width):
                sums[lane, row] = totals[start + row, lane]
        first = 0
        while first < n_trees:
            head, count = pointer(program.trees, 6 * first), 1
            while count < GROUP and first + count < n_trees and _adds_alike(head, count):
                count += 1
            for member in range(count):
                tree, leaves = pointer(head, 6 * member), pointer(found, member * N_LANES)
                if tree[5]:
                    _find_leaves(program, tree, columns, leaves, True)
                else:
                    _find_leaves(program, tree, columns, leaves, False)
            for lane in range(head[4]):
                _add_values(
                    program, head, count, lane, found, pointer(sums, (head[3] + lane) * N_LANES)
                )
            first += count
        for row in range(size):
            for lane in range(width):
                totals[start + row, lane] = sums[lane, row]


@inline
def _adds_alike(head: Array, member: int) -> bool:
    return bool(head[6 * member + 3] == head[3] and head[6 * member + 4] == head[4])


@inline
def _values_of(program: _Program, head: Array, member: int, lane: int) -> Array:
    tree = pointer(head, 6 * member)
    return pointer(program.values, tree[2] + lane * (tree[1] - tree[0] + 1))


@inline
def _add_values(
    program: _Program, head: Array, count: int, lane: int, found: Array, sums: Array
) -> None:
    """Add the values of the leaves found, in tree order, so as to round as a walk does."""
    if count < GROUP:
        for member in range(count):
            values = _values_of(program, head, member, lane)
            for row in range(N_LANES):
                sums[row] += values[found[member * N_LANES + row]]
        return
    a, b = _values_of(program, head, 0, lane), _values_of(program, head, 1, lane)
    c, d = _values_of(program, head, 2, lane), _values_of(program, head, 3, lane)
    for row in range(N_LANES):
        partial = sums[row] + a[found[row]] + b[found[N_LANES + row]]
        sums[row] = partial + c[found[2 * N_LANES + row]] + d[found[3 * N_LANES + row]]
