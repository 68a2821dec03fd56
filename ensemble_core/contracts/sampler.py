"""The sampler contract."""

from typing import NamedTuple

import numpy as np

from ensemble_core.contracts.part import Part
from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array


class Sample(NamedTuple):
    """What one member sees.

    Attributes
    ----------
    counts
        How often each row was drawn, integers (n_rows,); None for every row once.
    columns
        The sorted positions of the columns; None for all.
    spends_weight
        Whether the draw followed the rows' weights, so that the member must not be given them a
        second time.
    """

    counts: Array | None = None
    columns: Array | None = None
    spends_weight: bool = False


class Sampler(Part):
    """Chooses the rows and columns that a member sees, in bagging and in boosting."""

    def is_blind(self, has_weights: bool) -> bool:
        """Say whether a draw depends on nothing in the rows but their number.

        Boosting then draws a block of rows at a time, which also works on a cluster.
        """
        return False

    def draw(self, data: Dataset, rng: np.random.Generator) -> Sample:
        """Draw one sample, using `rng` alone for randomness.

        In boosting, `data.weight` holds the weights of the current round.
        """
        raise NotImplementedError
