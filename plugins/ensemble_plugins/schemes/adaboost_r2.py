"""AdaBoost for regression."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ensemble_core.kit import (
    LEAST_ERROR,
    NO_EDGE,
    Array,
    Candidate,
    Problem,
    Rows,
    Run,
    Scheme,
    Targets,
    Verdict,
    reweigh,
    vote,
)


class AdaBoostR2(Scheme):
    """AdaBoost.R2: the weighted median of regressors, each fitted with more weight on large errors.

    Parameters
    ----------
    shape : "linear", "square" or "exponential", default="linear"
        How a row's loss depends on its error, as a share of the member's largest error.

    Attributes
    ----------
    n_classes_ : int
        The number of classes in the run, or 0 in regression.

    References
    ----------
    Drucker (1997), "Improving regressors using boosting techniques".

    Examples
    --------
    >>> from ensemble_core import BoostingRegressor
    >>> X, y = [[0], [1]] * 20, [2, 6] * 20
    >>> model = BoostingRegressor(scheme="adaboost_r2", n_estimators=50, random_state=0)
    >>> model.fit(X, y).predict([[0], [1]]).round()
    array([2., 6.])
    """

    tasks = ("regression",)
    has_voters = True
    revises = True
    combiner = "median"
    calibration = "auto"
    hints = {"max_depth": 8, "raw_targets": True}

    def __init__(self, shape: Literal["linear", "square", "exponential"] = "linear") -> None:
        self.shape = shape

    def pose(self, run: Run) -> Sequence[Problem]:
        def log_weight(rows: Rows) -> Array:
            # The logarithms are kept between rounds, so only the new members are added.
            logs = rows.state.setdefault("logs", np.zeros(len(rows.y)))
            for done in range(rows.state.get("n_done", 0), len(run.members)):
                losses = self._losses(rows, run.members[done], run.history[done]["largest_error"])
                logs -= run.coefficients[done] * (1 - losses)
            rows.state["n_done"] = len(run.members)
            return np.asarray(logs)

        reweigh(run, log_weight)
        return [Targets(lambda rows: (rows.y, rows.state["weight"]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        member, error = members[0], 0.0
        largest = run.max(lambda rows: np.abs(rows.y - member.output(rows)))
        spread = run.max(lambda rows: rows.y) - run.min(lambda rows: rows.y)
        is_perfect = largest <= LEAST_ERROR * spread or not spread
        if not is_perfect:
            error = run.mean(
                lambda rows: rows.state["weight"] * self._losses(rows, member, largest)
            )
        notes = {"error": error, "largest_error": largest}
        if error >= 0.5:
            return Verdict(None if run.members else [1.0], NO_EDGE, notes=notes)
        coefficient = math.log((1 - error) / max(error, LEAST_ERROR))
        return vote(run, coefficient, is_perfect, notes)

    def _losses(self, rows: Rows, member: Candidate, largest: float) -> Array:
        share: Array = np.abs(rows.y - member.output(rows)) / (largest or 1)
        if self.shape == "exponential":
            return np.asarray(-np.expm1(-share))
        return share if self.shape == "linear" else share**2
