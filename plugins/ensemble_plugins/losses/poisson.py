"""The Poisson loss, for counts and rates."""

import math

import numpy as np

from ensemble_core.kit import LONGEST_STEP, Array, InputError, Loss, Run

LARGEST_EXPONENT = 300.0
LEAST_MEAN = 1e-12


class Poisson(Loss):
    """The score is the logarithm of the expected count, so predictions are positive."""

    tasks = ("regression",)
    max_step = LONGEST_STEP

    def value(self, y: Array, score: Array) -> Array:
        return np.asarray(self.link(score) - y * score)

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        expected = self.link(score)
        return expected - y, expected

    def start(self, run: Run) -> float:
        if (least := run.min(lambda rows: rows.y)) < 0:
            raise InputError(
                f"The loss 'poisson' needs targets of at least 0, but y goes down to {least:g}. "
                "Use 'l2' or 'huber'."
            )
        return math.log(run.mean(lambda rows: rows.y) or LEAST_MEAN)

    def link(self, score: Array) -> Array:
        return np.asarray(np.exp(np.minimum(score, LARGEST_EXPONENT)))
