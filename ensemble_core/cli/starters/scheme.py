"""A boosting scheme for Ensemble Parts."""

import numpy as np

from ensemble_core.kit import Array, Parts, Positive, Reweighting, hookimpl

ENSEMBLE_CONTRACT = 1


class Starter(Reweighting):
    """AdaBoost whose weights stop growing, so that wrong labels cannot take over.

    `Reweighting` fits each member to the weighted rows and gives it AdaBoost's coefficient. For
    another kind of scheme, subclass `Scheme` and write `pose` and `weigh`.

    Parameters
    ----------
    cap : float, default=20.0
        The most that a row can weigh, relative to one on the decision boundary.
    """

    def __init__(self, cap: Positive = 20.0) -> None:
        self.cap = cap

    def log_weight(self, margin: Array) -> Array:
        # A margin is positive where the vote so far is right.
        return np.asarray(np.minimum(-margin, np.log(self.cap)))


@hookimpl
def ensemble_schemes() -> Parts:
    return {"starter": Starter}
