"""Support vector machines. Scikit-learn's LIBSVM trains them, and we keep only plain arrays."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat
from scipy import sparse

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
    deferred,
    exclusive_random_state,
    shares,
)
from ensemble_plugins.learners.base import (
    MATRIX_LEARNER_ATTRIBUTES,
    MatrixLearner,
    fit_slope,
)
from ensemble_plugins.learners.matrices import (
    Matrix,
    ReferencePoints,
    dense,
    map_threads,
    row_blocks,
    squared_norms,
)
from ensemble_plugins.learners.preprocessing.rows import priority_sample
from ensemble_plugins.learners.preprocessing.standardiser import Standardiser

svm = deferred("sklearn.svm")

Kernel = Literal["rbf", "linear", "poly"]
Gamma = Positive | Literal["scale"]
Degree = Annotated[int, Field(ge=1, le=100)]

CALIBRATION_SHARE = 0.2
MAX_CALIBRATION_ROWS = 2_000
PRIOR_SLOPE = 2.0  # The log-odds for a margin of 1.

_PARAMETERS = """C : float, default=1.0
        The cost of a row on the wrong side of the margin. A smaller value regularises more.
    kernel : "rbf", "linear" or "poly", default="rbf"
        The kernel, which is applied to the standardised columns.
    gamma : float or "scale", default="scale"
        The kernel's coefficient. "scale" is 1 over the total variance of the columns.
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=0.0
        The constant term of the "poly" kernel.
    max_samples : int or None, default=10000
        Train on a sample of about this many rows at most, since time grows with their square."""
_ATTRIBUTES = f"""support_vectors_ : ndarray or sparse array of shape (n_vectors, n_coordinates)
        The standardised training rows that the model is made of.
    gamma_ : float
        The value of `gamma` that was used.
    standardiser_ : Standardiser
        The preprocessing.
    {MATRIX_LEARNER_ATTRIBUTES}"""


class _SVM(MatrixLearner):
    """The kernel and the training that the classifier and the regressor share."""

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

    def prepare_prediction(self) -> None:
        self.standardiser_.check_width(self.support_vectors_)
        self._references = ReferencePoints(self.support_vectors_)

    def cells_per_row(self) -> int:
        n_vectors, n_pairs = self.dual_coef_.shape[1], len(self.intercepts_)
        return int(n_vectors + 4 * n_pairs + self.standardiser_.cells_per_point)

    @property
    def has_spectrum(self) -> bool:
        """Whether `random_features` can approximate this model."""
        return self.kernel == "rbf"

    def spectrum(self, n_directions: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the factors, per coordinate and per draw, from normal draws to frequencies."""
        width = self.support_vectors_.shape[1]
        return np.full(width, np.sqrt(2 * self.gamma_)), np.ones(n_directions)

    def _prepare(self, data: Dataset) -> tuple[Dataset, Matrix]:
        """Fit the preprocessing and `gamma_`. Return the rows to train on, and their points."""
        self.standardiser_, data = Standardiser.from_data(data)
        if self.max_samples is not None:
            data = priority_sample(data, self.max_samples)
        points = self.standardiser_.points_of(data)
        mean = points.mean(axis=0)
        variance = squared_norms(points).mean(dtype=np.float64) - mean @ mean
        self.gamma_ = float(1 / max(variance, 1e-3) if self.gamma == "scale" else self.gamma)
        if self.kernel == "poly":
            base = self.gamma_ * float(squared_norms(points).max()) + abs(self.coef0)
            if base > np.finfo(np.float32).max.item() ** (1 / self.degree):
                raise InputError("The polynomial kernel overflows; lower gamma, coef0 or degree.")
        return data, points

    def _train(self, solver: Any, points: Matrix, y: Array, weight: Array) -> None:
        """Fit an `SVC` or `SVR` with this model's parameters, and copy its arrays."""
        solver.set_params(
            C=self.C, kernel=self.kernel, gamma=self.gamma_, degree=self.degree, coef0=self.coef0
        )
        X = points
        if sparse.issparse(points):  # LIBSVM needs 32-bit indices. This constructor narrows them.
            arrays = points.data, points.indices, points.indptr
            X = sparse.csr_matrix(arrays, points.shape, copy=True)
        with exclusive_random_state(solver):
            solver.fit(X, y, weight)
        self.support_vectors_ = points[solver.support_]
        self.dual_coef_, self.intercepts_ = dense(solver.dual_coef_), solver.intercept_

    def _kernel_matrix(self, points: Matrix) -> Array:
        """Return the kernel between some points and the support vectors."""
        if self.kernel == "linear":
            return self._references.dots(points)
        if self.kernel == "poly":
            return (self.gamma_ * self._references.dots(points) + self.coef0) ** self.degree
        exponents = self._references.squared_distances(points)
        exponents *= -self.gamma_
        kernel_matrix: Array = np.exp(np.maximum(exponents, -60))  # Subnormal numbers are slow.
        return kernel_matrix


class SVMClassifier(Classifier, _SVM):
    __doc__ = f"""A support vector machine with probabilities calibrated on held-out rows.

    There is one machine for each pair of classes.

    Parameters
    ----------
    {_PARAMETERS}

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_classes - 1, n_vectors)
        Each support vector's coefficient against each other class.
    class_ends_ : ndarray of shape (n_classes,)
        Where each class's support vectors end.
    intercepts_ : ndarray of shape (n_pairs,)
        The intercept of each pair. A positive margin favours the pair's first class.
    slope_ : float
        The factor that turns margins into log-odds.
    {_ATTRIBUTES}

    References
    ----------
    Chang and Lin (2011), "LIBSVM: a library for support vector machines".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build(dict(use="svm", C=3.0))
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def learn_matrix(self, data: Dataset) -> None:
        data, points = self._prepare(data)
        train, held = ValidationPlan(data).hold_back(CALIBRATION_SHARE, np.random.default_rng(0))
        self.slope_ = PRIOR_SLOPE
        if len(held) and len(np.unique(data.y[train])) == data.y.max() + 1:
            self._train_pairs(data.take(train), points[train])
            held = held[:: 1 + len(held) // (MAX_CALIBRATION_ROWS + 1)]
            self._calibrate(data.take(held), points[held])
        self._train_pairs(data, points)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return _couple(self.slope_ * self._margins(self.standardiser_.points(matrix)))

    def _train_pairs(self, data: Dataset, points: Matrix) -> None:
        solver = svm.SVC(random_state=0)
        self._train(solver, points, data.y, data.counts)
        self.class_ends_ = np.cumsum(solver.n_support_)
        if len(self.class_ends_) == 2:  # With two classes, scikit-learn reverses the signs.
            self.dual_coef_, self.intercepts_ = -self.dual_coef_, -self.intercepts_

    def _margins(self, points: Matrix) -> Array:
        """Return each class's margin over each other class, (n_rows, n_classes, n_classes)."""
        kernel_matrix, n_classes = self._kernel_matrix(points), len(self.dual_coef_) + 1
        by_class = []
        for code, end in enumerate(self.class_ends_):
            vectors = slice(self.class_ends_[code - 1] if code else 0, end)
            against_each = np.insert(self.dual_coef_[:, vectors], code, 0, axis=0)
            by_class.append(kernel_matrix[:, vectors] @ against_each.T)
        sums, intercepts = np.stack(by_class, axis=1), np.zeros((n_classes, n_classes))
        intercepts[np.triu_indices(n_classes, 1)] = self.intercepts_
        signs = np.sign(np.arange(n_classes) - np.arange(n_classes)[:, None])
        margins: Array = (sums + sums.swapaxes(1, 2) + (intercepts + intercepts.T)) * signs
        return margins

    def _calibrate(self, held: Dataset, points: Matrix) -> None:
        self.prepare_prediction()
        blocks = row_blocks(points, self.cells_per_row())
        margins = map_threads(lambda rows: self._margins(points[rows]), blocks)

        def proba_at(slope: float) -> Array:
            return np.vstack(map_threads(lambda block: _couple(slope * block), margins))

        self.slope_ = fit_slope(proba_at, held, PRIOR_SLOPE, prior_spread=1.0)


class SVMRegressor(Regressor, _SVM):
    __doc__ = f"""Support vector regression.

    Parameters
    ----------
    {_PARAMETERS}
    epsilon : float, default=0.1
        Errors up to this size cost nothing. It is in standard deviations of the target.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (1, n_vectors)
        The coefficient of each support vector.
    intercepts_ : ndarray of shape (1,)
        The intercept.
    {_ATTRIBUTES}

    References
    ----------
    Chang and Lin (2011), "LIBSVM: a library for support vector machines".

    Examples
    --------
    >>> from ensemble_core import build
    >>> model = build(dict(use="svm", C=10.0), task="regression")
    >>> model.fit([[1], [2], [3], [4]], [1, 4, 4, 1]).predict([[1], [2]]).round()
    array([1., 4.])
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
        # The solver's path depends on the target's last bits, which change with its units.
        targets = data.y.astype(np.float32)
        solver = svm.SVR(epsilon=self.epsilon)
        solver.random_state = 0  # Or LIBSVM's seed would come from the global generator.
        self._train(solver, points, targets, data.counts)

    def predict_matrix(self, matrix: Matrix) -> Array:
        kernel_matrix = self._kernel_matrix(self.standardiser_.points(matrix))
        predictions: Array = kernel_matrix @ self.dual_coef_.T + self.intercepts_
        return predictions


def _couple(log_odds: Array) -> Array:
    """Turn pairwise log-odds into probabilities, using that 1 / p[i] is the sum of p[j] / p[i]."""
    return shares(1 / np.exp(-log_odds.clip(-200, 200)).sum(axis=2))
