"""A loss for Ensemble Parts."""

import numpy as np

from ensemble_core.kit import Array, Fraction, Loss, Parts, hookimpl

ENSEMBLE_CONTRACT = 1


class Starter(Loss):
    """Log loss with smoothed labels, which keeps probabilities away from 0 and 1.

    `y` is -1 or +1 and `score` is half the log-odds. More classes are fitted one against the rest.

    Parameters
    ----------
    trust : float, default=0.98
        The factor by which the labels are shrunk. 1 gives the plain log loss.
    """

    tasks = ("classification",)

    def __init__(self, trust: Fraction = 0.98) -> None:
        self.trust = trust

    def value(self, y: Array, score: Array) -> Array:
        size = np.abs(score)  # np.logaddexp(score, -score) is the same, and much slower.
        return np.asarray(size + np.log1p(np.exp(-2 * size)) - self.trust * y * score)

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        expected = np.tanh(score)
        return expected - self.trust * y, 1 - expected**2


@hookimpl
def ensemble_losses() -> Parts:
    return {"starter": Starter}
