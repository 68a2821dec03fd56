"""Scaling each numeric column, and numbering each column's categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ensemble_core.kit import (
    Array,
    InputError,
    Table,
    Tensor,
    storable,
    take,
)
from ensemble_plugins.learners.matrices import (
    Matrix,
    hstack,
    matrix_of,
    stored_values,
    with_values,
)
from ensemble_plugins.learners.preprocessing.scaling import (
    fit_scaling,
    scale_dense,
    scale_sparse,
    scale_tensor,
)


@storable(name="encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """A robust scaler for the numeric columns, and a numbering of the categories.

    It looks at each column's distinct values, not at how often they occur. So it does not depend
    on the weights, and all members and boosting rounds on a table can share it.

    A sparse matrix stays sparse, because the scaled value of 0 is subtracted from its results.

    Attributes
    ----------
    numeric : ndarray
        The positions of the numeric columns that are not constant.
    centre, scale : ndarray
        The centre and scale of those columns.
    lowest, highest : ndarray
        Rounded bounds of their finite values. Infinities are replaced by these.
    incomplete : ndarray
        The positions of the numeric columns that had missing values.
    categorical : ndarray
        The positions of the categorical columns.
    slot_of_level : list of ndarray
        For each categorical column, the slot of each category and, last, of the missing value.
        The categories seen in training have the slots 1, 2, ..., and all others have slot 0.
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
        """Return the encoder of a table, fitting it on first use. No row may have weight 0."""
        return table.prepared(cls, lambda: cls._fit(matrix_of(table), table.schema.n_levels))

    @classmethod
    def _fit(cls, matrix: Matrix, n_levels: Array) -> Self:
        scaling, has_missing = fit_scaling(matrix)
        numeric = np.flatnonzero((n_levels == 0) & (scaling[1] > 0))
        centre, scale, lowest, highest = scaling.take(numeric, axis=1)
        lowest, highest = _round_bounds(centre, scale, lowest, highest)
        incomplete = np.flatnonzero((n_levels == 0) & has_missing)
        categorical = np.flatnonzero(n_levels)
        slot_of_level = []
        for column in categorical:
            is_seen = np.zeros(n_levels[column] + 1, bool)
            is_seen[level_codes(matrix[:, column])] = True
            slot_of_level.append((is_seen.cumsum() * is_seen).astype(np.int32))
        return cls(numeric, centre, scale, lowest, highest, incomplete, categorical, slot_of_level)

    @cached_property
    def n_numbers(self) -> int:
        """The number of columns that `numbers` returns."""
        return len(self.numeric) + len(self.incomplete)

    @cached_property
    def n_slots(self) -> list[int]:
        """The number of slots of each categorical column, including slot 0."""
        return [int(slots.max()) + 1 for slots in self.slot_of_level]

    @cached_property
    def zero(self) -> Array:
        """What `numbers` returns for a dense row of zeros."""
        scaled = scale_dense(np.zeros((1, len(self.numeric))), self._scaling, 0.0)
        return np.append(scaled, np.zeros(len(self.incomplete)))

    @cached_property
    def squashed_zero(self) -> Array:
        """The same as `zero`, with `squash=True`."""
        return np.asarray(np.arcsinh(self.zero))

    @cached_property
    def _scaling(self) -> Array:
        scaling = np.array([self.centre, self.scale, self.lowest, self.highest], np.float64)
        if scaling.shape != (4, self.numeric.size):  # Kernels check no bounds.
            raise InputError("The arrays of a model's preprocessing are inconsistent.")
        return scaling

    def scaled(self, matrix: Matrix, missing: float = np.nan, *, squash: bool = False) -> Matrix:
        """Return the scaled numeric columns. `squash` also applies asinh, to shorten the tails."""
        if isinstance(matrix, Tensor):
            scaled = scale_tensor(matrix[:, self.numeric], self._scaling, missing)
            return np.arcsinh(scaled) if squash else scaled
        is_sparse = sparse.issparse(matrix)
        if is_sparse:
            scaled = scale_sparse(matrix, self.numeric, self._scaling, missing)
        else:
            if matrix.shape[1] != self.numeric.size:
                matrix = matrix.take(self.numeric.ravel(), axis=1)
            scaled = scale_dense(matrix, self._scaling, missing)
        values = stored_values(scaled)
        if squash:
            np.arcsinh(values, out=values)
        if is_sparse:
            values -= (self.squashed_zero if squash else self.zero).take(scaled.indices)
        return scaled

    def numbers(self, matrix: Matrix, *, squash: bool = False) -> Matrix:
        """Return `scaled` with 0 for missing values, then a flag for each `incomplete` column."""
        scaled = self.scaled(matrix, 0.0, squash=squash)
        if not len(self.incomplete):
            return scaled
        incomplete = matrix[:, self.incomplete]
        flags = np.isnan(stored_values(incomplete)) * (np.arcsinh(1) if squash else 1.0)
        return hstack([scaled, with_values(incomplete, flags)])

    def slots(self, matrix: Matrix) -> list[Array]:
        """Return, for each categorical column, the slot of each row."""
        pairs = zip(self.categorical, self.slot_of_level, strict=True)
        return [take(slots, level_codes(matrix[:, column])) for column, slots in pairs]


def level_codes(column: Array) -> Array:
    """Return a categorical column as integers, with -1 where it is missing."""
    return np.where(np.isnan(column), -1, column).astype(np.intp)


def _round_bounds(centre: Array, scale: Array, lowest: Array, highest: Array) -> Array:
    """Round the extremes outwards. Exact ones would reveal a row that is extreme everywhere."""

    def rounded(distance: Array, direction: np.ufunc) -> Array:
        # The 0.3 avoids whole powers of 2, where columns of small integers could round either way.
        return np.asarray(scale * 2 ** ((direction(2 * np.log2(distance / scale) + 0.3) - 0.3) / 2))

    with np.errstate(all="ignore"):
        low = centre - rounded(centre - lowest, np.ceil)
        # A positive column keeps a positive bound.
        low = np.where(lowest > 0, np.maximum(low, rounded(lowest, np.floor)), low)
        return np.asarray(np.nan_to_num([low, centre + rounded(highest - centre, np.ceil)]))
