"""Gaussian processes that learn how much each column matters."""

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
from ensemble_plugins.learners.base import (
    MATRIX_LEARNER_ATTRIBUTES,
    MatrixLearner,
    fit_slope,
    relative_weights,
    targets_of,
)
from ensemble_plugins.learners.matrices import Matrix, ReferencePoints
from ensemble_plugins.learners.preprocessing.rows import priority_sample
from ensemble_plugins.learners.preprocessing.standardiser import Standardiser

optimize = deferred("scipy.optimize")

MAX_EVALUATIONS = 25
LOG_NOISE_RANGE = (-11.0, 5.0)  # The noise is relative to the signal's variance.
PRIOR_LOG_NOISE = -2.0
PRIOR_SPREAD = 2.0  # The prior's standard deviation for the logs of the noise and the mean scale.
PRIOR_SLOPE = 6.0  # The log-odds for each unit of a fitted class indicator.


class _GaussianProcess(MatrixLearner):
    __doc__: str | None = f"""A Gaussian process with a Matérn 3/2 kernel and a scale per column.

    The scales and the noise maximise the marginal likelihood, under a weak prior. The classifier
    regresses the 0/1 class indicators, and calibrates them on leave-one-out predictions. The
    fitted model, and so its file, holds preprocessed training rows.

    Parameters
    ----------
    scale_spread : float, default=1.0
        How much the columns' scales may differ: the prior's standard deviation for their logs.
    max_samples : int, default=3000
        Train on a sample of about this many rows at most, since time grows with their cube.
    tuning_samples : int, default=500
        Choose the scales and the noise on about this many rows.

    Attributes
    ----------
    scales_ : ndarray of shape (n_coordinates,)
        The inverse length scale of each standardised coordinate.
    noise_ : float
        The variance of the noise, relative to that of the signal.
    points_ : ndarray of shape (n_samples, n_coordinates)
        The standardised training rows, multiplied by `scales_`.
    dual_coef_ : ndarray of shape (n_samples, n_outputs)
        The coefficient of each point.
    mean_ : ndarray of shape (n_outputs,)
        The prior mean.
    slope_ : float
        For a classifier, the factor that turns the fitted indicators into softmax scores.
    standardiser_ : Standardiser
        The preprocessing.
    {MATRIX_LEARNER_ATTRIBUTES}

    References
    ----------
    Rasmussen and Williams (2006), "Gaussian processes for machine learning".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build("gaussian_process")
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    has_spectrum = True  # `random_features` can approximate this model.

    def __init__(
        self, scale_spread: Positive = 1.0, max_samples: Count = 3_000, tuning_samples: Count = 500
    ) -> None:
        self.scale_spread = scale_spread
        self.max_samples = max_samples
        self.tuning_samples = tuning_samples

    def prepare_prediction(self) -> None:
        self._references = ReferencePoints(self.points_)

    def cells_per_row(self) -> int:
        return 2 * len(self.points_) + self.standardiser_.cells_per_point

    def spectrum(self, n_directions: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the factors, per coordinate and per draw, from normal draws to frequencies."""
        # The Matérn 3/2 kernel's spectrum is Student's t with three degrees of freedom.
        return self.scales_, 1 / np.sqrt(rng.chisquare(3, n_directions))

    def _fit(self, data: Dataset) -> tuple[Dataset, Array]:
        """Fit the process. Return the rows used, and the Cholesky factor of their covariance."""
        self.standardiser_, data = Standardiser.from_data(data, may_be_sparse=False)
        data = priority_sample(data, self.max_samples)
        self.mean_ = np.average(targets_of(data), axis=0, weights=data.counts)
        with one_blas_thread():
            sample = self._arrays(priority_sample(data, self.tuning_samples))
            self.scales_, self.noise_ = _tune(*sample, self.scale_spread)
        points, targets, weight = self._arrays(data)
        self.points_ = points * self.scales_
        kernel_matrix = _matern(self.points_, ReferencePoints(self.points_))[0]
        factor = _cholesky(kernel_matrix, self.noise_ / weight)
        self.dual_coef_ = cho_solve((factor, True), targets, check_finite=False)
        return data, factor

    def _arrays(self, data: Dataset) -> tuple[Array, Array, Array]:
        """Return the points, the centred targets and the weights."""
        points = self.standardiser_.points_of(data).astype(np.float64)
        return points, targets_of(data) - self.mean_, np.maximum(relative_weights(data), 1e-9)

    def _posterior_mean(self, matrix: Matrix) -> Array:
        points = self.standardiser_.points(matrix) * self.scales_
        means: Array = _matern(points, self._references)[0] @ self.dual_coef_ + self.mean_
        return means


class GaussianProcessRegressor(Regressor, _GaussianProcess):
    __doc__ = _GaussianProcess.__doc__

    def learn_matrix(self, data: Dataset) -> None:
        self._fit(data)

    def predict_matrix(self, matrix: Matrix) -> Array:
        return self._posterior_mean(matrix)


class GaussianProcessClassifier(Classifier, _GaussianProcess):
    __doc__ = _GaussianProcess.__doc__

    def learn_matrix(self, data: Dataset) -> None:
        data, factor = self._fit(data)
        inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        leave_one_out = targets_of(data) - self.dual_coef_ / (inverse**2).sum(axis=0)[:, None]
        self.slope_ = fit_slope(
            lambda slope: probabilities(slope * leave_one_out), data, PRIOR_SLOPE, prior_spread=0.5
        )

    def predict_matrix(self, matrix: Matrix) -> Array:
        return probabilities(self.slope_ * self._posterior_mean(matrix))


def _matern(points: Array, references: ReferencePoints) -> tuple[Array, Array]:
    """Return the kernel, and minus twice its derivative by the squared distance."""
    distances = np.sqrt(references.squared_distances(points).clip(0, 1e4))
    decay = np.exp(-distances)
    distances += 1
    distances *= decay
    return distances, decay


def _cholesky(kernel_matrix: Array, noise: Array) -> Array:
    """Return the lower Cholesky factor of the covariance. Overwrites `kernel_matrix`."""
    kernel_matrix[np.diag_indices(len(noise))] += noise + 1e-8
    return np.asarray(cholesky(kernel_matrix.T, lower=True, overwrite_a=True, check_finite=False))


def _negative_log_likelihood(
    logs: Array, points: Array, targets: Array, weight: Array
) -> tuple[float, Array]:
    """Return the negative log marginal likelihood and its gradient by the log scales and noise.

    The signal's variance is set to its best value. The class indicators count as one target.
    """
    points, noise, n_rows = points * np.exp(logs[:-1]), np.exp(logs[-1]) / weight, len(points)
    kernel_matrix, decay = _matern(points, ReferencePoints(points))
    factor = _cholesky(kernel_matrix, noise)
    dual = cho_solve((factor, True), targets, check_finite=False)
    variance = (dual * targets).sum() / n_rows + 1e-12
    value = n_rows * np.log(variance) / 2 + np.log(factor.diagonal()).sum()
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    gradient = lower + lower.T - dual @ (dual.T / variance)  # Twice the gradient by the covariance.
    gradient[np.diag_indices(n_rows)] -= lower.diagonal()
    by_noise = gradient.diagonal() @ noise / 2
    gradient *= decay
    by_scale = ((gradient @ points) * points).sum(axis=0) - gradient.sum(axis=0) @ points**2
    return float(value), np.append(by_scale, by_noise)


def _tune(points: Array, targets: Array, weight: Array, spread: float) -> tuple[Array, float]:
    """Return the most probable scale of each column, and the most probable noise."""
    n_columns = points.shape[1]
    prior_log_scale = -np.log(points.var(axis=0).sum() or 1) / 2

    # The variables have standard normal priors: one for each column's scale, one that all the
    # scales share, and one for the noise.
    def logs_of(variables: Array) -> Array:
        log_scales = prior_log_scale + spread * variables[:-2] + PRIOR_SPREAD * variables[-2]
        return np.append(log_scales, PRIOR_LOG_NOISE + PRIOR_SPREAD * variables[-1])

    def loss(variables: Array) -> tuple[float, Array]:
        value, by_log = _negative_log_likelihood(logs_of(variables), points, targets, weight)
        by_last_two = [PRIOR_SPREAD * by_log[:-1].sum(), PRIOR_SPREAD * by_log[-1]]
        gradient = np.append(spread * by_log[:-1], by_last_two)
        return value + variables @ variables / 2, gradient + variables

    limit = 4 / max(spread, 1)
    noise_bounds = tuple((end - PRIOR_LOG_NOISE) / PRIOR_SPREAD for end in LOG_NOISE_RANGE)
    bounds = [(-limit, limit)] * n_columns + [(-2, 1.5), noise_bounds]
    options = {"maxfun": MAX_EVALUATIONS, "ftol": 1e-4}
    start = np.zeros(n_columns + 2)
    best = optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x
    values = np.exp(logs_of(best))
    return values[:-1], float(values[-1])
