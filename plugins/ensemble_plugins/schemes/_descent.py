"""What the schemes that descend a loss share."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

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
            return Verdict([1.0] * len(members))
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

    def _slopes(self, rows: Rows) -> tuple[Array, Array | float]:
        rows.state.pop("slopes", None)  # So that two rounds' are never held at once.
        gradient, hessian = self.loss_.derivatives(rows.target, rows.score)
        if rows.n_classes > 2 or not self.uses_hessian:  # Otherwise nothing reads them again.
            rows.state["slopes"] = gradient, hessian
        return gradient, hessian if self.uses_hessian else 1.0

    def _of_class(self, k: int, rows: Rows) -> tuple[Array, Array | float]:
        gradient, hessian = rows.state["slopes"]
        return gradient[:, k], hessian[:, k] if self.uses_hessian else 1.0
