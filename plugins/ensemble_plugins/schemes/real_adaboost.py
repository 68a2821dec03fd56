"""Real and Gentle AdaBoost, whose members output a confidence instead of a label."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ensemble_core.kit import (
    LEAST_ERROR,
    NO_EDGE,
    Array,
    Candidate,
    OutputKind,
    Positive,
    Problem,
    Reweighting,
    Rows,
    Run,
    Targets,
    Verdict,
    reweigh,
    shares,
    sum_by_leaf,
)

MAX_EXPONENT = 700.0
MIN_PROBABILITY = 1e-6


class _RealValued(Reweighting):
    """AdaBoost's weights, with members whose outputs are added to the score as they are."""

    def log_weight(self, margin: Array) -> Array:
        return -margin

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        return Verdict([1.0]) if members[0].reach > LEAST_ERROR else Verdict(None, NO_EDGE)

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        loss = np.minimum(-rows.margin, MAX_EXPONENT)
        return {**super().measure(rows), "loss": np.exp(loss, out=loss)}


class GentleBoost(_RealValued):
    """Regressors are fitted to -1 and +1 under AdaBoost's weights, so no step exceeds 1.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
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
    >>> model = BoostingClassifier(scheme="gentleboost", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    needs: OutputKind = "value"

    def pose(self, run: Run) -> Sequence[Problem]:
        reweigh(run, lambda rows: self.log_weight(rows.margin))
        return [Targets(lambda rows: (rows.target, rows.state["weight"]))]

    def transform(self, output: Array) -> Array:
        return np.clip(output, -1, 1)


class RealAdaBoost(_RealValued):
    """Each member adds half the log-odds of its probabilities to the score.

    With more than two classes this is SAMME.R.

    Parameters
    ----------
    smoothing : float or "auto", default="auto"
        The share of the total weight that is added to each class in each leaf of a tree. "auto" is
        half the weight of an average row.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Schapire and Singer (1999), "Improved boosting algorithms using confidence-rated predictions".

    Zhu, Zou, Rosset and Hastie (2009), "Multi-class AdaBoost".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="real_adaboost", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    needs: OutputKind = "proba"
    multiclass = True

    def __init__(self, smoothing: Positive | Literal["auto"] = "auto") -> None:
        self.smoothing = smoothing

    @property
    def hints(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {**super().hints, "criterion": "exponential" if self.n_classes_ == 2 else "gini"}

    def may_fail_on_many_classes(self, has_given_rounds: bool) -> bool:
        return True

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        member, n_classes = members[0], run.n_classes

        def by_leaf_and_class(rows: Rows) -> Array:
            weight = rows.state["weight"]
            weight = weight if rows.weight is None else weight * rows.weight
            cells = member.leaves(rows) * n_classes + rows.y
            return sum_by_leaf(cells, weight, member.n_leaves * n_classes)

        if member.n_leaves:
            smoothing = 0.5 / run.n_rows if self.smoothing == "auto" else self.smoothing
            totals = run.sum(by_leaf_and_class).reshape(-1, n_classes) / run.total_weight
            member.set_leaves(shares(totals + smoothing))
        return super().weigh(run, members)

    def transform(self, output: Array) -> Array:
        logs = np.log(output.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        centred: Array = logs - logs.mean(axis=1, keepdims=True)
        return centred[:, 1] if self.n_classes_ == 2 else centred
