"""A base for schemes that weight rows by their margin, as AdaBoost does."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ensemble_core.parts.combiner import OutputKind
from ensemble_core.parts.problems import Problem, Targets
from ensemble_core.parts.rounds import Rows, Run
from ensemble_core.parts.scheme import Candidate, Scheme, Verdict
from ensemble_core.runtime.arrays import Array

LEAST_ERROR = 1e-10


def reweigh(run: Run, log_weight: Callable[[Rows], Array]) -> None:
    """Set `rows.state["weight"]` to `exp(log_weight(rows))`, scaled to a mean of 1.

    Weights are never a running product, so they cannot overflow, and a row whose weight
    underflows can come back.
    """

    def exponentiate(rows: Rows) -> tuple[float, float]:
        logs = log_weight(rows)
        top = rows.state["top"] = logs.max()
        weight = rows.state["weight"] = np.exp(logs - top)
        return top, (weight if rows.weight is None else weight * rows.weight).sum()

    def rescale(rows: Rows) -> None:
        rows.state["weight"] *= math.exp(rows.state["top"] - log_mean)

    tops, totals = np.array(run.each(exponentiate)).T
    log_mean = tops.max() + math.log((totals * np.exp(tops - tops.max())).sum() / run.total_weight)
    run.each(rescale)


class Reweighting(Scheme):
    """Classifiers vote, each fitted to weights that follow from the margins so far.

    A subclass gives `log_weight`, and may change `coefficient` and `chance`.
    """

    tasks = ("classification",)
    needs: OutputKind = "label"
    has_voters = True
    hints = {"max_depth": 3}

    def log_weight(self, margin: Array) -> Array:
        """Return the logarithm of each row's weight, up to a constant."""
        raise NotImplementedError

    def coefficient(self, run: Run, error: float) -> float:
        """Return what a member with this weighted error is worth."""
        return 0.5 * math.log((1 - error) / error)

    def chance(self) -> float:
        """Return the error at which a member is useless."""
        return 0.5

    def pose(self, run: Run) -> Sequence[Problem]:
        reweigh(run, lambda rows: self.log_weight(rows.margin))
        return [Targets(lambda rows: (rows.y, rows.state["weight"]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        def mistakes(rows: Rows) -> tuple[float, int]:
            is_wrong = members[0].output(rows) != rows.y
            weight = rows.state["weight"] * is_wrong
            weight = weight if rows.weight is None else weight * rows.weight
            return weight.sum(), int(np.count_nonzero(is_wrong))

        wrong_weight, n_wrong = run.sum(mistakes)
        error = float(wrong_weight) / run.total_weight
        notes = {"error": error}
        if error >= self.chance() - LEAST_ERROR:
            return Verdict(None, "the member was no better than chance", notes=notes)
        coefficient = self.coefficient(run, max(error, LEAST_ERROR))
        if n_wrong:
            return Verdict([coefficient], notes=notes)
        outvoting = coefficient + sum(run.coefficients) / run.learning_rate
        return Verdict([outvoting], "a member made no mistake", notes=notes)
