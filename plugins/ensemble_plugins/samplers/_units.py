"""Drawing units: whole groups where there are groups, and rows otherwise."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from ensemble_core.kit import Array, Dataset

Multiple = Annotated[float, Field(gt=0, le=1_000)]  # Of the number of units.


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

    def draw(self, size: int, replace: bool, rng: np.random.Generator) -> Array:
        """Return how often each row is drawn, if all units are equally likely."""
        drawn = rng.choice(self.count, size, replace, shuffle=False)
        return self.per_row(np.bincount(drawn, minlength=self.count))

    def draw_by_weight(
        self, size: int, replace: bool, rng: np.random.Generator, weight: Array | None
    ) -> Array:
        """Return how often each row is drawn, in proportion to its weight.

        A group is drawn by its mean weight, and its rows share the draws by their own. Weights
        that were merely passed on would be lost on a full tree, whose leaves are pure.
        """
        if weight is None or np.ptp(weight) == 0:
            return self.draw(size, replace, rng)
        of_unit = weight
        if self.of_row is not None:
            of_unit = np.bincount(self.of_row, weight) / np.bincount(self.of_row)
        chances = of_unit / of_unit.sum()
        if replace:
            counts = rng.multinomial(size, chances)
        else:
            size = min(size, int(np.count_nonzero(chances)))
            drawn = rng.choice(self.count, size, False, chances, shuffle=False)
            counts = np.bincount(drawn, minlength=self.count)
        if self.of_row is None:
            return counts
        due = self.per_row(counts / np.where(counts, of_unit, 1)) * weight
        rounded = np.floor(due + rng.random(len(due))).astype(np.intp)
        return np.asarray(rounded if replace else np.minimum(rounded, 1))

    def per_row(self, per_unit: Array) -> Array:
        return per_unit if self.of_row is None else per_unit[self.of_row]
