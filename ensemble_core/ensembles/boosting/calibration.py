"""Correcting a boosted score by held-out rows, where it only ranks rows or is overconfident."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ensemble_core.contracts.links import probabilities
from ensemble_core.contracts.loss import Loss
from ensemble_core.contracts.run import Run
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.metrics import resolve_metric

optimize = deferred("scipy.optimize")

LEAST_SLOPE = 1e-3  # In log-odds a standard deviation. Even a useless score keeps its order.
SHIFT_PENALTY = 0.1  # Keeps a class with few held-out rows near its frequency in training.
FLOOR = 0.2  # Of the rarest class's share.
SOFTENING_ROWS = 4  # For two even classes, this softens the labels just as Platt does.
CLEARLY_BETTER = 0.98
NEAR_EVEN = 1e-6


class HeldOutScores(NamedTuple):
    """Raw scores (n_rows, width) on held-out rows, with their classes' positions and weights."""

    scores: Array
    y: Array
    weight: Array | None


@storable(name="boosting_calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """The logistic or softmax link of `slope * (score + shift)` (Platt 1999; Guo et al. 2017).

    Attributes
    ----------
    shift
        A number for each column of the score.
    keeps_labels
        Whether the raw score still decides the label.
    floor
        If given, it works on `as_scores` of the schemes' probabilities.
    """

    slope: float
    shift: Array
    keeps_labels: bool
    floor: float | None = None

    def decision(self, scores: Array) -> Array:
        """Return half the log-odds, or a softmax score for each class, from (n_rows, width)."""
        moved: Array = self.slope * (scores + self.shift)
        if not self.keeps_labels:
            return moved
        # Where calibration would overrule the label, the odds stay just on its side.
        return np.where(moved * scores > 0, moved, NEAR_EVEN * scores)

    def link(self, scores: Array) -> Array:
        """Return probabilities (n_rows, n_classes)."""
        moved = self.decision(scores)
        return probabilities(moved[:, 0] if moved.shape[1] == 1 else moved)


def as_scores(proba: Array, floor: float) -> Array:
    """Return half the log-odds, or centred logarithms, of probabilities raised by a floor."""
    logs = np.log(proba + floor)
    scores: Array = np.diff(logs) / 2 if logs.shape[1] == 2 else logs - logs.mean(1, keepdims=True)
    return scores


def held_loss(held: Sequence[HeldOutScores], calibration: Calibration) -> float:
    """Return the log loss of calibrated scores."""
    scores, y, weight = pooled(held)
    proba = calibration.link(scores)
    return resolve_metric(None, proba[0])(y, proba, weight)


def best_calibration(
    held: Sequence[HeldOutScores], link: Callable[[Array], Array], priors: Array, keeps_labels: bool
) -> Calibration:
    """Calibrate the raw scores or, if that is clearly better, what `link` makes of them.

    A score that estimates the probability itself, as least squares does, is far from log-odds.
    """
    plain, floor = fit_calibration(held, priors, keeps_labels), FLOOR * float(priors.min()) or 1e-6
    linked = [x._replace(scores=as_scores(link(x.scores), floor)) for x in held if len(x.y)]
    other = replace(fit_calibration(linked, priors, keeps_labels=True), floor=floor)
    return other if held_loss(linked, other) < CLEARLY_BETTER * held_loss(held, plain) else plain


def pooled(held: Sequence[HeldOutScores]) -> tuple[Array, Array, Array]:
    """Return the scores, targets and weights of several trials together."""
    weights = [np.ones(len(trial.y)) if trial.weight is None else trial.weight for trial in held]
    scores, y = [trial.scores for trial in held], [trial.y for trial in held]
    return np.concatenate(scores), np.concatenate(y), np.concatenate(weights)


def best_shift(held: Sequence[HeldOutScores], loss: Loss) -> Array | float:
    """Return the constant that, added to a regression's scores, leaves the least loss.

    A quantile that is right on the training rows lies too near the middle on new ones.
    """
    scores, y, weight = pooled(held)
    data = Dataset(Table(scores, Schema(None, (None,) * scores.shape[1])), y, weight=weight)
    run = Run(data, 1.0, n_scores=scores.shape[1])
    run.each(lambda rows: np.copyto(rows.score, scores[rows.here].reshape(rows.score.shape)))
    return loss.correct(run)


def fit_calibration(
    held: Sequence[HeldOutScores], priors: Array, keeps_labels: bool
) -> Calibration:
    """Return the calibration of least log loss, given each class's share of the training rows."""
    scores, y, weight = pooled(held)
    weight, n_classes = weight / weight.mean(), len(priors)
    scores = np.hstack([-scores, scores]) if n_classes == 2 else scores
    is_shifted = n_classes == 2 or not keeps_labels
    centre = np.average(scores, 0, weight) * is_shifted
    spread = float(scores.std(axis=0 if is_shifted else 1).mean())
    spread = spread if spread > 1e-9 * np.abs(scores).max() else 1.0
    scores, base = (scores - centre) / spread, np.log(np.maximum(priors, 1e-12)) * is_shifted
    # Softer labels keep the slope moderate where a few rows happen to separate.
    softening = SOFTENING_ROWS / (len(y) + SOFTENING_ROWS)
    wanted = weight[:, None] * ((1 - softening) * np.eye(n_classes)[y] + softening * priors)

    def loss(point: Array) -> tuple[float, Array]:
        slope, shifts = point[0], point[1:] * is_shifted
        logs = log_softmax(slope * scores + base + shifts, axis=1)
        misses = weight[:, None] * np.exp(logs) - wanted
        value = SHIFT_PENALTY / 2 * shifts @ shifts - (wanted * logs).sum()
        by_shift = (misses.sum(axis=0) + SHIFT_PENALTY * shifts) * is_shifted
        return value / len(y), np.append((misses * scores).sum(), by_shift) / len(y)

    bounds = [(LEAST_SLOPE, None), *[(None, None)] * n_classes]
    start = np.append(1.0, np.zeros(n_classes))
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    slope = float(best[0]) / spread
    shift = (base + best[1:]) / slope - centre
    return Calibration(slope, np.diff(shift) / 2 if n_classes == 2 else shift, keeps_labels)


def class_priors(data: Dataset) -> Array:
    here = np.bincount(data.y + 1, data.weight, data.n_classes + 1)[1:]
    totals = np.sum(data.table.backend.all_gather(here), axis=0)
    return np.asarray(totals / totals.sum())
