"""Pulling predictions towards a constant, where held-out rows show that they are mostly noise.

A mean of fully grown trees follows noise, and gives a rare class a probability of 0 on most rows.
"""

from dataclasses import dataclass

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.metrics import resolve_metric

CLEAR_GAIN = 0.1  # Predictions that save this share of a constant's loss stay as they are.
# In rows' worth of squared error: what noise may save by chance, and what it hardly ever does.
CHANCE_GAIN, BEYOND_CHANCE = 3.0, 12.0
SHARES = np.linspace(0.02, 1, 50)  # Never 0, so that the rows keep their order.


@storable(name="shrinkage")
@dataclass(frozen=True, eq=False)
class Shrinkage:
    """Predictions become `share` of themselves, and for the rest the mean or the class shares."""

    share: float
    constant: Array

    def __call__(self, outputs: Array) -> Array:
        return np.asarray(self.share * outputs + (1 - self.share) * self.constant)


def best_constant(y: Array, weight: Array | None, n_classes: int) -> Array:
    """Return the mean of a target, or each class's share."""
    if not n_classes:
        return np.asarray(np.average(y, weights=weight))
    totals = np.bincount(y, weight, n_classes)
    return np.asarray(totals / totals.sum())


def fit_shrinkage(
    outputs: Array, y: Array, weight: Array | None, constant: Array
) -> Shrinkage | None:
    """Return the shrinkage of least loss on held-out outputs; None if they need none."""
    metric = resolve_metric(None, constant if constant.ndim else None)

    def loss(share: float) -> float:
        return metric(y, Shrinkage(share, constant)(outputs), weight)

    if not len(y) or not (baseline := loss(0.0)):
        return None
    is_regression, gain = not constant.ndim, 1 - loss(1.0) / baseline
    if gain > max(CLEAR_GAIN, is_regression * BEYOND_CHANCE / len(y)):
        return None
    share = float(min(SHARES[::-1], key=loss))
    if is_regression:
        share = max(share * trusted_share(1 - loss(share) / baseline, len(y)), float(SHARES[0]))
    return Shrinkage(share, constant) if share < 1 else None


def trusted_share(gain: float, n_rows: int) -> float:
    """Return how much to keep of a pattern that saves a share of some rows' squared error.

    This is the positive-part rule of James and Stein.
    """
    if gain * n_rows > BEYOND_CHANCE:
        return 1.0
    return 1 - CHANCE_GAIN / max(gain * n_rows, CHANCE_GAIN)
