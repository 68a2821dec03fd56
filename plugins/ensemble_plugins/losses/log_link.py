"""The Poisson, gamma and Tweedie losses, whose score is the logarithm of the expected target."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from ensemble_core.kit import (
    LONGEST_STEP,
    Array,
    InputError,
    Loss,
    Rows,
    Run,
    exp,
    inline,
    kernel,
    pointer,
)

MAX_EXPONENT = 300.0
NOISY_AMOUNTS = {"l2_regularization": 20.0}  # A few large ones would otherwise decide a leaf.
WIDEST_OFFSET = 50.0
MIN_MEAN = 1e-12


class _LogLink(Loss):
    """The likelihood of a target whose variance is `dispersion_ * mean ** power`."""

    tasks = ("regression",)
    is_curved = True
    max_step = LONGEST_STEP

    name: str
    power: float
    dispersion_ = balance_ = 1.0
    is_balanced_ = True

    def value(self, y: Array, score: Array) -> Array:
        losses = np.empty(len(y))
        _losses(*_contiguous(y, score), float(self.power), 1 / self.dispersion_, losses)
        return losses

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        gradient, hessian = np.empty(len(y)), np.empty(len(y))
        _derivatives(
            *_contiguous(y, score), float(self.power), 1 / self.dispersion_, gradient, hessian
        )
        return gradient, hessian

    def _check_targets(self, run: Run) -> None:
        lowest, takes_zero = run.min(lambda rows: rows.y), self.power < 2
        if lowest < 0 or (lowest == 0 and not takes_zero):
            wanted = "of at least 0" if takes_zero else "above 0"
            advice = "'l2' or 'huber'" if lowest < 0 else "'tweedie', which allows zeros"
            raise InputError(
                f"The loss {self.name!r} needs targets {wanted}, but y goes down to {lowest:g}. "
                f"Correct the {'negative values' if lowest else 'zeros'}, or use {advice}."
            )

    def start(self, run: Run) -> float:
        self._check_targets(run)
        # Above a power of 1, the likelihood gives rows of little exposure more than their share.
        self.is_balanced_ = self.power == 1 or not run.has_offset
        span = run.max(lambda rows: rows.score) - run.min(lambda rows: rows.score)
        if span > WIDEST_OFFSET:
            raise InputError(
                f"For the loss {self.name!r} an offset is a logarithm, but this one spans "
                f"{span:,.0f}. Take its logarithm, or give the column as exposure."
            )
        return self.correct(run)

    @property
    def finishes(self) -> bool:
        return not self.is_balanced_

    def finish(self, run: Run) -> None:
        """Scale the predictions so that they add up to the total of the training targets."""
        self.balance_ = 1.0
        self.balance_ = (
            run.mean(lambda rows: rows.y) / run.mean(lambda rows: self.link(rows.score)) or 1.0
        )

    def correct(self, run: Run) -> float:
        def totals(rows: Rows) -> list[float]:
            factor = np.exp((1 - self.power) * (score := rows.score - top))
            return [rows.total(rows.y * factor), rows.total(factor * np.exp(score))]

        top = run.max(lambda rows: rows.score)
        observed, expected = run.sum(totals)
        return math.log(observed / expected or MIN_MEAN) - top

    def link(self, score: Array) -> Array:
        means: Array = self.balance_ * np.exp(np.minimum(score, MAX_EXPONENT))
        return means


class Poisson(_LogLink):
    """The Poisson loss, for counts and rates.

    The score is the logarithm of the expected count, so predictions are always positive.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "poisson", "regression")
    >>> loss.value(y=np.array([0.0, 2.0]), score=np.array([0.0, 1.0])).round(2)
    array([1.  , 0.72])
    """

    name, power = "poisson", 1.0
    foreign_aliases = ("count:poisson",)
    reported_metric = "poisson_deviance"


class Gamma(_LogLink):
    """The gamma loss, for positive amounts whose errors grow in proportion to them.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "gamma", "regression")
    >>> loss.value(y=np.array([1.0, 2.0]), score=np.array([0.0, 1.0])).round(2)
    array([1.  , 1.74])
    """

    name, power = "gamma", 2.0
    foreign_aliases = ("reg:gamma",)
    reported_metric = "gamma_deviance"
    hints = NOISY_AMOUNTS


class Tweedie(_LogLink):
    """The Tweedie loss, for amounts that are often exactly 0, such as insurance claims.

    Parameters
    ----------
    power : float, default=1.5
        The variance is proportional to this power of the mean. It goes from 1, which is the
        Poisson loss, to 2, which is the gamma loss.

    Attributes
    ----------
    dispersion_ : float
        The estimated factor of the variance, but at least that of a standard deviation equal to the
        mean. The loss is divided by it, so that the model does not depend on the target's units.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "tweedie", "regression")
    >>> loss.value(y=np.array([0.0, 2.0]), score=np.array([0.0, 0.0])).round(2)
    array([2., 6.])
    """

    name = "tweedie"
    foreign_aliases = ("reg:tweedie",)
    hints = NOISY_AMOUNTS
    foreign_names = {"tweedie_variance_power": "power", "variance_power": "power"}

    def __init__(self, power: Annotated[float, Field(ge=1, le=2)] = 1.5) -> None:
        self.power = power

    @property
    def reported_metric(self) -> dict[str, object]:
        return {"use": "tweedie_deviance", "power": self.power}

    def start(self, run: Run) -> float:
        start, self.dispersion_ = super().start(run), 1.0

        def totals(rows: Rows) -> list[float]:
            gradient, hessian = self.derivatives(rows.y, rows.score + start)
            return [rows.total(gradient**2), rows.total(hessian**2), rows.total(hessian)]

        # However steady the target, a row's Hessian stays at about 1 or less, as for "gamma".
        *squares, curvature = run.sum(totals)
        self.dispersion_ = float(max(squares) / curvature)
        return start


def _contiguous(y: Array, score: Array) -> tuple[Array, Array]:
    return np.ascontiguousarray(y, np.float64), np.ascontiguousarray(score, np.float64)


@inline
def _exp(x: float) -> float:
    return exp(min(x, MAX_EXPONENT))


@kernel
def _losses(y: Array, score: Array, power: float, factor: float, result: Array) -> None:
    target, scores, losses = pointer(y, 0), pointer(score, 0), pointer(result, 0)
    if power == 1:
        for row in range(len(y)):
            losses[row] = factor * (_exp(scores[row]) - target[row] * scores[row])
    elif power == 2:
        for row in range(len(y)):
            losses[row] = factor * (scores[row] + target[row] * _exp(-scores[row]))
    else:
        up, down = 2 - power, power - 1
        of_expected, of_observed = factor / up, factor / down
        for row in range(len(y)):
            observed = target[row] * _exp(-down * scores[row])
            losses[row] = of_expected * _exp(up * scores[row]) + of_observed * observed


@kernel
def _derivatives(
    y: Array, score: Array, power: float, factor: float, gradient: Array, hessian: Array
) -> None:
    target, scores = pointer(y, 0), pointer(score, 0)
    gradients, hessians, up, down = pointer(gradient, 0), pointer(hessian, 0), 2 - power, power - 1
    for row in range(len(y)):
        expected = factor * (_exp(up * scores[row]) if up else 1.0)
        observed = factor * target[row] * (_exp(-down * scores[row]) if down else 1.0)
        gradients[row], hessians[row] = expected - observed, up * expected + down * observed
