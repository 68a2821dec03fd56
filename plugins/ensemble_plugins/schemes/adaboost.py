"""AdaBoost (Freund and Schapire 1997), and beyond two classes SAMME (Zhu et al. 2009)."""

import math
from dataclasses import replace

from ensemble_core.kit import Array, Reweighting, Run, Verdict, probabilities

LARGEST_EXPONENT = 700.0


class AdaBoostM1(Reweighting):
    """AdaBoost for members that are right more than half the time, however many classes."""

    multiclass = True

    def may_fail_on_many_classes(self, has_given_rounds: bool) -> bool:
        return not (has_given_rounds or self.has_binary_members)

    def log_weight(self, margin: Array) -> Array:
        return -margin if self.n_classes_ == 2 else -2 * margin

    def verdict(self, run: Run, error: float, is_perfect: bool) -> Verdict:
        verdict = super().verdict(run, error, is_perfect)
        if verdict.coefficients is None:
            return verdict
        # The mean exponential loss follows from the errors, and bounds the training error.
        factor = math.exp(min(run.learning_rate * verdict.coefficients[0], LARGEST_EXPONENT))
        loss = (1 - error) / factor + error * factor
        loss *= run.history[-1]["loss"] if run.history else 1.0
        return replace(verdict, notes={"error": error, "loss": loss, "bound": min(1.0, loss)})

    def link(self, score: Array) -> Array:
        return probabilities(score if score.ndim == 1 else 2 * score)


class AdaBoost(AdaBoostM1):
    """Classifiers vote. Each is fitted with more weight on the rows that the vote gets wrong."""

    def coefficient(self, run: Run, error: float) -> float:
        return super().coefficient(run, error) + 0.5 * math.log(self.n_classes_ - 1)

    def chance(self) -> float:
        return 1 - 1 / self.n_classes_
