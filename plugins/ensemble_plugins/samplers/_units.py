"""Drawing units: whole groups where there are groups, and rows otherwise."""

from dataclasses import dataclass

import numpy as np

from ensemble_core.kit import Array, Dataset


@dataclass(frozen=True)
class Units:
    """What a sampler draws from.

    Attributes:
        count: The number of units.
        of_row: Each row's unit; None if every row is one.
    """

    count: int
    of_row: Array | None

    @staticmethod
    def of(data: Dataset) -> "Units":
        if data.groups is None:
            return Units(data.n_rows, None)
        number = np.cumsum(np.bincount(data.groups) > 0) - 1  # A subset's groups have gaps.
        return Units(int(number[-1]) + 1, number[data.groups])

    def share(self, fraction: float) -> int:
        """Return how many units make up a fraction; at least one."""
        return max(1, round(fraction * self.count))

    def chances(self, weight: Array | None) -> Array | None:
        """Return weights as each unit's probability; None if they differ within a group."""
        if weight is None or self.of_row is None:
            return None if weight is None else weight / weight.sum()
        of_unit = np.empty(self.count)
        of_unit[self.of_row] = weight
        return of_unit / of_unit.sum() if np.array_equal(of_unit[self.of_row], weight) else None

    def draw(
        self, size: int, replace: bool, rng: np.random.Generator, chances: Array | None = None
    ) -> Array:
        """Return how often each row is drawn."""
        if chances is not None and replace:
            return self.per_row(rng.multinomial(size, chances))
        if chances is not None:
            size = min(size, int(np.count_nonzero(chances)))
        drawn = rng.choice(self.count, size, replace, chances, shuffle=False)
        return self.per_row(np.bincount(drawn, minlength=self.count))

    def per_row(self, per_unit: Array) -> Array:
        return per_unit if self.of_row is None else per_unit[self.of_row]
