"""Rows drawn by weight: boosting by resampling (Freund & Schapire, 1996)."""

import numpy as np

from ensemble_core.kit import Dataset, InputError, Sample, Sampler
from ensemble_plugins.samplers._units import Multiple, Units


class Weighted(Sampler):
    """Draws in proportion to the weights, so that the member needs none.

    Args:
        fraction: The number of draws, as a share of the rows or groups.
        replace: Draw with replacement. Without, heavy rows are favoured but count only once.
    """

    def __init__(self, fraction: Multiple = 1.0, replace: bool = True) -> None:
        self.fraction = fraction
        self.replace = replace

    def check_parts(self, task: str) -> None:
        if not self.replace and self.fraction >= 1:
            raise InputError("Without replacement, 'weighted' needs a fraction below 1.")

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        units = Units.of(data)
        counts = units.draw_by_weight(units.share(self.fraction), self.replace, rng, data.weight)
        return Sample(counts, spends_weight=True)
