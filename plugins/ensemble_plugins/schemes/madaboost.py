"""MadaBoost (Domingo and Watanabe 2000)."""

import math

import numpy as np

from ensemble_core.kit import Array, Reweighting, Run, probabilities


class MadaBoost(Reweighting):
    """AdaBoost in which no row ever weighs more than it did at the start.

    Args:
        half: Whether to take the shorter steps for which convergence is proved.
    """

    def __init__(self, half: bool = False) -> None:
        self.half = half

    def log_weight(self, margin: Array) -> Array:
        return np.asarray(np.minimum(-margin, 0))

    def coefficient(self, run: Run, error: float) -> float:
        return super().coefficient(run, math.sqrt(error / 2) if self.half else error)

    def link(self, score: Array) -> Array:
        return probabilities(score / 2)
