"""Naive Bayes for tables that mix numbers and categories."""

import numpy as np

from ensemble_core.kit import Array, Classifier, Dataset, Positive
from ensemble_plugins.learners.base import MatrixLearner, softmax, weights_of
from ensemble_plugins.learners.encoding import Encoder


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
        weight, matrix = weights_of(data), data.table.matrix
        totals = np.bincount(data.y, weight)
        self.log_priors_ = np.log(totals) - np.log(totals.sum())
        values = np.arcsinh(encoder.scaled(matrix))
        by_class = (data.y == code for code in range(len(totals)))
        moments = np.array([_moments(values[rows], weight[rows]) for rows in by_class])
        # A class that never had a value in a column borrows from all classes.
        moments = np.where(np.isnan(moments), _moments(values, weight), moments)
        self.means_, self.variances_ = moments[:, 0], moments[:, 1] + self.var_smoothing
        self.log_frequencies_ = []
        for slots, n_slots in zip(encoder.slots(matrix), encoder.n_slots, strict=True):
            table = np.zeros((n_slots, len(totals)))
            np.add.at(table, (slots, data.y), weight)
            table[1:] = np.log((table[1:] + self.alpha) / (totals + self.alpha * (n_slots - 1)))
            self.log_frequencies_.append(table)

    def predict_matrix(self, matrix: Array) -> Array:
        values = np.arcsinh(self.encoder_.scaled(matrix))
        is_known = ~np.isnan(values)
        values[~is_known] = 0
        means, variances = self.means_.T, self.variances_.T
        scores = self.log_priors_ + values @ (means / variances) - values**2 @ (0.5 / variances)
        scores -= is_known @ (means**2 / variances + np.log(variances)) / 2
        for table, slots in zip(self.log_frequencies_, self.encoder_.slots(matrix), strict=True):
            scores += table[slots]
        return softmax(scores)


def _moments(values: Array, weight: Array) -> Array:
    """Return the mean and variance of each column's known values; NaN if there are none."""
    is_known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        total = weight @ is_known
        mean = weight @ np.where(is_known, values, 0) / total
        return np.array([mean, weight @ np.where(is_known, values - mean, 0) ** 2 / total])
