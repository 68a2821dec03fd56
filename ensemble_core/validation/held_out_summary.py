"""How a model did on held-out rows, in a form that holds none of those rows.

Intervals, sets and decision thresholds are made from this summary, so a loaded model has them too.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from ensemble_core.data.targets import Task, are_whole
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.horizon import Horizon, lasting_share

# The shares at which a distribution is kept: closer in the tails, and the same for any sample.
LEVELS = ndtr(np.linspace(-3.7, 3.7, 101))
ROWS_PER_SCALE, MAX_SCALES = 100, 12
MAX_GROWTH = 3.0  # Of the scale, beyond the outermost group of predictions.
LEAST_SCALE_SHARE = 0.02  # Of the mean error. A group of perfect predictions may have been lucky.


class ScoredRows(NamedTuple):
    """A model's outputs on rows that it did not learn from, with their targets and weights.

    `times` sorts the rows from early to late, if they are not in that order already.
    """

    outputs: Array
    y: Array
    weight: Array | None
    times: Array | None = None


class Dependence(NamedTuple):
    """How held-out rows fall short of being an independent sample of the new ones.

    Attributes
    ----------
    group_size : float
        How many rows share a group, and so may share their error.
    is_in_time : bool
        Whether they are the latest rows. Their errors then lean one way for a while, and a model
        that has since learned from them need not lean that way.
    """

    group_size: float = 1.0
    is_in_time: bool = False


INDEPENDENT = Dependence()


@storable(name="distribution")
@dataclass(frozen=True, eq=False)
class Distribution:
    """The quantiles of a sample at `LEVELS`.

    Attributes
    ----------
    size : float
        How many rows of equal weight would say as much as the sample.
    """

    values: Array
    size: float

    @classmethod
    def of(cls, values: Array, weight: Array) -> Self:
        if not len(values):
            return cls(np.zeros(len(LEVELS)), 0.0)
        order, size = np.argsort(values), float(weight.sum() ** 2 / (weight * weight).sum())
        # A new value is equally likely to fall in each of the n + 1 gaps of a sample of n.
        shares = weight[order].cumsum() / weight.sum() * size / (size + 1)
        return cls(np.interp(LEVELS, shares, values[order]), size)

    def bound(self, share: float) -> float:
        """Return the value that a new one falls below with this chance; infinite if too extreme."""
        if min(share, 1 - share) < max(1 / (self.size + 1), LEVELS[0]) - 1e-12:
            return -np.inf if share <= 0.5 else np.inf
        return float(np.interp(share, LEVELS, self.values))


def centres_and_spreads(outputs: Array, n_targets: int) -> tuple[Array, Array]:
    """Return the middle of each prediction and how unsure it says it is, both (n_rows, n_targets).

    Only several quantiles of one target say that. Otherwise the spread is 1.
    """
    outputs = outputs.reshape(len(outputs), -1)
    if outputs.shape[1] == n_targets:
        return outputs, np.ones(outputs.shape)
    low, high = outputs.min(axis=1, keepdims=True), outputs.max(axis=1, keepdims=True)
    return (low + high) / 2, high - low


@storable(name="held_out_errors")
@dataclass(frozen=True, eq=False)
class Errors:
    """The errors of one numeric target, relative to their usual size at each prediction.

    Attributes
    ----------
    least_spread : float
        What is added to a row's own spread, which may be 0.
    knots, biases, scales : ndarray
        The mean error at some predictions, and the mean distance from that, in units of the spread.
    relative : Distribution
        The errors, standardised by those.
    least : float
        0 if no target was negative, and otherwise minus infinity.
    are_whole : bool
        Whether all targets were whole numbers.
    n_independent : float
        The number of rows, counting a group as one.
    lasting : float
        The `lasting_share` of the errors, which has a meaning if the rows were in time order.
    """

    least_spread: float
    knots: Array
    biases: Array
    scales: Array
    relative: Distribution
    least: float
    are_whole: bool
    n_independent: float
    lasting: float

    @classmethod
    def of(
        cls, centre: Array, spread: Array, y: Array, weight: Array, dependence: Dependence
    ) -> Self:
        size, is_in_time = dependence
        least_spread = LEAST_SCALE_SHARE * float(np.average(spread, weights=weight)) or 1.0
        errors, order = (y - centre) / (spread + least_spread), np.argsort(centre, kind="stable")
        groups = np.array_split(
            order, min(max(int(len(y) / size) // ROWS_PER_SCALE, 1), MAX_SCALES)
        )
        knots = np.array([centre[rows].mean() for rows in groups])
        biases, scales = np.array(
            [
                _bias_and_scale(errors[rows], weight[rows], np.inf if is_in_time else size)
                for rows in groups
            ]
        ).T
        scales = np.maximum(scales, LEAST_SCALE_SHARE * scales.mean() or 1.0)
        knots, biases, scales = _extended(knots, biases, scales, centre[order[[0, -1]]])
        relative = (errors - np.interp(centre, knots, biases)) / np.interp(centre, knots, scales)
        found = Distribution.of(relative, weight)
        if is_in_time:
            either_way = Distribution.of(np.r_[relative, -relative], np.r_[weight, weight])
            found = replace(either_way, size=found.size)
        traits = 0.0 if y.min() >= 0 else -np.inf, are_whole(y), max(found.size / size, 1.0)
        return cls(
            least_spread, knots, biases, scales, found, *traits, lasting_share(relative, weight)
        )

    def deviations(self, centre: Array, spread: Array) -> Array:
        """Return the standard deviation of each row's error, if the errors are normal."""
        scale = np.interp(centre, self.knots, self.scales) * (spread + self.least_spread)
        return np.asarray(np.sqrt(np.pi / 2) * scale)

    def targets_at(self, relative: Array, centre: Array, spread: Array) -> Array:
        """Return the targets that would have some relative errors, shape (n_rows, n_errors)."""
        bias, scale = (np.interp(centre, self.knots, at) for at in (self.biases, self.scales))
        errors = bias[:, None] + scale[:, None] * relative
        return np.asarray(centre[:, None] + (spread + self.least_spread)[:, None] * errors)


def _extended(
    knots: Array, biases: Array, scales: Array, ends: Array
) -> tuple[Array, Array, Array]:
    """Add a knot at the least and the largest prediction, where a growing scale goes on growing."""
    if len(knots) < 3:
        return knots, biases, scales
    outer, inner = [0, -1], [2, -3]
    spans = knots[outer] - knots[inner]
    beyond = np.divide(ends - knots[outer], spans, np.zeros(2), where=spans != 0)
    grown = scales[outer] + beyond * (scales[outer] - scales[inner]).clip(min=0)
    first, last = np.minimum(grown, MAX_GROWTH * scales[outer])
    return np.r_[ends[0], knots, ends[1]], np.pad(biases, 1, "edge"), np.r_[first, scales, last]


def _bias_and_scale(errors: Array, weight: Array, group_size: float) -> tuple[float, float]:
    errors = errors.clip(*np.quantile(errors, [0.01, 0.99]))  # One wild target must not decide.
    mean = float(np.average(errors, weights=weight))
    noise = float(np.average((errors - mean) ** 2, weights=weight)) / len(errors)
    is_real = noise > 0 and mean**2 > noise * group_size
    bias = mean - noise * group_size / mean if is_real else 0.0  # What chance does not explain.
    return bias, float(np.average(np.abs(errors - bias), weights=weight))


@storable(name="held_out_chances")
@dataclass(frozen=True, eq=False)
class Chances:
    """For each class, the probabilities that it got on its own rows, and its share of all rows."""

    of_classes: list[Distribution]
    shares: Array

    @classmethod
    def of(cls, proba: Array, y: Array, weight: Array, shares: Array | None = None) -> Self:
        n_classes, own = proba.shape[1], proba[np.arange(len(y)), y]
        by_class = np.split(
            np.argsort(y, kind="stable"), np.bincount(y, minlength=n_classes).cumsum()[:-1]
        )
        if shares is None:
            shares = np.bincount(y, weight, n_classes) / weight.sum()
        return cls([Distribution.of(own[rows], weight[rows]) for rows in by_class], shares)


@storable(name="held_out_summary")
@dataclass(frozen=True, eq=False)
class HeldOutSummary:
    """`Errors` for each numeric target, or `Chances` for the classes or for each label.

    Errors of rows in time order also have a `horizon`.
    """

    errors: list[Errors]
    chances: list[Chances]
    horizon: Horizon | None = None

    @classmethod
    def of(
        cls,
        scored: ScoredRows,
        task: Task,
        class_shares: Array | None = None,
        dependence: Dependence = INDEPENDENT,
        horizon: Horizon | None = None,
    ) -> Self:
        """Summarise some rows. `class_shares` replace theirs, which class weights may distort."""
        outputs, y, weight, times = scored
        weight = np.ones(len(y)) if weight is None else weight
        rows = np.arange(len(y)) if times is None else np.argsort(times, kind="stable")
        rows = rows[weight[rows] > 0]
        outputs, y, weight = (values[rows] for values in (outputs, y, weight))
        if task == "classification":
            return cls([], [Chances.of(outputs, y, weight, class_shares)])
        columns = y.reshape(len(y), -1).T
        if task == "multilabel":
            pairs = (
                (np.column_stack([1 - p, p]), label.astype(np.intp))
                for p, label in zip(outputs.T, columns, strict=True)
            )
            return cls([], [Chances.of(*pair, weight) for pair in pairs])
        centres, spreads = centres_and_spreads(outputs, len(columns))
        by_target = zip(centres.T, spreads.T, columns, strict=True)
        return cls(
            [
                Errors.of(centre, spread, target, weight, dependence)
                for centre, spread, target in by_target
            ],
            [],
            horizon,
        )
