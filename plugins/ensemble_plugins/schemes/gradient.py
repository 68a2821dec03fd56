"""Gradient boosting, Newton boosting and L2Boost."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ensemble_core.kit import (
    Array,
    Candidate,
    Gradients,
    Line,
    Loss,
    LossSpec,
    Problem,
    Rows,
    Run,
    Scheme,
    Task,
    Verdict,
    linear_probabilities,
    resolve,
    sum_by_leaf,
)


class _LossDescent(Scheme):
    """Each member is a step down a loss. With more than two classes, each class gets a member."""

    default_rate = 0.1
    # Whether members are fitted to Newton steps. If not, they are fitted to the gradient, and the
    # loss then chooses the size of the step.
    uses_hessian: bool
    tree_hints: Mapping[str, Any]  # Defaults for the tree's parameters. The loss can override them.

    loss_: Loss

    def __init__(self, loss: LossSpec = None) -> None:
        self.loss = loss

    def check_parts(self, task: Task) -> None:
        default = "log_loss" if task == "classification" else "l2"
        self.loss_ = resolve("loss", self.loss or default, task)

    @property
    def multiclass(self) -> bool:  # type: ignore[override]
        return self.loss_.multiclass

    @property
    def needs_all_rows(self) -> bool:  # type: ignore[override]
        return self.loss_.needs_all_rows

    @property
    def fitted_loss(self) -> Loss | None:  # type: ignore[override]
        return self.loss_ if self.loss_.has_value else None

    @property
    def calibration(self) -> Any:  # type: ignore[override]
        return self.loss_.calibration

    @property
    def hints(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {**self.tree_hints, **self.loss_.hints}

    def default_metric(self, n_classes: int) -> str | None:
        return self.loss_.metric

    def start(self, run: Run) -> Array | float:
        return self.loss_.start(run)

    def pose(self, run: Run) -> Sequence[Problem]:
        if run.n_classes <= 2:
            return [Gradients(self._derivatives)]
        run.each(self._derivatives)
        return [
            Gradients(partial(self._class_derivatives, k), column=k) for k in range(run.n_classes)
        ]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        if self.uses_hessian:
            return Verdict([self._limit_step(run, member) for member in members])
        coefficients, has_moved = [], False
        for member in members:
            steps = self.loss_.best_steps(Line(run, member))
            if member.n_leaves:
                member.set_leaves(steps)
            else:
                steps = steps.clip(min=0)
            coefficients.append(1.0 if member.n_leaves else float(steps[0]))
            has_moved |= bool(steps.any())
        return Verdict(coefficients) if has_moved else Verdict(None, "no step lowers the loss")

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        return {"loss": self.loss_.value(rows.target, rows.score)} if self.loss_.has_value else {}

    def link(self, score: Array) -> Array:
        return self.loss_.link(score)

    def _limit_step(self, run: Run, member: Candidate) -> float:
        """Limit a member's outputs to the loss's `max_step`, and return its coefficient.

        Newton steps overshoot on a log scale: for a target that is 100 times its prediction, the
        step is 99 where 4.6 would be right.
        """
        limit = self.loss_.max_step
        if run.n_classes or math.isinf(limit) or member.reach <= limit:
            return 1.0
        if not member.n_leaves:
            return limit / member.reach
        totals = run.sum(lambda rows: _totals_by_leaf(member, rows))
        member.set_leaves((totals[0] / np.maximum(totals[1], 1)).clip(-limit, limit))
        return 1.0

    def _derivatives(self, rows: Rows) -> tuple[Array, Array | float]:
        rows.state.pop("slopes", None)  # Free the last round's arrays first.
        gradient, hessian = self.loss_.derivatives(rows.target, rows.score)
        if rows.n_classes > 2 or not self.uses_hessian:  # Only then are they read again.
            rows.state["slopes"] = gradient, hessian
        return gradient, hessian if self.uses_hessian else 1.0

    def _class_derivatives(self, k: int, rows: Rows) -> tuple[Array, Array | float]:
        gradient, hessian = rows.state["slopes"]
        return gradient[:, k], hessian[:, k] if self.uses_hessian else 1.0


def _totals_by_leaf(member: Candidate, rows: Rows) -> list[Array]:
    """Return the sum of a member's outputs in each leaf, and the number of rows there."""
    leaves, outputs = member.leaves(rows), member.output(rows)
    return [
        sum_by_leaf(leaves, terms, member.n_leaves) for terms in (outputs, np.ones(len(leaves)))
    ]


class Gradient(_LossDescent):
    """Gradient boosting: any regressor is fitted to the gradient of the loss.

    A line search then sets the value of each leaf or, for other learners, the size of the step.

    Parameters
    ----------
    loss : loss spec, optional
        The loss to minimise. The default is "log_loss" for classes and "l2" for numbers.

    Attributes
    ----------
    loss_ : Loss
        The resolved loss.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Friedman (2001), "Greedy function approximation: a gradient boosting machine".

    Examples
    --------
    >>> from ensemble_core import BoostingRegressor
    >>> X, y = [[0], [1]] * 20, [2, 6] * 20
    >>> model = BoostingRegressor(scheme="gradient", n_estimators=50, random_state=0)
    >>> model.fit(X, y).predict([[0], [1]]).round()
    array([2., 6.])
    """

    uses_hessian = False
    tree_hints = {"max_depth": 3, "category_smoothing": 10.0}


class Newton(_LossDescent):
    """Newton boosting: each member is a second-order step on the loss.

    If the loss's Hessian can be 0, members are fitted to the gradient instead, and a line search
    finds their steps.

    Parameters
    ----------
    loss : loss spec, optional
        The loss to minimise. The default is "log_loss" for classes and "l2" for numbers.

    Attributes
    ----------
    loss_ : Loss
        The resolved loss.
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Chen and Guestrin (2016), "XGBoost: a scalable tree boosting system".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(scheme="newton", n_estimators=10, random_state=0)
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    tree_hints = {
        "max_depth": 6,
        "l2_regularization": 1.0,
        "min_child_weight": 0.01,
        "max_features": 0.5,
        "splitter": "mixed",
        "category_smoothing": 10.0,
    }

    @property
    def uses_hessian(self) -> bool:  # type: ignore[override]
        return self.loss_.is_curved


class L2Boost(Scheme):
    """Each member is fitted to the residuals. In classification, the targets are -1 and +1.

    Attributes
    ----------
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Bühlmann and Yu (2003), "Boosting with the L2 loss: regression and classification".

    Examples
    --------
    >>> from ensemble_core import BoostingRegressor
    >>> X, y = [[0], [1]] * 20, [2, 6] * 20
    >>> model = BoostingRegressor(scheme="l2boost", n_estimators=50, random_state=0)
    >>> model.fit(X, y).predict([[0], [1]]).round()
    array([2., 6.])
    """

    default_rate = 0.1
    calibration = "auto"
    hints = {"max_depth": 3, "category_smoothing": 10.0}

    def start(self, run: Run) -> float:
        return run.mean(lambda rows: rows.target)

    def pose(self, run: Run) -> Sequence[Problem]:
        return [Gradients(lambda rows: (rows.score - rows.target, 1.0))]

    def default_metric(self, n_classes: int) -> str | None:
        # Clipping gives some rows a probability of 0, and those would dominate a log loss.
        return None if n_classes == 0 else "roc_auc" if n_classes == 2 else "accuracy"

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        return {"loss": (rows.score - rows.target) ** 2 / 2}

    def link(self, score: Array) -> Array:
        return linear_probabilities(score) if self.n_classes_ else score
