"""A committee's `loss`: handed to every member, and made a metric for the combiner."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.targets import Task
from ensemble_core.parts.hooks import Kind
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
    by_kind = _slots_by_kind(learner)
    if name := by_kind.get("loss"):
        if getattr(learner, name) is not None:
            raise InputError("It has a loss, and so has the committee. Keep one of them.")
        return resolve("learner", copy.copy(learner).set_params(**{name: loss}), task)
    if name := by_kind.get("learner"):
        inner = with_loss(resolve("learner", getattr(learner, name), task), loss, task)
        return copy.copy(learner).set_params(**{name: inner})
    raise InputError(
        f"{name_of(learner)} cannot fit the committee's loss. Use boosting, or leave it out."
    )


def _common_loss(learners: Iterable[Any], task: Task) -> Loss | None:
    """Return the loss that every one of some resolved learners was given, if there is one."""
    first, *others = (_loss_of(learner, task) for learner in learners)
    return first if all(repr(other) == repr(first) for other in others) else None


def _loss_of(part: Any, task: Task) -> Loss | None:
    by_kind = _slots_by_kind(part)
    if "loss" in by_kind and (spec := getattr(part, by_kind["loss"])) is not None:
        loss: Loss = resolve("loss", spec, task)
        return loss
    for kind in ("scheme", "learner"):  # A scheme's learner fits other targets than the user's.
        if kind in by_kind:
            return _loss_of(resolve(kind, getattr(part, by_kind[kind]), task), task)
    return None


def _slots_by_kind(part: Any) -> dict[Kind, str]:
    factory: Any = type(part)
    held = slots(factory) if isinstance(part, Part) else {}
    return {slot.kind: name for name, slot in held.items() if not slot.many}


def as_metric(learners: Iterable[Any], data: Dataset) -> Metric | None:
    """Return the loss that all members fit as a metric. Classes are left to the log loss."""
    if data.classes is not None or (loss := _common_loss(learners, data.task)) is None:
        return None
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
