"""Turning one member's scores into probabilities, each class against the rest."""

import math
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.numerics import exp, shares

isotonic = deferred("sklearn.isotonic")

Method = Literal["platt", "isotonic"]
# One curve a class; with two classes, the second's alone. Platt's is (A, B) of
# 1 / (1 + exp(A s + B)); an isotonic one is a row of scores above a row of probabilities.
Curves = list[Array]

_MAX_PASSES = 200
_SMALL_STEP = 1e-5  # The next Newton step would be about its square.


def fit_curves(scores: Array, y: Array, weight: Array, method: Method = "platt") -> Curves:
    """Learn from held-out scores (n_rows, n_classes) and positions of classes."""
    fit = _fit_platt if method == "platt" else _fit_isotonic
    n_classes = scores.shape[1]
    return [fit(scores[:, k], y == k, weight) for k in range(n_classes == 2, n_classes)]


def calibrated(scores: Array, curves: Curves) -> Array:
    """Return the probabilities (n_rows, n_classes) for some scores."""
    proba = np.empty(scores.shape)
    for k, curve in enumerate(curves, start=scores.shape[1] - len(curves)):
        score = scores[:, k]
        is_platt = curve.ndim == 1
        proba[:, k] = expit(-curve[0] * score - curve[1]) if is_platt else np.interp(score, *curve)
    if len(curves) == 1:
        proba[:, 0] = 1 - proba[:, 1]
    return shares(proba)


def _fit_isotonic(score: Array, is_class: Array, weight: Array) -> Array:
    if not len(score):
        return np.array([[0.0], [0.5]])
    steps = isotonic.IsotonicRegression().fit(score, is_class.astype(np.float64), weight)
    return np.array([steps.X_thresholds_, steps.y_thresholds_])


def _fit_platt(score: Array, is_class: Array, weight: Array) -> Array:
    n_in, n_out = weight[is_class].sum(), weight[~is_class].sum()
    curve = np.array([0.0, np.log((n_out + 1) / (n_in + 1))])
    if not len(score) or np.ptp(score) == 0:
        return curve
    target = np.where(is_class, (n_in + 1) / (n_in + 2), 1 / (n_out + 2))
    centre, scale = score.mean(), score.std()
    place, distinct = pd.factorize(score, use_na_sentinel=False)  # A tree gives few.
    totals = np.bincount(place, weight), np.bincount(place, weight * target)
    slope, shift = _descend((distinct.astype(float) - centre) / scale, *totals, curve[1])
    return np.array([slope / scale, shift - slope * centre / scale])


@kernel
def _descend(score: Array, weight: Array, due: Array, shift: float) -> tuple[float, float]:
    """Take Newton steps to the curve of least log loss, and halve those that overshoot.

    `due` is the part of each score's weight that belongs to the class.
    """
    slope = slope_step = shift_step = 0.0
    least = math.inf
    for _ in range(_MAX_PASSES):
        loss = by_slope = by_shift = mixed = 0.0
        slope_curvature = shift_curvature = 1e-12
        for row in range(len(score)):
            z = (slope - slope_step) * score[row] + shift - shift_step
            odds = exp(-abs(z))
            p = (odds if z > 0 else 1.0) / (1 + odds)
            loss += weight[row] * (max(-z, 0.0) + math.log(1 + odds)) + due[row] * z
            miss, curvature = due[row] - weight[row] * p, weight[row] * p * (1 - p)
            by_slope += miss * score[row]
            by_shift += miss
            slope_curvature += curvature * score[row] ** 2
            mixed += curvature * score[row]
            shift_curvature += curvature
        determinant = slope_curvature * shift_curvature - mixed**2
        if loss <= least and determinant > 0:
            slope, shift, least = slope - slope_step, shift - shift_step, loss
            slope_step = (shift_curvature * by_slope - mixed * by_shift) / determinant
            shift_step = (slope_curvature * by_shift - mixed * by_slope) / determinant
        else:
            slope_step, shift_step = slope_step / 2, shift_step / 2
        if max(abs(slope_step), abs(shift_step)) < _SMALL_STEP:
            break
    return slope - slope_step, shift - shift_step
