"""A linear model's design matrix, and the sums over its rows that fitting needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ensemble_core.kit import Array, Table
from ensemble_plugins.learners.blocks import (
    Matrix,
    add_up,
    cells_of,
    dense,
    joined,
    row_blocks,
    rows_of,
    side_by_side,
    squared,
)
from ensemble_plugins.learners.descent import Inverse
from ensemble_plugins.learners.encoding import Encoder

FEW_COLUMNS = 400  # The Hessian of so many is always factored. Of more, as time allows...
N_HEAVIEST = 64  # ...or else only the block of this many.
PRODUCTS_PER_CELL = 100  # Matrix products do about so many in the time that a step reads a cell.


class Design:
    """`Encoder.numbers` and the one-hot categories, in blocks of rows.

    The blocks are sparse if the table is, or has categories. Coefficients have a row for each
    output, which starts with the intercept.
    """

    def __init__(self, table: Table, n_outputs: int) -> None:
        encoder, matrix = Encoder.of(table), cells_of(table)
        self.n_columns = encoder.n_numbers + sum(encoder.n_slots)
        slices = row_blocks(matrix, n_outputs, self.n_columns)
        # Single precision halves the time and memory of a large table that has no more anyway.
        self._precision = matrix.dtype if len(slices) > 1 else np.dtype(np.float64)

        def block_of(rows: slice) -> tuple[slice, Matrix]:
            cells = rows_of(matrix, rows)
            ones, ends = np.ones(cells.shape[0]), np.arange(cells.shape[0] + 1)
            one_hots = [
                sparse.csr_array((ones, slots, ends), (len(ones), n_slots))
                for slots, n_slots in zip(encoder.slots(cells), encoder.n_slots, strict=True)
            ]
            return rows, joined([encoder.numbers(cells), *one_hots], self._precision)

        self._blocks = side_by_side(block_of, slices)

    def gradient(
        self, coefficients: Array, losses: Callable[[Array, slice], tuple[float, Array]]
    ) -> list[Any]:
        """Return the total loss and its gradient.

        `losses(scores, rows)` gives the loss of some rows, and its slopes by their scores.
        """

        def sums(scores: Array, rows: slice, block: Matrix) -> list[Any]:
            loss, slopes = losses(scores, rows)
            return [loss, np.ones(len(slopes)) @ slopes, self._weigh(slopes.T, block)]

        loss, *gradient = self.over_scores(coefficients, sums)
        return [loss, np.column_stack(gradient)]

    def over_scores(
        self, coefficients: Array, function: Callable[[Array, slice, Matrix], list[Any]]
    ) -> list[Any]:
        """Add up a function of each block's scores (n_rows, n_outputs), rows and cells."""
        slopes = np.ascontiguousarray(coefficients[:, 1:].T, self._precision)
        intercepts = coefficients[:, 0].copy()
        return self._add_up(lambda rows, block: function(block @ slopes + intercepts, rows, block))

    def inverse_hessian(
        self, curvature: Array, shares: Array, penalty: float, n_steps: int
    ) -> Inverse:
        """Return an inverse for the price of `n_steps`, given each output's share of the curvature.

        For one output and few columns it is exact. It does not depend on where a column's zero
        lies, so it suits a sparse table, which is not centred.
        """
        n_rows, n_columns, total = len(curvature), self.n_columns, curvature.sum()
        rounding = max(64 * np.finfo(self._precision).eps, 1e-12)

        def moments(rows: slice, block: Matrix) -> list[Any]:
            return [self._weigh(curvature[rows], power) for power in (block, squared(block))]

        means, squares = (sums / total for sums in self._add_up(moments))
        diagonal = total * np.maximum(squares - means**2, rounding * squares)
        head: Any = slice(None)
        n_cells = sum(block.size for _, block in self._blocks)
        cost = n_columns**2 * (n_rows + n_columns)
        if n_columns > FEW_COLUMNS and cost > PRODUCTS_PER_CELL * n_steps * n_cells:
            head = np.argsort(-diagonal, kind="stable")[:N_HEAVIEST]
            # The more columns there are for each row, the less their own diagonal tells.
            diagonal += diagonal.sum() / (2 * n_rows)
        gram = self._gram(curvature, means[head], head)
        diagonal[head] = gram.diagonal()
        np.fill_diagonal(gram, diagonal[head] * (1 + rounding) + penalty * len(shares))
        spreads, factor = np.sqrt(gram.diagonal()), linalg.cho_factor(gram.T, overwrite_a=True)
        # Each output has its own diagonal, and all have the same correlations.
        roots = np.sqrt(np.outer(shares, diagonal * (1 + rounding)) + penalty)

        def inverse(gradient: Array) -> Array:
            slopes = (gradient[:, 1:] - gradient[:, :1] * means) / roots
            if n_columns:  # SciPy 1.13 refuses an empty system.
                own = linalg.cho_solve(factor, (slopes[:, head] * spreads).T, check_finite=False)
                slopes[:, head] = own.T * spreads
            slopes /= roots
            step = np.column_stack([gradient[:, 0] / (shares * total) - slopes @ means, slopes])
            # Adding the same to all outputs changes no probability.
            return step - step.mean(axis=0) if len(step) > 1 else step

        return inverse

    def _gram(self, weight: Array, means: Array, columns: Any) -> Array:
        """Return the weighted products of some columns, less their means."""

        def products(blocks: list[tuple[slice, Matrix]]) -> list[Any]:
            roots = np.concatenate([dense(block[:, columns]) - means for _, block in blocks])
            roots *= np.sqrt(weight[blocks[0][0].start : blocks[-1][0].stop, None])
            return [roots.T @ roots]

        # With fewer rows than columns, adding up the products would outweigh making them.
        size = 1 + len(means) * len(self._blocks) // len(weight)
        groups = [self._blocks[start : start + size] for start in range(0, len(self._blocks), size)]
        return np.asarray(add_up(products, groups)[0])

    def _add_up(self, function: Callable[[slice, Matrix], list[Any]]) -> list[Any]:
        return add_up(lambda block: function(*block), self._blocks)

    def _weigh(self, weights: Array, block: Matrix) -> Array:
        return np.asarray(weights.astype(self._precision, copy=False) @ block, np.float64)
