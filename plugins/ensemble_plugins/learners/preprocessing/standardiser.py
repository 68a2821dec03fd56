"""Turning rows into points whose distances are meaningful."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ensemble_core.kit import (
    Array,
    Dataset,
    InputError,
    Tensor,
    storable,
    take,
)
from ensemble_plugins.learners.matrices import (
    WIDE,
    Matrix,
    dense,
    hstack,
    is_wide_and_sparse,
    map_blocks,
    matrix_of,
    parallel_sum,
    row_blocks,
    slice_rows,
    squared,
)
from ensemble_plugins.learners.preprocessing.encoder import Encoder
from ensemble_plugins.learners.preprocessing.rows import merge_duplicates, sample_size

MAX_ONE_HOT = 32  # A column with more categories gets this many bits of a hash instead.
MIN_SPREAD = 0.25  # Standardising by less would let a rare 0/1 column dominate the distances.


@storable(name="standardiser")
@dataclass(frozen=True, eq=False)
class Standardiser:
    """Turns rows into points: squashed numbers with unit variance, then a vector per category.

    Attributes
    ----------
    encoder : Encoder
        The first step of the transformation.
    mean, spread : ndarray
        The mean and standard deviation of the encoder's squashed numbers.
    is_sparse : bool
        Whether the points are sparse. If so, the mean is not subtracted.
    """

    encoder: Encoder
    mean: Array
    spread: Array
    is_sparse: bool = False

    @classmethod
    def from_data(cls, data: Dataset, *, may_be_sparse: bool = True) -> tuple[Self, Dataset]:
        """Merge a dataset's duplicate rows, fit to the result, and return both."""
        encoder = Encoder.of(data.table)
        is_sparse = may_be_sparse and is_wide_and_sparse(data.table) and len(encoder.numeric) > WIDE
        data = merge_duplicates(data)
        sample = matrix_of(data.table.take(slice(sample_size(data.table))))

        def sums(rows: slice) -> list[Array]:
            numbers = encoder.numbers(slice_rows(sample, rows), squash=True)
            return [numbers.sum(axis=0), squared(numbers).sum(axis=0)]

        mean, square = (total / sample.shape[0] for total in parallel_sum(sums, row_blocks(sample)))
        spread = np.sqrt(np.maximum(square - mean**2, MIN_SPREAD**2))
        if data.table.is_sparse:
            mean += encoder.squashed_zero
        return cls(encoder, mean, spread, is_sparse), data

    @cached_property
    def cells_per_point(self) -> int:
        """The number of coordinates of a dense point, or 0 if the points are sparse."""
        n_categorical = sum(min(n_slots - 1, MAX_ONE_HOT) for n_slots in self.encoder.n_slots)
        return 0 if self.is_sparse else self.encoder.n_numbers + n_categorical

    def numbers(self, matrix: Matrix) -> Matrix:
        """Return the coordinates that come from numeric columns."""
        if self.is_sparse and isinstance(matrix, Tensor):
            numbers = self.encoder.numbers(matrix, squash=True) - self.encoder.squashed_zero
            return numbers / self.spread
        if self.is_sparse:
            numbers = self.encoder.numbers(sparse.csr_array(matrix, dtype=np.float64), squash=True)
            numbers.data /= self.spread[numbers.indices]
            return numbers
        numbers = dense(self.encoder.numbers(matrix, squash=True))
        numbers -= self.mean - self.encoder.squashed_zero if sparse.issparse(matrix) else self.mean
        numbers /= self.spread
        return numbers

    def points(self, matrix: Matrix) -> Matrix:
        """Return all coordinates as float32. There is always at least one column."""
        vectors = map(category_vectors, self.encoder.slots(matrix), self.encoder.n_slots)
        points = hstack([self.numbers(matrix), *vectors], np.float32)
        return points if points.shape[1] else np.zeros_like(dense(matrix[:, :1]), np.float32)

    def points_of(self, data: Dataset) -> Matrix:
        """Return the `points` of a whole dataset."""
        return self.in_blocks(self.points, matrix_of(data.table))

    def in_blocks(self, function: Callable[[Matrix], Matrix], matrix: Matrix) -> Matrix:
        """Apply a function such as `points` block by block, to keep temporary arrays small."""
        if self.is_sparse:
            return function(matrix)
        width = function(matrix[:1]).shape[1]
        return map_blocks(function, matrix, np.empty((matrix.shape[0], width), np.float32))

    def check_width(self, points: Matrix) -> None:
        """Refuse sparse points of the wrong width. A damaged model file can claim any width."""
        if sparse.issparse(points) and points.shape[1] != len(self.spread):
            raise InputError("The points of a model do not match its columns.")


def category_vectors(slots: Array, n_slots: int) -> Array:
    """Return a unit vector for each row's category, or zeros for a category not seen in training.

    The vectors are one-hot if there are few categories, and otherwise the bits of a hash.
    """
    if isinstance(slots, Tensor):
        return take(category_vectors(np.arange(n_slots), n_slots), slots)
    if n_slots - 1 <= MAX_ONE_HOT:
        return np.asarray(slots[:, None] == np.arange(1, n_slots))
    hashed = slots.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashed = (hashed ^ (hashed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = hashed[:, None] >> np.arange(64 - MAX_ONE_HOT, 64, dtype=np.uint64) & np.uint64(1)
    return np.asarray((2.0 * bits - 1) * (slots[:, None] > 0) / np.sqrt(MAX_ONE_HOT))
