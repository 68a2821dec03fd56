"""Gaussian processes that learn how much each column matters (Rasmussen and Williams, 2006)."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    Positive,
    Regressor,
    deferred,
    one_blas_thread,
    probabilities,
)
from ensemble_plugins.learners.base import MatrixLearner, fit_slope, weights_of
from ensemble_plugins.learners.blocks import Matrix
from ensemble_plugins.learners.distinct import thin
from ensemble_plugins.learners.space import Anchors, Space

optimize = deferred("scipy.optimize")

MAX_STEPS = 25
LOG_NOISE_RANGE = (-11.0, 5.0)  # Relative to the signal's variance.
USUAL_LOG_NOISE = -2.0
VAGUE = 2.0  # The prior's standard deviation for the logarithms of the noise and the mean scale.
USUAL_SLOPE = 6.0  # Of log-odds against the fitted class indicators.


class _Process(MatrixLearner):
    """Regression with a Matérn 3/2 kernel, whose scales and noise maximise the evidence.

    Args:
        scale_spread: How far the columns' scales may differ: the prior's standard deviation
            for their logarithms.
        max_samples: Train on about this many rows at most, since time grows with their cube.
        tuning_samples: Choose the scales and the noise on about this many.
    """

    has_spectrum = True  # So `random_features` can stand in for it.

    def __init__(
        self, scale_spread: Positive = 1.0, max_samples: Count = 3_000, tuning_samples: Count = 500
    ) -> None:
        self.scale_spread = scale_spread
        self.max_samples = max_samples
        self.tuning_samples = tuning_samples

    def get_ready(self) -> None:
        self._anchors = Anchors(self.points_)

    def cells_per_row(self) -> int:
        return 2 * len(self.points_) + self.space_.cells_per_point

    def spectrum(self, n_directions: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the factors, by coordinate and by draw, from normal draws to frequencies."""
        # The Matérn 3/2 kernel's spectrum is Student's t with three degrees of freedom.
        return self.scales_, 1 / np.sqrt(rng.chisquare(3, n_directions))

    def _fit(self, data: Dataset) -> tuple[Dataset, Array]:
        """Fit the means; return the rows used and the Cholesky factor of their covariance."""
        self.space_, data = Space.of(data, may_be_sparse=False)
        data = thin(data, self.max_samples)
        self.mean_ = np.average(_targets(data), axis=0, weights=weights_of(data))
        with one_blas_thread():
            sample = self._arrays(thin(data, self.tuning_samples))
            self.scales_, self.noise_ = _tune(*sample, self.scale_spread)
        points, targets, weight = self._arrays(data)
        self.points_ = points * self.scales_
        factor = _factor(_matern(self.points_, Anchors(self.points_))[0], self.noise_ / weight)
        self.dual_coef_ = cho_solve((factor, True), targets, check_finite=False)
        return data, factor

    def _arrays(self, data: Dataset) -> tuple[Array, Array, Array]:
        points, weight = self.space_.points_of(data), weights_of(data)
        weight = np.maximum(weight / weight.mean(), 1e-9)
        return points.astype(np.float64), _targets(data) - self.mean_, weight

    def _means(self, matrix: Matrix) -> Array:
        similarities, _ = _matern(self.space_.points(matrix) * self.scales_, self._anchors)
        return np.asarray(similarities @ self.dual_coef_ + self.mean_)


class ProcessRegressor(Regressor, _Process):
    """The mean of a Gaussian process."""

    def learn_matrix(self, data: Dataset) -> None:
        self._fit(data)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return self._means(matrix)


class ProcessClassifier(Classifier, _Process):
    """A Gaussian process of the class indicators, calibrated on its leave-one-out means."""

    def learn_matrix(self, data: Dataset) -> None:
        data, factor = self._fit(data)
        inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        left_out = _targets(data) - self.dual_coef_ / (inverse**2).sum(axis=0)[:, None]
        self.slope_ = fit_slope(
            lambda slope: probabilities(slope * left_out), data, USUAL_SLOPE, 0.5
        )

    def predict_matrix(self, matrix: Matrix) -> Array:
        return probabilities(self.slope_ * self._means(matrix))


def _targets(data: Dataset) -> Array:
    column = data.y[:, None]
    return np.asarray(column if data.classes is None else column == range(len(data.classes)), float)


def _matern(points: Array, anchors: Anchors) -> tuple[Array, Array]:
    """Return the kernel, and minus twice its derivative by the squared distance."""
    distances = anchors.squared_distances(points)
    np.sqrt(distances.clip(0, 1e4, out=distances), out=distances)
    decay = np.exp(-distances)
    distances += 1
    distances *= decay
    return distances, decay


def _factor(similarities: Array, noise: Array) -> Array:
    """Return the lower Cholesky factor of the covariance, in the place of `similarities`."""
    similarities[np.diag_indices(len(noise))] += noise + 1e-8
    return np.asarray(cholesky(similarities.T, lower=True, overwrite_a=True, check_finite=False))


def _surprise(logs: Array, points: Array, targets: Array, weight: Array) -> tuple[float, Array]:
    """Return minus the log evidence and its gradient, given the logs of the scales and noise.

    The signal's variance is at its best value. Class indicators count as one target.
    """
    points, noise, n_rows = points * np.exp(logs[:-1]), np.exp(logs[-1]) / weight, len(points)
    similarities, decay = _matern(points, Anchors(points))
    factor = _factor(similarities, noise)
    dual = cho_solve((factor, True), targets, check_finite=False)
    variance = (dual * targets).sum() / n_rows + 1e-12
    value = n_rows * np.log(variance) / 2 + np.log(factor.diagonal()).sum()
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    slopes = lower + lower.T - dual @ (dual.T / variance)  # Twice those by the covariance.
    slopes[np.diag_indices(n_rows)] -= lower.diagonal()
    by_noise = slopes.diagonal() @ noise / 2
    slopes *= decay
    by_scale = ((slopes @ points) * points).sum(axis=0) - slopes.sum(axis=0) @ points**2
    return float(value), np.append(by_scale, by_noise)


def _tune(points: Array, targets: Array, weight: Array, spread: float) -> tuple[Array, float]:
    """Return the likeliest scale of each column, and the noise."""
    n_columns = points.shape[1]
    usual_log_scale = -np.log(points.var(axis=0).sum() or 1) / 2

    def logs_of(draws: Array) -> Array:
        """Map standard normal draws (each column's, the shared one, the noise's) to logs."""
        log_scales = usual_log_scale + spread * draws[:-2] + VAGUE * draws[-2]
        return np.append(log_scales, USUAL_LOG_NOISE + VAGUE * draws[-1])

    def loss(draws: Array) -> tuple[float, Array]:
        value, slopes = _surprise(logs_of(draws), points, targets, weight)
        shared = [VAGUE * slopes[:-1].sum(), VAGUE * slopes[-1]]
        return value + draws @ draws / 2, np.append(spread * slopes[:-1], shared) + draws

    reach = 4 / max(spread, 1)
    noise_bounds = tuple((end - USUAL_LOG_NOISE) / VAGUE for end in LOG_NOISE_RANGE)
    bounds = [(-reach, reach)] * n_columns + [(-2, 1.5), noise_bounds]
    options = {"maxfun": MAX_STEPS, "ftol": 1e-4}
    best = optimize.minimize(
        loss, np.zeros(n_columns + 2), jac=True, bounds=bounds, options=options
    ).x
    values = np.exp(logs_of(best))
    return values[:-1], float(values[-1])
