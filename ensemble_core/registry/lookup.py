"""Looking up a part by its name, and the parameters that it takes."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Self, TypeVar, cast

from joblib import wrap_non_picklable_objects

from ensemble_core.data.targets import Task
from ensemble_core.registry import sklearn_names
from ensemble_core.registry.discovery import (
    ByTask,
    Entry,
    Failure,
    UnsupportedTask,
    discover,
    normalised,
)
from ensemble_core.registry.hooks import HOOKS, Kind
from ensemble_core.runtime.errors import InputError, listed, suggestion

Factory = TypeVar("Factory", bound=Callable[..., Any])
Local = dict[tuple[Kind, str], Entry]

BLOCK_VARIABLE = "ENSEMBLE_BLOCK"
LOCAL = "local"  # The origin of the parts that were given to `register`.

_registered: Local = {}
_received: Local = {}  # Registered in the process that this one works for.
_reported: set[Failure] = set()


class PluginWarning(UserWarning):
    """A plugin could not be loaded. The others work."""


def register(kind: Kind, name: str, part: Factory) -> Factory:
    """Give a part a name without packaging it, for example in a notebook.

    Registering the same name again replaces the part.

    Parameters
    ----------
    kind
        "learner", "scheme", "sampler", "loss", "combiner" or "metric".
    name
        What specs will call it.
    part
        Its class; for a learner, also a `ByTask` pair or a preset.
    """
    if kind not in HOOKS:
        raise InputError(f"There is no kind of part {kind!r}. {suggestion(kind, HOOKS)}")
    _registered[kind, name] = Entry(kind, name, part, LOCAL)
    return part


def entries() -> tuple[Entry, ...]:
    """Return every registered part, loading the plugins on first use."""
    installed, failed = _installed(os.environ.get(BLOCK_VARIABLE, ""))
    for failure in failed:
        if failure not in _reported:
            _reported.add(failure)
            advice = f"To silence this, set {BLOCK_VARIABLE}={failure.origin}."
            warnings.warn(f"{failure} {advice}", PluginWarning, stacklevel=2)
    return (*installed, *(_received | _registered).values())


def failures() -> list[Failure]:
    """Return the plugins that could not be loaded."""
    return _installed(os.environ.get(BLOCK_VARIABLE, ""))[1]


def find(kind: Kind, name: str) -> Entry:
    """Return the one part of a kind that has this name, or this `distribution:name`."""
    matches = [entry for entry in named(name) if entry.kind == kind]
    if not matches:
        raise InputError(f"There is no {kind} named {name!r}. {advice_on(name, kind)}")
    if any(entry.factory != matches[0].factory for entry in matches):
        choices = [entry.full_name for entry in matches]
        raise InputError(
            f"The {kind} name {name!r} is claimed more than once. Write one of {listed(choices)}, "
            f"or hide the others by listing them in the environment variable {BLOCK_VARIABLE}."
        )
    return matches[0]


def named(name: str) -> list[Entry]:
    """Return the parts of any kind that answer to a name."""
    if ":" in name:
        return [entry for entry in entries() if normalised(entry.full_name) == normalised(name)]
    return [entry for entry in entries() if entry.name == name]


def known_elsewhere_as(name: str, kind: Kind | None) -> Entry | None:
    """Return the part that another library calls by a name."""
    for entry in entries():
        # A subclass is another part, so it does not inherit the aliases.
        aliases = getattr(entry.factory, "__dict__", {}).get("foreign_aliases", ())
        if kind in (None, entry.kind) and name.lower() in (entry.name, *aliases):
            return entry
    return None


def advice_on(name: str, kind: Kind | None = None) -> str:
    """Return what may help someone who asked for an unknown name."""
    if others := named(name):
        return f"That is the name of a {others[0].kind}."
    if ours := known_elsewhere_as(name, kind):
        return f"Did you mean {shortest_name(ours)!r}?"
    known = [entry for entry in entries() if kind in (None, entry.kind)]
    names = [entry.full_name if ":" in name else entry.name for entry in known]
    blocked = os.environ.get(BLOCK_VARIABLE)
    notes = [f"{BLOCK_VARIABLE} hides {blocked}."] if blocked else []
    return " ".join([suggestion(name, names), *map(str, failures()), *notes])


def find_saved(kind: Kind, name: str, origin: str) -> Entry:
    """Return the part that a model file names, or say how to get it."""
    # A part from a notebook may have been packaged since.
    wanted = name if origin == LOCAL and not named(f"{LOCAL}:{name}") else f"{origin}:{name}"
    if any(entry.kind == kind for entry in named(wanted)):
        return find(kind, wanted)
    needs = f"It needs the {kind!s:.20} {name!r:.99}"
    if origin == LOCAL:
        raise InputError(f"{needs}, which was not packaged. Call ensemble_core.register first.")
    remedy = f"Install or upgrade that: `pip install --upgrade {origin!s:.99}`."
    if {normalised(origin), normalised(wanted)} & _blocked(os.environ.get(BLOCK_VARIABLE, "")):
        remedy = f"Take it out of the environment variable {BLOCK_VARIABLE}."
    remedy = next((str(failure) for failure in failures() if failure.origin == origin), remedy)
    raise InputError(f"{needs} from {origin!r:.99}, which is not available. {remedy}")


def entry_of(part_class: type) -> Entry | None:
    """Return the entry under which a class is registered, if it is."""
    return next((entry for entry in entries() if part_class in entry.factories), None)


def shortest_name(entry: Entry) -> str:
    """Return a part's name, with its origin only if another part claims it too."""
    rivals = [other for other in named(entry.name) if other.kind == entry.kind]
    return entry.name if len(rivals) == 1 else entry.full_name


class RegistrySnapshot:
    """Carries the parts from `register` to a worker process, when it is pickled with a job.

    Unpickling it registers them there. This is the only way to reach the workers of a caller such
    as `GridSearchCV`, which sends them nothing but the estimator.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (wrap_non_picklable_objects(_received | _registered, keep_wrapper=False),)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __bool__(self) -> bool:
        return bool(_registered or _received)


def _receive(local: Local) -> None:
    _received.update(local)


def _blocked(setting: str) -> set[str]:
    return set(map(normalised, setting.split(",")))


@cache
def _installed(block_setting: str) -> tuple[list[Entry], list[Failure]]:
    blocked = _blocked(block_setting)
    found, failed = discover(blocked)
    return [entry for entry in found if normalised(entry.full_name) not in blocked], failed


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
            f'Give the {kind} as a name, a {{"use": name}} dict or an instance, not {spec!r:.80}.'
        )
    given = dict(spec)
    if not isinstance(name := given.pop("use", None), str):
        raise InputError(
            f'A {kind} given as a dict needs the key "use", with the name of a {kind}.'
        )
    return name, given


def factory_for(kind: Kind, name: str, task: Task) -> Callable[..., Any]:
    """Return the class or the preset that a name means in a task."""
    if kind == "learner" and name.startswith(sklearn_names.PREFIX):
        return sklearn_names.class_named(name)
    factory = find(kind, name).factory
    if not isinstance(factory, ByTask):
        return factory
    if (cls := factory.class_for(task)) is None:
        able = [
            e.name for e in entries() if isinstance(e.factory, ByTask) and e.factory.class_for(task)
        ]
        hint = f" These can: {listed(able)}." if able else ""
        raise UnsupportedTask(f"The {kind} {name!r} cannot do {task}, which is needed here.{hint}")
    return cls


@per_factory
def parameters_of(factory: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the named parameters of a class or preset, and whether it takes any others."""
    # A preset's first parameter is the task, which users do not give.
    declared = list(inspect.signature(factory).parameters.values())[not inspect.isclass(factory) :]
    named = {p.name: p for p in declared if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    return named, any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
