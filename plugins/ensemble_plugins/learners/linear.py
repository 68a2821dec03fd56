"""Ridge and logistic regression, by Newton's method."""

from collections.abc import Callable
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
    Table,
)
from ensemble_plugins.learners.base import MatrixLearner, softmax, weights_of
from ensemble_plugins.learners.encoding import Encoder

MAX_FACTORED = 400  # With more coefficients, inverting the Hessian costs more than it saves.
MAX_CG_STEPS = 500
JITTER = 1e-12  # The least penalty, per unit of weight: it keeps every system solvable.


class _Linear(MatrixLearner):
    """A linear model of the scaled numbers and the one-hot categories.

    Attributes:
        coefficients_: A column per output; rows for the intercept, `Encoder.numbers` and then
            the slots of each categorical column.
    """

    encoder_: Encoder
    coefficients_: Array

    def _prepare(self, data: Dataset, strength: float) -> tuple[Any, Array, Array]:
        """Return the design matrix, the rows' weights and the penalty on each coefficient."""
        self.encoder_ = Encoder.of(data.table)
        design = data.table.prepared(_design, lambda: _design(data.table))
        weight = weights_of(data)
        penalty = np.full((design.shape[1], 1), float(strength))
        penalty[0] = 0
        return design, weight, penalty + JITTER * weight.sum()

    def _scores(self, matrix: Array) -> Array:
        numbers = self.encoder_.numbers(matrix)
        start = 1 + numbers.shape[1]
        scores: Array = numbers @ self.coefficients_[1:start] + self.coefficients_[0]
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
        design, weight, penalty = self._prepare(data, self.alpha)
        self.coefficients_ = _conjugate_gradient(
            lambda v: design.T @ (weight[:, None] * (design @ v)) + penalty * v,
            _preconditioner(design, weight[:, None], penalty),
            design.T @ (weight * data.y)[:, None],
            tolerance=1e-10,
        )

    def predict_matrix(self, matrix: Array) -> Array:
        return self._scores(matrix)


class LinearClassifier(Classifier, _Linear):
    """Logistic regression; multinomial with more than two classes.

    Args:
        C: The inverse of the L2 penalty on the coefficients of the scaled columns.
        max_iter: The most Newton steps.
        tol: Stop after a step that promised less than this gain in mean log loss.
    """

    def __init__(self, C: Positive = 1.0, max_iter: Count = 100, tol: NonNegative = 1e-8) -> None:
        self.C = C
        self.max_iter = max_iter
        self.tol = tol

    def learn_matrix(self, data: Dataset) -> None:
        design, weight, penalty = self._prepare(data, 1 / self.C)
        n_classes = data.y.max() + 1
        # Two classes need one column of coefficients: the first class's score is 0.
        scored = np.arange(n_classes == 2, n_classes)
        is_class = data.y[:, None] == scored

        def evaluate(coefficients: Array) -> tuple[float, Array]:
            proba = _probabilities(design @ coefficients)
            of_truth = np.maximum(proba[np.arange(len(proba)), data.y], 1e-300)
            loss = (penalty * coefficients**2).sum() / 2 - weight @ np.log(of_truth)
            return loss, proba[:, scored[0] :]

        coefficients = np.zeros((design.shape[1], len(scored)))
        loss, proba = evaluate(coefficients)
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            gradient = design.T @ (weight[:, None] * (proba - is_class)) + penalty * coefficients
            step = _newton_step(design, weight, penalty, proba, gradient)
            gain = -np.vdot(gradient, step)
            for length in 0.5 ** np.arange(30):
                new_loss, proba = evaluate(coefficients + length * step)
                if new_loss <= loss * (1 + 1e-12) - 1e-4 * length * gain:
                    break
            coefficients, loss = coefficients + length * step, new_loss
            if gain <= self.tol * weight.sum():
                break
        self.coefficients_ = coefficients

    def predict_matrix(self, matrix: Array) -> Array:
        return _probabilities(self._scores(matrix))


def _probabilities(scores: Array) -> Array:
    if scores.shape[1] > 1:
        return softmax(scores)
    odds = np.exp(scores.clip(-700, 700))
    return np.hstack([1 / (1 + odds), odds / (1 + odds)])


def _design(table: Table) -> Any:
    """Return the columns that `_Linear.coefficients_` multiply; sparse if there are categories."""
    encoder, ones = Encoder.of(table), np.ones(table.n_rows)
    numbers = np.column_stack([ones, encoder.numbers(table.matrix)])
    one_hots = [
        sparse.csr_array((ones, slots, np.arange(table.n_rows + 1)), (table.n_rows, n_slots))
        for slots, n_slots in zip(encoder.slots(table.matrix), encoder.n_slots, strict=True)
    ]
    return sparse.hstack([sparse.csr_array(numbers), *one_hots], "csr") if one_hots else numbers


def _newton_step(
    design: Any, weight: Array, penalty: Array, proba: Array, gradient: Array
) -> Array:
    weighted = weight[:, None] * proba

    def hessian_times(direction: Array) -> Array:
        change = design @ direction
        change -= np.einsum("ij,ij->i", proba, change)[:, None]
        return np.asarray(design.T @ (weighted * change) + penalty * direction)

    precondition = _preconditioner(design, weighted * (1 - proba), penalty)
    # Steps far from the optimum need not be exact.
    tolerance = min(0.1, np.sqrt(np.abs(gradient).max() / weight.sum()))
    return _conjugate_gradient(hessian_times, precondition, -gradient, tolerance)


def _preconditioner(design: Any, curvature: Array, penalty: Array) -> Callable[[Array], Array]:
    """Return a cheap inverse of the Hessian. For one output and few columns it is exact."""
    if design.shape[1] > MAX_FACTORED:
        diagonal = (design * design).T @ curvature + penalty
        return lambda residual: residual / diagonal
    roots = (design * np.sqrt(column)[:, None] for column in curvature.T)
    grams = [root.T @ root for root in roots]
    blocks = np.array([gram.toarray() if sparse.issparse(gram) else gram for gram in grams])
    inverses = np.linalg.inv(blocks + np.diag(penalty[:, 0]))
    return lambda residual: np.einsum("kij,jk->ik", inverses, residual)


def _conjugate_gradient(
    multiply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    target: Array,
    tolerance: float,
) -> Array:
    """Solve `multiply(x) = target`, until the residual has shrunk by `tolerance`."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = first_size = np.vdot(residual, direction)
    for _ in range(MAX_CG_STEPS):
        if size <= max(tolerance**2 * first_size, 0):
            break
        product = multiply(direction)
        length = size / np.vdot(direction, product)
        solution += length * direction
        residual -= length * product
        preconditioned = precondition(residual)
        size, last_size = np.vdot(residual, preconditioned), size
        direction = preconditioned + size / last_size * direction
    return solution
