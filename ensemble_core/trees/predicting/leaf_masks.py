"""The leaf-mask predictor, for single rows and many trees of up to 64 leaves.

Each leaf has one bit. For every bin of every tested column, a table has the bits of all the leaves
that such a value does not rule out, in all trees. A row picks one line for each column, and the
bitwise and of those lines leaves one bit in each tree. So the time goes into reading a few
contiguous lines, and does not depend on the depth of the trees.

This is QuickScorer (Lucchese and others, 2015), with each column's masks combined ahead of time.
"""

from collections.abc import Sequence

import numpy as np

from ensemble_core.runtime.arrays import Array, aligned_empty
from ensemble_core.runtime.intrinsics import STACK_WORDS, lowest_bit, pointer, stack_words
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.numerics import count_less
from ensemble_core.trees.predicting.joined import JoinedNodes
from ensemble_core.trees.tree import CATEGORY, LEAF, MISSING_LEFT, Tree

MAX_LEAVES = 64
MAX_TABLE_BYTES = 16 << 20  # A larger table would seldom be in the cache.
MAX_COLUMNS = 256
MAX_WORDS = STACK_WORDS - MAX_COLUMNS
LINES_PER_PASS = 4

# The index begins with a record for each tested column. Then come the ends of each output's trees.
FEATURE, FIRST_EDGE, N_EDGES, FIRST_LINE, RECORD_SIZE = range(5)


class LeafMaskPredictor:
    """The tables of some trees. `mask_trees` makes it."""

    def __init__(self, index: Array, numbers: Array, masks: Array, n_bits: int) -> None:
        self._packed = index, numbers, masks, n_bits

    def add(self, row: Array, totals: Array) -> None:
        """Add every tree's value for one row (1, n_columns) to `totals` (1, width)."""
        _add_row(*self._packed, row, totals)


@kernel
def _add_row(
    index: Array, numbers: Array, masks: Array, n_bits: int, row: Array, totals: Array
) -> None:
    """`numbers` has each tree's leaf values, padded to `n_bits`, and then the columns' edges."""
    n_words, width = masks.shape[1], totals.shape[1]
    n_columns, lines = (len(index) - width) // RECORD_SIZE, stack_words()
    alive, values = pointer(lines, MAX_COLUMNS), pointer(numbers, 0)
    for column in range(n_columns):
        record = pointer(index, RECORD_SIZE * column)
        value = pointer(row, 0)[record[FEATURE]]
        below = count_less(pointer(values, record[FIRST_EDGE]), record[N_EDGES], value)
        lines[column] = (record[FIRST_LINE] + (below + 1) * int(value == value)) * n_words
    for word in range(n_words):
        alive[word] = -1
    for column in range(0, n_columns, LINES_PER_PASS):
        a, b = pointer(masks, lines[column]), pointer(masks, lines[column + 1])
        c, d = pointer(masks, lines[column + 2]), pointer(masks, lines[column + 3])
        for word in range(n_words):
            alive[word] &= a[word] & b[word] & c[word] & d[word]
    ends, start = pointer(index, RECORD_SIZE * n_columns), 0
    for output in range(width):
        total = totals[0, output]
        for bit in range(start * n_bits, ends[output] * n_bits, n_bits):
            total += values[bit + lowest_bit(int(alive[bit >> 6]) >> (bit & 63))]
        totals[0, output], start = total, ends[output]


def mask_trees(
    trees: Sequence[Tree], columns: Sequence[int], width: int
) -> LeafMaskPredictor | None:
    """Return a predictor for the trees, or None if it would not be faster than traversal.

    `columns` gives the output column of each tree, in ascending order.
    """
    n_leaves = np.array([tree.n_leaves for tree in trees])
    n_bits = 1 << int(n_leaves.max() - 1).bit_length()
    n_words = -(-len(trees) * n_bits // 512) * 8  # Whole cache lines.
    if not 1 < n_bits <= MAX_LEAVES or n_words > MAX_WORDS:
        return None
    if any(tree.width > 1 for tree in trees):
        return None
    nodes = JoinedNodes.of(trees)
    inner = np.flatnonzero(nodes.flags & LEAF == 0)
    features = np.unique(nodes.feature[inner])
    # In the time of visiting one node, about four words can be read.
    if len(features) > MAX_COLUMNS or len(features) * n_words > 4 * len(trees) * np.log2(n_bits):
        return None
    splits = [inner[nodes.feature[inner] == feature] for feature in features]
    edges = [_edges(trees, nodes, some) for some in splits]
    n_edges = np.array([len(some) for some in edges])
    if (n_edges + 2).sum() * n_words * 8 > MAX_TABLE_BYTES:
        return None

    first_lines = np.append(0, np.cumsum(n_edges + 2))
    masks = aligned_empty(first_lines[-1] * n_words, np.int64).reshape(-1, n_words)
    for some, own_edges, first in zip(splits, edges, first_lines, strict=False):
        lines = masks[first : first + len(own_edges) + 2].view(np.uint64)
        _fill_lines(lines, trees, nodes, some, own_edges, n_bits)
    values, leaves = np.zeros((len(trees), n_bits)), np.flatnonzero(nodes.flags & LEAF)
    own_numbers = (n_leaves.cumsum() - n_leaves)[nodes.tree[leaves]] + nodes.child[leaves]
    by_number = np.concatenate([tree.values.ravel() for tree in trees])
    values[nodes.tree[leaves], nodes.leftmost[leaves]] = by_number[own_numbers]
    first_edges = values.size + n_edges.cumsum() - n_edges
    records = np.column_stack([features, first_edges, n_edges, first_lines[:-1]])
    records = np.pad(records, [(0, -len(records) % LINES_PER_PASS), (0, 0)], "edge")
    ends = np.searchsorted(columns, np.arange(width), "right")
    index = np.append(records, ends).astype(np.int64)
    return LeafMaskPredictor(index, np.concatenate([values.ravel(), *edges]), masks, n_bits)


def _levels(trees: Sequence[Tree], nodes: JoinedNodes, node: int) -> Array:
    return trees[int(nodes.tree[node])].left_levels(int(nodes.threshold[node]))


def _edges(trees: Sequence[Tree], nodes: JoinedNodes, splits: Array) -> Array:
    """Return the edges of one column's bins. Each level in a set has a bin to itself."""
    is_set = nodes.flags[splits] & CATEGORY > 0
    levels = np.concatenate([[], *(_levels(trees, nodes, node) for node in splits[is_set])])
    return np.unique(np.concatenate([nodes.threshold[splits[~is_set]], levels - 1, levels]))


def _fill_lines(
    lines: Array,
    trees: Sequence[Tree],
    nodes: JoinedNodes,
    splits: Array,
    edges: Array,
    n_bits: int,
) -> None:
    """Write one column's lines: that of missing values, and one for each bin.

    The leaves are numbered from left to right, and a row ends in the first that is not ruled out.
    So it is enough that going right at a split rules out the leaves on its left.
    """
    word, shift = np.divmod(nodes.tree[splits] * n_bits + nodes.leftmost[splits], 64)
    n_left = nodes.leftmost[nodes.left[splits] + 1] - nodes.leftmost[splits]
    keeps = ~((np.uint64(1) << n_left.astype(np.uint64)) - np.uint64(1) << shift.astype(np.uint64))
    flags, bins = nodes.flags[splits], lines[1:]
    is_set, is_missing_right = flags & CATEGORY > 0, flags & MISSING_LEFT == 0
    lines[:] = ~np.uint64(0)
    np.bitwise_and.at(lines[0], word[is_missing_right], keeps[is_missing_right])
    first_right = np.searchsorted(edges, nodes.threshold[splits[~is_set]]) + 1
    np.bitwise_and.at(bins, (first_right, word[~is_set]), keeps[~is_set])
    np.bitwise_and.accumulate(bins, axis=0, out=bins)
    for position in np.flatnonzero(is_set):
        goes_right = np.ones(len(bins), bool)
        goes_right[np.searchsorted(edges, _levels(trees, nodes, splits[position]))] = False
        bins[goes_right, word[position]] &= keeps[position]
