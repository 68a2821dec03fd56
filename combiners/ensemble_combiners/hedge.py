"""Multiplicative weights, which go on learning as labels arrive (Freund & Schapire, 1997)."""

import numpy as np
from scipy.special import softmax

from ensemble_core.kit import Array, Fraction, Outputs, Positive, Roster, WeightedSum

LEAST_PROBABILITY = 1e-6


class Hedge(WeightedSum):
    """Weights each member by exp(-rate * its loss so far). Feed it with `update_combiner`.

    Args:
        rate: With a rate, a row's loss lies in [0, 1]: one minus the probability of the true
            class, or the absolute error as a share of the range of the targets seen. By default
            it is the log loss, or the squared error over twice the best member's, and the rate
            is sqrt(8 ln(n_members) / rows seen).
        discount: Multiplies past losses at each new row; below 1, it follows a drifting stream.
        pretrain: Start from the held-out outputs; if False, from equal weights.
    """

    def __init__(
        self, rate: Positive | None = None, discount: Fraction = 1.0, pretrain: bool = True
    ) -> None:
        self.rate = rate
        self.discount = discount
        self.pretrain = pretrain

    @property
    def learns(self) -> bool:
        return self.pretrain

    def start(self, roster: Roster) -> None:
        self.losses_, self.n_seen_ = np.zeros(len(roster.names)), 0.0
        self.range_: list[float] = []
        self.weights_ = softmax(self.losses_)

    def learn(self, outputs: Outputs) -> None:
        self.update(outputs)

    def update(self, outputs: Outputs) -> None:
        fading = self.discount ** np.arange(outputs.n_rows, -1, -1.0)
        weight = fading[1:] * outputs.weight
        self.losses_ = fading[0] * self.losses_ + self._row_losses(outputs) @ weight
        self.n_seen_ = float(fading[0] * self.n_seen_ + weight.sum())
        rate = self.rate or np.sqrt(8 * np.log(outputs.n_members) / self.n_seen_)
        unit = 1.0
        if not (self.rate or outputs.n_classes):
            unit = 2 * max(self.losses_.min(), 1e-12 * self.losses_.max()) / self.n_seen_ or 1.0
        self.weights_ = softmax(-rate * (self.losses_ / unit))

    def _row_losses(self, outputs: Outputs) -> Array:
        if outputs.n_classes:
            right = outputs.values[:, np.arange(outputs.n_rows), outputs.y]
            return np.asarray(1 - right if self.rate else -np.log(right + LEAST_PROBABILITY))
        if not self.rate:
            return np.asarray((outputs.values - outputs.y) ** 2)
        seen = np.append(self.range_, outputs.y)
        self.range_ = [float(seen.min()), float(seen.max())]
        errors = np.abs(outputs.values - outputs.y)
        return np.asarray(np.minimum(errors / (np.ptp(seen) or errors.max() or 1), 1))
