"""Reading a `{"use": name, **parameters}` table."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, cast

from ensemble_core.data.targets import Task
from ensemble_core.parts import scikit
from ensemble_core.parts.discovery import ByTask
from ensemble_core.parts.hooks import Kind
from ensemble_core.parts.registry import find
from ensemble_core.runtime.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


def per_factory(function: Function) -> Function:
    """Cache a function of a class or preset. To mypy, plain `cache` takes no class."""
    return cast(Function, cache(function))


def as_table(kind: Kind, spec: Any) -> tuple[str, dict[str, Any]]:
    """Split a name or a table into the part's name and its parameters."""
    if isinstance(spec, str):
        return spec, {}
    if not isinstance(spec, Mapping):
        raise InputError(
            f'Give the {kind} as a name, a {{"use": name}} table or an instance, not {spec!r:.80}.'
        )
    given = dict(spec)
    if not isinstance(name := given.pop("use", None), str):
        raise InputError(f'A {kind} table needs the key "use", with the name of a {kind}.')
    return name, given


def factory_for(kind: Kind, name: str, task: Task) -> Callable[..., Any]:
    """Return the class or the preset that a name means in a task."""
    if kind == "learner" and name.startswith(scikit.PREFIX):
        return scikit.find(name)
    factory = find(kind, name).factory
    return getattr(factory, task) if isinstance(factory, ByTask) else factory


@per_factory
def parameters_of(factory: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the named parameters of a class or preset, and whether it takes any others."""
    # A preset's first parameter is the task, which users do not give.
    own = list(inspect.signature(factory).parameters.values())[not inspect.isclass(factory) :]
    named = {p.name: p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    return named, any(parameter.kind is parameter.VAR_KEYWORD for parameter in own)
