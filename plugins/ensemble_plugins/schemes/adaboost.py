"""AdaBoost (Freund and Schapire 1997), and beyond two classes SAMME (Zhu et al. 2009)."""

import math

from ensemble_core.kit import Array, Reweighting, Run, probabilities


class AdaBoost(Reweighting):
    """Classifiers vote. Each is fitted with more weight on the rows that the vote gets wrong."""

    multiclass = True

    def log_weight(self, margin: Array) -> Array:
        return -margin if self.n_classes_ == 2 else -2 * margin

    def coefficient(self, run: Run, error: float) -> float:
        return super().coefficient(run, error) + 0.5 * math.log(self.n_classes_ - 1)

    def chance(self) -> float:
        return 1 - 1 / self.n_classes_

    def link(self, score: Array) -> Array:
        return probabilities(score if score.ndim == 1 else 2 * score)
