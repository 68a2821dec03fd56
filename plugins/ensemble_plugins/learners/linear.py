"""Ridge and logistic regression, fitted by SciPy's L-BFGS with a preconditioner."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    InputError,
    NonNegative,
    Positive,
    Regressor,
    Table,
    deferred,
    one_blas_thread,
    probabilities,
    take,
)
from ensemble_plugins.learners.base import MATRIX_LEARNER_ATTRIBUTES, MatrixLearner
from ensemble_plugins.learners.matrices import (
    Matrix,
    dense,
    hstack,
    map_threads,
    matrix_of,
    parallel_sum,
    row_blocks,
    slice_rows,
    squared,
)
from ensemble_plugins.learners.preprocessing.encoder import Encoder

optimize = deferred("scipy.optimize")

MIN_PENALTY = 1e-12  # For each unit of weight. It keeps the Hessian invertible.
MIN_GRADIENT = 1e-18  # Far smaller gradients end up as subnormal numbers, which are slow.
FIRST_RUN = 10  # L-BFGS gets a new preconditioner after this many steps, and then ever more rarely.
# The preconditioner factors the whole Hessian if it has few columns, or if that takes no longer
# than the steps so far. Otherwise it factors only the block of the columns that vary most.
FEW_COLUMNS = 400
BLOCK_COLUMNS = 64
PRODUCTS_PER_CELL = 100  # BLAS does about this many products while a step reads one cell.

_ATTRIBUTES = f"""coefficients_ : ndarray of shape (1 + n_encoded_columns, n_outputs)
        The intercept, then a row for each scaled number, missing-value flag and category.
    encoder_ : Encoder
        The scaling of the numbers and the numbering of the categories.
    {MATRIX_LEARNER_ATTRIBUTES}"""


class _Linear(MatrixLearner):
    """A linear model of the scaled numbers and the one-hot categories."""

    def _loss_and_gradient(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Return each row's loss, and its gradient by the scores (n_rows, n_outputs)."""
        raise NotImplementedError

    def _hessian(self, scores: Array) -> Array:
        """Return the second derivative of each row's loss by each of its scores."""
        raise NotImplementedError

    def _fit(self, data: Dataset, n_outputs: int, l2: float, max_iter: int, tol: float) -> int:
        """Minimise the weighted loss plus an L2 penalty, and return the number of steps taken."""
        self.encoder_ = Encoder.of(data.table)
        design = data.table.prepared((_Design, n_outputs), lambda: _Design(data.table, n_outputs))
        # The objective is a weighted mean, so that `tol` does not depend on the number of rows.
        total_weight = data.counts.sum()
        weight, penalty = data.counts / total_weight, l2 / total_weight + MIN_PENALTY

        def objective(coefficients: Array) -> tuple[float, Array]:
            def sums(scores: Array, rows: slice, block: Matrix) -> list[Any]:
                losses, gradient = self._loss_and_gradient(scores, data.y[rows])
                gradient *= weight[rows, None]
                by_intercept = np.ones(len(gradient)) @ gradient
                return [weight[rows] @ losses, by_intercept, design.dot(gradient.T, block)]

            loss, by_intercept, by_slope = design.sum_over_scores(coefficients, sums)
            slopes = coefficients[:, 1:]
            gradient = np.column_stack([by_intercept, by_slope + penalty * slopes])
            return loss + penalty * np.vdot(slopes, slopes) / 2, gradient

        def preconditioner_at(coefficients: Array, n_steps: int) -> _Preconditioner:
            by_row = np.empty(data.n_rows)

            def sums(scores: Array, rows: slice, _: Matrix) -> list[Any]:
                hessian = self._hessian(scores)
                by_row[rows] = hessian @ np.ones(n_outputs) * weight[rows]
                return [weight[rows] @ hessian]

            (by_output,) = design.sum_over_scores(coefficients, sums)
            return _Preconditioner(design, by_row, by_output / by_output.sum(), penalty, n_steps)

        best, n_steps, is_done = np.zeros((n_outputs, 1 + design.n_columns)), 0, False
        while n_steps < max_iter and not is_done:
            limit = min(max(FIRST_RUN, 2 * n_steps), max_iter - n_steps)
            best, n_taken = _lbfgs(objective, best, preconditioner_at(best, n_steps), limit, tol)
            n_steps, is_done = n_steps + n_taken, n_taken < limit
        if data.table.is_sparse:
            best[:, 0] -= best[:, 1:] @ self.encoder_.zero
        self.coefficients_: Array = np.ascontiguousarray(best.T)
        return max(n_steps, 1)

    def prepare_prediction(self) -> None:
        self._slopes = self.coefficients_[1 : 1 + self.encoder_.n_numbers]
        self._sparse_intercept = self.coefficients_[0] + self.encoder_.zero @ self._slopes

    def _scores(self, matrix: Matrix) -> Array:
        scores: Array = self.encoder_.numbers(matrix) @ self._slopes
        scores += self._sparse_intercept if sparse.issparse(matrix) else self.coefficients_[0]
        for rows in self._category_rows(matrix):
            scores += take(self.coefficients_, rows)
        return scores

    def _score_values(self, table: Table, background: Table, weight: Array) -> tuple[Array, Array]:
        """Return the Shapley values of the scores, and their mean over the background."""
        means = np.tensordot(weight, self._terms(background.matrix), 1)
        return self._terms(table.matrix) - means, self.coefficients_[0] + means.sum(axis=0)

    def _terms(self, matrix: Array) -> Array:
        """Return what each column adds to each score, (n_rows, n_columns, n_outputs)."""
        encoder, n_numeric = self.encoder_, len(self.encoder_.numeric)
        terms = np.zeros((*matrix.shape, self.coefficients_.shape[1]))
        products = encoder.numbers(matrix)[:, :, None] * self._slopes
        terms[:, encoder.numeric] = products[:, :n_numeric]
        terms[:, encoder.incomplete] += products[:, n_numeric:]
        for column, rows in zip(encoder.categorical, self._category_rows(matrix), strict=True):
            terms[:, column] = self.coefficients_[rows]
        return terms

    def _category_rows(self, matrix: Matrix) -> Iterator[Array]:
        """Yield, for each categorical column, each row's position in `coefficients_`."""
        start = 1 + len(self._slopes)
        for slots, n_slots in zip(self.encoder_.slots(matrix), self.encoder_.n_slots, strict=True):
            yield start + slots
            start += n_slots


class LinearRegressor(Regressor, _Linear):
    __doc__ = f"""Ridge regression.

    Parameters
    ----------
    alpha : float, default=1.0
        The L2 penalty on the coefficients of the scaled columns.

    Attributes
    ----------
    {_ATTRIBUTES}

    Examples
    --------
    >>> from ensemble_core import build
    >>> model = build(dict(use="linear", alpha=0), task="regression")
    >>> model.fit([[1], [2], [3]], [2, 4, 6]).predict([[10]]).round(3)
    array([20.])
    """

    def __init__(self, alpha: NonNegative = 1.0) -> None:
        self.alpha = alpha

    def learn_matrix(self, data: Dataset) -> None:
        self._fit(data, 1, self.alpha, max_iter=1_000, tol=1e-10)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return self._scores(matrix)

    def explain_prepared(
        self, table: Table, background: Table, weight: Array
    ) -> tuple[Array, Array]:
        values, base = np.zeros((table.n_rows, table.schema.n_columns, 1)), np.zeros(1)
        if not self.is_constant_:
            values, base = self._score_values(table, background, weight)
        return values * self.target_scale_, base * self.target_scale_ + self.target_mean_

    def _loss_and_gradient(self, scores: Array, y: Array) -> tuple[Array, Array]:
        errors = scores - y[:, None]
        return errors[:, 0] ** 2 / 2, errors

    def _hessian(self, scores: Array) -> Array:
        return np.ones(scores.shape)


class LinearClassifier(Classifier, _Linear):
    __doc__ = f"""Logistic regression, which is multinomial with more than two classes.

    Parameters
    ----------
    C : float, default=1.0
        The inverse of the L2 penalty on the coefficients of the scaled columns.
    max_iter : int, default=1000
        The maximum number of L-BFGS steps.
    tol : float, default=1e-6
        Training stops when the mean log loss is within about this much of its minimum.

    Attributes
    ----------
    n_iter_ : int
        The number of steps taken.
    {_ATTRIBUTES}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build("linear")
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    explains_log_odds = True

    def __init__(self, C: Positive = 1.0, max_iter: Count = 1_000, tol: NonNegative = 1e-6) -> None:
        self.C = C
        self.max_iter = max_iter
        self.tol = tol

    def learn_matrix(self, data: Dataset) -> None:
        n_classes = int(data.y.max()) + 1
        n_outputs = 1 if n_classes == 2 else n_classes  # Two classes need only their log-odds.
        self.n_iter_ = self._fit(data, n_outputs, 1 / self.C, self.max_iter, self.tol)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return _probabilities(self._scores(matrix))

    def explain_prepared(
        self, table: Table, background: Table, weight: Array
    ) -> tuple[Array, Array]:
        if self.is_constant_ or not self.present_.all():
            raise InputError("A class had no training rows, so its log-odds cannot be explained.")
        return self._score_values(table, background, weight)

    def _loss_and_gradient(self, scores: Array, y: Array) -> tuple[Array, Array]:
        if scores.shape[1] == 1:
            sign = 1 - 2.0 * y[:, None]
            odds_against = np.exp(np.clip(sign * scores, np.log(MIN_GRADIENT), 700))
            return np.log1p(odds_against[:, 0]), sign * odds_against / (1 + odds_against)
        gradient, true_class = probabilities(scores), (np.arange(len(y)), y)
        losses = -np.log(gradient[true_class] + 1e-300)
        gradient += MIN_GRADIENT
        gradient[true_class] -= 1
        return losses, gradient

    def _hessian(self, scores: Array) -> Array:
        proba = _probabilities(scores)[:, -scores.shape[1] :]
        return np.asarray(proba * (1 - proba) + MIN_PENALTY)


def _probabilities(scores: Array) -> Array:
    """Return probabilities for scores (n_rows, n_outputs)."""
    return probabilities(scores[:, 0] / 2) if scores.shape[1] == 1 else probabilities(scores)


class _Design:
    """The design matrix: `Encoder.numbers` and the one-hot categories, in blocks of rows.

    The blocks are sparse if the table is sparse or has categories. Coefficients have one row for
    each output, which starts with the intercept.
    """

    def __init__(self, table: Table, n_outputs: int) -> None:
        encoder, matrix = Encoder.of(table), matrix_of(table)
        self.n_columns = encoder.n_numbers + sum(encoder.n_slots)
        slices = row_blocks(matrix, n_outputs, self.n_columns)
        # A large float32 table stays in float32, which halves the time and the memory.
        self.dtype = matrix.dtype if len(slices) > 1 else np.dtype(np.float64)

        def encode(rows: slice) -> tuple[slice, Matrix]:
            block = slice_rows(matrix, rows)
            ones, ends = np.ones(block.shape[0]), np.arange(block.shape[0] + 1)
            one_hots = [
                sparse.csr_array((ones, slots, ends), (len(ones), n_slots))
                for slots, n_slots in zip(encoder.slots(block), encoder.n_slots, strict=True)
            ]
            return rows, hstack([encoder.numbers(block), *one_hots], self.dtype)

        self._blocks = map_threads(encode, slices)
        self.n_cells = sum(block.size for _, block in self._blocks)

    def dot(self, weights: Array, block: Matrix) -> Array:
        """Return `weights @ block` without converting the block to another precision."""
        return np.asarray(weights.astype(self.dtype, copy=False) @ block, np.float64)

    def sum_over_blocks(self, function: Callable[[slice, Matrix], list[Any]]) -> list[Any]:
        """Add up `function(rows, block)` over the blocks."""
        return parallel_sum(lambda block: function(*block), self._blocks)

    def sum_over_scores(
        self, coefficients: Array, function: Callable[[Array, slice, Matrix], list[Any]]
    ) -> list[Any]:
        """Add up `function(scores, rows, block)` over the blocks."""
        slopes = np.ascontiguousarray(coefficients[:, 1:].T, self.dtype)
        intercepts = coefficients[:, 0].copy()
        return self.sum_over_blocks(
            lambda rows, block: function(block @ slopes + intercepts, rows, block)
        )

    def gram(self, weight: Array, means: Array, columns: Any) -> Array:
        """Return the weighted Gram matrix of some columns, after subtracting their means."""

        def products(blocks: list[tuple[slice, Matrix]]) -> list[Any]:
            centred = np.concatenate([dense(block[:, columns]) - means for _, block in blocks])
            centred *= np.sqrt(weight[blocks[0][0].start : blocks[-1][0].stop, None])
            return [centred.T @ centred]

        # Short blocks are joined, since adding up their products would cost more than making them.
        size = 1 + len(means) * len(self._blocks) // len(weight)
        groups = [self._blocks[start : start + size] for start in range(0, len(self._blocks), size)]
        return np.asarray(parallel_sum(products, groups)[0])


class _Preconditioner:
    """A linear change of variables after which the Hessian is close to the identity.

    It centres the columns, scales them, and removes their correlations. So L-BFGS needs few steps
    even on correlated columns, or on a sparse table, which is not centred. With one output and
    few columns it is exact, and ridge regression takes a single step.

    Parameters
    ----------
    design : _Design
    hessian : ndarray of shape (n_rows,)
        Each row's weighted second derivative, summed over the outputs.
    shares : ndarray of shape (n_outputs,)
        Each output's share of that sum.
    penalty : float
    n_steps : int
        The number of steps so far, which is also about how long this may take.
    """

    def __init__(
        self, design: _Design, hessian: Array, shares: Array, penalty: float, n_steps: int
    ) -> None:
        n_rows, n_columns, total = len(hessian), design.n_columns, hessian.sum()
        self.rounding = rounding = max(64 * float(np.finfo(design.dtype).eps), 1e-12)

        def moments(rows: slice, block: Matrix) -> list[Any]:
            return [design.dot(hessian[rows], power) for power in (block, squared(block))]

        self._means, squares = (sums / total for sums in design.sum_over_blocks(moments))
        diagonal = total * np.maximum(squares - self._means**2, rounding * squares)
        self._factored: Any = slice(None)
        cost = n_columns**2 * (n_rows + n_columns)
        if n_columns > FEW_COLUMNS and cost > PRODUCTS_PER_CELL * n_steps * design.n_cells:
            self._factored = np.argsort(-diagonal, kind="stable")[:BLOCK_COLUMNS]
            # With many columns for each row the diagonal is noisy, so it is shrunk to its mean.
            diagonal += diagonal.sum() / (2 * n_rows)
        gram = design.gram(hessian, self._means[self._factored], self._factored)
        diagonal[self._factored] = gram.diagonal()
        diagonal *= 1 + rounding
        np.fill_diagonal(gram, diagonal[self._factored] + penalty * len(shares))
        # The outputs have different scales, but share one matrix of correlations.
        spreads = np.sqrt(gram.diagonal())
        self._cholesky = linalg.cholesky(gram.T, overwrite_a=True)
        self._cholesky /= spreads
        self._scales = np.sqrt(
            np.column_stack([shares * total, np.outer(shares, diagonal) + penalty])
        )

    def to_coefficients(self, variables: Array) -> Array:
        """Turn a step in the new variables into a step in the coefficients."""
        step = self._solve(variables.copy(), "N") / self._scales
        step[:, 0] -= step[:, 1:] @ self._means
        return _centre_outputs(step)

    def to_variables(self, gradient: Array) -> Array:
        """Turn a gradient by the coefficients into a gradient by the new variables."""
        gradient = _centre_outputs(gradient.copy())
        gradient[:, 1:] -= gradient[:, :1] * self._means
        return self._solve(gradient / self._scales, "T")

    def _solve(self, values: Array, trans: str) -> Array:
        slopes = values[:, 1:]
        if slopes.size:  # SciPy 1.13 refuses an empty system.
            slopes[:, self._factored] = linalg.solve_triangular(
                self._cholesky, slopes[:, self._factored].T, trans, check_finite=False
            ).T
        return values


def _centre_outputs(values: Array) -> Array:
    """Subtract the mean over the classes. Adding the same to every score changes no probability."""
    return values - values.mean(axis=0) if len(values) > 1 else values


def _lbfgs(
    objective: Callable[[Array], tuple[float, Array]],
    start: Array,
    preconditioner: _Preconditioner,
    max_iter: int,
    tol: float,
) -> tuple[Array, int]:
    """Run L-BFGS in the preconditioner's variables. Return the coefficients and the steps taken."""
    first_value, first_gradient = objective(start)
    # SciPy first tries a step of length 1. In these units, that is the Newton step.
    unit = float(np.linalg.norm(preconditioner.to_variables(first_gradient)))
    if not unit:
        return start, 0

    def coefficients_at(variables: Array) -> Array:
        return start + preconditioner.to_coefficients(unit * variables.reshape(start.shape))

    def scaled_objective(variables: Array) -> tuple[float, Array]:
        is_start = not variables.any()
        value, gradient = (
            (first_value, first_gradient) if is_start else objective(coefficients_at(variables))
        )
        return value, unit * preconditioner.to_variables(gradient).ravel()

    # A step gains only part of what is left, so the limits on the gain and gradient are stricter.
    # Below the rounding error of the gradient, a line search would only waste time.
    gtol = max(np.sqrt(tol / start.size) / 10, 2 * preconditioner.rounding)
    options = {"maxiter": max_iter, "ftol": tol / 10, "gtol": unit * gtol}
    with one_blas_thread():
        result = optimize.minimize(
            scaled_objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
    return coefficients_at(result.x), int(result.nit)
