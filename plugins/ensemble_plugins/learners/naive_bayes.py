"""Naive Bayes for tables that mix numbers and categories."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, Classifier, Dataset, Positive, probabilities
from ensemble_plugins.learners.base import MIN_ROWS, MatrixLearner, weights_of
from ensemble_plugins.learners.blocks import (
    Matrix,
    add_up,
    cells_of,
    dense,
    row_blocks,
    rows_of,
    squared,
    stored,
    with_stored,
)
from ensemble_plugins.learners.distinct import merge_repeats
from ensemble_plugins.learners.encoding import Encoder

SMALL_CLASS = 50  # Up to so many rows are checked for being copies of a few.
GRID = 0.5  # Of a scaled column, for the moments of a class of very few rows.


class NaiveBayes(Classifier, MatrixLearner):
    """Per class, a normal distribution for each number and a frequency table for each category.

    A missing number and an unseen level count for no class.

    Args:
        var_smoothing: Added to the variances of the scaled columns.
        alpha: Added to the count of each level.
    """

    def __init__(self, var_smoothing: Positive = 1e-3, alpha: Positive = 1.0) -> None:
        self.var_smoothing = var_smoothing
        self.alpha = alpha

    def learn_matrix(self, data: Dataset) -> None:
        self.encoder_ = encoder = Encoder.of(data.table)
        weight, matrix = weights_of(data), cells_of(data.table)
        totals = np.bincount(data.y, weight)
        self.log_priors_ = np.log(totals) - np.log(totals.sum())
        by_row = weight, data.y, np.arange(data.n_rows + 1)
        in_class = sparse.csr_array(by_row, (data.n_rows, len(totals)))

        def sums_of(rows: slice) -> list[Array | float]:
            own, powers = rows_of(in_class, rows).T, self._powers(rows_of(matrix, rows))
            return [0.0 if power is None else dense(own @ power) for power in powers]

        gaps, sums, squares = add_up(sums_of, row_blocks(matrix, 0, matrix.shape[1]))
        moments = np.array(np.broadcast_arrays(totals[:, None] - gaps, sums, squares))
        # A class that has next to no values in a column borrows from all classes.
        is_known = moments[0] > (least := 1e-9 * totals[:, None])
        count, sums, squares = np.where(is_known, moments, moments.sum(axis=1, keepdims=True))
        count = np.maximum(count, least)
        means = sums / count
        self.variances_ = np.maximum(squares / count - means**2, 0) + self.var_smoothing
        self.means_ = means + encoder.squashed_zero[: len(encoder.numeric)]
        if len(tiny := _tiny_classes(data)):  # Their exact moments would give their rows away.
            self.means_[tiny] = (np.floor(self.means_[tiny] / GRID + 1e-6) + 0.5) * GRID
            self.variances_[tiny] = (np.ceil(np.sqrt(self.variances_[tiny]) / GRID) * GRID) ** 2
        self.log_frequencies_ = []
        for slots, n_slots in zip(encoder.slots(matrix), encoder.n_slots, strict=True):
            counts = np.bincount(slots * len(totals) + data.y, weight, n_slots * len(totals))
            table = counts.reshape(n_slots, len(totals))
            table[1:] = np.log((table[1:] + self.alpha) / (totals + self.alpha * (n_slots - 1)))
            self.log_frequencies_.append(table)

    def get_ready(self) -> None:
        means = self.means_ - self.encoder_.squashed_zero[: len(self.encoder_.numeric)]
        of_gap = (means**2 / self.variances_ + np.log(self.variances_)) / 2
        self._intercepts = self.log_priors_ - of_gap.sum(axis=1)
        factors = of_gap, means / self.variances_, -0.5 / self.variances_
        self._factors = [np.ascontiguousarray(factor.T) for factor in factors]

    def predict_matrix(self, matrix: Matrix) -> Array:
        scores = self._intercepts
        for power, factors in zip(self._powers(matrix), self._factors, strict=True):
            if power is not None:
                scores = scores + power @ factors
        for table, slots in zip(self.log_frequencies_, self.encoder_.slots(matrix), strict=True):
            scores += table[slots]
        return probabilities(scores)

    def _powers(self, matrix: Matrix) -> tuple[Matrix | None, Matrix, Matrix]:
        """Return flags of the missing values, if there are any, the values and their squares.

        Values are measured from that of a zero, so that those of a sparse matrix are sparse.
        """
        values, gaps = self.encoder_.scaled(matrix, squash=True), None
        cells = stored(values)
        if not sparse.issparse(values):
            cells -= self.encoder_.squashed_zero[: values.shape[1]]
        if (is_missing := np.isnan(cells)).any():
            np.putmask(cells, is_missing, 0)
            gaps = with_stored(values, is_missing.astype(np.float64))
        return gaps, values, squared(values)


def _tiny_classes(data: Dataset) -> Array:
    """Return the classes that have fewer than `MIN_ROWS` distinct rows."""
    rows = np.flatnonzero((np.bincount(data.y) <= SMALL_CLASS)[data.y])
    if not len(rows):
        return rows
    counts = np.bincount(merge_repeats(replace(data.take(rows), groups=None)).y)
    return np.flatnonzero((counts > 0) & (counts < MIN_ROWS))
