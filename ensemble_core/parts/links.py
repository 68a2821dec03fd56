"""From raw scores to class probabilities."""

import numpy as np

from ensemble_core.runtime.arrays import Array, read_only
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.runtime.mathematics import exp


def probabilities(score: Array) -> Array:
    """Return (n_rows, n_classes) from half log-odds (n_rows,), or from one score per class."""
    if score.ndim == 2:
        odds = np.exp(score - score.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        return np.asarray(odds)
    proba = np.empty((len(score), 2))
    _two_classes(read_only(np.ascontiguousarray(score, np.float64)), proba)
    return proba


def linear_probabilities(score: Array) -> Array:
    """Return (n_rows, 2) from an estimate of the mean of -1 and +1."""
    second = (np.clip(score, -1, 1) + 1) / 2
    return np.column_stack([1 - second, second])


@kernel
def _two_classes(score: Array, proba: Array) -> None:
    scores, both = pointer(score, 0), pointer(proba, 0)
    for row in range(len(score)):
        odds_against = exp(-2 * scores[row])
        both[2 * row + 1] = 1 / (1 + odds_against)
        both[2 * row] = odds_against / (1 + odds_against)
