"""Rows as points in a space where distances mean something, for `knn`, `svm` and `mlp`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ensemble_core.kit import Array, Dataset, storable
from ensemble_plugins.learners.base import weights_of
from ensemble_plugins.learners.encoding import Encoder

MAX_ONE_HOT = 32  # A column with more levels gets this many bits of a hash instead.
MIN_SPREAD = 0.25  # So that a rare flag does not dwarf the other columns.


def merge_repeats(data: Dataset) -> Dataset:
    """Return each distinct row once, with the sum of its weights, in an order set by its values.

    After this, integer weights and repeated rows are the same data, and no copy of a row can
    end up on the other side of a validation split.
    """
    matrix = data.table.matrix
    keys = [data.y] if data.groups is None else [data.y, data.groups]
    order = np.lexsort([*keys, *matrix.T])
    is_new = np.zeros(data.n_rows, bool)
    is_new[0] = True
    for key in [*keys, *matrix.T]:
        before, after = key[order[:-1]], key[order[1:]]
        is_new[1:] |= (before != after) & ~(np.isnan(before) & np.isnan(after))
    weight = np.ones(data.n_rows) if data.weight is None else data.weight
    starts = np.flatnonzero(is_new)
    return replace(data.take(order[starts]), weight=np.add.reduceat(weight[order], starts))


def thin(data: Dataset, n_rows: int) -> Dataset:
    """Keep about `n_rows` rows, heavy ones first, and some of every class (priority sampling)."""
    if data.n_rows <= n_rows:
        return data
    weight = weights_of(data)
    priority = weight / (1 - np.random.default_rng(0).random(data.n_rows))
    order = np.argsort(-priority)
    rows = order[:n_rows]
    # A light row that is kept stands for those that are not.
    kept_weight = np.maximum(weight, priority[order[n_rows]])
    kept_weight /= kept_weight[rows].mean() / weight.mean()
    if data.classes is not None:
        rows = np.union1d(rows, order[np.unique(data.y[order], return_index=True)[1]])
    return replace(data.take(rows), weight=kept_weight[rows])


@storable
@dataclass(frozen=True, eq=False)
class Space:
    """Numbers with their tails pulled in and unit variance, then a short code for each category."""

    encoder: Encoder
    mean: Array
    spread: Array

    @classmethod
    def of(cls, encoder: Encoder, matrix: Array) -> Self:
        """Return the space in which these rows are standardised."""
        numbers = np.arcsinh(encoder.numbers(matrix))
        return cls(encoder, numbers.mean(axis=0), np.maximum(numbers.std(axis=0), MIN_SPREAD))

    def numbers(self, matrix: Array) -> Array:
        """Return the coordinates that come from numeric columns."""
        return np.asarray((np.arcsinh(self.encoder.numbers(matrix)) - self.mean) / self.spread)

    def points(self, matrix: Array) -> Array:
        """Return all coordinates, as float32. There is at least one."""
        pairs = zip(self.encoder.slots(matrix), self.encoder.n_slots, strict=True)
        blocks = [self.numbers(matrix), *(level_code(slots, n_slots) for slots, n_slots in pairs)]
        points = np.hstack(blocks, dtype=np.float32)
        return points if points.size else np.zeros((len(matrix), 1), np.float32)


def level_code(slots: Array, n_slots: int) -> Array:
    """Return vectors of length 1 that are (nearly) orthogonal; the origin for unseen levels."""
    if n_slots - 1 <= MAX_ONE_HOT:
        return np.asarray(slots[:, None] == np.arange(1, n_slots))
    mixed = slots.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = mixed[:, None] >> np.arange(64 - MAX_ONE_HOT, 64, dtype=np.uint64) & np.uint64(1)
    return np.asarray((2.0 * bits - 1) * (slots[:, None] > 0) / np.sqrt(MAX_ONE_HOT))
