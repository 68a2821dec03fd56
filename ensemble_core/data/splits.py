"""Holding rows back from training."""

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array


def hold_back(data: Dataset, fraction: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the sorted positions of rows to train on and of rows held back.

    Groups stay whole. Without groups each class gives up the same share, and keeps at least
    one row. With too little data, nothing is held back.
    """
    if data.groups is not None:
        names, unit_of_row = np.unique(data.groups, return_inverse=True)
        is_held = _draw(len(names), fraction, rng)[unit_of_row]
    elif data.classes is not None:
        is_held = np.zeros(data.n_rows, bool)
        by_class = np.argsort(data.y, kind="stable")
        for rows in np.split(by_class, np.cumsum(np.bincount(data.y))[:-1]):
            is_held[rows] = _draw(len(rows), fraction, rng)
    else:
        is_held = _draw(data.n_rows, fraction, rng)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _draw(n_units: int, fraction: float, rng: np.random.Generator) -> Array:
    n_held = min(max(round(fraction * n_units), 1), n_units - 1)
    return rng.permutation(n_units) < n_held
