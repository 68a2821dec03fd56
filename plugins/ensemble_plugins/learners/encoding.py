"""Standard preprocessing: from a table's matrix to finite, scaled numbers and level slots."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ensemble_core.kit import Array, Table, storable

TAIL_SHARE = 0.1  # The scale ignores this share of a column's distinct values at each end...
NORMAL_SPAN = 2.56  # ...which leaves this many standard deviations of a normal column.
FENCE = 300.0  # Values further than this many scales from the centre are clipped.


@storable
@dataclass(frozen=True, eq=False)
class Encoder:
    """What preprocessing has learned about the columns.

    It looks at each column's distinct values and not at how often they occur. So it is the same
    for any positive weights, and all members and boosting rounds on a table share it.

    Attributes:
        numeric: The positions of the numeric columns that vary.
        centre, scale: Of those columns.
        lowest, highest: Their finite extremes, which stand in for infinities.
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
        return table.prepared(cls, lambda: cls._learn(table.matrix, table.schema.n_levels))

    @classmethod
    def _learn(cls, matrix: Array, n_levels: Array) -> Self:
        numeric, categorical = np.flatnonzero(n_levels == 0), np.flatnonzero(n_levels)
        summary = np.array([_summarise(matrix[:, column]) for column in numeric]).reshape(-1, 4)
        varies = summary[:, 1] > 0
        centre, scale, lowest, highest = np.ascontiguousarray(summary[varies].T)
        incomplete = np.intersect1d(numeric, np.flatnonzero(np.isnan(matrix).any(axis=0)))
        slot_of_level = []
        for column in categorical:
            is_seen = np.zeros(n_levels[column] + 1, bool)
            is_seen[_level_codes(matrix[:, column])] = True
            slot_of_level.append((is_seen.cumsum() * is_seen).astype(np.int32))
        return cls(
            numeric[varies], centre, scale, lowest, highest, incomplete, categorical, slot_of_level
        )

    @property
    def n_slots(self) -> list[int]:
        """The number of slots of each categorical column, slot 0 included."""
        return [int(slots.max()) + 1 for slots in self.slot_of_level]

    def scaled(self, matrix: Array) -> Array:
        """Return the numeric columns without their units; missing values stay NaN."""
        values = matrix.take(self.numeric, axis=1).astype(np.float64, copy=False)
        if (is_infinite := np.isinf(values)).any():
            values = np.where(is_infinite, values.clip(self.lowest, self.highest), values)
        with np.errstate(over="ignore"):
            values -= self.centre
            values /= self.scale
        return np.asarray(values.clip(-FENCE, FENCE, out=values))

    def numbers(self, matrix: Array) -> Array:
        """Return `scaled` with 0 where it is missing, and a 0/1 column for each `incomplete`."""
        values = self.scaled(matrix)
        values[np.isnan(values)] = 0
        return np.hstack([values, np.isnan(matrix[:, self.incomplete])])

    def slots(self, matrix: Array) -> list[Array]:
        """Return each row's slot in each categorical column."""
        pairs = zip(self.categorical, self.slot_of_level, strict=True)
        return [slots[_level_codes(matrix[:, column])] for column, slots in pairs]


def _level_codes(column: Array) -> Array:
    return np.where(np.isnan(column), -1, column).astype(np.intp)


def _summarise(column: Array) -> tuple[float, float, float, float]:
    """Return a column's centre, scale and finite extremes."""
    values = np.unique(column[np.isfinite(column)]).astype(np.float64)
    if not len(values):
        return 0, 0, 0, 0
    n_cut = int(np.ceil(TAIL_SHARE * (len(values) - 1))) if len(values) > 4 else 0
    low, high = values[n_cut], values[-1 - n_cut]
    # Dividing first keeps the largest floats from overflowing.
    return low / 2 + high / 2, high / NORMAL_SPAN - low / NORMAL_SPAN, values[0], values[-1]
