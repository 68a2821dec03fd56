"""LogitBoost (Friedman, Hastie and Tibshirani 2000)."""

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

LEAST_WEIGHT = 1e-15
_LOG_LOSS = LogLoss()


class LogitBoost(Scheme):
    """Regressors are fitted to Newton steps on the log loss, each step held within limits.

    Args:
        max_response: The largest target that a badly misjudged row can get.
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
            return [Targets(self._of_two)]
        run.defer(lambda rows: rows.state.update(proba=probabilities(rows.score)))
        return [Targets(partial(self._of_class, k), column=k) for k in range(run.n_classes)]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        return Verdict([1 - 1 / run.n_classes] * len(members))

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        return {"loss": _LOG_LOSS.value(rows.target, rows.score)}

    def decision(self, score: Array) -> Array:
        return score if score.ndim == 1 else score - score.mean(axis=1, keepdims=True)

    def _of_two(self, rows: Rows) -> tuple[Array, Array]:
        response, weight = np.empty(len(rows.y)), np.empty(len(rows.y))
        _respond(rows.target, rows.score, float(self.max_response), response, weight)
        return response, weight

    def _of_class(self, k: int, rows: Rows) -> tuple[Array, Array]:
        proba, least = rows.state["proba"][:, k], 1 / self.max_response
        response = np.where(rows.y == k, 1 / proba.clip(least), -1 / (1 - proba).clip(least))
        return response, np.maximum(proba * (1 - proba), LEAST_WEIGHT)


@kernel
def _respond(y: Array, score: Array, limit: float, response: Array, weight: Array) -> None:
    signs, scores = pointer(y, 0), pointer(score, 0)
    responses, weights = pointer(response, 0), pointer(weight, 0)
    for row in range(len(y)):
        against = exp(-2.0 * signs[row] * scores[row])
        right = 1 / (1 + against)
        responses[row] = signs[row] * min(1 + against, limit)
        weights[row] = max(right * (against * right), LEAST_WEIGHT)
