"""The weighted median of regressors (Drucker, 1997)."""

import numpy as np

from ensemble_core.kit import Array, Combiner, MemberWeights, Outputs, Roster


class Median(Combiner):
    """The lower weighted median: always one member's output, and unmoved by a wild one.

    Args:
        weights: One for each member, as a list or by name. By default they are the recipe's:
            equal, except in boosting.
    """

    tasks = ("regression",)
    takes_mask = True

    def __init__(self, weights: MemberWeights | None = None) -> None:
        self.weights = weights

    def start(self, roster: Roster) -> None:
        if self.weights is not None:
            self.weights_ = roster.check_weights(self.weights)

    def combine(self, outputs: Outputs) -> Array:
        values, rows = np.ascontiguousarray(outputs.values.T, float), np.arange(outputs.n_rows)
        order = _order(values)
        weights = self.weights_[order]
        if outputs.present is not None:
            weights *= np.take_along_axis(outputs.present.T, order, axis=1)
        running = weights.cumsum(axis=1)
        middle = (running >= (0.5 - 1e-12) * running[:, -1:]).argmax(axis=1)
        return np.asarray(values[rows, order[rows, middle]])


def _order(values: Array) -> Array:
    """Like `argsort` along each row, but values that differ in their last bits alone may swap.

    Those bits are given to each value's position, because sorting plain integers is far faster.
    """
    low, bits = 2 ** int(values.shape[1]).bit_length() - 1, values.view(np.int64)
    keys = bits ^ (bits >> 63 & np.iinfo(np.int64).max)  # Negative floats count downwards.
    keys &= ~low
    keys |= np.arange(values.shape[1])
    keys.sort(axis=1)
    return np.asarray(keys & low)
