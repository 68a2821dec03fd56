"""Support vector machines: for classes, one against one, and for numbers."""

from itertools import combinations
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    InputError,
    NonNegative,
    Positive,
    Regressor,
    ValidationPlan,
)
from ensemble_plugins.learners.base import MatrixLearner, fit_slope, weights_of
from ensemble_plugins.learners.blocks import Matrix, row_blocks, side_by_side
from ensemble_plugins.learners.distinct import thin
from ensemble_plugins.learners.dual import solve_dual
from ensemble_plugins.learners.space import Anchors, Space, squared_norms

Kernel = Literal["rbf", "linear", "poly"]
Gamma = Positive | Literal["scale"]
Degree = Annotated[int, Field(ge=1, le=100)]
CALIBRATION_SHARE = 0.2
MAX_CALIBRATION_ROWS = 2_000
USUAL_SLOPE = 2.0  # Of log-odds against margins.


class _Machine(MatrixLearner):
    """A kernel expansion over support vectors."""

    support_vectors_: Matrix
    dual_coef_: Array
    intercepts_: Array

    def __init__(
        self,
        C: Positive = 1.0,
        kernel: Kernel = "rbf",
        gamma: Gamma = "scale",
        degree: Degree = 3,
        coef0: FiniteFloat = 0.0,
        max_samples: Count | None = 10_000,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.max_samples = max_samples

    def get_ready(self) -> None:
        self._anchors = Anchors(self.space_.checked(self.support_vectors_))

    def cells_per_row(self) -> int:
        return len(self.dual_coef_.T) + 4 * len(self.intercepts_) + self.space_.cells_per_point

    @property
    def has_spectrum(self) -> bool:
        """Whether `random_features` can stand in for this model."""
        return self.kernel == "rbf"

    def spectrum(self, n_directions: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the factors, by coordinate and by draw, from normal draws to frequencies."""
        width = self.support_vectors_.shape[1]
        return np.full(width, np.sqrt(2 * self.gamma_)), np.ones(n_directions)

    def _prepare(self, data: Dataset) -> tuple[Dataset, Matrix]:
        """Set up the space and the kernel, and return the rows to train on and their points."""
        self.space_, data = Space.of(data)
        if self.max_samples is not None:
            data = thin(data, self.max_samples)
        points = self.space_.points_of(data)
        mean = points.mean(axis=0)
        variance = squared_norms(points).mean(dtype=np.float64) - mean @ mean
        self.gamma_ = float(1 / max(variance, 1e-3) if self.gamma == "scale" else self.gamma)
        if self.kernel == "poly":
            base = self.gamma_ * float(squared_norms(points).max()) + abs(self.coef0)
            if base > np.finfo(np.float32).max.item() ** (1 / self.degree):
                raise InputError("The polynomial kernel overflows; lower gamma, coef0 or degree.")
        return data, points

    def _similarities(self, points: Matrix, anchors: Anchors) -> Array:
        if self.kernel == "linear":
            return anchors.dots(points)
        if self.kernel == "poly":
            return (self.gamma_ * anchors.dots(points) + self.coef0) ** self.degree
        exponents = anchors.squared_distances(points)
        exponents *= -self.gamma_
        np.maximum(exponents, -60, out=exponents)  # Subnormal numbers are slow.
        return np.asarray(np.exp(exponents, out=exponents))


class SupportVectorClassifier(Classifier, _Machine):
    """One machine for each pair of classes, with probabilities calibrated on held-back rows.

    Args:
        C, kernel, gamma, degree, coef0: As in scikit-learn's `SVC`, on the scaled columns.
        max_samples: Train on about this many rows at most, since time grows with their square.

    Attributes:
        class_ends_: Where each class's support vectors end.
        dual_coef_: Each vector's coefficient against each other class, (n_classes - 1, n_vectors).
        intercepts_: Of each pair, whose margin is positive for its first class.
    """

    def learn_matrix(self, data: Dataset) -> None:
        data, points = self._prepare(data)
        train, held = ValidationPlan(data).hold_back(CALIBRATION_SHARE, np.random.default_rng(0))
        self.slope_ = USUAL_SLOPE
        if len(held) and len(np.unique(data.y[train])) == data.y.max() + 1:
            self._separate(data.take(train), points[train])
            held = held[:: 1 + len(held) // (MAX_CALIBRATION_ROWS + 1)]
            self._calibrate(data.take(held), points[held])
        self._separate(data, points)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return _couple(self.slope_ * self._margins(self.space_.points(matrix)))

    def _separate(self, data: Dataset, points: Matrix) -> None:
        n_classes, limits = data.y.max() + 1, self.C * weights_of(data)
        rows_of_class = [np.flatnonzero(data.y == code) for code in range(n_classes)]
        dual_coef = np.zeros((n_classes - 1, data.n_rows))

        def separate(pair: tuple[int, int]) -> float:
            first, second = pair
            rows = np.concatenate([rows_of_class[first], rows_of_class[second]])
            signs = np.where(is_first := data.y[rows] == first, 1.0, -1.0)
            bounds = np.array([~is_first, is_first]) * signs * limits[rows]
            own, intercept = solve_dual(points[rows], signs, bounds, 0.0, self._similarities)
            dual_coef[np.where(is_first, second - 1, first), rows] = own
            return intercept

        self.intercepts_ = np.array(side_by_side(separate, [*combinations(range(n_classes), 2)]))
        support = [rows[dual_coef[:, rows].any(axis=0)] for rows in rows_of_class]
        self.class_ends_, rows = np.cumsum([len(rows) for rows in support]), np.concatenate(support)
        self.support_vectors_, self.dual_coef_ = points[rows], dual_coef[:, rows]

    def _margins(self, points: Matrix) -> Array:
        """Return how far each class beats each other one, (n_rows, n_classes, n_classes)."""
        similarities = self._similarities(points, self._anchors)
        n_classes = len(self.dual_coef_) + 1
        pull = np.zeros((len(similarities), n_classes, n_classes))
        for code, end in enumerate(self.class_ends_):
            own = slice(self.class_ends_[code - 1] if code else 0, end)
            others = np.arange(n_classes) != code
            pull[:, code, others] = similarities[:, own] @ self.dual_coef_[:, own].T
        first, second = np.triu_indices(n_classes, 1)
        margins = pull[:, first, second] + pull[:, second, first] + self.intercepts_
        pull[:, first, second], pull[:, second, first] = margins, -margins
        return pull

    def _calibrate(self, held: Dataset, points: Matrix) -> None:
        self.get_ready()
        blocks = row_blocks(points, self.cells_per_row())
        margins = side_by_side(lambda rows: self._margins(points[rows]), blocks)

        def proba_at(slope: float) -> Array:
            return np.vstack(side_by_side(lambda own: _couple(slope * own), margins))

        self.slope_ = fit_slope(proba_at, held, USUAL_SLOPE, spread=1.0)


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
        degree: Degree = 3,
        coef0: FiniteFloat = 0.0,
        epsilon: NonNegative = 0.1,
        max_samples: Count | None = 10_000,
    ) -> None:
        super().__init__(C, kernel, gamma, degree, coef0, max_samples)
        self.epsilon = epsilon

    def learn_matrix(self, data: Dataset) -> None:
        data, points = self._prepare(data)
        # The solver's path hangs on the last bits, which differ between units of the target.
        targets, bounds = data.y.astype(np.float32), np.outer([-self.C, self.C], weights_of(data))
        own, intercept = solve_dual(points, targets, bounds, self.epsilon, self._similarities)
        self.support_vectors_, self.dual_coef_ = points[own != 0], own[None, own != 0]
        self.intercepts_ = np.array([intercept])

    def predict_matrix(self, matrix: Matrix) -> Array:
        similarities = self._similarities(self.space_.points(matrix), self._anchors)
        return np.asarray(similarities @ self.dual_coef_.T + self.intercepts_)


def _couple(log_odds: Array) -> Array:
    """Turn pairwise log-odds into probabilities: 1 / p[i] is the sum of all p[j] / p[i]."""
    proba = 1 / np.exp(-log_odds.clip(-200, 200)).sum(axis=2)
    return np.asarray(proba / proba.sum(axis=1, keepdims=True))
