"""From boosting's specs to parts that can work together."""

import copy
from typing import Any, Literal

from ensemble_core.data.targets import Task
from ensemble_core.ensembles.boosting.loop import Assembly
from ensemble_core.parts.part import LearnerSpec, LossSpec, SamplerSpec, SchemeSpec, slots
from ensemble_core.parts.scheme import Scheme
from ensemble_core.parts.specs import UnsupportedTask, name_of, resolve
from ensemble_core.runtime.errors import InputError

Multiclass = Literal["auto", "native", "one_vs_rest"]

# A full step reaches the bottom of a parabola, so more than two leave the loss higher than it was.
MAX_RATE = 2.0


def assemble(
    learner: LearnerSpec,
    scheme: SchemeSpec,
    sampler: SamplerSpec,
    rate: float | None,
    task: Task,
    loss: LossSpec = None,
) -> Assembly:
    """Resolve the parts, and refuse those that cannot work together."""
    scheme = resolve("scheme", scheme, task)
    if loss is not None:
        scheme = _with_loss(scheme, loss, task)
    sampler = None if sampler is None else resolve("sampler", sampler, task)
    if rate not in (None, 1) and not scheme.takes_rate:
        raise InputError(
            f"The scheme {name_of(scheme)} sets its own steps, so it takes no learning_rate. "
            "Leave that out, or use a scheme such as 'adaboost' or 'newton'."
        )
    if rate is not None and rate > MAX_RATE:
        raise InputError(
            f"learning_rate is {rate:g}, but above {MAX_RATE:g} each round overshoots by more than "
            "it mends. Values from 0.01 to 1 are usual."
        )
    try:
        learner = resolve("learner", scheme.member_spec(learner), scheme.member_task)
    except UnsupportedTask as error:
        if scheme.member_task == task:
            raise
        raise InputError(
            f"{error} The scheme {name_of(scheme)} fits regressors, even to classify; to "
            "boost a classifier, choose a scheme whose members vote, such as 'adaboost'."
        ) from None
    return Assembly(learner, scheme, sampler, rate or scheme.default_rate, not scheme.multiclass)


def _with_loss(scheme: Scheme, loss: LossSpec, task: Task) -> Scheme:
    factory: Any = type(scheme)
    name = next((name for name, slot in slots(factory).items() if slot.kind == "loss"), None)
    if name is None:
        raise InputError(
            f"The scheme {name_of(scheme)} has a loss of its own, so it takes no other. Leave loss "
            "out, or use the scheme 'newton' or 'gradient'."
        )
    if getattr(scheme, name) is not None:
        raise InputError("A loss is given both to the scheme and as loss=. Keep one of them.")
    with_loss: Scheme = resolve("scheme", copy.copy(scheme).set_params(**{name: loss}), task)
    return with_loss
