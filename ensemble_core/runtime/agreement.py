"""How far pairs of members agree."""

import numpy as np

from ensemble_core.runtime.arrays import Array


def cohen_kappa(votes: Array, n_classes: int, weight: Array) -> Array:
    """Return kappa for each pair, from labels (n_members, n_rows) in which -1 is no vote.

    A pair is compared on the rows where both voted, and gets NaN if there are none.
    """
    present = (votes >= 0) * weight
    shared = present @ (votes >= 0).T
    observed, by_chance = np.zeros((2, *shared.shape))
    for k in range(n_classes):
        chose = (votes == k).astype(np.float64)
        observed += (chose * weight) @ chose.T
        share = chose @ present.T
        by_chance += share * share.T
    with np.errstate(invalid="ignore", divide="ignore"):
        observed, by_chance = observed / shared, by_chance / shared**2
        return np.where(by_chance > 1 - 1e-12, 1.0, (observed - by_chance) / (1 - by_chance))
