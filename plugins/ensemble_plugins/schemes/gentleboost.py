"""Gentle AdaBoost (Friedman, Hastie and Tibshirani 2000)."""

from collections.abc import Mapping, Sequence

import numpy as np

from ensemble_core.kit import (
    LEAST_ERROR,
    NO_EDGE,
    Array,
    Candidate,
    OutputKind,
    Problem,
    Reweighting,
    Rows,
    Run,
    Targets,
    Verdict,
    reweigh,
)

LARGEST_EXPONENT = 700.0


class RealValued(Reweighting):
    """AdaBoost's weights, with members whose outputs say how sure they are."""

    def log_weight(self, margin: Array) -> Array:
        return -margin

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        return Verdict([1.0]) if members[0].reach > LEAST_ERROR else Verdict(None, NO_EDGE)

    def measure(self, rows: Rows) -> Mapping[str, Array]:
        loss = np.minimum(-rows.margin, LARGEST_EXPONENT)
        return {**super().measure(rows), "loss": np.exp(loss, out=loss)}


class GentleBoost(RealValued):
    """Regressors are fitted to -1 and +1 under AdaBoost's weights, so no step exceeds 1."""

    needs: OutputKind = "value"

    def pose(self, run: Run) -> Sequence[Problem]:
        reweigh(run, lambda rows: self.log_weight(rows.margin))
        return [Targets(lambda rows: (rows.target, rows.state["weight"]))]

    def transform(self, output: Array) -> Array:
        return np.clip(output, -1, 1)
