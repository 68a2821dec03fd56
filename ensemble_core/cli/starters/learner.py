"""A learner for Ensemble Parts."""

import numpy as np

from ensemble_core import kit

ENSEMBLE_CONTRACT = 1


class Starter(kit.Learner):
    """Ridge regression on the target, or on an indicator of each class.

    Parameters
    ----------
    penalty : float, default=0.01
        The L2 penalty, relative to each column's variance.
    """

    def __init__(self, penalty: kit.Positive = 0.01) -> None:
        self.penalty = penalty

    def learn(self, data: kit.Dataset) -> None:
        weight = data.counts
        weight = weight / weight.sum()
        X = np.nan_to_num(data.table.matrix)
        y = data.y if data.classes is None else np.eye(len(data.classes))[data.y]
        centre = weight @ X
        weighted = (X - centre).T * weight
        gram = weighted @ (X - centre)
        self.slopes_ = np.linalg.pinv(gram + self.penalty * np.diag(gram.diagonal())) @ weighted @ y
        self.offset_ = weight @ y - centre @ self.slopes_

    def predict_prepared(self, table: kit.Table) -> kit.Array:
        fitted: kit.Array = np.nan_to_num(table.matrix) @ self.slopes_ + self.offset_
        return fitted if fitted.ndim == 1 else kit.shares(fitted.clip(1e-6, None))


class StarterClassifier(kit.Classifier, Starter):
    """Ridge regression on an indicator of each class."""


class StarterRegressor(kit.Regressor, Starter):
    """Ridge regression."""


@kit.hookimpl
def ensemble_learners() -> kit.Parts:
    return {"starter": kit.ByTask(StarterClassifier, StarterRegressor)}
