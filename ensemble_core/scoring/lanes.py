"""Scoring shallow trees on many rows at once, one byte lane per row.

Every split of a tree is applied to all N_LANES rows. That is many more comparisons than a walk
makes, but with no gather and no branch, and 32 or 64 rows to an instruction.

Leaves are numbered left to right, and each lane holds the leftmost leaf that its row can still
reach. A tree is cut into *forks* of three levels, parents first. A fork picks one of its eight
exits for every lane, and applies it to the lanes that hold the fork's own leftmost leaf: those
are exactly the rows that have arrived there. Splits test the byte columns of `lane_layout`.
"""

from typing import NamedTuple

import numpy as np

from ensemble_core.data.ruler import Ruler
from ensemble_core.runtime.arrays import Array, aligned
from ensemble_core.runtime.intrinsics import int64, pointer, pointers
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.runtime.vectors import (
    N_LANES,
    and_lanes,
    load_lanes,
    spread_lanes,
    store_lanes,
    where_above,
    where_equal,
)

GROUP = 4  # Trees whose leaf values are added in one pass over a block's totals.
CHUNK_CELLS = 1 << 17
# A fork's fields: for seven splits in heap order, their byte columns' starts, thresholds and
# masks; then its exits' leftmost leaves. A byte is repeated four times.
COLUMNS, THRESHOLDS, MASKS, EXITS, FORK_SIZE = 0, 7, 14, 21, 29
FIRST_FORK, END_FORK, FIRST_VALUE, N_LEAVES, COLUMN, WIDTH, HAS_SETS, TREE_SIZE = range(8)


class Program(NamedTuple):
    """Trees as the kernel reads them."""

    tables: Array  # uint8, one table per byte column.
    sources: Array  # (n_byte_columns, 2): the binned feature, and the table's start.
    forks: Array  # (n_forks, FORK_SIZE) uint32
    trees: Array  # (n_trees, TREE_SIZE)
    values: Array  # For each tree, (width, n_leaves).


class Lanes:
    """A `Program`, with the features and marks by which its input is binned."""

    def __init__(self, program: Program, features: list[int], marks: list[Array | int]) -> None:
        self._program, self._n_binned = program, len(features)
        self._rulers = {np.dtype(t): Ruler(features, marks, t) for t in (np.float32, np.float64)}

    def add(self, matrix: Array, totals: Array) -> None:
        """Add every tree's values for the rows of `matrix` to `totals` (n_rows, width)."""
        program = self._program
        size = N_LANES * max(1, CHUNK_CELLS // (N_LANES * matrix.shape[1]))
        bins = np.zeros((self._n_binned, size), np.uint16)
        columns = aligned((len(program.sources) + GROUP) * N_LANES, np.uint8)
        sums = np.zeros((totals.shape[1], N_LANES + 8))  # The gap spreads them over the cache.
        for start in range(0, len(matrix), size):
            self._rulers[matrix.dtype].measure(matrix[start : start + size], bins)
            _add_blocks(program, bins, totals[start : start + size], columns, sums)


@kernel
def _add_blocks(arrays: Program, bins: Array, totals: Array, scratch: Array, sums: Array) -> None:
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
            head, count = pointer(program.trees, TREE_SIZE * first), 1
            while count < GROUP and first + count < n_trees and _adds_alike(head, count):
                count += 1
            for member in range(count):
                tree, leaves = pointer(head, TREE_SIZE * member), pointer(found, member * N_LANES)
                if tree[HAS_SETS]:
                    _find_leaves(program.forks, tree, columns, leaves, True)
                else:
                    _find_leaves(program.forks, tree, columns, leaves, False)
            for lane in range(head[WIDTH]):
                target = pointer(sums, (head[COLUMN] + lane) * sums.shape[1])
                _add_values(program.values, head, count, lane, found, target)
            first += count
        for row in range(size):
            for lane in range(width):
                totals[start + row, lane] = sums[lane, row]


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
def _adds_alike(head: Array, member: int) -> bool:
    tree = pointer(head, TREE_SIZE * member)
    return bool(tree[COLUMN] == head[COLUMN] and tree[WIDTH] == head[WIDTH])


@inline
def _values_of(values: Array, head: Array, member: int, lane: int) -> Array:
    tree = pointer(head, TREE_SIZE * member)
    return pointer(values, tree[FIRST_VALUE] + lane * tree[N_LEAVES])


@inline
def _add_values(
    values: Array, head: Array, count: int, lane: int, found: Array, sums: Array
) -> None:
    """Add the values of the leaves found, in tree order, so as to round as a walk does."""
    if count < GROUP:
        for member in range(count):
            own = _values_of(values, head, member, lane)
            for row in range(N_LANES):
                sums[row] += own[found[member * N_LANES + row]]
        return
    a, b = _values_of(values, head, 0, lane), _values_of(values, head, 1, lane)
    c, d = _values_of(values, head, 2, lane), _values_of(values, head, 3, lane)
    for row in range(N_LANES):
        partial = sums[row] + a[found[row]] + b[found[N_LANES + row]]
        sums[row] = partial + c[found[2 * N_LANES + row]] + d[found[3 * N_LANES + row]]
