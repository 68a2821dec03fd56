"""The loss contract."""

import math
from collections.abc import Mapping
from typing import Any

from ensemble_core.parts.line_search import Line
from ensemble_core.parts.links import Calibrating, probabilities
from ensemble_core.parts.part import Part
from ensemble_core.parts.rounds import Run
from ensemble_core.runtime.arrays import Array

LONGEST_STEP = 10.0  # On a log scale, where a pure leaf has no finite best value.


class Loss(Part):
    """A per-row loss of the raw score, for the schemes that descend one.

    A loss needs only `tasks`, `value` and `derivatives`. `y` is the target in regression, -1 or
    +1 with two classes, and the class's position with more. `score` has shape (n_rows,), or
    (n_rows, n_classes) with more than two classes; with two it is half the log-odds. Sample
    weights are applied by the caller.

    Attributes:
        multiclass: Whether the loss takes more than two classes; if not, boosting fits each
            class against the rest.
        is_curved: Whether the Hessian is positive everywhere. If not, Newton boosting fits its
            members to the gradient alone, and then asks for `best_steps`.
        needs_all_rows: Whether it gathers rows, as `Line.quantiles` does.
        has_value: Whether `value` can be called, once `start` has been.
        metric: A scorer that ranks models just as this loss does, under which name held-back
            rows are then scored.
        calibration: When held-back rows correct the result, as for a `Scheme`: they replace `link`
            for classes, and shift the score by its best step for numbers.
        hints: Values for the tree's parameters that suit this loss, over the scheme's.
    """

    multiclass = False
    is_curved = True
    needs_all_rows = False
    has_value = True
    metric: str | None = None
    calibration: Calibrating = "never"
    hints: Mapping[str, Any] = {}

    @property
    def max_step(self) -> float:
        """The most that one member may move a score."""
        return math.inf if "regression" in self.tasks else LONGEST_STEP

    def value(self, y: Array, score: Array) -> Array:
        """Return the loss of each row, shape (n_rows,)."""
        raise NotImplementedError

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array | float]:
        """Return the gradient and the Hessian with respect to the score, in its shape."""
        raise NotImplementedError

    def start(self, run: Run) -> Array | float:
        """Adapt to the training rows, and return the constant score with the least loss."""
        return float(self.best_steps(Line(run))[0])

    def best_steps(self, line: Line) -> Array:
        """Return the steps with the least loss. Override this where a formula gives them."""
        return line.search(self)

    def link(self, score: Array) -> Array:
        """Turn scores into predictions (n_rows,) or probabilities (n_rows, n_classes)."""
        return score if "regression" in self.tasks else probabilities(score)
