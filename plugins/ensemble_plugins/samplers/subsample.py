"""Rows without replacement (Friedman, 2002)."""

import numpy as np

from ensemble_core.kit import Dataset, Fraction, Sample, Sampler
from ensemble_plugins.samplers._units import Units


class Subsample(Sampler):
    """Draws rows, or whole groups, without replacement. They keep their weights.

    Args:
        fraction: The share of the rows or groups.
    """

    def __init__(self, fraction: Fraction = 0.5) -> None:
        self.fraction = fraction

    def is_blind(self, has_weights: bool) -> bool:
        return True

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        units = Units.of(data)
        return Sample(units.draw(units.share(self.fraction), False, rng))
