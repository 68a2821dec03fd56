"""Losses for the time to an event. `y` has the duration, and 1 for an event or 0 if censored."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from ensemble_core.kit import Array, Loss, Positive, Rows, Run, deferred, exp, kernel, pointer

optimize, special = deferred("scipy.optimize"), deferred("scipy.special")

TREE_HINTS = {"max_depth": 4, "l2_regularization": 10.0}  # Durations are mostly noise.
MAX_KNOTS = 10_000  # Of the baseline hazard, so that the model does not grow with the rows.
MAX_EXPONENT = 50.0
MAX_NEWTON_STEPS = 50
USUAL_CORRECTION = 0.2  # Of a curve, on a log scale. A few held-out events cannot ask for more.
PRIOR_SCALE = 0.05  # With the weight of one row. Equal durations would have a scale of 0.


class Cox(Loss):
    """Cox's partial likelihood, with Breslow's rule for tied durations.

    The score is the logarithm of the hazard, relative to a baseline that may have any shape.

    Attributes
    ----------
    times_ : ndarray
        The times at which the baseline's cumulative hazard rises: those of the training events, or
        10,000 of them. A curve is flat after the last.
    log_hazard_ : ndarray
        The logarithm of that hazard from each of them on, by Breslow's estimate.
    sharpness_, shift_ : float
        The curves use `sharpness_ * (log hazard + score) + shift_`. Held-out rows, if there are
        any, choose these two, because the scores of the training rows separate them too well.

    References
    ----------
    Cox (1972), "Regression models and life-tables".

    Examples
    --------
    >>> from ensemble_core import BoostingSurvival
    >>> X, y = [[0], [1]] * 30, [[9, 0], [2, 1], [8, 1], [3, 1]] * 15
    >>> model = BoostingSurvival(loss="cox", n_estimators=10, random_state=0).fit(X, y)
    >>> model.predict([[0], [1]]).argmax().item()
    1
    """

    tasks = ("survival",)
    foreign_aliases = ("survival:cox",)
    scope = "table"
    is_curved = True
    has_exact_hessian = False  # It is that of a fixed baseline, which is a little larger.

    calibration = "auto"
    hints = TREE_HINTS

    sharpness_, shift_ = 1.0, 0.0
    times_: Array
    log_hazard_: Array

    def values_on(self, rows: Rows, score: Array) -> Array:
        _, at_risk, top = _risk_sets(rows, score)
        shares = np.maximum(at_risk / rows.counts.sum(), np.finfo(float).tiny)
        return np.asarray(rows.y[:, 1] * (np.log(shares)[_steps(rows)[0]] + top - score))

    def derivatives_on(self, rows: Rows, score: Array) -> tuple[Array, Array]:
        risks, at_risk, _ = _risk_sets(rows, score)
        risks *= _cumulative_hazard(rows, at_risk).take(_steps(rows)[0])
        return risks - rows.y[:, 1], risks

    def finish(self, run: Run) -> None:
        rows = run.whole()
        _, at_risk, top = _risk_sets(rows, rows.score)
        times = _steps(rows)[1]
        kept = np.unique(np.linspace(0, len(times) - 1, min(len(times), MAX_KNOTS)).astype(np.intp))
        self.times_ = times[kept]
        self.log_hazard_ = np.log(_cumulative_hazard(rows, at_risk)[1:][kept]) - top
        self.sharpness_, self.shift_ = 1.0, 0.0

    def correct(self, run: Run) -> float:
        rows = run.whole()
        steps = self.times_.searchsorted(rows.y[:, 0], "right").clip(min=1)
        logs = np.append(-np.inf, self.log_hazard_)
        log_hazard, rise = logs[steps] + rows.score, np.diff(logs)[steps - 1].clip(min=1e-12)
        events = rows.y[:, 1] * (weight := rows.counts / rows.counts.mean())

        def loss(point: Array) -> float:
            sharpness = math.exp(point[0])
            z = np.minimum(sharpness * log_hazard + point[1], MAX_EXPONENT)
            log_rise = z + np.log(-np.expm1(-sharpness * rise))
            prior = (point * point).sum() / (2 * USUAL_CORRECTION**2)
            return float((weight * np.exp(z) - events * log_rise).sum() + prior)

        best = optimize.minimize(loss, np.zeros(2), method="Powell").x
        self.sharpness_, self.shift_ = math.exp(best[0]), float(best[1])
        return 0.0

    def survival(self, score: Array, times: Array) -> Array:
        steps = self.times_.searchsorted(times, "right")
        log_hazard = np.add.outer(score, np.append(-np.inf, self.log_hazard_)[steps])
        log_hazard = self.sharpness_ * log_hazard + self.shift_
        return np.asarray(np.exp(-np.exp(np.minimum(log_hazard, MAX_EXPONENT))))


def _steps(rows: Rows) -> tuple[Array, Array, Array]:
    """Return how many event times each row lasted to, those times, and the events at each count."""
    if "steps" not in rows.state:
        duration, events = rows.y[:, 0], rows.y[:, 1] * rows.counts
        order, steps = np.argsort(duration), np.empty(len(duration), np.intp)
        times = np.unique(duration[events > 0])
        steps[order] = times.searchsorted(duration[order], "right")  # Quicker in order.
        rows.state["steps"] = steps, times, np.bincount(steps, events, len(times) + 1)
    found: tuple[Array, Array, Array] = rows.state["steps"]
    return found


def _risk_sets(rows: Rows, score: Array) -> tuple[Array, Array, float]:
    """Return `exp(score - top)`, its total over the rows at risk at each step, and `top`."""
    steps, _, events = _steps(rows)
    risks, at_risk, top = np.empty(len(score)), np.zeros(len(events)), float(score.max())
    _add_risks(np.ascontiguousarray(score, np.float64), top, rows.counts, steps, risks, at_risk)
    return risks, at_risk, top


def _cumulative_hazard(rows: Rows, at_risk: Array) -> Array:
    return np.asarray((_steps(rows)[2] / np.maximum(at_risk, np.finfo(float).tiny)).cumsum())


@kernel
def _add_risks(
    score: Array, top: float, weight: Array, steps: Array, risks: Array, at_risk: Array
) -> None:
    scores, risk, total = pointer(score, 0), pointer(risks, 0), pointer(at_risk, 0)
    for row in range(len(score)):
        risk[row] = exp(max(scores[row] - top, -10 * MAX_EXPONENT))
    step, weights = pointer(steps, 0), pointer(weight, 0)
    for row in range(len(score)):
        total[step[row]] += weights[row] * risk[row]
    for later in range(len(at_risk) - 1, 0, -1):
        total[later - 1] += total[later]


# Each gives the negative log-likelihood of a standardised log duration, then its two derivatives.
Likelihood = tuple[Callable[[Array, Array], Array], Callable[[Array, Array], tuple[Array, Array]]]


def _weibull(z: Array, event: Array) -> Array:
    return np.asarray(np.exp(np.minimum(z, MAX_EXPONENT)) - event * z)


def _weibull_slopes(z: Array, event: Array) -> tuple[Array, Array]:
    hazard = np.exp(np.minimum(z, MAX_EXPONENT))
    return hazard - event, hazard


def _logistic(z: Array, event: Array) -> Array:
    return np.asarray((1 + event) * (np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))) - event * z)


def _logistic_slopes(z: Array, event: Array) -> tuple[Array, Array]:
    share = 1 / (1 + np.exp(np.minimum(-z, MAX_EXPONENT)))
    return (1 + event) * share - event, (1 + event) * share * (1 - share)


def _normal(z: Array, event: Array) -> Array:
    losses, censored = (z * z + math.log(2 * math.pi)) / 2, np.flatnonzero(event == 0)
    losses[censored] = -special.log_ndtr(-z[censored])
    return np.asarray(losses)


def _normal_slopes(z: Array, event: Array) -> tuple[Array, Array]:
    slope, curvature, censored = z.copy(), np.ones(len(z)), np.flatnonzero(event == 0)
    slope[censored] = hazard = math.sqrt(2 / math.pi) / special.erfcx(z[censored] / math.sqrt(2))
    curvature[censored] = hazard * (hazard - z[censored])
    return slope, curvature


LIKELIHOODS: dict[str, Likelihood] = {
    "weibull": (_weibull, _weibull_slopes),
    "logistic": (_logistic, _logistic_slopes),
    "normal": (_normal, _normal_slopes),
}


class AcceleratedFailureTime(Loss):
    """The likelihood of a duration whose logarithm is the score plus noise.

    Unlike those of "cox", its curves go on beyond the last event. The risk is minus the score.

    Parameters
    ----------
    distribution : {"weibull", "logistic", "normal"}, default="weibull"
        The durations are Weibull, log-logistic or log-normal.
    scale : float, optional
        The size of the noise. By default it is estimated, from held-out rows if there are any.

    Attributes
    ----------
    scale_ : float
        The scale of the curves.
    training_scale_ : float
        The scale in the loss. If it is estimated, it is that of a model without features.
    least_duration_ : float
        What a duration of 0 counts as: half of the shortest other one.

    References
    ----------
    Barnwal, Cho and Hocking (2022), "Survival regression with accelerated failure time model in
    XGBoost".

    Examples
    --------
    >>> from ensemble_core import BoostingSurvival
    >>> X, y = [[0], [1]] * 30, [[9, 0], [2, 1], [8, 1], [3, 1]] * 15
    >>> model = BoostingSurvival(loss="aft", n_estimators=10, random_state=0).fit(X, y)
    >>> model.predict([[0], [1]]).argmax().item()
    1
    """

    tasks = ("survival",)
    foreign_aliases = ("survival:aft",)
    is_curved = True
    calibration = "auto"
    hints = TREE_HINTS
    foreign_names = {
        "aft_loss_distribution": "distribution",
        "aft_loss_distribution_scale": "scale",
    }

    scale_ = training_scale_ = 1.0
    least_duration_ = 1e-300

    def __init__(
        self,
        distribution: Literal["weibull", "logistic", "normal"] = "weibull",
        scale: Positive | None = None,
    ) -> None:
        self.distribution = distribution
        self.scale = scale

    def value(self, y: Array, score: Array) -> Array:
        z = self._residuals(y, score) / self.training_scale_
        return LIKELIHOODS[self.distribution][0](z, y[:, 1])

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        inverse = 1 / self.training_scale_
        z = self._residuals(y, score) * inverse
        slope, curvature = LIKELIHOODS[self.distribution][1](z, y[:, 1])
        return slope * -inverse, curvature * inverse**2

    def start(self, run: Run) -> float:
        shortest = run.min(lambda rows: np.where(rows.y[:, 0] > 0, rows.y[:, 0], np.inf))
        self.least_duration_ = shortest / 2 if shortest < np.inf else 1.0
        start = self.correct(run)
        self.training_scale_ = self.scale_
        return start

    def finish(self, run: Run) -> None:
        self.correct(run)

    def correct(self, run: Run) -> float:
        """Find the likeliest shift and scale. The loss is convex in 1 / scale and shift / scale."""
        if not (events := run.mean(lambda rows: rows.y[:, 1])):
            return 0.0
        centre = run.mean(lambda rows: self._residuals(rows.y, rows.score))
        spread = run.mean(lambda rows: np.abs(self._residuals(rows.y, rows.score) - centre))
        is_free, prior = self.scale is None, PRIOR_SCALE / run.total_weight
        inverse, shift = 1 / (self.scale or spread + PRIOR_SCALE), 0.0

        def totals(rows: Rows) -> list[float]:
            r = self._residuals(rows.y, rows.score) - centre
            slope, curvature = LIKELIHOODS[self.distribution][1](inverse * r - shift, rows.y[:, 1])
            moments = slope * r, -slope, curvature * r * r, -curvature * r, curvature
            return [rows.total(values) for values in moments]

        for _ in range(MAX_NEWTON_STEPS):
            by_inverse, by_shift, first, mixed, second = run.sum(totals) / run.total_weight
            hessian = [
                [first + events / inverse**2, mixed * is_free],
                [mixed * is_free, second + 1e-12],
            ]
            step = np.linalg.solve(
                hessian, [(by_inverse + prior - events / inverse) * is_free, by_shift]
            )
            size = max(2 * abs(step[0]) / inverse, abs(step[1]) / 2)
            inverse, shift = np.array([inverse, shift]) - step / max(size, 1)
            if size < 1e-6:
                break
        self.scale_ = float(1 / inverse)
        return float(centre + shift / inverse)

    def link(self, score: Array) -> Array:
        return -score

    def survival(self, score: Array, times: Array) -> Array:
        z = ((np.log(times.clip(1e-300, 1e300)) - score[:, None]) / self.scale_).ravel()
        censored = LIKELIHOODS[self.distribution][0](z, np.zeros(len(z)))
        return np.asarray(np.exp(-censored).reshape(len(score), len(times)))

    def _residuals(self, y: Array, score: Array) -> Array:
        return np.asarray(np.log(np.maximum(y[:, 0], self.least_duration_)) - score)
