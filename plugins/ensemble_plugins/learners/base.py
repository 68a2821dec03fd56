"""The base class of the learners that work on a numeric matrix, and helpers for all learners."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.kit import Array, Dataset, GraphTable, Learner, Seed, Table, deferred
from ensemble_plugins.learners.matrices import Matrix, map_blocks, matrix_of

optimize = deferred("scipy.optimize")

# A model never stores the mean of fewer distinct rows than this, because that would reveal them.
MIN_ROWS_PER_MEAN = 5

# The ends of the "Attributes" sections of the learners' docstrings.
LEARNER_ATTRIBUTES = """classes_ : ndarray of shape (n_classes,)
        The sorted labels. Only a classifier has them.
    task_ : str
        The task that it was fitted for.
    schema_, n_features_in_, feature_names_in_
        The columns seen in training, their number, and their names if they had any."""
MATRIX_LEARNER_ATTRIBUTES = f"""is_constant_ : bool
        Whether the target had a single value. If so, the attributes above are not set.
    present_ : ndarray of shape (n_classes,)
        For a classifier, whether each class occurred in training. The others get probability 0.
    target_mean_, target_scale_ : float
        For a regressor, the mean and standard deviation by which the target was standardised.
    {LEARNER_ATTRIBUTES}"""


class MatrixLearner(Learner):
    """A learner that fits a cleaned dataset and predicts a block of rows at a time.

    A subclass implements `learn_matrix` and `predict_matrix`. It never sees a row of weight 0, a
    class without rows or a constant target, and a regression target is standardised for it.
    """

    reads_sparse = True

    def learn_matrix(self, data: Dataset) -> None:
        """Fit the model. `data.classes` holds only the classes that occur."""
        raise NotImplementedError

    def predict_matrix(self, matrix: Matrix) -> Array:
        """Return probabilities (n_rows, n_classes) or predictions (n_rows, 1) for a block."""
        raise NotImplementedError

    def export_matrix(self, matrix: Array) -> Array:
        """Like `predict_matrix`, for a `Tensor`. Override it if that is not plain NumPy."""
        return self.predict_matrix(matrix)

    def prepare_prediction(self) -> None:
        """Compute what prediction needs but a model file does not hold. Runs after loading too."""

    def cells_per_row(self) -> int:
        """Return roughly how many temporary numbers `predict_matrix` needs for each row."""
        return 0

    def learn(self, data: Dataset) -> None:
        data = data.without_empty_rows()
        self.is_constant_ = bool(data.y.min() == data.y.max())
        if data.classes is not None:
            self.present_ = np.bincount(data.y, minlength=len(data.classes)) > 0
            codes = (self.present_.cumsum() - 1)[data.y]
            data = replace(data, y=codes, classes=data.classes[self.present_])
        else:
            self.target_mean_, self.target_scale_ = mean_and_scale(data.y, data.weight)
            data = replace(data, y=(data.y - self.target_mean_) / self.target_scale_)
        if not self.is_constant_:
            self.learn_matrix(data)
            self.prepare_prediction()

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if not state.get("is_constant_", True):
            self.prepare_prediction()

    def predict_prepared(self, table: Table) -> Array:
        if "regression" in self.tasks:
            return self._predict_blocks(table, 1)[:, 0] * self.target_scale_ + self.target_mean_
        n_present = int(np.count_nonzero(self.present_))
        if n_present == len(self.present_) > 1:
            return self._predict_blocks(table, n_present)
        proba = np.zeros((table.n_rows, len(self.present_)))
        proba[:, self.present_] = 1 if self.is_constant_ else self._predict_blocks(table, n_present)
        return proba

    def export_prepared(self, table: GraphTable) -> Array:
        if self.is_constant_:
            outputs = np.full_like(table.matrix[:, :1], "regression" not in self.tasks)
        else:
            outputs = self.export_matrix(table.matrix)
        if "regression" in self.tasks:
            return outputs[:, 0] * self.target_scale_ + self.target_mean_
        return (
            outputs if self.present_.all() else outputs @ np.eye(len(self.present_))[self.present_]
        )

    def _predict_blocks(self, table: Table, n_outputs: int) -> Array:
        outputs = np.zeros((table.n_rows, n_outputs))
        if self.is_constant_:
            return outputs
        return map_blocks(self.predict_matrix, matrix_of(table), outputs, self.cells_per_row())


def mean_and_scale(y: Array, weight: Array | None) -> tuple[float, float]:
    """Return the mean and standard deviation of a target. A constant one has a scale of 1."""
    if y.min() == y.max():
        return float(y[0]), 1.0
    mean = float(np.average(y, weights=weight))
    largest = np.abs(y - mean).max()  # Dividing by this keeps the squares from overflowing.
    variance = np.average(((y - mean) / largest) ** 2, weights=weight)
    return mean, float(largest * max(np.sqrt(variance), 1e-6))


def relative_weights(data: Dataset) -> Array:
    """Return the weight of each row, scaled to a mean of 1."""
    weight = data.counts
    return np.asarray(weight / weight.mean())


def targets_of(data: Dataset) -> Array:
    """Return a regression target as one column, or a 0/1 column for each class."""
    column = data.y[:, None]
    return np.asarray(column if data.classes is None else column == range(len(data.classes)), float)


def make_rng(seed: Seed) -> np.random.Generator:
    """Return the generator for a `random_state`. NumPy accepts a `RandomState` only from 2.2."""
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31 - 1)
    return np.random.default_rng(seed)


def fit_slope(
    proba_at: Callable[[float], Array], data: Dataset, prior_slope: float, prior_spread: float
) -> float:
    """Return the calibration slope whose probabilities have the least log loss on some rows.

    The slope has a log-normal prior around `prior_slope`, so a few rows move it only a little.
    """
    weight = relative_weights(data)

    def loss(log_ratio: float) -> float:
        likelihood = proba_at(prior_slope * np.exp(log_ratio))[np.arange(data.n_rows), data.y]
        return float((log_ratio / prior_spread) ** 2 / 2 - weight @ np.log(likelihood + 1e-15))

    best = optimize.minimize_scalar(loss, bounds=(-5, 3), options={"xatol": 0.01})
    return float(prior_slope * np.exp(best.x))
