"""Which helper classes a model file may hold."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)

STORABLE: dict[str, type] = {}


def storable_name(helper: type) -> str:
    """Return what a model file calls a class. It survives moves within the class's package."""
    return f"{helper.__module__.partition('.')[0]}:{helper.__qualname__}"


def storable(helper: Class) -> Class:
    """Let a dataclass, a named tuple or an unregistered `Part` be saved in a model's state.

    Loading finds the class here and imports nothing, so it must be defined by the time that its
    plugin has loaded. If it has a `check()` method, loading calls that to refuse bad contents.
    """
    name = storable_name(helper)
    if name in STORABLE and STORABLE[name].__module__ != helper.__module__:
        raise TypeError(f"{STORABLE[name]} and {helper} would both be stored as {name!r}.")
    STORABLE[name] = helper
    return helper
