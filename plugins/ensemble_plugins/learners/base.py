"""What the learners with standard preprocessing share."""

from dataclasses import replace

import numpy as np

from ensemble_core.kit import Array, Dataset, Learner, Table

CELLS_PER_BLOCK = 2**20  # Bounds the arrays that prediction works on.


class MatrixLearner(Learner):
    """A learner that sees only positive weights, two or more classes and a standardised target.

    Attributes:
        present_: For each class, whether training had it. The others get probability 0.
        target_mean_, target_scale_: The units of a regression target.
        is_constant_: Whether the target had one value, so that there was nothing to learn.
    """

    def learn_matrix(self, data: Dataset) -> None:
        """Fit the model. `data.classes` holds only the classes that occur."""
        raise NotImplementedError

    def predict_matrix(self, matrix: Array) -> Array:
        """Return probabilities (n_rows, n_classes) or predictions (n_rows, 1) for a block."""
        raise NotImplementedError

    def cells_per_row(self) -> int:
        """Return roughly how many numbers `predict_matrix` holds per row, beyond its input."""
        return 0

    def learn(self, data: Dataset) -> None:
        data = data.without_empty_rows()
        self.is_constant_ = bool(data.y.min() == data.y.max())
        if data.classes is not None:
            self.present_ = np.bincount(data.y, minlength=len(data.classes)) > 0
            codes = (self.present_.cumsum() - 1)[data.y]
            data = replace(data, y=codes, classes=data.classes[self.present_])
        elif self.is_constant_:
            self.target_mean_, self.target_scale_ = float(data.y[0]), 1.0
        else:
            self.target_mean_, self.target_scale_ = _mean_and_scale(data.y, data.weight)
            data = replace(data, y=(data.y - self.target_mean_) / self.target_scale_)
        if not self.is_constant_:
            self.learn_matrix(data)

    def predict_prepared(self, table: Table) -> Array:
        is_classifier = "classification" in self.tasks
        present = self.present_ if is_classifier else np.ones(1, bool)
        output = np.zeros((table.n_rows, len(present)))
        if self.is_constant_:
            output[:, present] = is_classifier
        else:
            width = table.schema.n_columns + len(present) + self.cells_per_row()
            step = max(CELLS_PER_BLOCK // width, 16)
            for start in range(0, table.n_rows, step):
                rows = slice(start, start + step)
                output[rows, present] = self.predict_matrix(table.matrix[rows])
        return output if is_classifier else output[:, 0] * self.target_scale_ + self.target_mean_


def weights_of(data: Dataset) -> Array:
    """Return the weight of each row, also when none were given."""
    return np.ones(data.n_rows) if data.weight is None else data.weight


def softmax(scores: Array) -> Array:
    """Return probabilities for scores (n_rows, n_classes)."""
    proba = np.exp(scores - scores.max(axis=1, keepdims=True))
    proba /= proba.sum(axis=1, keepdims=True)
    return np.asarray(proba)


def _mean_and_scale(y: Array, weight: Array | None) -> tuple[float, float]:
    # Summing by distinct value gives the same bits for integer weights as for repeated rows.
    values, positions = np.unique(y, return_inverse=True)
    totals = np.bincount(positions, weight)
    mean = float(np.average(values, weights=totals))
    reach = np.abs(values - mean).max()  # Squares of huge or tiny units would leave the floats.
    variance = np.average(((values - mean) / reach) ** 2, weights=totals)
    return mean, float(reach * max(np.sqrt(variance), 1e-6))
