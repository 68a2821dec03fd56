"""Newton boosting (Chen and Guestrin 2016)."""

from collections.abc import Sequence
from functools import partial

from ensemble_core.kit import (
    Array,
    Gradients,
    Loss,
    LossSpec,
    Problem,
    Rows,
    Run,
    Scheme,
    Task,
    resolve,
)


class Newton(Scheme):
    """Each member is a second-order step on a loss; beyond two classes, one member per class.

    Args:
        loss: What to descend; None for `log_loss` or `l2`.
    """

    default_rate = 0.1
    hints = {
        "max_depth": 6,
        "l2_regularization": 1.0,
        "min_child_weight": 0.01,
        "max_features": 0.5,
        "splitter": "mixed",
        "category_smoothing": 10.0,
    }

    loss_: Loss

    def __init__(self, loss: LossSpec = None) -> None:
        self.loss = loss

    def check_parts(self, task: Task) -> None:
        natural = "log_loss" if task == "classification" else "l2"
        self.loss_ = resolve("loss", self.loss or natural, task)

    @property
    def multiclass(self) -> bool:  # type: ignore[override]
        return self.loss_.multiclass

    def start(self, run: Run) -> Array | float:
        return self.loss_.start(run)

    def pose(self, run: Run) -> Sequence[Problem]:
        if run.n_classes <= 2:
            return [Gradients(lambda rows: self.loss_.derivatives(rows.target, rows.score))]
        run.each(lambda rows: rows.state.update(slopes=self.loss_.derivatives(rows.y, rows.score)))
        return [Gradients(partial(_slopes_of_class, k), column=k) for k in range(run.n_classes)]

    def link(self, score: Array) -> Array:
        return self.loss_.link(score)


def _slopes_of_class(k: int, rows: Rows) -> tuple[Array, Array]:
    gradient, hessian = rows.state["slopes"]
    return gradient[:, k], hessian[:, k]
