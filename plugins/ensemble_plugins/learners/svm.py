"""Support vector machines: fitted by libsvm, kept as arrays."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    NonNegative,
    Positive,
    Regressor,
    deferred,
    hold_back,
)
from ensemble_plugins.learners.base import MatrixLearner, weights_of
from ensemble_plugins.learners.encoding import Encoder
from ensemble_plugins.learners.space import Space, merge_repeats, thin

optimize = deferred("scipy.optimize")
svm = deferred("sklearn.svm")

Kernel = Literal["rbf", "linear", "poly"]
Gamma = Positive | Literal["scale"]
CALIBRATION_SHARE = 0.2
MAX_CALIBRATION_ROWS = 2_000
USUAL_SLOPE = 2.0  # Of log-odds against margins; a few held-back rows move it only a little.


class _Machine(MatrixLearner):
    """A kernel expansion over support vectors."""

    def __init__(
        self,
        C: Positive = 1.0,
        kernel: Kernel = "rbf",
        gamma: Gamma = "scale",
        degree: Count = 3,
        coef0: float = 0.0,
        max_samples: Count | None = 10_000,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.max_samples = max_samples

    def cells_per_row(self) -> int:
        return len(self.support_vectors_) + 4 * len(self.intercepts_)

    def _prepare(self, data: Dataset) -> Dataset:
        """Set up the space and the kernel, and return the rows to train on."""
        encoder, data = Encoder.of(data.table), merge_repeats(data)
        self.space_ = Space.of(encoder, data.table.matrix)
        if self.max_samples is not None:
            data = thin(data, self.max_samples)
        variance = self.space_.points(data.table.matrix).var(axis=0, dtype=np.float64).sum()
        self.gamma_ = float(1 / (variance or 1) if self.gamma == "scale" else self.gamma)
        return data

    def _solve(self, machine: Any, data: Dataset) -> Any:
        machine.set_params(
            C=self.C, kernel=self.kernel, gamma=self.gamma_, degree=self.degree, coef0=self.coef0
        )
        points = self.space_.points(data.table.matrix)
        # libsvm cannot place a margin between rows whose weights vanish beside the others'.
        weight = weights_of(data)
        machine.fit(points, data.y, np.maximum(weight, 1e-9 * weight.max()))
        self.support_vectors_: Array = points[machine.support_]
        self.dual_coef_: Array = machine.dual_coef_
        self.intercepts_: Array = machine.intercept_
        return machine

    def _similarities(self, matrix: Array) -> Array:
        points = self.space_.points(matrix).astype(np.float64)
        vectors = self.support_vectors_.astype(np.float64)
        dots: Array = points @ vectors.T
        if self.kernel == "linear":
            return dots
        if self.kernel == "poly":
            return (self.gamma_ * dots + self.coef0) ** self.degree
        dots -= np.einsum("ij,ij->i", points, points)[:, None] / 2
        dots -= np.einsum("ij,ij->i", vectors, vectors) / 2
        dots *= 2 * self.gamma_
        return np.asarray(np.exp(dots, out=dots))


class SupportVectorClassifier(Classifier, _Machine):
    """One machine for each pair of classes, with probabilities calibrated on held-back rows.

    Args:
        C, kernel, gamma, degree, coef0: As in scikit-learn's `SVC`, on the scaled columns.
        max_samples: Train on about this many rows at most, since time grows with their square.
    """

    def learn_matrix(self, data: Dataset) -> None:
        data = self._prepare(data)
        train, held = hold_back(data, CALIBRATION_SHARE, np.random.default_rng(0))
        self.slope_ = USUAL_SLOPE
        if len(held) and len(np.unique(data.y[train])) == data.y.max() + 1:
            self._separate(data.take(train))
            self._calibrate(data.take(held[:: 1 + len(held) // (MAX_CALIBRATION_ROWS + 1)]))
        self._separate(data)

    def predict_matrix(self, matrix: Array) -> Array:
        return _couple(self.slope_ * self._margins(matrix))

    def _separate(self, data: Dataset) -> None:
        machine = self._solve(svm.SVC(random_state=0), data)
        self.class_ends_ = np.cumsum(machine.n_support_)
        if len(self.class_ends_) == 2:  # Scikit-learn flips libsvm's signs in this case alone.
            self.dual_coef_, self.intercepts_ = -self.dual_coef_, -self.intercepts_

    def _margins(self, matrix: Array) -> Array:
        """Return how far each class beats each other one, (n_rows, n_classes, n_classes)."""
        similarities, n_classes = self._similarities(matrix), len(self.dual_coef_) + 1
        pull = np.zeros((len(matrix), n_classes, n_classes))
        for code, end in enumerate(self.class_ends_):
            own = slice(self.class_ends_[code - 1] if code else 0, end)
            others = np.arange(n_classes) != code
            pull[:, code, others] = similarities[:, own] @ self.dual_coef_[:, own].T
        first, second = np.triu_indices(n_classes, 1)
        margins = pull[:, first, second] + pull[:, second, first] + self.intercepts_
        pull[:, first, second], pull[:, second, first] = margins, -margins
        return pull

    def _calibrate(self, held: Dataset) -> None:
        margins, weight = self._margins(held.table.matrix), weights_of(held)

        def loss(log_ratio: float) -> float:
            proba = _couple(USUAL_SLOPE * np.exp(log_ratio) * margins)
            of_truth = proba[np.arange(held.n_rows), held.y]
            return float(log_ratio**2 / 2 - (weight / weight.mean()) @ np.log(of_truth))

        best = optimize.minimize_scalar(loss, bounds=(-5, 3), options={"xatol": 0.01})
        self.slope_ = float(USUAL_SLOPE * np.exp(best.x))


class SupportVectorRegressor(Regressor, _Machine):
    """Epsilon-insensitive kernel regression.

    Args:
        C, kernel, gamma, degree, coef0: As in scikit-learn's `SVR`, on the scaled columns.
        epsilon: The error that costs nothing, in standard deviations of the target.
        max_samples: Train on about this many rows at most, since time grows with their square.
    """

    def __init__(
        self,
        C: Positive = 1.0,
        kernel: Kernel = "rbf",
        gamma: Gamma = "scale",
        degree: Count = 3,
        coef0: float = 0.0,
        epsilon: NonNegative = 0.1,
        max_samples: Count | None = 10_000,
    ) -> None:
        super().__init__(C, kernel, gamma, degree, coef0, max_samples)
        self.epsilon = epsilon

    def learn_matrix(self, data: Dataset) -> None:
        data = self._prepare(data)
        # The solver's path hangs on the last bits, which differ between units of the target.
        self._solve(svm.SVR(epsilon=self.epsilon), replace(data, y=data.y.astype(np.float32)))

    def predict_matrix(self, matrix: Array) -> Array:
        return np.asarray(self._similarities(matrix) @ self.dual_coef_.T + self.intercepts_)


def _couple(log_odds: Array) -> Array:
    """Turn pairwise log-odds into probabilities: 1 / p[i] is the sum of all p[j] / p[i]."""
    proba = 1 / np.exp(-log_odds.clip(-200, 200)).sum(axis=2)
    return np.asarray(proba / proba.sum(axis=1, keepdims=True))
