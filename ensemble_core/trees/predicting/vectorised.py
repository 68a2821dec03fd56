"""The vectorised predictor, for many rows and trees of up to 256 leaves.

Each row has one byte lane of a SIMD vector, and every split of a tree is applied to N_LANES rows
at once. That makes many more comparisons than traversal does, but needs no gather and no branch,
and one instruction handles 32 or 64 rows.

Leaves are numbered from left to right, and each lane holds the leftmost leaf that its row can
still reach. A tree is cut into *forks*: subtrees of three levels, with parents before children. A
fork picks one of its eight exits for every lane. It applies that choice only to the lanes that
hold the fork's leftmost leaf, because those are exactly the rows that have arrived there.

A split tests a *byte column*, which is a table lookup on a feature's bin. One byte column serves
up to 255 consecutive thresholds that send missing values the same way, or seven categorical splits.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ensemble_core.data.binning import BinMapper
from ensemble_core.runtime.arrays import Array, aligned_empty
from ensemble_core.runtime.intrinsics import (
    N_LANES,
    and_lanes,
    int64,
    load_lanes,
    pointer,
    pointers,
    spread_lanes,
    store_lanes,
    where_above,
    where_equal,
)
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.trees.predicting.joined import JoinedNodes
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

GROUP = 4  # Trees whose leaf values are added in one pass over a block's totals.
CHUNK_CELLS = 1 << 17
# A fork's fields: for seven splits in heap order, their byte columns' starts, thresholds and
# masks; then its exits' leftmost leaves. A byte is repeated four times.
COLUMNS, THRESHOLDS, MASKS, EXITS, FORK_SIZE = 0, 7, 14, 21, 29
FIRST_FORK, END_FORK, FIRST_VALUE, N_LEAVES, COLUMN, WIDTH, HAS_SETS, TREE_SIZE = range(8)

MAX_LEAVES = 256
MAX_BINS = 2**16
MAX_TABLE_BYTES = 64 << 20
_FORK_LEVELS = 3
_SETS_PER_BYTE = 7  # The eighth bit is the sign.
_BIAS = 128  # Bytes are compared as signed, which is all that AVX2 can do.
_FOUR_TIMES = 0x01010101


class PackedTrees(NamedTuple):
    """Trees as the kernel reads them."""

    tables: Array  # uint8, one table per byte column.
    sources: Array  # (n_byte_columns, 2): the binned feature, and the table's start.
    forks: Array  # (n_forks, FORK_SIZE) uint32
    trees: Array  # (n_trees, TREE_SIZE)
    values: Array  # For each tree, (width, n_leaves).


class VectorisedPredictor:
    """Packed trees, with the features and bin edges that their input is binned by."""

    def __init__(
        self, packed: PackedTrees, features: list[int], bin_edges: list[Array | int]
    ) -> None:
        self._packed, self._n_binned = packed, len(features)
        self._mappers = {
            np.dtype(t): BinMapper(features, bin_edges, t) for t in (np.float32, np.float64)
        }

    def add(self, matrix: Array, totals: Array) -> None:
        """Add every tree's values for the rows of `matrix` to `totals` (n_rows, width)."""
        columns = aligned_empty((len(self._packed.sources) + GROUP) * N_LANES, np.uint8)
        sums = np.zeros((totals.shape[1], N_LANES + 8))  # The gap spreads them over the cache.
        for rows, bins in self._chunks(matrix):
            _add_blocks(self._packed, bins, totals[rows], columns, sums)

    def find_leaves(self, matrix: Array) -> Array:
        """Return the leaf, counted from the left, of each tree and row. The rows are padded."""
        columns = aligned_empty(len(self._packed.sources) * N_LANES, np.uint8)
        found = np.empty((len(self._packed.trees), len(matrix) + -len(matrix) % N_LANES), np.uint8)
        for rows, bins in self._chunks(matrix):
            _find_blocks(self._packed, bins, rows.start, columns, found)
        return found

    def leaf_table(self) -> Array:
        """Return the first output of each tree's leaves from left to right, padded to a matrix."""
        trees = self._packed.trees
        places = trees[:, FIRST_VALUE, None] + np.arange(trees[:, N_LEAVES].max())
        return self._packed.values.take(places, mode="clip")

    def _chunks(self, matrix: Array) -> Iterator[tuple[slice, Array]]:
        """Yield some rows at a time, and their bins."""
        size = N_LANES * max(1, CHUNK_CELLS // (N_LANES * matrix.shape[1]))
        bins = np.zeros((self._n_binned, size), np.uint16)
        for start in range(0, len(matrix), size):
            self._mappers[matrix.dtype].transform_into(matrix[start : start + size], bins)
            yield slice(start, start + size), bins


@kernel
def _find_blocks(
    arrays: PackedTrees, bins: Array, first: int, scratch: Array, found: Array
) -> None:
    packed, columns, stride = pointers(arrays), pointer(scratch, 0), found.shape[1]
    for start in range(0, min(bins.shape[1], stride - first), N_LANES):
        _fill_columns(packed, len(arrays.sources), bins, start, columns)
        for number in range(len(found)):
            tree, leaves = (
                pointer(packed.trees, TREE_SIZE * number),
                pointer(found, number * stride),
            )
            _find_leaves(packed.forks, tree, columns, pointer(leaves, first + start), True)


@inline
def _fill_columns(
    packed: PackedTrees, n_columns: int, bins: Array, start: int, columns: Array
) -> None:
    for column in range(n_columns):
        source = pointer(bins, packed.sources[2 * column] * bins.shape[1] + start)
        table = pointer(packed.tables, packed.sources[2 * column + 1])
        for row in range(N_LANES):
            columns[column * N_LANES + row] = table[source[row]]


@kernel
def _add_blocks(
    arrays: PackedTrees, bins: Array, totals: Array, scratch: Array, sums: Array
) -> None:
    packed, columns = pointers(arrays), pointer(scratch, 0)
    n_columns, n_trees, (n_rows, width) = len(arrays.sources), len(arrays.trees), totals.shape
    found = pointer(columns, n_columns * N_LANES)
    for start in range(0, n_rows, N_LANES):
        size = min(N_LANES, n_rows - start)
        _fill_columns(packed, n_columns, bins, start, columns)
        for row in range(size):
            for output in range(width):
                sums[output, row] = totals[start + row, output]
        first = 0
        while first < n_trees:
            head, count = pointer(packed.trees, TREE_SIZE * first), 1
            while count < GROUP and first + count < n_trees and _has_same_outputs(head, count):
                count += 1
            for member in range(count):
                tree, leaves = pointer(head, TREE_SIZE * member), pointer(found, member * N_LANES)
                if tree[HAS_SETS]:
                    _find_leaves(packed.forks, tree, columns, leaves, True)
                else:
                    _find_leaves(packed.forks, tree, columns, leaves, False)
            for output in range(head[WIDTH]):
                target = pointer(sums, (head[COLUMN] + output) * sums.shape[1])
                _add_values(packed.values, head, count, output, found, target)
            first += count
        for row in range(size):
            for output in range(width):
                totals[start + row, output] = sums[output, row]


@inline
def _choose(
    fork: Array, split: int, columns: Array, masked: bool, left: Array, right: Array
) -> Array:
    codes = load_lanes(pointer(columns, int64(fork[COLUMNS + split])))
    if masked:
        codes = and_lanes(codes, spread_lanes(fork[MASKS + split]))
    return where_above(codes, spread_lanes(fork[THRESHOLDS + split]), right, left)


@inline
def _choose_of_four(fork: Array, split: int, columns: Array, masked: bool) -> Array:
    exits = pointer(fork, EXITS + 4 * (split - 1))
    first, second = spread_lanes(exits[0]), spread_lanes(exits[1])
    left = _choose(fork, 2 * split + 1, columns, masked, first, second)
    third, fourth = spread_lanes(exits[2]), spread_lanes(exits[3])
    right = _choose(fork, 2 * split + 2, columns, masked, third, fourth)
    return _choose(fork, split, columns, masked, left, right)


@inline
def _find_leaves(forks: Array, tree: Array, columns: Array, found: Array, masked: bool) -> None:
    leaves = spread_lanes(0)
    for index in range(tree[FIRST_FORK], tree[END_FORK]):
        fork = pointer(forks, FORK_SIZE * index)
        left = _choose_of_four(fork, 1, columns, masked)
        right = _choose_of_four(fork, 2, columns, masked)
        chosen = _choose(fork, 0, columns, masked, left, right)
        leaves = where_equal(leaves, spread_lanes(fork[EXITS]), chosen, leaves)
    store_lanes(found, 0, leaves)


@inline
def _has_same_outputs(head: Array, member: int) -> bool:
    tree = pointer(head, TREE_SIZE * member)
    return bool(tree[COLUMN] == head[COLUMN] and tree[WIDTH] == head[WIDTH])


@inline
def _values_of(values: Array, head: Array, member: int, output: int) -> Array:
    tree = pointer(head, TREE_SIZE * member)
    return pointer(values, tree[FIRST_VALUE] + output * tree[N_LEAVES])


@inline
def _add_values(
    values: Array, head: Array, count: int, output: int, found: Array, sums: Array
) -> None:
    """Add the values of the leaves found. The order is that of traversal, to round alike."""
    if count < GROUP:
        for member in range(count):
            leaf_values = _values_of(values, head, member, output)
            for row in range(N_LANES):
                sums[row] += leaf_values[found[member * N_LANES + row]]
        return
    a, b = _values_of(values, head, 0, output), _values_of(values, head, 1, output)
    c, d = _values_of(values, head, 2, output), _values_of(values, head, 3, output)
    for row in range(N_LANES):
        partial = sums[row] + a[found[row]] + b[found[N_LANES + row]]
        sums[row] = partial + c[found[2 * N_LANES + row]] + d[found[3 * N_LANES + row]]


def vectorise_trees(trees: Sequence[Tree], columns: Sequence[int]) -> VectorisedPredictor | None:
    """Return a predictor for the trees, or None if they are too large for one.

    `columns` gives the first output column of each tree.
    """
    n_leaves = np.array([tree.n_leaves for tree in trees])
    if n_leaves.max() > MAX_LEAVES:
        return None
    feature, threshold, child, flags, tree_of_node, left, leftmost, depth = JoinedNodes.of(trees)
    node_starts = np.append(0, np.cumsum(2 * n_leaves - 1))
    is_inner, is_set = flags & LEAF == 0, flags & CATEGORY > 0

    tests = _ByteColumns(len(flags))
    inner = np.flatnonzero(is_inner)
    inner = inner[np.lexsort((is_set[inner], feature[inner]))]
    for nodes in np.split(inner, np.flatnonzero(np.diff(2 * feature[inner] + is_set[inner])) + 1):
        missing_left = flags[nodes] & MISSING_LEFT > 0
        if is_set[nodes].any():
            sets = [trees[tree_of_node[node]].left_levels(int(threshold[node])) for node in nodes]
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
        child[leaves[np.lexsort((leftmost[leaves], tree_of_node[leaves]))]], n_leaves.cumsum()
    )
    values = [tree.values[order].T.ravel() for tree, order in zip(trees, in_order, strict=False)]
    sizes, fork_starts = np.array([len(v) for v in values]), np.searchsorted(roots, node_starts)
    has_sets = np.bincount(tree_of_node[is_set], minlength=len(trees))
    fields = [fork_starts[:-1], fork_starts[1:], sizes.cumsum() - sizes, n_leaves]
    packed = PackedTrees(
        np.concatenate([np.empty(0, np.uint8), *tests.tables]),
        np.array(tests.sources, np.int64).reshape(-1, 2),
        forks,
        np.ascontiguousarray(np.column_stack([*fields, columns, sizes // n_leaves, has_sets])),
        np.concatenate(values),
    )
    return VectorisedPredictor(packed, tests.features, tests.bin_edges)


class _ByteColumns:
    """Collects the byte columns, and each node's test: `column & mask > threshold`."""

    def __init__(self, n_nodes: int) -> None:
        self.features: list[int] = []
        self.bin_edges: list[Array | int] = []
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

    def _bin(self, feature: int, bin_edges: Array | int, n_bins: int, n_tables: int) -> bool:
        self.features.append(feature)
        self.bin_edges.append(bin_edges)
        n_bytes = self._n_bytes + n_bins * n_tables + N_LANES * (len(self.tables) + n_tables)
        self.is_too_large = n_bins > MAX_BINS or n_bytes > MAX_TABLE_BYTES
        return not self.is_too_large

    def _add(self, nodes: Array, table: Array) -> None:
        self.columns[nodes] = len(self.sources)
        self.sources.append((len(self.features) - 1, self._n_bytes))
        self.tables.append(table.astype(np.uint8))
        self._n_bytes += len(table)
