"""Real AdaBoost (Schapire and Singer 1999), and beyond two classes SAMME.R (Zhu et al. 2009)."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ensemble_core.kit import (
    Array,
    Candidate,
    OutputKind,
    Positive,
    Rows,
    Run,
    Verdict,
    shares,
    sum_by_leaf,
)
from ensemble_plugins.schemes.gentleboost import RealValued

LEAST_PROBABILITY = 1e-6


class RealAdaBoost(RealValued):
    """Each member adds half the log-odds of its probabilities.

    Args:
        smoothing: The share of the total weight that is added to each class in each leaf of a
            tree; "auto" for half an average row.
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
        member, width = members[0], run.n_classes

        def by_leaf_and_class(rows: Rows) -> Array:
            weight = (
                rows.state["weight"] if rows.weight is None else rows.state["weight"] * rows.weight
            )
            return sum_by_leaf(
                member.leaves(rows) * width + rows.y, weight, member.n_leaves * width
            )

        if member.n_leaves:
            smoothing = 0.5 / run.n_rows if self.smoothing == "auto" else self.smoothing
            totals = run.sum(by_leaf_and_class).reshape(-1, width) / run.total_weight
            member.set_leaves(shares(totals + smoothing))
        return super().weigh(run, members)

    def transform(self, output: Array) -> Array:
        logs = np.log(output.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
        centred: Array = logs - logs.mean(axis=1, keepdims=True)
        return centred[:, 1] if self.n_classes_ == 2 else centred
