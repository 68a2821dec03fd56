"""LogitBoost, which fits regressors to the working responses of logistic regression."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ensemble_core.kit import (
    Array,
    Candidate,
    Positive,
    Problem,
    Rows,
    Run,
    Scheme,
    Targets,
    Verdict,
    exp,
    kernel,
    pointer,
    probabilities,
)
from ensemble_plugins.losses.log_loss import LogLoss

MIN_WEIGHT = 1e-15
_LOG_LOSS = LogLoss()


class LogitBoost(Scheme):
    """Regressors are fitted to Newton steps on the log loss, with a limit on each row's step.

    Parameters
    ----------
    max_response : float, default=4.0
        The largest target that a badly misclassified row can get.

    Attributes
    ----------
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Friedman, Hastie and Tibshirani (2000), "Additive logistic regression: a statistical view of
    boosting".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="logitboost", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    tasks = ("classification",)
    multiclass = True
    auto_rate = 0.3
    calibration = "auto"
    hints = {"max_depth": 3}

    def __init__(self, max_response: Positive = 4.0) -> None:
        self.max_response = max_response

    def default_metric(self, n_classes: int) -> str:
        return "roc_auc" if n_classes == 2 else "accuracy"

    def pose(self, run: Run) -> Sequence[Problem]:
        if run.n_classes == 2:
            return [Targets(self._binary_problem)]
        run.defer(lambda rows: rows.state.update(proba=probabilities(rows.score)))
        return [Targets(partial(self._class_problem, k), column=k) for k in range(run.n_classes)]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        return Verdict([1 - 1 / run.n_classes] * len(members))

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        return {"loss": _LOG_LOSS.value(rows.target, rows.score)}

    def decision(self, score: Array) -> Array:
        return score if score.ndim == 1 else score - score.mean(axis=1, keepdims=True)

    def _binary_problem(self, rows: Rows) -> tuple[Array, Array]:
        response, weight = np.empty(len(rows.y)), np.empty(len(rows.y))
        _working_responses(rows.target, rows.score, float(self.max_response), response, weight)
        return response, weight

    def _class_problem(self, k: int, rows: Rows) -> tuple[Array, Array]:
        proba, floor = rows.state["proba"][:, k], 1 / self.max_response
        response = np.where(rows.y == k, 1 / proba.clip(floor), -1 / (1 - proba).clip(floor))
        return response, np.maximum(proba * (1 - proba), MIN_WEIGHT)


@kernel
def _working_responses(
    y: Array, score: Array, limit: float, response: Array, weight: Array
) -> None:
    signs, scores = pointer(y, 0), pointer(score, 0)
    responses, weights = pointer(response, 0), pointer(weight, 0)
    for row in range(len(y)):
        odds_against = exp(-2.0 * signs[row] * scores[row])
        likelihood = 1 / (1 + odds_against)
        responses[row] = signs[row] * min(1 + odds_against, limit)
        weights[row] = max(likelihood * (odds_against * likelihood), MIN_WEIGHT)
