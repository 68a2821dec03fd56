"""A hard vote in which better members count for more (Nitzan & Paroush, 1982)."""

import numpy as np

from ensemble_core.kit import MemberWeights, Outputs, Roster, WeightedSum


class Weighted(WeightedSum):
    """A vote by given weights, or by the log-odds of each member's held-out accuracy.

    Args:
        weights: One for each member, as a list or by name; by default they are learned.
    """

    tasks = ("classification",)
    needs = "label"
    takes_mask = True

    def __init__(self, weights: MemberWeights | None = None) -> None:
        self.weights = weights

    @property
    def learns(self) -> bool:
        return self.weights is None

    def start(self, roster: Roster) -> None:
        if self.weights is not None:
            self.weights_ = roster.check_weights(self.weights)

    def learn(self, outputs: Outputs) -> None:
        right = (outputs.values == outputs.y) @ outputs.weight
        wrong = ((outputs.values != outputs.y) & (outputs.values >= 0)) @ outputs.weight
        log_odds = np.log((right + 1) / (wrong + 1) * (outputs.n_classes - 1))
        self.weights_ = np.maximum(log_odds, 0) if (log_odds > 0).any() else np.ones(len(right))
