"""Standard preprocessing: from a table's cells to finite, scaled numbers and level slots."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ensemble_core.kit import Array, InputError, Table, storable
from ensemble_plugins.learners.blocks import Matrix, cells_of, joined, stored, with_stored
from ensemble_plugins.learners.spans import measure, scale_dense, scale_sparse


@storable(name="encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """What preprocessing has learned about the columns.

    It looks at each column's distinct values and not at how often they occur. So it is the same
    for any positive weights, and all members and boosting rounds on a table share it.

    A sparse matrix stays sparse: its numbers are given less those of a row of zeros.

    Attributes:
        numeric: The positions of the numeric columns that vary.
        centre, scale: Of those columns.
        lowest, highest: Round bounds of their finite values, which stand in for infinities.
        incomplete: The positions of the numeric columns that had missing values.
        categorical: The positions of the categorical columns.
        slot_of_level: For each of those, the slot of each level and, last, of a missing value.
            Slot 0 is for what training did not see.
    """

    numeric: Array
    centre: Array
    scale: Array
    lowest: Array
    highest: Array
    incomplete: Array
    categorical: Array
    slot_of_level: list[Array]

    @classmethod
    def of(cls, table: Table) -> Self:
        """Return the encoder of a table whose rows all have positive weight."""
        return table.prepared(cls, lambda: cls._learn(cells_of(table), table.schema.n_levels))

    @classmethod
    def _learn(cls, matrix: Matrix, n_levels: Array) -> Self:
        spans, has_gaps = measure(matrix)
        numeric = np.flatnonzero((n_levels == 0) & (spans[1] > 0))
        centre, scale, lowest, highest = spans.take(numeric, axis=1)
        lowest, highest = _round_bounds(centre, scale, lowest, highest)
        incomplete, categorical = (
            np.flatnonzero((n_levels == 0) & has_gaps),
            np.flatnonzero(n_levels),
        )
        slot_of_level = []
        for column in categorical:
            is_seen = np.zeros(n_levels[column] + 1, bool)
            is_seen[level_codes(matrix[:, column])] = True
            slot_of_level.append((is_seen.cumsum() * is_seen).astype(np.int32))
        return cls(numeric, centre, scale, lowest, highest, incomplete, categorical, slot_of_level)

    @cached_property
    def n_numbers(self) -> int:
        """The number of columns that `numbers` gives."""
        return len(self.numeric) + len(self.incomplete)

    @cached_property
    def n_slots(self) -> list[int]:
        """The number of slots of each categorical column, slot 0 included."""
        return [int(slots.max()) + 1 for slots in self.slot_of_level]

    @cached_property
    def zero(self) -> Array:
        """The `numbers` of a row of zeros."""
        scaled = scale_dense(np.zeros((1, len(self.numeric))), self._spans, 0.0)
        return np.append(scaled, np.zeros(len(self.incomplete)))

    @cached_property
    def squashed_zero(self) -> Array:
        return np.asarray(np.arcsinh(self.zero))

    @cached_property
    def _spans(self) -> Array:
        spans = np.array([self.centre, self.scale, self.lowest, self.highest], np.float64)
        if spans.shape != (4, self.numeric.size):  # Kernels check no bounds.
            raise InputError("The arrays of a model's preprocessing are inconsistent.")
        return spans

    def scaled(self, matrix: Matrix, missing: float = np.nan, *, squash: bool = False) -> Matrix:
        """Return the numeric columns without their units; `squash` also pulls in their tails."""
        if is_sparse := sparse.issparse(matrix):
            values = scale_sparse(matrix, self.numeric, self._spans, missing)
        else:
            is_whole = matrix.shape[1] == self.numeric.size
            own = matrix if is_whole else matrix.take(self.numeric.ravel(), axis=1)
            values = scale_dense(own, self._spans, missing)
        cells = stored(values)
        if squash:
            np.arcsinh(cells, out=cells)
        if is_sparse:
            cells -= (self.squashed_zero if squash else self.zero).take(values.indices)
        return values

    def numbers(self, matrix: Matrix, *, squash: bool = False) -> Matrix:
        """Return `scaled` with 0 where it is missing, and a flag for each `incomplete` column."""
        values = self.scaled(matrix, 0.0, squash=squash)
        if not len(self.incomplete):
            return values
        own = matrix[:, self.incomplete]
        flags = with_stored(own, np.isnan(stored(own)) * (np.arcsinh(1) if squash else 1.0))
        return joined([values, flags])

    def slots(self, matrix: Matrix) -> list[Array]:
        """Return each row's slot in each categorical column."""
        pairs = zip(self.categorical, self.slot_of_level, strict=True)
        return [slots[level_codes(matrix[:, column])] for column, slots in pairs]


def _round_bounds(centre: Array, scale: Array, lowest: Array, highest: Array) -> Array:
    """Round extremes outwards, since a row that is extreme throughout would be kept in them."""

    def rounded(distance: Array, direction: np.ufunc) -> Array:
        # Off the whole powers, where columns of small integers would tie.
        return np.asarray(scale * 2 ** ((direction(2 * np.log2(distance / scale) + 0.3) - 0.3) / 2))

    with np.errstate(all="ignore"):
        low = centre - rounded(centre - lowest, np.ceil)
        low = np.where(lowest > 0, np.maximum(low, rounded(lowest, np.floor)), low)  # Keeps a sign.
        return np.nan_to_num([low, centre + rounded(highest - centre, np.ceil)])


def level_codes(column: Array) -> Array:
    """Return a categorical column as integers, with -1 where it is missing."""
    return np.where(np.isnan(column), -1, column).astype(np.intp)
