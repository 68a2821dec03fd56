"""Rows as points in a space where distances mean something."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, Dataset, InputError, storable
from ensemble_plugins.learners.blocks import (
    WIDE,
    Matrix,
    add_up,
    by_blocks,
    cells_of,
    dense,
    is_wide_and_sparse,
    joined,
    row_blocks,
    rows_of,
    sample_size,
    squared,
)
from ensemble_plugins.learners.distinct import merge_repeats
from ensemble_plugins.learners.encoding import Encoder

MAX_ONE_HOT = 32  # A column with more levels gets this many bits of a hash instead.
MIN_SPREAD = 0.25  # So that a rare flag does not dwarf the other columns.


@storable(name="standardiser")
@dataclass(frozen=True, eq=False)
class Space:
    """Numbers with their tails pulled in and unit variance, then a short code for each category.

    Attributes:
        is_sparse: Whether the origin is a row of zeros and not the mean, and points are sparse.
    """

    encoder: Encoder
    mean: Array
    spread: Array
    is_sparse: bool = False

    @classmethod
    def of(cls, data: Dataset, *, may_be_sparse: bool = True) -> tuple[Self, Dataset]:
        """Return the space in which the distinct rows are standardised, and those rows."""
        encoder = Encoder.of(data.table)
        is_sparse = may_be_sparse and is_wide_and_sparse(data.table) and len(encoder.numeric) > WIDE
        data = merge_repeats(data)
        sample = cells_of(data.table.take(slice(sample_size(data.table))))

        def sums_of(rows: slice) -> list[Array]:
            numbers = encoder.numbers(rows_of(sample, rows), squash=True)
            return [numbers.sum(axis=0), squared(numbers).sum(axis=0)]

        mean, square = (sums / sample.shape[0] for sums in add_up(sums_of, row_blocks(sample)))
        spread = np.sqrt(np.maximum(square - mean**2, MIN_SPREAD**2))
        if data.table.is_sparse:
            mean += encoder.squashed_zero
        return cls(encoder, mean, spread, is_sparse), data

    @cached_property
    def cells_per_point(self) -> int:
        """How many numbers a dense point takes; 0 if points are sparse."""
        n_codes = sum(min(n_slots - 1, MAX_ONE_HOT) for n_slots in self.encoder.n_slots)
        return 0 if self.is_sparse else self.encoder.n_numbers + n_codes

    def numbers(self, matrix: Matrix) -> Matrix:
        """Return the coordinates that come from numeric columns."""
        if self.is_sparse:
            numbers = self.encoder.numbers(sparse.csr_array(matrix, dtype=np.float64), squash=True)
            numbers.data /= self.spread[numbers.indices]
            return numbers
        numbers = dense(self.encoder.numbers(matrix, squash=True))
        numbers -= self.mean - self.encoder.squashed_zero if sparse.issparse(matrix) else self.mean
        numbers /= self.spread
        return numbers

    def points(self, matrix: Matrix) -> Matrix:
        """Return all coordinates, as float32. There is at least one."""
        pairs = zip(self.encoder.slots(matrix), self.encoder.n_slots, strict=True)
        points = joined([self.numbers(matrix), *(level_code(*pair) for pair in pairs)], np.float32)
        return points if points.shape[1] else np.zeros((matrix.shape[0], 1), np.float32)

    def checked(self, points: Matrix) -> Matrix:
        """Refuse sparse points whose width, which a model file merely states, is not this one."""
        if sparse.issparse(points) and points.shape[1] != len(self.spread):
            raise InputError("The points of a model do not match its columns.")
        return points

    def points_of(self, data: Dataset) -> Matrix:
        """Return the `points` of any number of rows."""
        return self.map(self.points, cells_of(data.table))

    def map(self, function: Callable[[Matrix], Matrix], matrix: Matrix) -> Matrix:
        """Return a function like `points` of a matrix, in little more memory than the result."""
        if self.is_sparse:
            return function(matrix)
        width = function(matrix[:1]).shape[1]
        return by_blocks(function, matrix, np.empty((matrix.shape[0], width), np.float32))


class Anchors:
    """Points, laid out to be compared with many others."""

    def __init__(self, points: Matrix, precision: type = np.float64) -> None:
        points = points.astype(precision, copy=False)
        self._precision = precision
        self._columns = sparse.csr_array(points.T) if sparse.issparse(points) else points.T
        self.norms = squared_norms(points)

    def dots(self, points: Matrix) -> Array:
        """Return the dot products (n_points, n_anchors)."""
        return dense(points.astype(self._precision, copy=False) @ self._columns)

    def squared_distances(self, points: Matrix) -> Array:
        points = points.astype(self._precision, copy=False)
        distances = self.dots(-2 * points)
        distances += squared_norms(points)[:, None]
        distances += self.norms
        return distances


def squared_norms(points: Matrix) -> Array:
    is_sparse = sparse.issparse(points)
    return np.asarray(squared(points).sum(axis=1) if is_sparse else np.vecdot(points, points))


def level_code(slots: Array, n_slots: int) -> Array:
    """Return vectors of length 1 that are (nearly) orthogonal; the origin for unseen levels."""
    if n_slots - 1 <= MAX_ONE_HOT:
        return np.asarray(slots[:, None] == np.arange(1, n_slots))
    mixed = slots.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = mixed[:, None] >> np.arange(64 - MAX_ONE_HOT, 64, dtype=np.uint64) & np.uint64(1)
    return np.asarray((2.0 * bits - 1) * (slots[:, None] > 0) / np.sqrt(MAX_ONE_HOT))
