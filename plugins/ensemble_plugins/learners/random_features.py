"""A kernel model without its rows, on random Fourier features (Rahimi and Recht, 2007)."""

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
from ensemble_plugins.learners.base import MatrixLearner, generator
from ensemble_plugins.learners.blocks import Matrix
from ensemble_plugins.learners.distinct import merge_repeats, thin

MAX_CELLS = 2**20  # Of the directions. A very wide table gets fewer of them.
MIN_DIRECTIONS = 16
MAX_ROWS = 4_000  # On which the kernel model is matched.
# Relative to the kernel's diagonal. Log-probabilities are rough, and a close fit to them at the
# rows swings widely in between.
RIDGE = {"classification": 0.1, "regression": 3e-3}
LEAST_PROBABILITY = 1e-6


class _RandomFeatures(MatrixLearner):
    """Fits a kernel model, and keeps only a sum of random waves that gives the same answers.

    Args:
        learner: An `svm` with the "rbf" kernel, or a `gaussian_process`.
        n_components: The number of random directions. Each gives a sine and a cosine.
        random_state: Seeds the directions.

    Attributes:
        directions_: Unit-free draws, (n_coordinates, n_components).
        scales_: The kernel's inverse length in each coordinate.
        coefficients_: Of the cosines and then the sines, with a column for each output.
    """

    def __init__(
        self, learner: LearnerSpec = "svm", n_components: Count = 512, random_state: Seed = None
    ) -> None:
        self.learner = learner
        self.n_components = n_components
        self.random_state = random_state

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
        rng = generator(self.random_state)
        model = fit_member(self._kernel_model(data.task), data, rng, as_given=True)
        self.space_, rows = model.space_, thin(merge_repeats(data), MAX_ROWS)
        points, answers = self.space_.points_of(rows), model.predict_prepared(rows.table)
        width = points.shape[1]
        n_directions = min(self.n_components, max(MAX_CELLS // width, MIN_DIRECTIONS))
        self.scales_, stretch = model.spectrum(n_directions, rng)
        # Any directions will do, so half precision costs nothing and saves room in the file.
        self.directions_ = (_normal_draws(width, n_directions, rng) * stretch).astype(np.float16)
        self.get_ready()
        if data.classes is None:
            scores = answers[:, None]
        else:
            scores = np.log(answers + LEAST_PROBABILITY)
            scores -= scores.mean(axis=1, keepdims=True)
        self.coefficients_, self.intercepts_ = _ridge(self._waves(points), scores, RIDGE[data.task])

    def get_ready(self) -> None:
        self._frequencies = self.directions_ * self.scales_[:, None]

    def cells_per_row(self) -> int:
        return int(2 * len(self.coefficients_) + self.space_.cells_per_point)

    def _waves(self, points: Matrix) -> Array:
        # The product is in double precision, so that a row's answer does not depend on the rows
        # beside it. Sines are many times faster in single.
        angles = (points @ self._frequencies).astype(np.float32)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def _scores(self, matrix: Matrix) -> Array:
        waves = self._waves(self.space_.points(matrix))
        return np.asarray(waves @ self.coefficients_ + self.intercepts_)


class RandomFeaturesClassifier(Classifier, _RandomFeatures):
    """Random waves that match a kernel classifier's log-probabilities."""

    def predict_matrix(self, matrix: Matrix) -> Array:
        return probabilities(self._scores(matrix))


class RandomFeaturesRegressor(Regressor, _RandomFeatures):
    """Random waves that match a kernel regressor's predictions."""

    def predict_matrix(self, matrix: Matrix) -> Array:
        return self._scores(matrix)


def _normal_draws(width: int, n_directions: int, rng: np.random.Generator) -> Array:
    """Return normal columns. Making them orthogonal in blocks lowers the error of the kernel."""
    size = min(width, n_directions)
    blocks = rng.standard_normal((-(-n_directions // size), width, size))
    lengths = np.linalg.norm(blocks, axis=1, keepdims=True)
    return np.asarray(np.hstack(np.linalg.qr(blocks)[0] * lengths)[:, :n_directions])


def _ridge(waves: Array, targets: Array, penalty: float) -> tuple[Array, Array]:
    """Return coefficients and intercepts. The latter are the answers far from all rows."""
    centre, usual, is_wide = waves.mean(axis=0), targets.mean(axis=0), len(waves) < waves.shape[1]
    waves, targets = waves - centre, targets - usual
    products = (waves @ waves.T if is_wide else waves.T @ waves).astype(np.float64)
    products[np.diag_indices(len(products))] += penalty * waves.shape[1] / 2
    factor = linalg.cho_factor(products.T, overwrite_a=True, check_finite=False)
    if is_wide:
        coefficients = waves.T @ linalg.cho_solve(factor, targets)
    else:
        coefficients = linalg.cho_solve(factor, waves.T @ targets)
    return coefficients, usual - centre @ coefficients
