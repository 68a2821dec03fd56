"""Squared error."""

import numpy as np

from ensemble_core.kit import Array, Loss, Run


class SquaredError(Loss):
    """Half the squared residual. Its best constant is the mean."""

    tasks = ("regression",)

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray((score - y) ** 2 / 2)

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return score - y, 1.0

    def start(self, run: Run) -> float:
        return run.mean(lambda rows: rows.y)

    def link(self, score: Array) -> Array:
        return score
