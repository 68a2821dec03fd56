"""Equally many rows of each class (Chen, Liaw & Breiman, 2004)."""

import numpy as np

from ensemble_core.kit import Dataset, Sample, Sampler
from ensemble_plugins.samplers._units import Multiple, Units


class Balanced(Sampler):
    """Draws as many rows of each class as the rarest has. They keep their weights.

    With groups it draws whole groups, each counted under the rarest class that it holds.

    Args:
        fraction: Multiplies the number drawn from each class.
        replace: Draw with replacement.
    """

    tasks = ("classification",)

    def __init__(self, fraction: Multiple = 1.0, replace: bool = True) -> None:
        self.fraction = fraction
        self.replace = replace

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        units = Units.of(data)
        rarity = np.bincount(data.y).argsort(kind="stable").argsort()[data.y]
        strata = rarity
        if units.of_row is not None:
            strata = np.full(units.count, rarity.max())
            np.minimum.at(strata, units.of_row, rarity)
        sizes, counts = np.bincount(strata), np.zeros(units.count, np.intp)
        size = max(1, round(self.fraction * sizes[sizes > 0].min()))
        by_stratum = np.argsort(strata.astype(np.min_scalar_type(len(sizes))), kind="stable")
        for own in filter(len, np.split(by_stratum, sizes.cumsum()[:-1])):
            wanted = size if self.replace else min(size, len(own))
            counts[own] = Units(len(own), None).draw(wanted, self.replace, rng)
        return Sample(units.per_row(counts))
