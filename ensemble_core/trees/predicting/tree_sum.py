"""The sum of many trees' outputs, computed by whichever predictor is faster for the input."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ensemble_core.data.encoding import as_float_rows
from ensemble_core.data.reading_rules import SparseRows
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.intrinsics import int64, pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.threads import even_slices, n_threads, parallel_map
from ensemble_core.trees.predicting.leaf_masks import LeafMaskPredictor, mask_trees
from ensemble_core.trees.predicting.traversal import TraversalPredictor
from ensemble_core.trees.predicting.two_stage import TwoStagePredictor, in_two_stages
from ensemble_core.trees.predicting.vectorised import (
    MAX_LEAVES,
    VectorisedPredictor,
    vectorise_trees,
)
from ensemble_core.trees.tree import Tree, n_columns_needed

MIN_VECTORISED_ROWS = 64
MIN_VECTORISED_TREES = 4
MIN_VECTORISED_WORK = 200_000  # Rows times trees. Below this, packing the trees takes too long.
MIN_TWO_STAGE_ROWS = 20_000  # With fewer, cutting off the tops takes longer than they save.
STEPS_PER_COLUMN = 1.5  # The cost of binning one value, relative to visiting one node.
MIN_MASKED_TREES = 100
ROWS_BEFORE_MASKS = 200  # Only a caller that keeps sending single rows repays making the masks.
MIN_THREAD_WORK = 25_000
MAX_TASK_WORK = 5_000_000  # Keeps a task short enough for Ctrl-C.

Predictor = VectorisedPredictor | TwoStagePredictor | TraversalPredictor

DENSE_BLOCK_CELLS = 1 << 18
_LOW_BITS = 2**32 - 1
_TOO_FEW_COLUMNS = "A tree tests a column that the model does not have."


class TreeSum:
    """Adds up the leaf values of trees, without storing each tree's output for each row.

    Parameters
    ----------
    trees : sequence of Tree
        Their values have shape (n_leaves, width), or (n_leaves,) for one column.
    width : int
        The number of columns of the sum.
    columns : sequence of int, optional
        The column that each tree with one output adds to. The default is 0.
    base : float or array of shape (width,), default=0.0
        The value that the sum starts from.
    """

    def __init__(
        self,
        trees: Sequence[Tree],
        width: int,
        columns: Sequence[int] | None = None,
        base: Array | float = 0.0,
    ) -> None:
        columns = [0] * len(trees) if columns is None else columns
        for tree, column in zip(trees, columns, strict=True):
            if not isinstance(tree, Tree) or 2 * tree.n_leaves != len(tree.flags) + 1:
                raise InputError("A tree does not have one output for each leaf.")
            if not 0 <= column <= width - tree.width:
                raise InputError("A tree has outputs that the model has no column for.")
        # The sort is stable, so each column still adds its trees in the given order.
        order = sorted(range(len(trees)), key=columns.__getitem__)
        self._trees, self._columns = [trees[i] for i in order], [columns[i] for i in order]
        self._base = np.full((1, width), base, np.float64)
        self._n_features = n_columns_needed(trees)
        self._masks: LeafMaskPredictor | None = None
        self._n_single_rows = 0

    @cached_property
    def _traversal(self) -> TraversalPredictor:
        return TraversalPredictor(self._trees, self._columns)

    @cached_property
    def _vectorised(self) -> VectorisedPredictor | None:
        """None if the trees are too large, or if binning would take longer than traversal."""
        n_steps = sum(tree.n_leaves.bit_length() for tree in self._trees)
        if STEPS_PER_COLUMN * (self._tested_positions.max() + 1) > n_steps:
            return None
        return vectorise_trees(self._trees, self._columns)

    @cached_property
    def _two_stage(self) -> TwoStagePredictor | None:
        """None unless the trees are deep, and many enough to repay binning the columns."""
        n_deep = sum(tree.n_leaves > MAX_LEAVES for tree in self._trees)
        if 2 * n_deep < len(self._trees) or n_deep < self._tested_positions.max() + 1:
            return None
        return in_two_stages(self._trees, self._traversal)

    @cached_property
    def _tested_positions(self) -> Array:
        """Each column's position among those that are tested, or -1."""
        is_tested = np.zeros(self._n_features, bool)
        for tree in self._trees:
            is_tested[tree.feature] = True
        return np.where(is_tested, is_tested.cumsum() - 1, -1).astype(np.int32)

    @cached_property
    def _narrowed(self) -> "TreeSum":
        """The same sum over a matrix of only the columns that are tested."""
        trees = [tree.on_columns(self._tested_positions) for tree in self._trees]
        return TreeSum(trees, self._base.shape[1], self._columns)

    def __call__(self, matrix: Any) -> Array:
        """Return the sums (n_rows, width) for the rows of `Table.numbers`."""
        (n_rows, n_columns), n_trees = matrix.shape, len(self._trees)
        if n_columns < self._n_features:
            raise InputError(_TOO_FEW_COLUMNS)
        if n_rows == 1 and n_trees and type(matrix) is np.ndarray:
            return self.of_row(np.ascontiguousarray(matrix))
        totals = self._base.repeat(n_rows, 0)
        if not (work := n_rows * n_trees):
            return totals
        if isinstance(matrix, np.ndarray):
            if work < 2 * MIN_THREAD_WORK:
                self._traversal.add(np.ascontiguousarray(matrix), totals)
                return totals
            add = partial(_add_rows, self._predictor(n_rows), matrix)
        else:
            if not isinstance(matrix, SparseRows):
                matrix = SparseRows(matrix, np.zeros(self._n_features))
            add = partial(
                _add_dense_blocks,
                self._narrowed._predictor(n_rows).add,
                matrix,
                self._tested_positions,
            )
        n_tasks = n_threads() * -(-work // (MAX_TASK_WORK * n_threads()))
        tasks = even_slices(n_rows, min(n_tasks, work // MIN_THREAD_WORK or 1, n_rows))
        parallel_map(lambda rows: add(rows, totals), tasks)
        return totals

    def of_row(self, row: Array) -> Array:
        """Like a call, for one row of C-ordered floats, and a sum of at least one tree."""
        if row.size < self._n_features:
            raise InputError(_TOO_FEW_COLUMNS)
        totals = self._base.copy()
        (self._masks or self._row_predictor()).add(row, totals)
        return totals

    def _row_predictor(self) -> TraversalPredictor:
        """Return the traversal predictor, and make the masks for later rows when it is time."""
        self._n_single_rows += 1
        if self._n_single_rows == ROWS_BEFORE_MASKS and len(self._trees) >= MIN_MASKED_TREES:
            self._masks = mask_trees(self._trees, self._columns, self._base.shape[1])
        return self._traversal

    def _predictor(self, n_rows: int) -> Predictor:
        n_trees = len(self._trees)
        is_large = n_rows * n_trees >= MIN_VECTORISED_WORK and n_trees >= MIN_VECTORISED_TREES
        if is_large and n_rows >= MIN_VECTORISED_ROWS and self._vectorised:
            return self._vectorised
        return (self._two_stage if n_rows >= MIN_TWO_STAGE_ROWS else None) or self._traversal


def _add_rows(predictor: Predictor, matrix: Array, rows: slice, totals: Array) -> None:
    # Binning reads a column at a time, so it needs no copy of a matrix that is stored that way.
    is_by_column = matrix.strides[0] == matrix.itemsize <= matrix.strides[1]
    is_usable = is_by_column and matrix.flags.aligned and isinstance(predictor, VectorisedPredictor)
    predictor.add(matrix[rows] if is_usable else as_float_rows(matrix[rows]), totals[rows])


def find_leaves(tree: Tree, matrix: Any) -> Array:
    """Return the index of the leaf that each row reaches.

    Parameters
    ----------
    tree : Tree
        A fitted tree.
    matrix : array or CSR matrix of shape (n_rows, n_columns)
        The rows, as `Table.numbers` or `Table.matrix` gives them.

    Returns
    -------
    int array of shape (n_rows,)
        Indices into `tree.values`.
    """
    numbered = tree.with_values(np.arange(tree.n_leaves, dtype=np.float64))
    return TreeSum([numbered], 1)(matrix)[:, 0].astype(np.intp)


def _add_dense_blocks(
    add: Callable[[Array, Array], None],
    matrix: SparseRows,
    places: Array,
    rows: slice,
    totals: Array,
) -> None:
    """Call `add(matrix, totals)` on some rows of a CSR matrix, one dense block at a time.

    `places` gives each column's position in the block, or -1 to leave it out. Only the stored
    entries are written to the block and cleared again, so empty cells cost nothing.
    """
    source, width = matrix.stored, int(places.max()) + 1
    size = min(max(DENSE_BLOCK_CELLS // width, 8), rows.stop - rows.start)
    dtype = np.float32 if source.dtype == np.float32 else np.float64
    absent = matrix.absent[: len(places)][places >= 0].astype(dtype)
    block = np.tile(absent, (size, 1))
    places = np.append(places, np.int32(-1))  # The last stands for all further columns.
    for start in range(rows.start, rows.stop, size):
        stop = min(start + size, rows.stop)
        stored = slice(source.indptr[start], source.indptr[stop])
        starts = np.subtract(source.indptr[start : stop + 1], stored.start, dtype=np.int64)
        columns = np.require(source.indices[stored], np.int32, ["C", "W"])
        entries = starts, columns, np.require(source.data[stored], block.dtype, ["C", "W"]), places
        cells, chosen = np.empty((2, len(columns) + 1), np.int64)
        n_cells = _scatter_entries(*entries, absent, block, cells, chosen)
        add(block[: stop - start], totals[start:stop])
        _clear_cells(cells[:n_cells], absent, block)


@kernel
def _scatter_entries(
    starts: Array,
    columns: Array,
    values: Array,
    places: Array,
    absent: Array,
    block: Array,
    cells: Array,
    chosen: Array,
) -> int:
    """Write entries to the block, list their rows and places in `cells`, and count them."""
    column_of, place_of = pointer(columns, 0), pointer(places, 0)
    listed, entries, n_listed = pointer(cells, 0), pointer(chosen, 0), 0
    last, stop = len(places) - 1, 0
    for row in range(len(starts) - 1):
        first = max(starts[row], stop)
        stop = max(first, min(starts[row + 1], len(values)))
        for entry in range(first, stop):  # A branch here could not be predicted.
            place = int64(place_of[min(int64(column_of[entry]) & _LOW_BITS, last)])
            listed[n_listed], entries[n_listed] = row << 32 | place, entry
            n_listed += int(place >= 0)
    for index in range(n_listed):
        cell, place = (
            pointer(block, (listed[index] >> 32) * block.shape[1]),
            listed[index] & _LOW_BITS,
        )
        # A matrix may store a cell twice, unless it has been through `ReadingRules`.
        earlier = cell[place] if pointer(absent, place)[0] == 0 else 0
        cell[place] = earlier + pointer(values, entries[index])[0]
    return n_listed


@kernel
def _clear_cells(cells: Array, absent: Array, block: Array) -> None:
    for cell in cells:
        place = cell & _LOW_BITS
        pointer(block, (cell >> 32) * block.shape[1])[place] = pointer(absent, place)[0]
