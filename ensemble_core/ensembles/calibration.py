"""Turning one member's scores into probabilities, each class against the rest."""

from typing import Literal

import numpy as np
from scipy.special import expit

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.rows import shares

isotonic = deferred("sklearn.isotonic")

Method = Literal["platt", "isotonic"]
# One curve a class; with two classes, the second's alone. Platt's is (A, B) of
# 1 / (1 + exp(A s + B)); an isotonic one is a row of scores above a row of probabilities.
Curves = list[Array]

_NEWTON_STEPS = 100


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
    design = np.array([(score - centre) / scale, np.ones(len(score))])

    def loss(curve: Array) -> float:
        z = curve @ design
        return float(weight @ (np.logaddexp(0, z) - (1 - target) * z))

    current = loss(curve)
    for _ in range(_NEWTON_STEPS):
        p = expit(-curve @ design)
        hessian = (design * (weight * p * (1 - p))) @ design.T + 1e-12 * np.eye(2)
        step = np.linalg.solve(hessian, design @ (weight * (target - p)))
        while (trial := loss(curve - step)) > current and abs(step).max() > 1e-9:
            step /= 2
        curve, current = curve - step, trial
        if abs(step).max() < 1e-7:
            break
    return np.array([curve[0] / scale, curve[1] - curve[0] * centre / scale])
