"""MadaBoost, which caps AdaBoost's weights."""

import math

import numpy as np

from ensemble_core.kit import Array, Reweighting, Run, probabilities


class MadaBoost(Reweighting):
    """AdaBoost in which no row ever weighs more than it did at the start.

    Parameters
    ----------
    half : bool, default=False
        Whether to take the shorter steps for which the paper proves convergence.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Domingo and Watanabe (2000), "MadaBoost: a modification of AdaBoost".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="madaboost", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def __init__(self, half: bool = False) -> None:
        self.half = half

    def log_weight(self, margin: Array) -> Array:
        return np.asarray(np.minimum(-margin, 0))

    def coefficient(self, run: Run, error: float) -> float:
        return super().coefficient(run, math.sqrt(error / 2) if self.half else error)

    def link(self, score: Array) -> Array:
        return probabilities(score / 2)
