"""Ridge and logistic regression."""

from typing import Any

import numpy as np
from scipy import sparse

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    NonNegative,
    Positive,
    Regressor,
    probabilities,
)
from ensemble_plugins.learners.base import MatrixLearner, weights_of
from ensemble_plugins.learners.blocks import Matrix
from ensemble_plugins.learners.descent import Inverse, minimise
from ensemble_plugins.learners.design import Design
from ensemble_plugins.learners.encoding import Encoder

JITTER = 1e-12  # The least penalty, per unit of weight: it keeps every system solvable.
LEAST_SLOPE = 1e-18  # Far smaller ones end up as subnormal numbers, which are slow.


class _Linear(MatrixLearner):
    """A linear model of the scaled numbers and the one-hot categories.

    Attributes:
        coefficients_: A column per output; rows for the intercept, `Encoder.numbers` and then
            the slots of each categorical column.
    """

    def _losses(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Return each row's loss, and its slopes by the scores (n_rows, n_outputs)."""
        raise NotImplementedError

    def _curvatures(self, scores: Array) -> Array:
        """Return the slopes' own slopes."""
        raise NotImplementedError

    def _fit(self, data: Dataset, n_outputs: int, strength: float, limit: int, tol: float) -> int:
        """Minimise the weighted loss plus an L2 penalty; return the number of steps taken."""
        self.encoder_ = encoder = Encoder.of(data.table)
        design = data.table.prepared((Design, n_outputs), lambda: Design(data.table, n_outputs))
        weight = weights_of(data)
        penalty = strength + JITTER * weight.sum()

        def weighted_losses(scores: Array, rows: slice) -> tuple[float, Array]:
            losses, slopes = self._losses(scores, data.y[rows])
            slopes *= weight[rows, None]
            return float(weight[rows] @ losses), slopes

        def evaluate(coefficients: Array) -> tuple[float, Array]:
            loss, gradient = design.gradient(coefficients, weighted_losses)
            gradient[:, 1:] += penalty * (slopes := coefficients[:, 1:])
            return loss + penalty * np.vdot(slopes, slopes) / 2, gradient

        def inverse_at(coefficients: Array, n_steps: int) -> Inverse:
            def note(scores: Array, rows: slice, _: Matrix) -> list[Any]:
                curvatures = self._curvatures(scores)
                by_row[rows] = curvatures @ np.ones(n_outputs) * weight[rows]
                return [weight[rows] @ curvatures]

            by_row = np.empty(data.n_rows)
            (by_output,) = design.over_scores(coefficients, note)
            return design.inverse_hessian(by_row, by_output / by_output.sum(), penalty, n_steps)

        start = np.zeros((n_outputs, 1 + design.n_columns))
        best, n_steps = minimise(evaluate, inverse_at, start, limit, tol * weight.sum())
        if data.table.is_sparse:
            best[:, 0] -= best[:, 1:] @ encoder.zero
        self.coefficients_: Array = np.ascontiguousarray(best.T)
        return n_steps

    def get_ready(self) -> None:
        self._slopes = self.coefficients_[1 : 1 + self.encoder_.n_numbers]
        self._score_of_zero = self.coefficients_[0] + self.encoder_.zero @ self._slopes

    def _scores(self, matrix: Matrix) -> Array:
        scores: Array = self.encoder_.numbers(matrix) @ self._slopes
        scores += self._score_of_zero if sparse.issparse(matrix) else self.coefficients_[0]
        start = 1 + len(self._slopes)
        for slots, n_slots in zip(self.encoder_.slots(matrix), self.encoder_.n_slots, strict=True):
            scores += self.coefficients_[start + slots]
            start += n_slots
        return scores


class LinearRegressor(Regressor, _Linear):
    """Ridge regression.

    Args:
        alpha: The L2 penalty on the coefficients of the scaled columns.
    """

    def __init__(self, alpha: NonNegative = 1.0) -> None:
        self.alpha = alpha

    def learn_matrix(self, data: Dataset) -> None:
        self._fit(data, 1, self.alpha, limit=1_000, tol=1e-10)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return self._scores(matrix)

    def _losses(self, scores: Array, y: Array) -> tuple[Array, Array]:
        errors = scores - y[:, None]
        return errors[:, 0] ** 2 / 2, errors

    def _curvatures(self, scores: Array) -> Array:
        return np.ones(scores.shape)


class LinearClassifier(Classifier, _Linear):
    """Logistic regression; multinomial with more than two classes.

    Args:
        C: The inverse of the L2 penalty on the coefficients of the scaled columns.
        max_iter: The most steps.
        tol: Stop after a step that promised less than this gain in mean log loss.
    """

    def __init__(self, C: Positive = 1.0, max_iter: Count = 1_000, tol: NonNegative = 1e-6) -> None:
        self.C = C
        self.max_iter = max_iter
        self.tol = tol

    def learn_matrix(self, data: Dataset) -> None:
        n_classes = int(data.y.max()) + 1
        n_outputs = 1 if n_classes == 2 else n_classes  # Of two, the first class's score is 0.
        self.n_iter_ = self._fit(data, n_outputs, 1 / self.C, self.max_iter, self.tol)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return _probabilities(self._scores(matrix))

    def _losses(self, scores: Array, y: Array) -> tuple[Array, Array]:
        if scores.shape[1] == 1:
            sign = 1 - 2.0 * y[:, None]
            odds = np.exp(np.clip(sign * scores, np.log(LEAST_SLOPE), 700))  # Against the truth.
            return np.log1p(odds[:, 0]), sign * odds / (1 + odds)
        slopes, of_truth = probabilities(scores), (np.arange(len(y)), y)
        losses = -np.log(slopes[of_truth] + 1e-300)
        slopes += LEAST_SLOPE
        slopes[of_truth] -= 1
        return losses, slopes

    def _curvatures(self, scores: Array) -> Array:
        proba = _probabilities(scores)[:, -scores.shape[1] :]
        return np.asarray(proba * (1 - proba) + JITTER)


def _probabilities(scores: Array) -> Array:
    """Return probabilities for scores (n_rows, n_outputs)."""
    return probabilities(scores[:, 0] / 2) if scores.shape[1] == 1 else probabilities(scores)
