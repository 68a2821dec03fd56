"""Regression losses on which outliers have little influence."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ensemble_core.kit import (
    Array,
    InputError,
    Line,
    Loss,
    Positive,
    Rows,
    Run,
    SumOfLosses,
    Target,
    Task,
    kernel,
    pointer,
    storable,
)

FAR = 5.0  # A step counts as long beyond this many typical deviations of the target.
FEW_ROWS = 10  # A long step needs at least this many rows in its favour.
ROWS_PER_LEAF = 20
CLIP, MAX_PASSES = 3.0, 50  # For estimating the typical deviation.
MAX_REWEIGHTINGS = 200
NORMAL_SPREAD = 1.4826  # A normal distribution's standard deviation over its median deviation.

Levels = list[float] | tuple[float, ...] | np.ndarray

# The "Attributes" sections of the docstrings.
_ATTRIBUTES = """reach_ : float
        A leaf moves further than this only if enough of its rows lie that far away.
    least_rows_ : int
        The default `min_samples_leaf` of the trees."""
_DELTA_ATTRIBUTES = f"""delta_ : float
        The value that was chosen for `delta="auto"`.
    {_ATTRIBUTES}"""


class _RobustLoss(Loss):
    """The base class of the robust losses.

    Even under such a loss, a leaf that holds mostly outliers would jump to them. So this class
    allows a long step only if many rows support it.
    """

    tasks = ("regression",)
    is_curved = False
    reach_ = math.inf
    least_rows_ = 1

    @property
    def hints(self) -> dict[str, int]:  # type: ignore[override]
        """Ask for larger leaves, since a quantile of a few rows is a poor estimate."""
        return {"min_samples_leaf": self.least_rows_}

    def start(self, run: Run) -> float:
        start = float(self._unlimited_steps(Line(run))[0])
        self.reach_ = FAR * _typical_deviation(run, start)
        self.least_rows_ = min(max(run.n_table_rows // 50, 1), ROWS_PER_LEAF)
        return start

    def _unlimited_steps(self, line: Line) -> Array:
        """Return the steps with the least loss, before the long ones are checked."""
        return line.search(self)

    def best_steps(self, line: Line) -> Array:
        steps = self._unlimited_steps(line)
        is_long = np.abs(steps) > self.reach_
        if not (line.is_flat and is_long.any()):
            return steps
        # Count the rows on each side of half the step. If most fall short, the step is limited.
        counts = line.n_rows * line.mean(lambda y, score: (y > score, y < score), steps / 2)
        beyond, short = np.where(steps > 0, counts, counts[::-1])
        steps = np.where(beyond > short, steps, steps.clip(-self.reach_, self.reach_))
        few = min(FEW_ROWS, line.n_rows / 20)
        return np.asarray(np.where(is_long & (beyond < few), 0.0, steps))


def _typical_deviation(run: Run, centre: float) -> float:
    """Return the mean distance of the targets that differ from a centre, with far ones clipped."""
    share, scale = run.mean(lambda rows: rows.y - rows.score != centre), math.inf

    def clipped(rows: Rows) -> Array:
        return np.asarray(np.minimum(np.abs(rows.y - rows.score - centre), CLIP * scale))

    for _ in range(MAX_PASSES if share else 0):
        before, scale = scale, run.mean(clipped) / share
        if scale > 0.9 * before:
            break
    return scale


class Quantile(_RobustLoss):
    __doc__ = f"""The pinball loss. The best prediction is a quantile of the target.

    Parameters
    ----------
    quantile : float or list of float, default=0.5
        The share of the targets that should lie below their prediction. With a list, one model
        predicts a column for each, and the columns never cross.

    Attributes
    ----------
    {_ATTRIBUTES}

    References
    ----------
    Koenker and Bassett (1978), on regression quantiles.

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", dict(use="quantile", quantile=0.9), "regression")
    >>> loss.value(y=np.array([0.0, 0.0]), score=np.array([-1.0, 1.0])).round(2)
    array([0.9, 0.1])
    """

    foreign_aliases: tuple[str, ...] = ("reg:quantileerror",)

    calibration: Any = "auto"
    foreign_names = {"alpha": "quantile", "quantile_alpha": "quantile"}

    def __init__(self, quantile: float | Levels = 0.5) -> None:
        self.quantile = quantile

    @property
    def _level(self) -> float:
        return (
            self.quantile if isinstance(self.quantile, float) else float(np.squeeze(self.quantile))
        )

    @property
    def levels(self) -> tuple[float, ...]:  # type: ignore[override]
        return tuple(np.ravel(self.quantile).tolist())

    @property
    def reported_metric(self) -> Any:
        return {"use": "pinball", "quantile": np.asarray(self.quantile).tolist()}

    def check_parts(self, task: Task) -> None:
        levels = self.levels
        if not levels or len(set(levels)) < len(levels) or not all(0 < q < 1 for q in levels):
            raise InputError(
                "quantile must be a share between 0 and 1, such as 0.9, or a list of different "
                f"ones, not {self.quantile!r:.80}."
            )

    def for_target(self, target: Target) -> Loss:
        levels = self.levels
        if np.ndim(self.quantile) and target.n_columns > 1:
            raise InputError(
                f"A list of quantiles is for one target, and y has {target.n_columns} columns. "
                "Fit a model to each column."
            )
        if len(levels) == 1:
            return super().for_target(target)
        return SortedQuantiles([type(self)(level) for level in levels])

    def value(self, y: Array, score: Array) -> Array:
        residuals = np.asarray(y - score, np.float64)
        return np.asarray(
            np.maximum(self._level * residuals, (self._level - 1) * residuals, out=residuals)
        )

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        gradient = np.empty(len(y))
        _pinball_gradient(np.asarray(y - score, np.float64), self._level, gradient)
        return gradient, 0.0

    def link(self, score: Array) -> Array:
        return score[:, None] if np.ndim(self.quantile) else score

    def _unlimited_steps(self, line: Line) -> Array:
        return line.quantiles(self._level) if line.is_flat else line.search(self)


@kernel
def _pinball_gradient(residuals: Array, level: float, gradient: Array) -> None:
    residual, gradients = pointer(residuals, 0), pointer(gradient, 0)
    for row in range(len(gradient)):
        gradients[row] = -level if residual[row] > 0 else 1 - level if residual[row] < 0 else 0.0


@storable(name="sorted_quantiles")
class SortedQuantiles(SumOfLosses):
    """Several quantiles of one target. Sorting each row's predictions never raises their loss."""

    def link(self, score: Array) -> Array:
        return np.sort(score, axis=1)[:, np.argsort(np.argsort(self.levels))]

    @property
    def levels(self) -> tuple[float, ...]:  # type: ignore[override]
        return tuple(loss.get_params()["quantile"] for loss in self.losses)

    @property
    def reported_metric(self) -> Any:
        return {"use": "pinball", "quantile": list(self.levels)}


class AbsoluteError(Quantile):
    __doc__ = f"""The absolute error. The best prediction is the median.

    Attributes
    ----------
    {_ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", "l1", "regression")
    >>> loss.value(y=np.array([0.0, 0.0]), score=np.array([-1.0, 3.0])).round(2)
    array([1., 3.])
    """

    quantile = 0.5
    foreign_aliases = ("regression_l1", "mae", "absolute_error", "reg:absoluteerror")
    reported_metric = None
    calibration = "never"

    def __init__(self) -> None:
        pass

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray(np.abs(y - score))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return np.sign(score - y), 0.0


class _ThresholdLoss(_RobustLoss):
    """A loss that is like squared error up to a residual of `delta`, and milder beyond it."""

    auto_delta: float  # What "auto" means, in robust standard deviations of the target.

    def __init__(self, delta: Positive | Literal["auto"] = "auto") -> None:
        self.delta = delta

    @property
    def _threshold(self) -> float:
        """The value of `delta`, with "auto" resolved."""
        return vars(self).get("delta_", 1.0) if self.delta == "auto" else self.delta

    def start(self, run: Run) -> float:
        if self.delta == "auto":
            centre = Line(run).quantiles(0.5)[0]

            def distances(rows: Rows) -> Rows:
                return replace(rows, y=np.abs(rows.y - rows.score - centre), score=0 * rows.score)

            away = run.view(distances, 0)
            spread = NORMAL_SPREAD * Line(away).quantiles(0.5)[0]
            self.delta_ = self.auto_delta * float(spread or away.mean(lambda rows: rows.y) or 1)
        return super().start(run)


class Huber(_ThresholdLoss):
    __doc__ = f"""Squared error for small residuals, and absolute error for large ones.

    Parameters
    ----------
    delta : float or "auto", default="auto"
        The residual at which the loss changes, in the units of the target. "auto" is 0.45 robust
        standard deviations of the target.

    Attributes
    ----------
    {_DELTA_ATTRIBUTES}

    References
    ----------
    Huber (1964), "Robust estimation of a location parameter".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", dict(use="huber", delta=1.0), "regression")
    >>> loss.value(y=np.array([0.0, 0.0]), score=np.array([1.0, 10.0])).round(2)
    array([0.5, 9.5])
    """

    auto_delta = 1.345 / 3  # The classic 1.345 is for residuals, which vary less than targets.
    foreign_aliases = ("reg:pseudohubererror",)

    def value(self, y: Array, score: Array) -> Array:
        size = np.abs(y - score)
        within = np.minimum(size, self._threshold)
        return np.asarray(within * (size - within / 2))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        excess = score - y
        gradient = excess.clip(-self._threshold, self._threshold)
        return gradient, (gradient == excess).astype(np.float64)


class Tukey(_ThresholdLoss):
    __doc__ = f"""Tukey's biweight, which ignores rows with a large residual. It is not convex.

    Parameters
    ----------
    delta : float or "auto", default="auto"
        The residual beyond which a row is ignored, in the units of the target. "auto" is 4.685
        robust standard deviations of the target.

    Attributes
    ----------
    {_DELTA_ATTRIBUTES}

    References
    ----------
    Beaton and Tukey (1974), "The fitting of power series, meaning polynomials, illustrated on
    band-spectroscopic data".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core.kit import resolve
    >>> loss = resolve("loss", dict(use="tukey", delta=3.0), "regression")
    >>> loss.value(y=np.array([0.0, 0.0]), score=np.array([3.0, 100.0])).round(2)
    array([1.5, 1.5])
    """

    auto_delta = 4.685

    def value(self, y: Array, score: Array) -> Array:
        closeness = self._closeness(y, score)
        return np.asarray(self._threshold**2 / 6 * (1 - closeness * closeness * closeness))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        closeness = self._closeness(y, score)
        return (score - y) * closeness**2, closeness * (5 * closeness - 4)

    def _unlimited_steps(self, line: Line) -> Array:
        """Return the local minimum that reweighted means reach from the median."""
        if not line.is_flat:
            return line.search(self)

        def weighted_residuals(y: Array, score: Array) -> tuple[Array, Array]:
            weight = self._closeness(y, score) ** 2
            return weight * (y - score), weight

        steps = line.quantiles(0.5)
        for _ in range(MAX_REWEIGHTINGS):
            residual, weight = line.mean(weighted_residuals, steps)
            moves = np.divide(residual, weight, np.zeros_like(residual), where=weight > 0)
            steps += moves
            if np.abs(moves).max() < 1e-8 * self._threshold:
                break
        return steps

    def _closeness(self, y: Array, score: Array) -> Array:
        """Return 1 - (residual / delta)², or 0 where that is negative."""
        return np.asarray(1 - np.minimum(np.abs(y - score) / self._threshold, 1) ** 2)
