"""Squared error."""

import numpy as np

from ensemble_core.kit import Array, Line, Loss


class SquaredError(Loss):
    """Half the squared residual. Its best constant is the mean."""

    tasks = ("regression",)
    metric = "neg_mean_squared_error"

    def value(self, y: Array, score: Array) -> Array:
        losses = np.asarray(score - y, np.float64)
        losses *= losses
        losses *= 0.5
        return losses

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return score - y, 1.0

    def best_steps(self, line: Line) -> Array:
        return line.newton_steps(self)
