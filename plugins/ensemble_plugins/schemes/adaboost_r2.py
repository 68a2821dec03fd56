"""AdaBoost.R2 (Drucker 1997)."""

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
    """Regressors are fitted with more weight on large errors, and their median is taken.

    Args:
        shape: How a row's loss follows from its error, as a share of the member's largest.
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
        if not (is_perfect := largest <= LEAST_ERROR * spread or not spread):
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
