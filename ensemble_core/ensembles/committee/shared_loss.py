"""A committee's `loss`: handed to every member, and made a metric for the combiner."""

from functools import partial
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset, Task
from ensemble_core.parts.loss import Loss
from ensemble_core.parts.part import LossSpec, Part, slots
from ensemble_core.parts.rounds import Run
from ensemble_core.parts.specs import name_of, resolve
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.metrics import Metric

_SCORES = np.linspace(-50, 50, 100_001)


def with_loss(learner: Any, loss: LossSpec, task: Task) -> Any:
    """Return a resolved learner that fits a loss, itself or through the learner that it holds."""
    factory: Any = type(learner)
    held = slots(factory) if isinstance(learner, Part) else {}
    by_kind = {slot.kind: name for name, slot in held.items()}
    if name := by_kind.get("loss"):
        if getattr(learner, name) is not None:
            raise InputError("It has a loss, and so has the committee. Keep one of them.")
        return resolve("learner", learner.set_params(**{name: loss}), task)
    if (name := by_kind.get("learner")) and not held[name].many:
        inner = with_loss(resolve("learner", getattr(learner, name), task), loss, task)
        return learner.set_params(**{name: inner})
    raise InputError(
        f"{name_of(learner)} cannot fit the committee's loss. Use boosting, or leave it out."
    )


def as_metric(spec: LossSpec, data: Dataset) -> Metric | None:
    """Return a loss as a metric of predictions. Classes are left to the log loss."""
    if spec is None or data.classes is not None:
        return None
    loss: Loss = resolve("loss", spec, data.task)
    loss.start(Run(data, 1.0))
    if not loss.has_value or loss.metric is not None:
        return None
    linked = loss.link(_SCORES)
    measure = partial(_mean_loss, loss, None if np.array_equal(linked, _SCORES) else linked)
    return Metric("loss", measure, is_mean=True, is_smooth=True)


def _mean_loss(
    loss: Loss, linked: Array | None, y: Array, predicted: Array, weight: Array | None
) -> float:
    score = predicted if linked is None else np.interp(predicted, linked, _SCORES)
    return float(np.average(loss.value(y, score), weights=weight))
