"""From specs (a name, a table, an instance or a TOML file) to parts."""

import inspect
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.base import clone, is_classifier, is_regressor

from ensemble_core.data.dataset import TASKS, Task
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.part import Part, check_values
from ensemble_core.parts.registry import ByTask, entry_of, find
from ensemble_core.runtime.errors import InputError, suggestion


def build(spec: Any, task: Task = "classification") -> Any:
    """Return the unfitted estimator that a name, a dict or a TOML file describes."""
    if task not in TASKS:
        raise InputError(f"There is no task {task!r}. {suggestion(task, TASKS)}")
    if isinstance(spec, PathLike) or (isinstance(spec, str) and spec.endswith(".toml")):
        spec = tomllib.loads(Path(spec).read_text("utf-8-sig"))
    return resolve("learner", spec, task)


def resolve(kind: Kind, spec: Any, task: Task) -> Any:
    """Return a new part for a spec, with its parameters checked and fit for the task."""
    if isinstance(spec, str | Mapping):
        part = _construct(kind, {"use": spec} if isinstance(spec, str) else dict(spec), task)
    elif hasattr(spec, "get_params") and not inspect.isclass(spec):
        part = clone(spec)
    else:
        raise InputError(f'Give the {kind} as a name, a {{"use": name}} table or an instance.')
    if isinstance(part, Part):
        check_values(type(part), part.get_params(deep=False), name_of(part))
        is_suitable = task in part.tasks
    else:
        is_suitable = not (is_regressor if task == "classification" else is_classifier)(part)
    if not is_suitable:
        raise InputError(f"The {kind} {name_of(part)} cannot do {task}, which is needed here.")
    if isinstance(part, Part):
        part.check_parts(task)
    return part


def name_of(part: Any) -> str:
    """Return how messages refer to a part."""
    entry = entry_of(type(part))
    return repr(entry.name) if entry else type(part).__name__


def _construct(kind: Kind, table: dict[str, Any], task: Task) -> Any:
    name = table.pop("use", None)
    if not isinstance(name, str):
        raise InputError(f'A {kind} table needs the key "use", with the name of a {kind}.')
    factory = find(kind, name)
    if isinstance(factory, ByTask):
        factory = getattr(factory, task)
    accepted = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for key in table.keys() - accepted.keys():
            raise InputError(f"{name!r} has no parameter {key!r}. {suggestion(key, accepted)}")
    if inspect.isclass(factory):
        return factory(**table)
    # A preset is a function from the task and its own parameters to another spec.
    check_values(factory, table, repr(name))
    return resolve(kind, factory(task, **table), task)
