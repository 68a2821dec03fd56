"""The traversal predictor, which follows each row from the root. It suits deep trees and few rows.

One traversal is a chain of loads that each wait for the last. So many traversals, called walkers,
advance in step, over rows or over trees, and the processor overlaps their loads.

The trees are packed into one array of int64 words, which begins with a record for each tree. A
node is two words, a *test* and a *link*. The link has the position of the left child in its upper
half, and the feature and two flags in its lower half.

| node     | test                                                                             |
|----------|----------------------------------------------------------------------------------|
| numeric  | The bits of the threshold                                                        |
| category | Upper half: where its set is. Lower half: a bitset's size, or ~ a list's length  |
| leaf     | A NaN with the position of its values in the low bits. It links back to itself   |
"""

from collections.abc import Sequence

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import (
    STACK_WORDS,
    bits_of,
    choose,
    float_of,
    int64,
    pointer,
    prefetch,
    stack_words,
)
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.runtime.numerics import count_less
from ensemble_core.trees.tree import CATEGORY, LEAF, MAX_FEATURES, MISSING_LEFT, Tree

N_WALKERS = STACK_WORDS // 4
# Four scratch arrays: each walker's node, row offset and number, and the leaf found, by number.
PLACES, ROWS, NUMBERS, LEAVES = range(0, STACK_WORDS, N_WALKERS)
PLAIN, MISSING, SETS = range(3)  # Whether a step must handle missing values, and categories too.
FIRST_STEPS, LATER_STEPS = 10, 4  # Steps between removing the walkers that have reached a leaf.
BLOCK_BYTES = 256 << 10

ROOT, DEPTH, COLUMN, WIDTH, TREE_SIZE = range(5)  # The fields of a tree's record.
FEATURE_MASK, MISSING_RIGHT_BIT, SET_BIT = MAX_FEATURES - 1, 28, 29
NAN = 0x7FF8 << 48
MAX_WORDS = 2**31 - 1
_SPARE_WORDS = 4  # A set is stored as bits unless that takes this many more words than a list.


class TraversalPredictor:
    """Trees packed for traversal. `columns` gives the first output column of each tree."""

    def __init__(self, trees: Sequence[Tree], columns: Sequence[int]) -> None:
        words, values = pack_trees(trees, columns)
        mode = SETS if any(len(tree.set_starts) > 1 for tree in trees) else PLAIN
        # Each block of rows goes through all trees. With small trees the block stays in cache.
        # With large trees a larger block is better, so that each tree is loaded less often.
        block_bytes = max(BLOCK_BYTES, 32 * words.nbytes // len(trees))
        self.packed = words, values, len(trees), mode, block_bytes

    def add(self, matrix: Array, totals: Array) -> None:
        """Add every tree's values for the rows of `matrix` to `totals` (n_rows, width)."""
        _add_trees(*self.packed, matrix, totals)


@inline
def _is_outside(words: Array, test: int, level: float) -> int:
    """Return 1 if a level is not in a node's set. A test of 0 is safe, but means nothing."""
    members, size = pointer(words, test >> 32), (test & 0xFFFFFFFF ^ 1 << 31) - (1 << 31)
    if size < 0:
        place = count_less(members, ~size, level)
        return int(place == ~size or members[place] != level)
    bit = int(min(level if level > 0 else 0.0, float(size)))
    return int64(~members[bit >> 6] >> (bit & 63) & 1)


@inline
def _step(words: Array, place: int, row: Array, mode: int) -> int:
    """Return the child that a row goes to, without a branch."""
    test, link = int64(words[place]), int64(words[place + 1])
    value = row[link & FEATURE_MASK]
    goes_right = int(value > float_of(test))
    if mode == SETS:
        is_set = link >> SET_BIT & 1
        goes_right = choose(is_set > 0, _is_outside(words, test & -is_set, value), goes_right)
    if mode != PLAIN:
        goes_right = choose(value != value, link >> MISSING_RIGHT_BIT & 1, goes_right)
    return (link >> 32) + 2 * goes_right


@inline
def _advance(
    words: Array, cells: Array, scratch: Array, n_walking: int, mode: int, is_one_row: bool
) -> None:
    for index in range(n_walking):
        row = cells if is_one_row else pointer(cells, scratch[ROWS + index])
        place = scratch[PLACES + index] = _step(words, scratch[PLACES + index], row, mode)
        prefetch(words, place)  # It also keeps LLVM from using gathers, which are slower.


@inline
def walk(
    words: Array,
    cells: Array,
    scratch: Array,
    n_walking: int,
    depth: int,
    first_steps: int,
    mode: int,
    is_one_row: bool,
) -> None:
    """Advance all walkers to their leaves, and write each leaf's test word to the scratch."""
    n_steps = min(depth, first_steps)
    while n_walking:
        for _ in range(n_steps):  # Literal arguments make numba compile a loop for each case.
            if mode == PLAIN and is_one_row:
                _advance(words, cells, scratch, n_walking, PLAIN, True)
            elif mode == PLAIN:
                _advance(words, cells, scratch, n_walking, PLAIN, False)
            elif mode == MISSING:
                _advance(words, cells, scratch, n_walking, MISSING, False)
            else:
                _advance(words, cells, scratch, n_walking, SETS, False)
        if depth <= first_steps:
            for index in range(n_walking):
                scratch[LEAVES + index] = words[scratch[PLACES + index]]
            return
        n_kept, n_steps = 0, LATER_STEPS
        for index in range(n_walking):
            place, number = scratch[PLACES + index], scratch[NUMBERS + index]
            scratch[LEAVES + number], scratch[NUMBERS + n_kept] = words[place], number
            scratch[PLACES + n_kept], scratch[ROWS + n_kept] = place, scratch[ROWS + index]
            n_kept += int(words[place + 1] >> 32 != place)
        n_walking = n_kept


@inline
def add_values(
    values: Array, tree: Array, leaves: Array, n_rows: int, totals: Array, n_totals: int
) -> None:
    width, targets = tree[WIDTH], pointer(totals, tree[COLUMN])
    if width < 8:
        for output in range(width):
            for row in range(n_rows):
                targets[row * n_totals + output] += values[(leaves[row] ^ NAN) + output]
        return
    for row in range(n_rows):
        source, target = pointer(values, leaves[row] ^ NAN), pointer(targets, row * n_totals)
        for output in range(width):
            target[output] += source[output]


@inline
def _predict_block(
    words: Array,
    values: Array,
    trees: tuple[int, int],
    rows: tuple[Array, int, int],
    totals: tuple[Array, int],
    mode: int,
    scratch: Array,
) -> None:
    """Add some trees' values for some rows: one tree and many rows, or the other way round."""
    (first, n_trees), (cells, n_rows, stride), depth = trees, rows, 0
    records = pointer(words, first * TREE_SIZE)
    if n_rows == 1:
        for member in range(n_trees):
            scratch[PLACES + member] = records[member * TREE_SIZE + ROOT]
            scratch[ROWS + member], scratch[NUMBERS + member] = 0, member
            depth = max(depth, records[member * TREE_SIZE + DEPTH])
    for member in range(n_trees if n_rows > 1 else 0):
        root, walkers = records[member * TREE_SIZE + ROOT], pointer(scratch, member * n_rows)
        for row in range(n_rows):
            walkers[PLACES + row], walkers[ROWS + row] = root, row * stride
            walkers[NUMBERS + row] = member * n_rows + row
        depth = max(depth, records[member * TREE_SIZE + DEPTH])
    walk(words, cells, scratch, n_trees * n_rows, depth, FIRST_STEPS, mode, n_rows == 1)
    if n_rows == 1 and totals[1] == 1:  # Keeping the sum in a register is faster.
        total = totals[0][0]
        for member in range(n_trees):
            total += values[scratch[LEAVES + member] ^ NAN]
        totals[0][0] = total
        return
    for member in range(n_trees):
        tree, leaves = pointer(records, member * TREE_SIZE), pointer(scratch, member * n_rows)
        add_values(values, tree, pointer(leaves, LEAVES), n_rows, totals[0], totals[1])


@inline
def may_be_missing(cells: Array, n_rows: int, stride: int, n_trees: int) -> bool:
    # Checking also brings the rows into cache, but is wasted if the trees read few columns.
    if stride > 32 * n_trees:
        return True
    n_missing = 0
    for cell in range(n_rows * stride):
        n_missing += int(cells[cell] != cells[cell])
    return n_missing > 0


@kernel
def _add_trees(
    packed: Array,
    leaf_values: Array,
    n_trees: int,
    least_mode: int,
    block_bytes: int,
    matrix: Array,
    totals: Array,
) -> None:
    (n_rows, stride), n_totals = matrix.shape, totals.shape[1]
    words, values, scratch = pointer(packed, 0), pointer(leaf_values, 0), stack_words()
    rows_per_pass = max(block_bytes // (stride * matrix.itemsize), 64)
    rows_per_pass = rows_per_pass if rows_per_pass < N_WALKERS else rows_per_pass & -N_WALKERS
    for start in range(0, n_rows, rows_per_pass):
        stop = min(start + rows_per_pass, n_rows)
        is_missing = may_be_missing(pointer(matrix, start * stride), stop - start, stride, n_trees)
        mode, block = max(least_mode, MISSING * is_missing), min(stop - start, N_WALKERS)
        for first_tree in range(0, n_trees, N_WALKERS // block):
            trees = first_tree, min(N_WALKERS // block, n_trees - first_tree)
            for first in range(start, stop, block):
                rows = pointer(matrix, first * stride), min(block, stop - first), stride
                sums = pointer(totals, first * n_totals), n_totals
                _predict_block(words, values, trees, rows, sums, mode, scratch)


def pack_trees(trees: Sequence[Tree], columns: Sequence[int]) -> tuple[Array, Array]:
    """Return the packed words and the leaf values of some trees."""
    set_words = sum(_set_words(tree) for tree in trees if len(tree.set_starts) > 1)
    n_words = TREE_SIZE * len(trees) + 2 * sum(len(tree.flags) for tree in trees) + set_words
    if n_words > MAX_WORDS:
        raise InputError(f"A model can have about {MAX_WORDS // 4:,} splits; grow smaller trees.")
    words, values = np.empty(n_words, np.int64), np.empty(sum(t.n_leaves * t.width for t in trees))
    ends = np.array([TREE_SIZE * len(trees), 0])
    scratch = np.empty(max(len(t.flags) + t.width for t in trees), np.int64)
    for number, (tree, column) in enumerate(zip(trees, columns, strict=True)):
        stored, rows = tree.stored_values()
        leaf_values = np.ascontiguousarray(stored, np.float64).reshape(len(stored), -1)
        record = words[TREE_SIZE * number :]
        record[COLUMN], record[WIDTH] = column, leaf_values.shape[1]
        nodes = tree.feature, tree.threshold, tree.child, tree.flags
        _pack(
            *nodes,
            tree.set_starts,
            tree.set_levels,
            leaf_values,
            rows.astype(np.int64, copy=False),
            record,
            words,
            values,
            ends,
            scratch,
        )
    return words[: ends[0]], values[: ends[1]]


def _set_words(tree: Tree) -> int:
    sizes = np.diff(tree.set_starts)[tree.threshold[tree.flags & CATEGORY > 0].astype(np.intp)]
    return int(sizes.sum()) + _SPARE_WORDS * len(sizes)


@inline
def _pack_set(levels: Array, n_levels: int, words: Array, ends: Array) -> int:
    start, n_bits = ends[0], int64(levels[n_levels - 1]) + 1 if n_levels else 0
    n_words = n_bits // 64 + 1  # The bit after the last level is clear, and stands for all beyond.
    if n_words > n_levels + _SPARE_WORDS:
        for index in range(n_levels):
            words[start + index] = levels[index]
        ends[0] += n_levels
        return int64(start << 32 | ~n_levels & 0xFFFFFFFF)
    for index in range(n_words):
        words[start + index] = 0
    for index in range(n_levels):
        level = min(int64(levels[index]), n_bits - 1)  # Even if a file has them out of order.
        words[start + level // 64] |= 1 << level % 64
    ends[0] += n_words
    return int64(start << 32 | n_bits)


@inline
def _pack_leaf(leaf: Array, width: int, values: Array, ends: Array, pure_at: Array) -> int:
    """Store a leaf's values and return their position. Equal one-class leaves share storage."""
    n_set = output = 0
    for index in range(width):
        values[ends[1] + index] = leaf[index]
        n_set, output = n_set + int(leaf[index] != 0), index if leaf[index] != 0 else output
    if n_set == 1 and pure_at[output] >= 0 and values[pure_at[output] + output] == leaf[output]:
        return int64(pure_at[output])
    pure_at[output] = ends[1] if n_set == 1 else pure_at[output]
    ends[1] += width
    return int64(ends[1] - width)


@kernel
def _pack(
    feature: Array,
    threshold: Array,
    child: Array,
    flags: Array,
    set_starts: Array,
    set_levels: Array,
    leaf_values: Array,
    value_rows: Array,
    record: Array,
    words: Array,
    values: Array,
    ends: Array,
    scratch: Array,
) -> None:
    root, width = ends[0], leaf_values.shape[1]
    pure_at, depths = pointer(scratch, 0), pointer(scratch, width)
    for output in range(width):
        pure_at[output] = -1
    ends[0] += 2 * len(flags)
    record[ROOT], record[DEPTH], depths[0] = root, 0, 0
    for node in range(len(flags)):
        place, left = root + 2 * node, int64(child[node])
        if flags[node] & LEAF:
            leaf = pointer(leaf_values, value_rows[left] * width)
            words[place] = NAN | _pack_leaf(leaf, width, values, ends, pure_at)
            words[place + 1], record[DEPTH] = place << 32, max(record[DEPTH], depths[node])
            continue
        depths[left] = depths[left + 1] = depths[node] + 1
        link = root + 2 * left << 32 | int64(feature[node])
        link |= int(flags[node] & MISSING_LEFT == 0) << MISSING_RIGHT_BIT
        words[place], words[place + 1] = bits_of(threshold[node]), link
        if flags[node] & CATEGORY:
            span = pointer(set_starts, int(threshold[node]))
            levels = pointer(set_levels, int64(span[0]))
            words[place] = _pack_set(levels, int64(span[1] - span[0]), words, ends)
            words[place + 1] |= 1 << SET_BIT
