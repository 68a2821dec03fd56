"""Samples of the rows, for what runs the members one by one or the model many times."""

from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array

MEMBER_OUTPUTS = 1 << 24


def sample_of(data: Dataset, n_rows: int) -> Dataset:
    return data if data.n_rows <= n_rows else data.take(sampled_positions(data, n_rows))


def sampled_positions(data: Dataset, n_rows: int) -> Array:
    if data.n_rows <= n_rows:
        return np.arange(data.n_rows)
    rng = np.random.default_rng(0)
    if data.task != "ranking" or data.groups is None:
        return np.sort(rng.choice(data.n_rows, n_rows, replace=False))
    # A query is scored as a whole.
    places = rng.permutation(data.groups.max() + 1)[data.groups]
    return np.flatnonzero(places <= np.sort(places)[n_rows - 1])


def sample_for_members(model: Any, data: Dataset) -> Dataset:
    width = data.n_classes or data.y[0].size
    n_members = max(len(getattr(model, "estimators_", ())), 1)
    return sample_of(data, max(MEMBER_OUTPUTS // (n_members * width), 100))
