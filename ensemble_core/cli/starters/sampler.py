"""A sampler for Ensemble Parts."""

import numpy as np

from ensemble_core.kit import Dataset, Parts, Positive, Sample, Sampler, hookimpl

ENSEMBLE_CONTRACT = 1


class Starter(Sampler):
    """The Poisson bootstrap: each row, or each whole group, gets an independent count.

    Parameters
    ----------
    rate : float, default=1.0
        The mean count.
    """

    def __init__(self, rate: Positive = 1.0) -> None:
        self.rate = rate

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        units = np.arange(data.n_rows) if data.groups is None else data.groups
        counts = rng.poisson(self.rate, units.max() + 1)
        if not counts[units].any():  # A member needs at least one row.
            counts[rng.choice(units)] = 1
        return Sample(counts[units])


@hookimpl
def ensemble_samplers() -> Parts:
    return {"starter": Starter}
