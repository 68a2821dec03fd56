"""Losses of the margin `y * score`, for two classes."""

import numpy as np

from ensemble_core.kit import Array, Loss, linear_probabilities, probabilities

LARGEST_EXPONENT = 300.0


class Exponential(Loss):
    """AdaBoost's loss."""

    calibration = "auto"
    tasks = ("classification",)

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray(np.exp(np.minimum(-y * score, LARGEST_EXPONENT)))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        value = self.value(y, score)
        return -y * value, value


class CappedExponential(Loss):
    """MadaBoost's loss: exponential for rows that are right, and linear for those that are not."""

    calibration = "auto"
    tasks = ("classification",)
    is_curved = False

    def value(self, y: Array, score: Array) -> Array:
        margin = y * score
        return np.asarray(np.exp(-margin.clip(min=0)) - margin.clip(max=0))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        margin = y * score
        pull = np.exp(-margin.clip(min=0))
        return -y * pull, pull * (margin >= 0)

    def link(self, score: Array) -> Array:
        return probabilities(score / 2)


class Hinge(Loss):
    """The loss of support vector machines."""

    calibration = "always"
    tasks = ("classification",)
    is_curved = False

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray(np.maximum(1 - y * score, 0))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, float]:
        return np.where(y * score < 1, -y, 0.0), 0.0


class ModifiedHuber(Loss):
    """The squared hinge, continued as a line below a margin of -1 (Zhang 2004)."""

    calibration = "auto"
    tasks = ("classification",)
    is_curved = False

    def value(self, y: Array, score: Array) -> Array:
        margin = y * score
        return np.asarray(np.where(margin < -1, -4 * margin, np.maximum(1 - margin, 0) ** 2))

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        margin = y * score
        return -2 * y * np.clip(1 - margin, 0, 2), 2.0 * ((margin >= -1) & (margin < 1))

    def link(self, score: Array) -> Array:
        return linear_probabilities(score)
