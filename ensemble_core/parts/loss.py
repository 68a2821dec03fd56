"""The loss contract."""

from typing import TYPE_CHECKING

from ensemble_core.parts.part import Part
from ensemble_core.runtime.arrays import Array

if TYPE_CHECKING:
    from ensemble_core.parts.rounds import Run


class Loss(Part):
    """A per-row loss of the raw score, for the schemes that descend one.

    `y` is the target in regression, -1 or +1 with two classes, and the class's position with
    more. `score` has shape (n_rows,), or (n_rows, n_classes) with more than two classes; with
    two it is half the log-odds. Sample weights are applied by the caller.

    Attributes:
        multiclass: Whether the loss takes more than two classes; if not, boosting fits each
            class against the rest.
    """

    multiclass = False

    def value(self, y: Array, score: Array) -> Array:
        """Return the loss of each row, shape (n_rows,)."""
        raise NotImplementedError

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array | float]:
        """Return the gradient and the Hessian with respect to the score, in its shape."""
        raise NotImplementedError

    def start(self, run: "Run") -> Array | float:
        """Return the constant score with the least loss on the training rows."""
        raise NotImplementedError

    def link(self, score: Array) -> Array:
        """Turn scores into predictions (n_rows,) or probabilities (n_rows, n_classes)."""
        raise NotImplementedError
