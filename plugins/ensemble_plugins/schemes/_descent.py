"""What the schemes that descend a loss share."""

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
    resolve,
    sum_by_leaf,
)


class Descent(Scheme):
    """Each member is a step down a loss; beyond two classes, there is one member per class.

    Attributes:
        uses_hessian: Whether members are fitted to Newton steps, which need no search. If not,
            they are fitted to the gradient, and the loss then chooses how far to go.
        tree: The scheme's `hints`, before those of the loss.
    """

    default_rate = 0.1
    uses_hessian: bool
    tree: Mapping[str, Any]

    loss_: Loss

    def __init__(self, loss: LossSpec = None) -> None:
        self.loss = loss

    def check_parts(self, task: Task) -> None:
        natural = "log_loss" if task == "classification" else "l2"
        self.loss_ = resolve("loss", self.loss or natural, task)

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
        return {**self.tree, **self.loss_.hints}

    def default_metric(self, n_classes: int) -> str | None:
        return self.loss_.metric

    def start(self, run: Run) -> Array | float:
        return self.loss_.start(run)

    def pose(self, run: Run) -> Sequence[Problem]:
        if run.n_classes <= 2:
            return [Gradients(self._slopes)]
        run.each(self._slopes)
        return [Gradients(partial(self._of_class, k), column=k) for k in range(run.n_classes)]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        if self.uses_hessian:
            return Verdict([self._limited(run, member) for member in members])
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

    def _limited(self, run: Run, member: Candidate) -> float:
        """Return a Newton step's coefficient, once its leaves are cut to the loss's longest step.

        On a log scale, a target a hundred times its prediction asks for a step of 99, not of 4.6.
        """
        limit = self.loss_.max_step
        if run.n_classes or math.isinf(limit) or member.reach <= limit:
            return 1.0
        if not member.n_leaves:
            return limit / member.reach
        totals = run.sum(lambda rows: _totals_by_leaf(member, rows))
        member.set_leaves((totals[0] / np.maximum(totals[1], 1)).clip(-limit, limit))
        return 1.0

    def _slopes(self, rows: Rows) -> tuple[Array, Array | float]:
        rows.state.pop("slopes", None)  # So that two rounds' are never held at once.
        gradient, hessian = self.loss_.derivatives(rows.target, rows.score)
        if rows.n_classes > 2 or not self.uses_hessian:  # Otherwise nothing reads them again.
            rows.state["slopes"] = gradient, hessian
        return gradient, hessian if self.uses_hessian else 1.0

    def _of_class(self, k: int, rows: Rows) -> tuple[Array, Array | float]:
        gradient, hessian = rows.state["slopes"]
        return gradient[:, k], hessian[:, k] if self.uses_hessian else 1.0


def _totals_by_leaf(member: Candidate, rows: Rows) -> list[Array]:
    """Return the sum of a member's outputs in each leaf, and the number of rows there."""
    leaves, outputs = member.leaves(rows), member.output(rows)
    return [sum_by_leaf(leaves, own, member.n_leaves) for own in (outputs, np.ones(len(leaves)))]
