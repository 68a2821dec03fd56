"""A plain function as a loss, in the conventions of LightGBM's scikit-learn interface."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ensemble_core.contracts.loss import LONGEST_STEP, Loss
from ensemble_core.contracts.run import Rows, Run
from ensemble_core.data.targets import Task
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable

LEAST_SHARE = 1e-12


@storable(name="function_loss")
class FunctionLoss(Loss):
    """A function `(y, score) -> (gradient, hessian)`, perhaps with each row's loss as a third.

    It gets the class as 0, 1, ... and, for two classes, the full log-odds.
    """

    multiclass = True
    has_value_ = False
    is_curved_ = True

    def __init__(self, function: Callable[..., Any], task: Task) -> None:
        self.function = function
        self.task = task

    @property
    def tasks(self) -> tuple[Task, ...]:  # type: ignore[override]
        return (self.task,)

    @property
    def has_value(self) -> bool:  # type: ignore[override]
        return self.has_value_

    @property
    def is_curved(self) -> bool:  # type: ignore[override]
        return self.is_curved_

    def start(self, run: Run) -> Array | float:
        start: Array | float
        if run.n_classes > 2:
            logs = np.log(np.maximum(run.class_shares(), LEAST_SHARE))
            start = np.asarray(np.maximum(logs - logs.mean(), -LONGEST_STEP))
        else:
            start = super().start(run)

        def traits(rows: Rows) -> tuple[bool, bool]:
            _, hessian, *value = self._call(rows.target, rows.score + start)
            return bool(value), bool((hessian > 0).all())

        self.has_value_, self.is_curved_ = map(all, zip(*run.each(traits), strict=True))
        return start

    def value(self, y: Array, score: Array) -> Array:
        return self._call(y, score)[2]

    def derivatives(self, y: Array, score: Array) -> tuple[Array, Array]:
        gradient, hessian, *_ = self._call(y, score)
        return gradient, hessian

    def _call(self, y: Array, score: Array) -> list[Array]:
        is_binary = self.task == "classification" and score.ndim == 1
        scale = 2.0 if is_binary else 1.0  # Our score is half the log-odds.
        # LightGBM passes weights and groups to a function that asks. Ours are applied afterwards.
        parameters = inspect.signature(self.function).parameters.values()
        n_wanted = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
        extra = [np.ones(len(y)), None][: max(n_wanted - 2, 0)]
        results = self.function(np.array(y > 0 if is_binary else y, float), scale * score, *extra)
        name = getattr(self.function, "__name__", "function")
        try:
            gradient, hessian = (
                np.broadcast_to(np.asarray(a, float), score.shape) for a in results[:2]
            )
            values = [np.asarray(value, float).reshape(len(y)) for value in results[2:]]
            if not isinstance(results, tuple | list) or np.shape(results[0]) != score.shape:
                raise ValueError
        except (ValueError, TypeError, IndexError):
            raise InputError(
                f"The loss {name!r} must return a gradient and a Hessian of the score's shape, "
                f"{score.shape}, and may add each row's loss."
            ) from None
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            raise InputError(f"The loss {name!r} gave a gradient or Hessian that is not finite.")
        return [scale * gradient, scale**2 * hessian, *values]
