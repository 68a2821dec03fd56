"""The registry: which name means which part."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import pluggy

from ensemble_core.parts import hooks
from ensemble_core.parts.hooks import GROUP, HOOKS, Kind
from ensemble_core.runtime.errors import InputError, suggestion

SKLEARN_PREFIX = "sklearn."


@dataclass(frozen=True)
class ByTask:
    """One learner name for a classifier and a regressor."""

    classification: type
    regression: type

    def __call__(self, task: str, **parameters: Any) -> Any:
        return getattr(self, task)(**parameters)


@dataclass(frozen=True)
class Entry:
    """A registered part. `origin` is the distribution that brought it."""

    kind: Kind
    name: str
    factory: Callable[..., Any]
    origin: str


@cache
def entries() -> tuple[Entry, ...]:
    """Return every registered part, loading the plugins on first use."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(hooks)
    manager.load_setuptools_entrypoints(GROUP)
    origins = {plugin: dist.project_name for plugin, dist in manager.list_plugin_distinfo()}
    return tuple(
        Entry(kind, name, factory, origins[implementation.plugin])
        for kind, hook in HOOKS.items()
        for implementation in getattr(manager.hook, hook).get_hookimpls()
        for name, factory in implementation.function().items()
    )


@cache
def _sklearn_estimators() -> dict[str, type]:
    from sklearn.utils import all_estimators

    found = all_estimators(["classifier", "regressor"])
    return {SKLEARN_PREFIX + name: estimator for name, estimator in found}


def find(kind: Kind, name: str) -> Callable[..., Any]:
    """Return the class, `ByTask` pair or preset with this name."""
    known = {entry.name: entry.factory for entry in entries() if entry.kind == kind}
    if kind == "learner" and name.startswith(SKLEARN_PREFIX):
        known |= _sklearn_estimators()
    if name not in known:
        raise InputError(f"There is no {kind} named {name!r}. {suggestion(name, known)}")
    return known[name]


def entry_of(part_class: type) -> Entry | None:
    """Return the entry under which a class is registered, if it is."""
    for entry in entries():
        factory = entry.factory
        is_pair = isinstance(factory, ByTask)
        if part_class in (vars(factory).values() if is_pair else [factory]):
            return entry
    return None
