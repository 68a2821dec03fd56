"""Laying trees out for `walks`, in one array of int64 words.

It begins with the trees' records. A node is two words, a *test* and a *link*; the link has the
position of the left child in its upper half, and the feature and two flags in its lower.

| node     | test                                                                          |
|----------|-------------------------------------------------------------------------------|
| numeric  | the bits of the threshold                                                     |
| category | where its set is in the upper half; its bits, or ~ its levels, in the lower   |
| leaf     | a NaN, with the position of its values in the low bits. It is its own child   |
"""

from collections.abc import Sequence

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import bits_of, int64, pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.trees.tree import CATEGORY, LEAF, MAX_FEATURES, MISSING_LEFT, Tree

ROOT, DEPTH, COLUMN, WIDTH, TREE_SIZE = range(5)
FEATURE_MASK, MISSING_RIGHT_BIT, SET_BIT = MAX_FEATURES - 1, 28, 29
NAN = 0x7FF8 << 48
MAX_WORDS = 2**31 - 1
_SPARE_WORDS = 4  # How many more than a list of its levels a set may take as bits.


def lay_out(trees: Sequence[Tree], columns: Sequence[int]) -> tuple[Array, Array]:
    """Return the words and the leaves' values. `columns` says where each tree's go in a row."""
    set_words = sum(_set_words(tree) for tree in trees if len(tree.set_starts) > 1)
    n_words = TREE_SIZE * len(trees) + 2 * sum(len(tree.flags) for tree in trees) + set_words
    if n_words > MAX_WORDS:
        raise InputError(f"A model can have about {MAX_WORDS // 4:,} splits; grow smaller trees.")
    words, values = np.empty(n_words, np.int64), np.empty(sum(tree.values.size for tree in trees))
    ends = np.array([TREE_SIZE * len(trees), 0])
    scratch = np.empty(max(len(t.flags) + t.values[0].size for t in trees), np.int64)
    for number, (tree, column) in enumerate(zip(trees, columns, strict=True)):
        own = np.ascontiguousarray(tree.values, np.float64).reshape(len(tree.values), -1)
        record = words[TREE_SIZE * number :]
        record[COLUMN], record[WIDTH] = column, own.shape[1]
        nodes = tree.feature, tree.threshold, tree.child, tree.flags
        _pack(*nodes, tree.set_starts, tree.set_levels, own, record, words, values, ends, scratch)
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
def _pack_leaf(own: Array, width: int, values: Array, ends: Array, pure_at: Array) -> int:
    """Store a leaf's values. A forest's leaves are mostly of one class, and share them."""
    n_set = lane = 0
    for index in range(width):
        values[ends[1] + index] = own[index]
        n_set, lane = n_set + int(own[index] != 0), index if own[index] != 0 else lane
    if n_set == 1 and pure_at[lane] >= 0 and values[pure_at[lane] + lane] == own[lane]:
        return int64(pure_at[lane])
    pure_at[lane] = ends[1] if n_set == 1 else pure_at[lane]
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
    record: Array,
    words: Array,
    values: Array,
    ends: Array,
    scratch: Array,
) -> None:
    root, width = ends[0], leaf_values.shape[1]
    pure_at, depths = pointer(scratch, 0), pointer(scratch, width)
    for lane in range(width):
        pure_at[lane] = -1
    ends[0] += 2 * len(flags)
    record[ROOT], record[DEPTH], depths[0] = root, 0, 0
    for node in range(len(flags)):
        place, left = root + 2 * node, int64(child[node])
        if flags[node] & LEAF:
            own = pointer(leaf_values, left * width)
            words[place] = NAN | _pack_leaf(own, width, values, ends, pure_at)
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
