"""The order of rows in time."""

from dataclasses import dataclass, replace
from typing import Self

from ensemble_core.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Timeline:
    """When each row happened.

    Attributes:
        times: A number for each row, or None if the rows may be shuffled.
        column: The column that the times come from, or None if they are the rows' positions.
    """

    times: Array | None = None
    column: str | None = None

    def take(self, rows: Array) -> Self:
        """Return the times of some rows, by position."""
        return self if self.times is None else replace(self, times=self.times[rows])
