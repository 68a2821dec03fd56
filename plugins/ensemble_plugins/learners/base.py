"""What the learners with standard preprocessing share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.kit import Array, Dataset, Learner, Seed, Table, deferred
from ensemble_plugins.learners.blocks import Matrix, by_blocks, cells_of

optimize = deferred("scipy.optimize")

MIN_ROWS = 5  # A model keeps no mean of fewer distinct rows, since that would give them away.


class MatrixLearner(Learner):
    """A learner that sees only positive weights, two or more classes and a standardised target.

    Attributes:
        present_: For each class, whether training had it. The others get probability 0.
        target_mean_, target_scale_: The units of a regression target.
        is_constant_: Whether the target had one value, so that there was nothing to learn.
    """

    reads_sparse = True

    def learn_matrix(self, data: Dataset) -> None:
        """Fit the model. `data.classes` holds only the classes that occur."""
        raise NotImplementedError

    def predict_matrix(self, matrix: Matrix) -> Array:
        """Return probabilities (n_rows, n_classes) or predictions (n_rows, 1) for a block."""
        raise NotImplementedError

    def get_ready(self) -> None:
        """Derive from the fitted state what prediction needs and a model file does not hold."""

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
            self.get_ready()

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if not state.get("is_constant_", True):
            self.get_ready()

    def predict_prepared(self, table: Table) -> Array:
        if "regression" in self.tasks:
            return self._answers(table, 1)[:, 0] * self.target_scale_ + self.target_mean_
        n_present = int(np.count_nonzero(self.present_))
        if n_present == len(self.present_) > 1:
            return self._answers(table, n_present)
        proba = np.zeros((table.n_rows, len(self.present_)))
        proba[:, self.present_] = 1 if self.is_constant_ else self._answers(table, n_present)
        return proba

    def _answers(self, table: Table, width: int) -> Array:
        answers = np.zeros((table.n_rows, width))
        if self.is_constant_:
            return answers
        return by_blocks(self.predict_matrix, cells_of(table), answers, self.cells_per_row())


def weights_of(data: Dataset) -> Array:
    """Return the weight of each row, also when none were given."""
    return np.ones(data.n_rows) if data.weight is None else data.weight


def generator(seed: Seed) -> np.random.Generator:
    """Return the generator for a `random_state`. NumPy takes a `RandomState` only from 2.2."""
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31 - 1)
    return np.random.default_rng(seed)


def fit_slope(
    proba_at: Callable[[float], Array], data: Dataset, usual: float, spread: float
) -> float:
    """Return the slope whose probabilities best fit some rows.

    Its prior is log-normal around `usual`, so a few rows move it only a little.
    """
    weight = weights_of(data) / weights_of(data).mean()

    def loss(log_ratio: float) -> float:
        of_truth = proba_at(usual * np.exp(log_ratio))[np.arange(data.n_rows), data.y]
        return float((log_ratio / spread) ** 2 / 2 - weight @ np.log(of_truth + 1e-15))

    best = optimize.minimize_scalar(loss, bounds=(-5, 3), options={"xatol": 0.01})
    return float(usual * np.exp(best.x))


def _mean_and_scale(y: Array, weight: Array | None) -> tuple[float, float]:
    mean = float(np.average(y, weights=weight))
    reach = np.abs(y - mean).max()  # Squares of huge or tiny units would leave the floats.
    variance = np.average(((y - mean) / reach) ** 2, weights=weight)
    return mean, float(reach * max(np.sqrt(variance), 1e-6))
