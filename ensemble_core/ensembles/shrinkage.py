"""Pulling predictions towards a constant, where held-out rows show that they are mostly noise.

A mean of fully grown trees follows noise, and gives a rare class a probability of 0 on most rows.
"""

from dataclasses import dataclass

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.metrics import resolve_metric

CLEARLY_BETTER = (
    0.9  # With less than this share of a constant's loss, predictions stay as they are.
)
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

    if not len(y) or loss(1.0) < CLEARLY_BETTER * loss(0.0):
        return None
    share = float(min(SHARES[::-1], key=loss))
    return Shrinkage(share, constant) if share < 1 else None
