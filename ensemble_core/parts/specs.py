"""From specs (a name, a table or an instance) to parts."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from sklearn.base import is_classifier, is_regressor

from ensemble_core.data.targets import Task
from ensemble_core.parts import scikit
from ensemble_core.parts.combiner import Combiner
from ensemble_core.parts.function_loss import FunctionLoss
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.loss import Loss
from ensemble_core.parts.part import Part, check_values, slots, unfitted, value_faults
from ensemble_core.parts.registry import entries, entry_of
from ensemble_core.parts.sampler import Sampler
from ensemble_core.parts.scheme import Scheme
from ensemble_core.parts.tables import as_table, factory_for, parameters_of
from ensemble_core.runtime.errors import InputError, listed, suggestion

_CONTRACTS = {"scheme": Scheme, "sampler": Sampler, "loss": Loss, "combiner": Combiner}


class UnsupportedTask(InputError):
    """A part was asked for a task that it does not claim."""


class Resolved(NamedTuple):
    """One call of `resolve`, with its result."""

    kind: Kind
    spec: Any
    task: Task
    part: Any


_witness: ContextVar[list[Resolved] | None] = ContextVar("witness", default=None)


def resolve(kind: Kind, spec: Any, task: Task) -> Any:
    """Return a new part for a spec, with its parameters checked and fit for the task."""
    witness, token = _witness.get(), _witness.set(None)
    try:
        part = _checked(kind, _construct(kind, spec, task), task)
    finally:
        _witness.reset(token)
    if witness is not None:
        witness.append(Resolved(kind, spec, task, part))
    return part


def parts_held(part: Part, task: Task) -> list[Resolved]:
    """Return the parts that one resolves. Only it knows their tasks, which may not be its own."""
    held: list[Resolved] = []
    token = _witness.set(held)
    try:
        copy.copy(part).check_parts(task)
    finally:
        _witness.reset(token)
    return held


def name_of(part: Any) -> str:
    """Return how messages refer to a part."""
    entry = entry_of(type(part))
    return repr(entry.name) if entry else type(part).__name__


def parameter_faults(
    owner: str, factory: Callable[..., Any], given: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Yield each parameter that is unknown, missing or of a bad value, with the reason."""
    accepted, takes_any = parameters_of(factory)
    for key in given:
        if key not in accepted and not (takes_any and isinstance(key, str)):
            yield key, unknown_parameter(owner, key, accepted)
    for key, parameter in accepted.items():
        if parameter.default is parameter.empty and key not in given:
            yield key, f"{owner} needs the parameter {key!r}."
    known = {key: value for key, value in given.items() if key in accepted}
    if not inspect.isclass(factory) or issubclass(factory, Part):
        yield from value_faults(factory, known, owner)
    elif scikit.name_of(factory):
        yield from scikit.value_faults(factory, known)


def unknown_parameter(owner: str, key: Any, accepted: Any) -> str:
    """Return the message for a parameter that a part does not have."""
    hint = suggestion(key, accepted) if accepted else "It takes none."
    return f"{owner} has no parameter {key!r}. {hint}"


def _checked(kind: Kind, part: Any, task: Task) -> Any:
    if not isinstance(part, Part):
        part = scikit.with_final_estimators(part)
    if kind == "learner" and not (hasattr(part, "fit") and hasattr(part, "predict")):
        raise InputError(f"{name_of(part)} is no learner, which needs fit and predict.")
    if kind != "learner" and not isinstance(part, _CONTRACTS[kind]):
        raise InputError(f"{name_of(part)} is no {kind}, which subclasses kit.{kind.title()}.")
    if isinstance(part, Part):
        check_values(type(part), part.get_params(deep=False), name_of(part))
        is_suitable = task in part.tasks
    else:
        is_suitable = not (is_regressor if task == "classification" else is_classifier)(part)
    if not is_suitable:
        able = [
            e.name for e in entries() if e.kind == kind and task in getattr(e.factory, "tasks", ())
        ]
        hint = f" These can: {listed(able)}." if kind != "learner" else ""
        raise UnsupportedTask(
            f"The {kind} {name_of(part)} cannot do {task}, which is needed here.{hint}"
        )
    if isinstance(part, Part):
        part.check_parts(task)
    return part


def _construct(kind: Kind, spec: Any, task: Task) -> Any:
    if hasattr(spec, "get_params") and not inspect.isclass(spec):
        return unfitted(spec)
    if kind == "loss" and callable(spec) and not inspect.isclass(spec):
        return FunctionLoss(spec, task)
    name, given = as_table(kind, spec)
    factory = factory_for(kind, name, task)
    for _, reason in parameter_faults(repr(name), factory, given):
        raise InputError(reason)
    if not inspect.isclass(factory):  # A preset: from the task and its parameters to a spec.
        return _construct(kind, factory(task, **given), task)
    if not issubclass(factory, Part):
        objects = {key: _with_objects(value, task, "") for key, value in given.items()}
        return scikit.construct(factory, objects)
    # A part resolves what is in its slots by itself.
    plain = given.keys() - slots(factory).keys()
    return factory(**given | {key: _with_objects(given[key], task, scikit.PREFIX) for key in plain})


def _with_objects(value: Any, task: Task, prefix: str) -> Any:
    """Build the tables in a value whose names have a prefix: a pipeline's steps, a splitter."""
    if type(value) in (list, tuple):
        return type(value)(_with_objects(item, task, prefix) for item in value)
    name = value.get("use") if isinstance(value, Mapping) else None
    is_table = isinstance(name, str) and name.startswith(prefix)
    return _construct("learner", value, task) if is_table else value
