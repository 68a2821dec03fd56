"""A linear model's design matrix, and the sums over its rows that fitting needs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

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

MAX_FACTORED = 400  # With more columns, inverting the Hessian costs more than it saves...
N_HEAVIEST = 64  # ...and only the block of this many is inverted.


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

    def inverse_hessian(self, curvature: Array, shares: Array, penalty: float) -> Inverse:
        """Return a cheap inverse, if each output has the same share of every row's curvature.

        For one output and few columns it is exact. It does not depend on where a column's zero
        lies, so a sparse table is fitted by the same steps as its dense copy.
        """
        total, rounding = curvature.sum(), 64 * np.finfo(self._precision).eps
        head: Any = slice(None)

        def moments(rows: slice, block: Matrix) -> list[Any]:
            return [self._weigh(curvature[rows], power) for power in (block, squared(block))]

        def products(rows: slice, block: Matrix) -> list[Any]:
            roots = dense(block[:, head]) - means[head].astype(self._precision)
            roots *= np.sqrt(curvature[rows, None]).astype(self._precision)
            return [(roots.T @ roots).astype(np.float64)]

        means, squares = (sums / total for sums in self._add_up(moments))
        diagonal = total * np.maximum(squares - means**2, rounding * squares)
        if self.n_columns > MAX_FACTORED:
            head = np.argsort(-diagonal, kind="stable")[:N_HEAVIEST]
            # The more columns there are for each row, the less their own diagonal tells.
            diagonal += diagonal.sum() / (2 * len(curvature))
        values, basis = np.linalg.eigh(self._add_up(products)[0])
        of_head = np.outer(shares, values.clip(rounding * values.max(initial=0))) + penalty
        of_rest = np.outer(shares, diagonal) + penalty

        def inverse(gradient: Array) -> Array:
            centred = gradient[:, 1:] - gradient[:, :1] * means
            slopes = centred / of_rest
            slopes[:, head] = (centred[:, head] @ basis / of_head) @ basis.T
            step = np.column_stack([gradient[:, 0] / (shares * total) - slopes @ means, slopes])
            # Adding the same to all outputs changes no probability.
            return step - step.mean(axis=0) if len(step) > 1 else step

        return inverse

    def _add_up(self, function: Callable[[slice, Matrix], list[Any]]) -> list[Any]:
        return add_up(lambda block: function(*block), self._blocks)

    def _weigh(self, weights: Array, block: Matrix) -> Array:
        return np.asarray(weights.astype(self._precision, copy=False) @ block, np.float64)
