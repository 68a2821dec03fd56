"""Squared error, and the normal likelihood, which also learns the size of the errors."""

import math

import numpy as np

from ensemble_core.kit import Array, Line, Loss, Rows, Run, deferred, exp, kernel, pointer

special = deferred("scipy.special")

HALF_LOG_2_PI = math.log(2 * math.pi) / 2
SCALE_DAMPING = 2.0  # A quicker scale would fit the noise before the mean is learned.
FLOORS = (0, 0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 100)  # To try, as shares of the mean variance.
LEAST_SCALE = 1e-9  # Of the typical size of the target. A constant one would have a scale of 0.


class SquaredError(Loss):
    """Half the squared error. The best prediction is the mean.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "l2", "regression")
    >>> loss.value(y=np.array([0.0, 0.0]), score=np.array([1.0, 3.0])).round(2)
    array([0.5, 4.5])
    """

    tasks = ("regression",)
    foreign_aliases = ("regression", "mse", "rmse", "squared_error", "reg:squarederror")
    is_curved = True
    metric = "neg_mean_squared_error"

    def value(self, y: Array, score: Array) -> Array:
        losses = np.asarray(score - y, np.float64)
        losses *= losses
        losses *= 0.5
        return losses

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return score - y, 1.0

    def best_steps(self, line: Line) -> Array:
        return line.newton_steps(self)


class Normal(Loss):
    """The negative log-likelihood of a normal distribution with a mean and a scale for each row.

    The scores are the mean and the logarithm of the standard deviation. `predict` gives the mean,
    and `predict_quantiles` any quantile. The mean follows the natural gradient, which is the plain
    residual, so it is learned as well as with "l2". The scale takes short steps of bounded size.
    Because new rows have larger errors than training rows, held-out rows then widen it.

    Attributes
    ----------
    floor_ : float
        A standard deviation that is added, in squares, to each row's. Held-out rows raise it from
        0 if some had large errors where the scale was small.

    References
    ----------
    Duan and others (2020), "NGBoost: natural gradient boosting for probabilistic prediction".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "normal", "regression")
    >>> loss.quantiles(np.array([[10.0, 0.0]]), np.array([0.025, 0.975])).round(2)
    array([[ 8.04, 11.96]])
    """

    tasks = ("regression",)
    foreign_aliases = ("rmsewithuncertainty",)
    n_scores = 2
    is_curved = True
    has_exact_gradient = has_exact_hessian = False
    is_likelihood = True
    calibration = "auto"
    max_step = math.inf
    hints = {"l2_regularization": 10.0, "min_samples_leaf": 1}

    floor_ = 0.0

    def value(self, y: Array, score: Array) -> Array:
        log_scale = self._log_scale(score)
        errors = (y - score[:, 0]) * np.exp(-log_scale)
        return np.asarray(errors * errors / 2 + log_scale + HALF_LOG_2_PI)

    def _log_scale(self, score: Array) -> Array:
        if not self.floor_:
            return score[:, 1]
        return np.asarray(np.logaddexp(2 * score[:, 1], 2 * math.log(self.floor_)) / 2)

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        gradient, hessian = np.empty((2, 2, len(y)))
        targets, by_score = np.ascontiguousarray(y, float), np.ascontiguousarray(score.T, float)
        _normal_derivatives(targets, by_score, gradient, hessian)
        return gradient.T, hessian.T

    def start(self, run: Run) -> Array:
        self.floor_ = 0.0
        return self._best_shifts(run, 0.0)[1]

    def correct(self, run: Run) -> Array:
        typical = run.mean(lambda rows: np.exp(2 * rows.score[:, 1]))
        losses, shifts = zip(
            *(self._best_shifts(run, share * typical) for share in FLOORS), strict=True
        )
        # The longer the tail, the likelier are errors that these rows did not show. They favour the
        # highest floor that does about as well.
        least = int(np.argmin(losses))

        def squares(rows: Rows) -> Array:
            variance = np.exp(2 * rows.score[:, 1]) + FLOORS[least] * typical
            return np.asarray((rows.y - rows.score[:, 0] - shifts[least][0]) ** 2 / variance)

        tail = run.mean(lambda rows: squares(rows) ** 2) / (3 * run.mean(squares) ** 2 or 1)
        best = np.flatnonzero(np.array(losses) <= losses[least] + tail**1.5 / run.n_rows)[-1]
        self.floor_ = math.sqrt(FLOORS[best] * typical) * math.exp(shifts[best][1])
        return np.asarray(shifts[best])

    def _best_shifts(self, run: Run, floor: float) -> tuple[float, Array]:
        """Return the least loss, and the shifts that give it, with this added to each variance."""

        def totals(rows: Rows) -> list[float]:
            variance, error = (
                np.exp(2 * rows.score[:, 1]) + floor,
                rows.y - rows.score[:, 0] - centre,
            )
            terms = (np.ones(len(error)), error, error**2, rows.y**2)
            return [*(rows.total(term / variance) for term in terms), rows.total(np.log(variance))]

        centre = run.mean(lambda rows: rows.y - rows.score[:, 0])
        precision, errors, squares, sizes, logs = run.sum(totals) / run.total_weight
        factor = max(squares - errors**2 / precision, LEAST_SCALE**2 * sizes) or LEAST_SCALE**2
        return (logs + math.log(factor)) / 2, np.array(
            [centre + errors / precision, math.log(factor) / 2]
        )

    def corrected_value(self, rows: Rows, score: Array) -> float:
        # The mean size of the errors stands in for their variance, which one outlier would decide.
        sizes = np.abs(rows.y - score[:, 0]) * np.exp(-score[:, 1])
        scale = float(np.average(sizes, weights=rows.weight)) * math.sqrt(math.pi / 2)
        log_scale = np.average(score[:, 1], weights=rows.weight) + math.log(scale or LEAST_SCALE)
        return float(log_scale + 0.5 + HALF_LOG_2_PI)

    def quantiles(self, score: Array, levels: Array) -> Array:
        return np.asarray(
            score[:, :1] + np.outer(np.exp(self._log_scale(score)), special.ndtri(levels))
        )


@kernel
def _normal_derivatives(y: Array, score: Array, gradient: Array, hessian: Array) -> None:
    n_rows, target = len(y), pointer(y, 0)
    mean, log_scale = pointer(score, 0), pointer(score, n_rows)
    by_mean, by_scale = pointer(gradient, 0), pointer(gradient, n_rows)
    of_scale = pointer(hessian, n_rows)
    for row in range(n_rows):
        by_mean[row] = mean[row] - target[row]
    for row in range(n_rows):
        square = (by_mean[row] * exp(-log_scale[row])) ** 2
        # 1 + square is halfway between the Hessian and its expectation.
        by_scale[row], of_scale[row] = 1 - square, SCALE_DAMPING * (1 + square)
    hessian[0, :] = 1.0
