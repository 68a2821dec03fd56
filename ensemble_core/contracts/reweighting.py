"""A base for schemes that weight rows by their margin, as AdaBoost does."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ensemble_core.contracts.combiner import OutputKind
from ensemble_core.contracts.links import Calibrating
from ensemble_core.contracts.run import Candidate, Problem, Rows, Run, Targets
from ensemble_core.contracts.scheme import Scheme, Verdict
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.metrics import MetricSpec

LEAST_ERROR = 1e-10
# Rows that together weigh less than this share of an average row are treated like rows of weight
# 0: they get no leaf of their own, and a member that is wrong on them alone is perfect.
NEGLIGIBLE_ROWS = 1e-4
NO_EDGE = "the member was no better than chance"


def reweigh(run: Run, log_weight: Callable[[Rows], Array]) -> None:
    """Set `rows.state["weight"]` to `exp(log_weight(rows))`, scaled to a mean of 1.

    Weights are never a running product, so they cannot overflow, and a row whose weight
    underflows can come back.
    """

    def exponentiate(rows: Rows) -> tuple[float, float]:
        logs = log_weight(rows)
        top = rows.state["top"] = max(logs.max(), np.finfo(float).min)
        weight = rows.state["weight"] = logs - top
        return top, rows.total(np.exp(weight, out=weight))

    def rescale(rows: Rows) -> None:
        rows.state["weight"] *= math.exp(rows.state["top"] - log_mean)

    parts = run.each(exponentiate)
    peak = max(top for top, _ in parts)
    total = sum(total * math.exp(top - peak) for top, total in parts)
    log_mean = peak + math.log(total / run.total_weight)
    run.defer(rescale)


def weighted_error(run: Run, member: Candidate) -> tuple[float, bool]:
    """Return a classifier's error under the round's weights, and whether it made no mistake."""

    def mistakes(rows: Rows) -> tuple[float, float]:
        is_wrong = member.output(rows) != rows.y
        return rows.total(rows.state["weight"] * is_wrong), rows.total(is_wrong)

    error, plain_error = run.sum(mistakes) / run.total_weight
    return float(error), bool(plain_error * run.n_rows < NEGLIGIBLE_ROWS)


def vote(run: Run, coefficient: float, is_perfect: bool, notes: Mapping[str, float]) -> Verdict:
    """Keep a voter. One that makes no mistake outvotes all others, and ends the run."""
    if not is_perfect:
        return Verdict([coefficient], notes=notes)
    outvoting = coefficient + sum(run.coefficients) / run.learning_rate
    return Verdict([outvoting], "a member made no mistake", notes=notes)


class Reweighting(Scheme):
    """Classifiers vote, each fitted to weights that follow from the margins so far.

    A subclass gives `log_weight`, and may change `coefficient` and `chance`.
    """

    tasks = ("classification",)
    needs: OutputKind = "label"
    has_voters = True
    auto_rate = 0.3  # At full steps, noisy labels make one of the first few rounds the best.
    calibration: Calibrating = "auto"
    tree_depth = 3  # For two classes, unless the user sets a size.
    row_weight_ = 1.0

    @property
    def hints(self) -> Mapping[str, Any]:  # type: ignore[override]
        """A tree that tells more than two classes apart needs room for them."""
        n_classes = 2 if self.has_binary_members else self.n_classes_
        depth = self.tree_depth + 2 * (math.ceil(math.log2(n_classes)) - 1)
        return {"max_depth": depth, "min_child_weight": NEGLIGIBLE_ROWS * self.row_weight_}

    def start(self, run: Run) -> float:
        self.row_weight_ = run.total_weight / run.n_rows
        return 0.0

    def log_weight(self, margin: Array) -> Array:
        """Return the logarithm of each row's weight, up to a constant."""
        raise NotImplementedError

    def coefficient(self, run: Run, error: float) -> float:
        """Return the coefficient of a member with this weighted error."""
        return 0.5 * math.log((1 - error) / error)

    def chance(self) -> float:
        """Return the error at which a member is useless."""
        return 0.5

    def default_metric(self, n_classes: int) -> MetricSpec:
        # A vote grows overconfident long before it stops improving, so its log loss misleads.
        return "roc_auc" if n_classes == 2 else "accuracy"

    def attention(self, rows: Rows, history: Sequence[Mapping[str, float]]) -> Array:
        return self.log_weight(rows.margin)

    def pose(self, run: Run) -> Sequence[Problem]:
        reweigh(run, lambda rows: self.log_weight(rows.margin))
        return [Targets(lambda rows: (rows.y, rows.state["weight"]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        return self.verdict(run, *weighted_error(run, members[0]))

    def verdict(self, run: Run, error: float, is_perfect: bool) -> Verdict:
        """Keep or reject a member, by its weighted error."""
        notes = {"error": error}
        if error >= self.chance() - LEAST_ERROR:
            return Verdict(None, NO_EDGE, notes=notes)
        coefficient = self.coefficient(run, max(error, LEAST_ERROR))
        return vote(run, coefficient, is_perfect, notes)

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        return {"training_error": rows.is_wrong}
