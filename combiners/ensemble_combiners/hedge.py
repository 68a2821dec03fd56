"""Multiplicative weights, which go on learning as labels arrive (Freund & Schapire, 1997)."""

import numpy as np
from scipy.special import softmax

from ensemble_core.kit import Array, Fraction, Outputs, Positive, Roster, WeightedSum


class Hedge(WeightedSum):
    """Weights each member by exp(-rate * its loss so far). Feed it with `update_combiner`.

    A row's loss lies in [0, 1]: one minus the probability of the true class, or the absolute
    error as a share of the range of the targets seen.

    Args:
        rate: By default sqrt(8 ln(n_members) / rows seen), the best for that many rows.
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
        self.weights_ = softmax(-rate * self.losses_)

    def _row_losses(self, outputs: Outputs) -> Array:
        if outputs.n_classes:
            return np.asarray(1 - outputs.values[:, np.arange(outputs.n_rows), outputs.y])
        seen = np.append(self.range_, outputs.y)
        self.range_ = [float(seen.min()), float(seen.max())]
        errors = np.abs(outputs.values - outputs.y)
        return np.asarray(np.minimum(errors / (np.ptp(seen) or errors.max() or 1), 1))
