"""The bootstrap (Efron, 1979; Breiman, 1996)."""

import numpy as np

from ensemble_core.kit import Dataset, Sample, Sampler
from ensemble_plugins.samplers._units import Multiple, Units


class Bootstrap(Sampler):
    """Draws rows, or whole groups, with replacement and in proportion to their weights.

    Args:
        fraction: The number of draws, as a share of the rows or groups.
    """

    def __init__(self, fraction: Multiple = 1.0) -> None:
        self.fraction = fraction

    def is_blind(self, has_weights: bool) -> bool:
        return not has_weights

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        units = Units.of(data)
        counts = units.draw_by_weight(units.share(self.fraction), True, rng, data.weight)
        return Sample(counts, spends_weight=True)
