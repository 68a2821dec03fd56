"""Exact Shapley values of a sum of trees, for a block of rows at a time.

Let each column be known with probability t. A split whose column is known sends the row its way.
Otherwise it sends the share p to the left: that of the training weight or, against a background
row, 0 or 1. A column's Shapley value is the integral, over t from 0 to 1, of what knowing that
column adds to the expected output (Owen, 1972). The integrand is a polynomial, so Gauss-Legendre
quadrature is exact with half as many points as a path has distinct columns.

For one t, the tree behaves as if each split sent a share m to the left. If z is the product of the
shares of the earlier splits on the same column, then

    u = 1 / (z (1 - t) + t)
    lean = (1 if the row goes left, else 0) - p, or 0 if it left the path at one of those splits
    m = p + t u lean

and the split adds `reach * (left - right) * lean * z * u**2` to the integrand of its column. Here
`reach` is the product of the m above it, and `left` and `right` are its children's expected values.
So one pass down and up a tree gives all values, and all rows take the same steps.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array, aligned_empty, read_only
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import int64, pointer, pointers
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map
from ensemble_core.trees.explaining.lanes import (
    ALL_LANES,
    BLOCK_ROWS,
    at_most,
    filled,
    load,
    minus,
    store,
    times,
    times_plus,
    where,
)
from ensemble_core.trees.explaining.packing import (
    LEFT_IS_LEAF,
    RIGHT_IS_LEAF,
    ROOT_SLOT,
    ShapleyTrees,
    pack_trees,
)
from ensemble_core.trees.explaining.symmetric import LeafTables, leaf_tables
from ensemble_core.trees.tree import CATEGORY, MISSING_LEFT, Tree, n_columns_needed

MAX_TASK_BLOCKS = 16  # With more, a task's rows and values no longer stay in the cache.
MAX_TASK_WORK = 4_000_000  # Splits times blocks. It keeps a task short enough for Ctrl-C.
BOTH_ARE_LEAVES = LEFT_IS_LEAF | RIGHT_IS_LEAF
NO_BACKGROUND = -1
MIN_TABLE_ROWS = 512  # With fewer, or under two for each leaf, tables of values are not repaid.


class _Blocks(NamedTuple):
    """Rows in blocks.

    `cells` is (n_blocks, n_columns, BLOCK_ROWS). Each block has a row of `masks`: for each column,
    from `mask_starts` on, the rows that are missing and then the rows that have each level.
    """

    cells: Array
    masks: Array
    mask_starts: Array


class _State(NamedTuple):
    """What the kernel knows about the present path, by slot or by depth."""

    reach: Array  # A vector for each slot and point.
    expected: Array  # Likewise.
    lean: Array  # A vector for each depth.
    left_share: Array  # By depth.
    column_share: Array  # By slot: z, for the column of the split above.
    follows: Array  # By slot: the rows that follow all splits on that column.
    reaches: Array  # By slot: the rows whose reach is not 0.
    path: Array  # By depth: the split.


class TreeExplainer:
    """Computes the Shapley values of a sum of trees with one output.

    Parameters
    ----------
    trees : sequence of Tree
        Each has one number in each leaf.
    n_columns : int
        The width of the rows.

    Attributes
    ----------
    mean : float
        The mean output on the training rows, which path-dependent values start from.
    """

    def __init__(self, trees: Sequence[Tree], n_columns: int) -> None:
        if n_columns_needed(trees) > n_columns:
            raise InputError("A tree tests a column that the model does not have.")
        self._trees, self._n_leaves = trees, max(tree.n_leaves for tree in trees)
        self._packed = packed = pack_trees(trees, n_columns)
        self.mean, splits = packed.mean, packed.splits
        is_tested = np.bincount(splits["column"], minlength=n_columns) > 0
        self._tested = np.flatnonzero(is_tested)
        splits["column"] = (is_tested.cumsum() - 1)[splits["column"]]
        sets = splits[(splits["flags"] & CATEGORY > 0) & (splits["last_level"] >= 0)]
        n_masks = np.ones(len(self._tested), np.int64)
        n_masks[sets["column"]] = 2 + packed.levels.max(initial=0)
        self._mask_starts = np.append(0, n_masks.cumsum())
        self._n_slots = int(splits["slot"].max(initial=0)) + 4
        self._n_points = int(packed.n_points.max(initial=1))

    def add_values(
        self, matrix: Array, values: Array, background: tuple[Array, Array] | None = None
    ) -> None:
        """Add the values of some rows to an array of the same shape.

        They are path-dependent, or else interventional against a background: its rows, and their
        weights, which sum to 1.
        """
        if not (n_splits := len(self._packed.splits)):
            return
        is_large = len(matrix) >= max(MIN_TABLE_ROWS, 2 * self._n_leaves)
        if background is None and is_large and self._leaf_tables:
            self._leaf_tables.add_values(matrix, values)
            return
        rows, weight = (matrix[:0], np.empty(0)) if background is None else background
        references, n_blocks = self._blocks(rows), -(-len(matrix) // BLOCK_ROWS)
        size = min(MAX_TASK_WORK // (n_splits * max(len(weight), 1)) + 1, MAX_TASK_BLOCKS)
        n_tasks = min(n_threads() * -(-n_blocks // (size * n_threads())), n_blocks)
        step = MAX_TASK_WORK // n_splits + 1

        def explain(task: slice) -> None:
            here = slice(task.start * BLOCK_ROWS, task.stop * BLOCK_ROWS)
            blocks, state = self._blocks(matrix[here]), self._state()
            totals, rule = _aligned(blocks.cells.shape), _quadrature(self._n_points)
            for first in range(0, max(len(weight), 1), step):
                some = first, weight[first : first + step]
                _add_trees(self._packed, rule, blocks, references, *some, state, totals)
            _add_to_rows(totals, self._tested, values[here])

        parallel_map(explain, even_slices(n_blocks, n_tasks))

    @cached_property
    def _leaf_tables(self) -> LeafTables | None:
        def explain(trees: list[Tree], rows: Array) -> Array:
            values = np.zeros(rows.shape)
            TreeExplainer(trees, rows.shape[1]).add_values(rows, values)
            return values

        return leaf_tables(self._trees, explain)

    def _blocks(self, matrix: Array) -> _Blocks:
        n_blocks, starts = -(-len(matrix) // BLOCK_ROWS), self._mask_starts
        cells = _aligned((n_blocks, len(self._tested), BLOCK_ROWS))
        blocks = _Blocks(cells, np.zeros((n_blocks, starts[-1]), np.int64), starts)
        _fill_blocks(read_only(np.ascontiguousarray(matrix, np.float64)), self._tested, blocks)
        return blocks

    def _state(self) -> _State:
        n = self._n_slots
        reach, expected, lean = _aligned((3, n * self._n_points * BLOCK_ROWS))
        shares, masks = np.ones((2, n)), np.full((3, n), ALL_LANES, np.int64)
        return _State(reach, expected, lean, *shares, *masks)


def _aligned(shape: tuple[int, ...]) -> Array:
    """Return zeros that start at a cache line, so that no load of a vector straddles two."""
    zeros = aligned_empty(math.prod(shape), np.float64)
    zeros.fill(0)
    return zeros.reshape(shape)


@cache
def _quadrature(most_points: int) -> Array:
    """Return, for each number of points up to some, the points in (0, 1) and their weights."""
    rules = np.zeros((most_points + 1, 2, most_points))
    for n in range(1, most_points + 1):
        points, weights = np.polynomial.legendre.leggauss(n)
        rules[n, :, :n] = (points + 1) / 2, weights / 2
    return rules


@kernel
def _fill_blocks(matrix: Array, tested: Array, blocks: _Blocks) -> None:
    for row in range(len(matrix)):
        block, lane = divmod(row, BLOCK_ROWS)
        for column in range(len(tested)):
            value, start = matrix[row, tested[column]], blocks.mask_starts[column]
            blocks.cells[block, column, lane] = value
            if value != value:
                blocks.masks[block, start] |= 1 << lane
            elif 0 <= value < blocks.mask_starts[column + 1] - start - 1:
                blocks.masks[block, start + 1 + int(value)] |= 1 << lane


@kernel
def _add_to_rows(totals: Array, tested: Array, values: Array) -> None:
    for row in range(len(values)):
        for column in range(len(tested)):
            values[row, tested[column]] += totals[row // BLOCK_ROWS, column, row % BLOCK_ROWS]


@kernel
def _add_trees(
    packed: ShapleyTrees,
    rules: Array,
    blocks: _Blocks,
    references: _Blocks,
    first_reference: int,
    weights: Array,
    arrays: _State,
    totals: Array,
) -> None:
    """Add all trees' values to `totals`, against each background row that has a weight, if any."""
    state, splits = pointers(arrays), packed.splits
    for tree in range(len(packed.roots)):
        root, n_points = packed.roots[tree], packed.n_points[tree]
        points = pointer(rules, 2 * n_points * rules.shape[2])
        for number in range(max(len(weights), 1)):
            reference = first_reference + number if len(weights) else NO_BACKGROUND
            for point in range(n_points):  # The weights go down the tree with the reach.
                weight = rules[n_points, 1, point] * (weights[number] if len(weights) else 1.0)
                store(state.reach, ROOT_SLOT * n_points + point, filled(weight))
            for block in range(len(totals)):
                total = pointer(totals, block * totals.shape[1] * BLOCK_ROWS)
                index, end, n_open = root, int64(splits[root]["end"]), 0
                while True:
                    depth = splits[index]["slot"] >> 1 if index < end else 0
                    while n_open > depth:
                        n_open -= 1
                        _leave(splits[state.path[n_open]], points, n_points, state, total)
                    if index == end:
                        break
                    split = splits[index]
                    share = split["left_share"]
                    if reference != NO_BACKGROUND:
                        if not state.reaches[split["slot"]]:
                            index = int64(split["end"])
                            continue
                        mask = _goes_left(split, packed.levels, references, reference // BLOCK_ROWS)
                        share = float(mask >> reference % BLOCK_ROWS & 1)
                    mask = _goes_left(split, packed.levels, blocks, block)
                    _enter(split, mask, share, points, n_points, state)
                    state.path[depth], n_open = index, depth + 1
                    index += 1


@inline
def _goes_left(split: Any, levels: Array, blocks: _Blocks, block: int) -> int:
    """Return the mask of a block's rows that go left."""
    column = int64(split["column"])
    start = block * blocks.masks.shape[1] + pointer(blocks.mask_starts, 0)[column]
    masks = pointer(blocks.masks, start)
    mask = masks[0] & -int64(split["flags"] & MISSING_LEFT > 0)
    if split["flags"] & CATEGORY:
        for index in range(split["first_level"], split["last_level"] + 1):
            mask |= masks[1 + pointer(levels, 0)[index]]
        return int64(mask)
    cells = load(pointer(blocks.cells, 0), block * blocks.cells.shape[1] + column)
    return int64(mask | at_most(cells, filled(split["threshold"])))


@inline
def _enter(
    split: Any, goes_left: int, share: float, points: Array, n_points: int, state: _State
) -> None:
    """Go down through a split: find each row's lean, and the reach of both children."""
    slot = int64(split["slot"])
    depth, left = slot >> 1, (slot | 1) + 1
    follows, z = state.follows[split["earlier"]], state.column_share[split["earlier"]]
    lean = where(follows, where(goes_left, filled(1 - share), filled(-share)), filled(0.0))
    store(state.lean, depth, lean)
    state.left_share[depth] = share
    if split["flags"] & BOTH_ARE_LEAVES == BOTH_ARE_LEAVES:
        return
    for side in range(2):
        z_below = state.column_share[left + side] = z * (1 - share if side else share)
        followers = state.follows[left + side] = follows & (goes_left ^ -side)
        state.reaches[left + side] = state.reaches[slot] & (followers | -int64(z_below > 0))
    for point in range(n_points):
        t = points[point]
        reach = load(state.reach, slot * n_points + point)
        to_left = times(reach, times_plus(filled(t / (z * (1 - t) + t)), lean, filled(share)))
        store(state.reach, left * n_points + point, to_left)
        store(state.reach, (left + 1) * n_points + point, minus(reach, to_left))


@inline
def _leave(split: Any, points: Array, n_points: int, state: _State, totals: Array) -> None:
    """Come back up through a split: find its expected value, and credit its column."""
    slot, flags, column = int64(split["slot"]), split["flags"], int64(split["column"])
    depth, left = slot >> 1, (slot | 1) + 1
    lean, share, total = load(state.lean, depth), state.left_share[depth], filled(0.0)
    z, left_value = state.column_share[split["earlier"]], split["left_value"]
    right_value = split["right_value"]
    for point in range(n_points):
        t, here, below = points[point], slot * n_points + point, left * n_points + point
        u = 1 / (z * (1 - t) + t)
        right = (
            filled(right_value) if flags & RIGHT_IS_LEAF else load(state.expected, below + n_points)
        )
        gap = minus(
            filled(left_value) if flags & LEFT_IS_LEAF else load(state.expected, below), right
        )
        to_left = times_plus(filled(t * u), lean, filled(share))
        store(state.expected, here, times_plus(to_left, gap, right))
        total = times_plus(times(load(state.reach, here), gap), filled(z * u * u), total)
    store(totals, column, times_plus(lean, total, load(totals, column)))
