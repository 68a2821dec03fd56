"""Discrete AdaBoost, and its three forms for more than two classes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ensemble_core.kit import (
    Array,
    Candidate,
    Problem,
    Reweighting,
    Rows,
    Run,
    Targets,
    Verdict,
    probabilities,
    reweigh,
    shares,
)

MAX_EXPONENT = 700.0


class AdaBoostM1(Reweighting):
    """AdaBoost.M1, whose members must be right on more than half of the weight.

    That condition holds however many classes there are, so with many classes it needs strong
    members. With two classes it is the same as `adaboost`.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Freund and Schapire (1997), "A decision-theoretic generalization of on-line learning and an
    application to boosting".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="adaboost_m1", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    multiclass = True

    def may_fail_on_many_classes(self, has_given_rounds: bool) -> bool:
        return not (has_given_rounds or self.has_binary_members)

    def log_weight(self, margin: Array) -> Array:
        return -margin if self.n_classes_ == 2 else -2 * margin

    def verdict(self, run: Run, error: float, is_perfect: bool) -> Verdict:
        verdict = super().verdict(run, error, is_perfect)
        if verdict.coefficients is None:
            return verdict
        # The mean exponential loss can be computed from the errors. It bounds the training error.
        factor = math.exp(min(run.learning_rate * verdict.coefficients[0], MAX_EXPONENT))
        loss = (1 - error) / factor + error * factor
        loss *= run.history[-1]["loss"] if run.history else 1.0
        return replace(verdict, notes={"error": error, "loss": loss, "bound": min(1.0, loss)})

    def link(self, score: Array) -> Array:
        return probabilities(score if score.ndim == 1 else 2 * score)


class AdaBoost(AdaBoostM1):
    """Classifiers vote. Each is fitted with more weight on the rows that the vote gets wrong.

    With more than two classes this is SAMME, whose members only have to beat random guessing.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Freund and Schapire (1997), "A decision-theoretic generalization of on-line learning and an
    application to boosting".

    Zhu, Zou, Rosset and Hastie (2009), "Multi-class AdaBoost".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="adaboost", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    def coefficient(self, run: Run, error: float) -> float:
        return super().coefficient(run, error) + 0.5 * math.log(self.n_classes_ - 1)

    def chance(self) -> float:
        return 1 - 1 / self.n_classes_


class AdaBoostMH(AdaBoostM1):
    """AdaBoost on every pair of a row and a class, asking whether the row has that class.

    Parameters
    ----------
    factorised : bool, default=False
        Whether a round keeps a single member, which votes for or against every class. If not, a
        round keeps one member for each class.

    Attributes
    ----------
    row_weight_ : float
        The mean weight of a training row.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Schapire and Singer (1999), "Improved boosting algorithms using confidence-rated predictions".

    Kégl (2013), on the factorised form.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="adaboost_mh", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    has_binary_members = True

    def __init__(self, factorised: bool = False) -> None:
        self.factorised = factorised

    def pose(self, run: Run) -> Sequence[Problem]:
        if run.n_classes == 2:
            return super().pose(run)
        reweigh(run, self._log_weights)
        problems = [Targets(partial(_class_problem, k), column=k) for k in range(run.n_classes)]
        constant = Targets(lambda rows: (np.ones_like(rows.y), 1.0))
        return [*problems, constant] if self.factorised else problems

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        if run.n_classes == 2:
            return super().weigh(run, members)

        def agreement(rows: Rows) -> Array:
            """Return each member's edge on each class, with and without the round's weights."""
            signs, steps = _signs(rows), np.array([member.step(rows) for member in members])
            steps = steps if rows.weight is None else steps * rows.weight
            return np.array([steps @ (signs * rows.state["weight"]), steps @ signs])

        edges, unweighted_edges = run.sum(agreement) / run.total_weight
        votes, kept = np.eye(run.n_classes), np.ones(len(members))
        if self.factorised:
            best = np.abs(edges).sum(axis=1).round(12).argmax()
            kept = 1.0 * (np.arange(len(members)) == best)
            votes = np.where(edges > 0, 1, -1) * kept[:, None]
            members[best].spread(votes[best])
        is_perfect = bool((votes * unweighted_edges).sum() > run.n_classes - 1e-3 / run.n_rows)
        verdict = self.verdict(run, max(0.0, (1 - float((votes * edges).sum())) / 2), is_perfect)
        if verdict.coefficients is None:
            return verdict
        notes = dict(verdict.notes, bound=min(1.0, run.n_classes * verdict.notes["loss"]))
        return replace(verdict, coefficients=list(verdict.coefficients[0] * kept), notes=notes)

    def attention(self, rows: Rows, history: Sequence[Mapping[str, float]]) -> Array:
        if self.n_classes_ == 2:
            return -rows.margin
        return np.asarray(np.logaddexp.reduce(self._log_weights(rows), axis=1))

    def link(self, score: Array) -> Array:
        if score.ndim == 1:
            return super().link(score)
        logs = -np.logaddexp(0, math.log(self.n_classes_ - 1) - 2 * score)
        # Several probabilities can round to 1. The class with the highest score must still win.
        logs -= 1e-12 * (score < score.max(axis=1, keepdims=True))
        return shares(np.exp(logs - logs.max(axis=1, keepdims=True)))

    def _log_weights(self, rows: Rows) -> Array:
        signs = _signs(rows)
        return np.asarray(math.log(self.n_classes_ - 1) * (signs > 0) - signs * rows.score)


def _signs(rows: Rows) -> Array:
    return np.where(rows.y[:, None] == np.arange(rows.n_classes), 1.0, -1.0)


def _class_problem(k: int, rows: Rows) -> tuple[Array, Array]:
    weight = rows.state["weight"][:, k] * rows.n_classes
    return (rows.y == k).view(np.int8), np.maximum(weight, np.finfo(float).tiny)
