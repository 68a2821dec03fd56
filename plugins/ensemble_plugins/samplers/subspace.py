"""Random subspaces (Ho, 1998) and random patches (Louppe & Geurts, 2012)."""

import numpy as np

from ensemble_core.kit import Dataset, Fraction, Sample, Sampler
from ensemble_plugins.samplers.subsample import Subsample


class Subspace(Sampler):
    """Gives each member its own columns.

    Args:
        fraction: The share of the columns.
        rows: The share of the rows or groups, drawn without replacement.
    """

    def __init__(self, fraction: Fraction = 0.5, rows: Fraction = 1.0) -> None:
        self.fraction = fraction
        self.rows = rows

    def is_blind(self, has_weights: bool) -> bool:
        return True

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        n_columns = data.table.schema.n_columns
        columns = rng.choice(n_columns, max(1, round(self.fraction * n_columns)), replace=False)
        counts = Subsample(self.rows).draw(data, rng).counts if self.rows < 1 else None
        return Sample(counts, np.sort(columns))
