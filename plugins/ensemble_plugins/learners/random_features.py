"""Random Fourier features: an approximation of a kernel model that stores no training row."""

from typing import Any

import numpy as np
from scipy import linalg

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    InputError,
    LearnerSpec,
    Regressor,
    Seed,
    Task,
    fit_member,
    probabilities,
    resolve,
)
from ensemble_plugins.learners.base import MATRIX_LEARNER_ATTRIBUTES, MatrixLearner, make_rng
from ensemble_plugins.learners.matrices import Matrix
from ensemble_plugins.learners.preprocessing.rows import merge_duplicates, priority_sample

MAX_CELLS = 2**20  # The size limit of `directions_`. A very wide table gets fewer directions.
MIN_DIRECTIONS = 16
MAX_ROWS = 4_000  # The kernel model's outputs are matched on at most this many rows.
# The penalty, relative to the kernel's diagonal. Log-probabilities are not smooth, so a close fit
# to them at the rows would swing widely in between.
RIDGE = {"classification": 0.1, "regression": 3e-3}
MIN_SINGLE_PRECISION_RIDGE = 1e-3  # Rounding the products could outweigh a smaller penalty.
MIN_PROBABILITY = 1e-6


class _RandomFeatures(MatrixLearner):
    __doc__: str | None = f"""Random Fourier features that match a kernel model but store no row.

    The kernel model is fitted first, and is then discarded. The classifier matches its
    log-probabilities, and the regressor its predictions.

    Parameters
    ----------
    learner : learner spec, default="svm"
        An `svm` with the "rbf" kernel, or a `gaussian_process`.
    n_components : int, default=512
        The number of random directions. Each gives a sine and a cosine.
    random_state : int, RandomState, Generator or None, default=None
        The seed for the directions.

    Attributes
    ----------
    directions_ : ndarray of shape (n_coordinates, n_components)
        The random directions, before they are multiplied by `scales_`.
    scales_ : ndarray of shape (n_coordinates,)
        The kernel's inverse length scale in each coordinate.
    coefficients_ : ndarray of shape (2 * n_components, n_outputs)
        The coefficients of the cosines, and then of the sines.
    intercepts_ : ndarray of shape (n_outputs,)
        The intercepts.
    standardiser_ : Standardiser
        The preprocessing.
    {MATRIX_LEARNER_ATTRIBUTES}

    References
    ----------
    Rahimi and Recht (2007), "Random features for large-scale kernel machines".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build(dict(use="random_features", n_components=64, random_state=0))
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(
        self, learner: LearnerSpec = "svm", n_components: Count = 512, random_state: Seed = None
    ) -> None:
        self.learner = learner
        self.n_components = n_components
        self.random_state = random_state

    def learner_task(self, task: Task) -> Task:
        return task

    def check_parts(self, task: Task) -> None:
        self._kernel_model(task)

    def _kernel_model(self, task: Task) -> Any:
        model = resolve("learner", self.learner, task)
        if not getattr(model, "has_spectrum", False):
            raise InputError(
                "random_features stands in for an 'svm' with the 'rbf' kernel or a "
                f"'gaussian_process', and not for {self.learner!r}."
            )
        return model

    def learn_matrix(self, data: Dataset) -> None:
        rng = make_rng(self.random_state)
        model = fit_member(self._kernel_model(data.task), data, rng, as_given=True)
        self.standardiser_ = model.standardiser_
        rows = priority_sample(merge_duplicates(data), MAX_ROWS)
        points, outputs = self.standardiser_.points_of(rows), model.predict_prepared(rows.table)
        width = points.shape[1]
        n_directions = min(self.n_components, max(MAX_CELLS // width, MIN_DIRECTIONS))
        self.scales_, lengths = model.spectrum(n_directions, rng)
        # Any directions will do, so half precision costs nothing and saves room in the file.
        self.directions_ = (_normal_draws(width, n_directions, rng) * lengths).astype(np.float16)
        self.prepare_prediction()
        if data.classes is None:
            scores = outputs[:, None]
        else:
            scores = np.log(outputs + MIN_PROBABILITY)
            scores -= scores.mean(axis=1, keepdims=True)
        penalty = RIDGE[data.task]
        if data.classes is None:  # A penalty above the noise would blur a precise function.
            penalty = min(penalty, getattr(model, "noise_", penalty))
        features = self._features(points)
        if penalty < MIN_SINGLE_PRECISION_RIDGE:
            features = features.astype(np.float64)
        self.coefficients_, self.intercepts_ = _ridge(features, scores, penalty)

    def prepare_prediction(self) -> None:
        self._frequencies = self.directions_ * self.scales_[:, None]

    def cells_per_row(self) -> int:
        return int(2 * len(self.coefficients_) + self.standardiser_.cells_per_point)

    def _features(self, points: Matrix) -> Array:
        # The product is in double precision, so that a row's prediction does not depend on the
        # other rows in the batch. The sines are many times faster in single precision.
        angles = (points @ self._frequencies).astype(np.float32)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def _scores(self, matrix: Matrix) -> Array:
        features = self._features(self.standardiser_.points(matrix))
        scores: Array = features @ self.coefficients_ + self.intercepts_
        return scores


class RandomFeaturesClassifier(Classifier, _RandomFeatures):
    __doc__ = _RandomFeatures.__doc__

    def predict_matrix(self, matrix: Matrix) -> Array:
        return probabilities(self._scores(matrix))


class RandomFeaturesRegressor(Regressor, _RandomFeatures):
    __doc__ = _RandomFeatures.__doc__

    def predict_matrix(self, matrix: Matrix) -> Array:
        return self._scores(matrix)


def _normal_draws(width: int, n_directions: int, rng: np.random.Generator) -> Array:
    """Return normal columns. Making them orthogonal in blocks lowers the error of the kernel."""
    size = min(width, n_directions)
    blocks = rng.standard_normal((-(-n_directions // size), width, size))
    lengths = np.linalg.norm(blocks, axis=1, keepdims=True)
    return np.asarray(np.hstack([*(np.linalg.qr(blocks)[0] * lengths)])[:, :n_directions])


def _ridge(features: Array, targets: Array, penalty: float) -> tuple[Array, Array]:
    """Return coefficients and intercepts. The intercepts are the output far from all rows."""
    centre, mean_target = features.mean(axis=0), targets.mean(axis=0)
    is_wide = len(features) < features.shape[1]
    features, targets = features - centre, targets - mean_target
    products = (features @ features.T if is_wide else features.T @ features).astype(np.float64)
    products[np.diag_indices(len(products))] += penalty * features.shape[1] / 2
    factor = linalg.cho_factor(products.T, overwrite_a=True, check_finite=False)
    if is_wide:
        coefficients = features.T @ linalg.cho_solve(factor, targets)
    else:
        coefficients = linalg.cho_solve(factor, features.T @ targets)
    return coefficients, mean_target - centre @ coefficients
