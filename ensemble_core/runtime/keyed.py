"""Random numbers that depend on a key, such as a row's index, and not on who draws them."""

import numpy as np

from ensemble_core.runtime.arrays import Array


def uniform(keys: Array, *seed: int) -> Array:
    """Return a number in [0, 1) for each integer key, by the SplitMix64 generator."""
    state = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return np.asarray((state >> np.uint64(11)) * 2.0**-53)
