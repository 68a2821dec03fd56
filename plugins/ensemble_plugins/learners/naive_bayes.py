"""Naive Bayes for tables that mix numbers and categories."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, Classifier, Dataset, Positive, Tensor, probabilities, take
from ensemble_plugins.learners.base import (
    MATRIX_LEARNER_ATTRIBUTES,
    MIN_ROWS_PER_MEAN,
    MatrixLearner,
)
from ensemble_plugins.learners.matrices import (
    Matrix,
    dense,
    matrix_of,
    parallel_sum,
    row_blocks,
    slice_rows,
    squared,
    stored_values,
    with_values,
)
from ensemble_plugins.learners.preprocessing.encoder import Encoder
from ensemble_plugins.learners.preprocessing.rows import merge_duplicates

SMALL_CLASS = 50  # A class with up to this many rows is checked for duplicates.
GRID = 0.5  # The moments of a class with very few rows are rounded to this many scales.


class NaiveBayes(Classifier, MatrixLearner):
    __doc__ = f"""Naive Bayes, with normal numbers and a table of frequencies for categories.

    A missing number, or a category that training did not see, counts for no class.

    Parameters
    ----------
    var_smoothing : float, default=0.001
        Added to the variances of the scaled columns.
    alpha : float, default=1.0
        Added to the count of each category.

    Attributes
    ----------
    log_priors_ : ndarray of shape (n_classes,)
        The logarithm of each class's share of the weight.
    means_, variances_ : ndarray of shape (n_classes, n_numeric_columns)
        The moments of the scaled numeric columns in each class.
    log_frequencies_ : list of ndarray of shape (n_slots, n_classes)
        For each categorical column, the logarithm of each category's frequency in each class.
    encoder_ : Encoder
        The scaling of the numbers and the numbering of the categories.
    {MATRIX_LEARNER_ATTRIBUTES}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build("naive_bayes")
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(self, var_smoothing: Positive = 1e-3, alpha: Positive = 1.0) -> None:
        self.var_smoothing = var_smoothing
        self.alpha = alpha

    def learn_matrix(self, data: Dataset) -> None:
        self.encoder_ = encoder = Encoder.of(data.table)
        weight, matrix = data.counts, matrix_of(data.table)
        totals = np.bincount(data.y, weight)
        self.log_priors_ = np.log(totals) - np.log(totals.sum())
        entries = weight, data.y, np.arange(data.n_rows + 1)
        class_weights = sparse.csr_array(entries, (data.n_rows, len(totals)))

        def sums_of(rows: slice) -> list[Array | float]:
            by_class = slice_rows(class_weights, rows).T
            powers = self._powers(slice_rows(matrix, rows))
            return [0.0 if power is None else dense(by_class @ power) for power in powers]

        missing, sums, squares = parallel_sum(sums_of, row_blocks(matrix, 0, matrix.shape[1]))
        moments = np.array(np.broadcast_arrays(totals[:, None] - missing, sums, squares))
        # A class that has almost no values in a column uses the moments of all classes.
        min_count = 1e-9 * totals[:, None]
        is_known = moments[0] > min_count
        count, sums, squares = np.where(is_known, moments, moments.sum(axis=1, keepdims=True))
        count = np.maximum(count, min_count)
        means = sums / count
        self.variances_ = np.maximum(squares / count - means**2, 0) + self.var_smoothing
        self.means_ = means + encoder.squashed_zero[: len(encoder.numeric)]
        if len(tiny := _tiny_classes(data)):  # Their exact moments would reveal their rows.
            self.means_[tiny] = (np.floor(self.means_[tiny] / GRID + 1e-6) + 0.5) * GRID
            self.variances_[tiny] = (np.ceil(np.sqrt(self.variances_[tiny]) / GRID) * GRID) ** 2
        self.log_frequencies_ = []
        for slots, n_slots in zip(encoder.slots(matrix), encoder.n_slots, strict=True):
            counts = np.bincount(slots * len(totals) + data.y, weight, n_slots * len(totals))
            table = counts.reshape(n_slots, len(totals))
            table[1:] = np.log((table[1:] + self.alpha) / (totals + self.alpha * (n_slots - 1)))
            self.log_frequencies_.append(table)

    def prepare_prediction(self) -> None:
        means = self.means_ - self.encoder_.squashed_zero[: len(self.encoder_.numeric)]
        # The intercepts count every column, so a missing value must take its term out again.
        constant_terms = (means**2 / self.variances_ + np.log(self.variances_)) / 2
        self._intercepts = self.log_priors_ - constant_terms.sum(axis=1)
        factors = constant_terms, means / self.variances_, -0.5 / self.variances_
        self._factors = [np.ascontiguousarray(factor.T) for factor in factors]

    def predict_matrix(self, matrix: Matrix) -> Array:
        scores = self._intercepts
        for power, factors in zip(self._powers(matrix), self._factors, strict=True):
            if power is not None:
                scores = scores + power @ factors
        for table, slots in zip(self.log_frequencies_, self.encoder_.slots(matrix), strict=True):
            scores += take(table, slots)
        return probabilities(scores)

    def _powers(self, matrix: Matrix) -> tuple[Matrix | None, Matrix, Matrix]:
        """Return flags of the missing values, if there are any, the values and their squares.

        The scaled value of 0 is subtracted from the values, so that a sparse matrix stays sparse.
        """
        values, missing = self.encoder_.scaled(matrix, squash=True), None
        cells = stored_values(values)
        if not sparse.issparse(values):
            cells -= self.encoder_.squashed_zero[: values.shape[1]]
        is_missing = np.isnan(cells)
        if isinstance(cells, Tensor):
            values, missing = np.where(is_missing, 0, cells), is_missing
        elif is_missing.any():
            np.putmask(cells, is_missing, 0)
            missing = with_values(values, is_missing.astype(np.float64))
        return missing, values, squared(values)


def _tiny_classes(data: Dataset) -> Array:
    """Return the classes that have fewer than `MIN_ROWS_PER_MEAN` distinct rows."""
    rows = np.flatnonzero((np.bincount(data.y) <= SMALL_CLASS)[data.y])
    if not len(rows):
        return rows
    counts = np.bincount(merge_duplicates(replace(data.take(rows), groups=None)).y)
    return np.flatnonzero((counts > 0) & (counts < MIN_ROWS_PER_MEAN))
