"""What a model file calls our classes and their fields, and how older files called them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, overload

Class = TypeVar("Class", bound=type)
Fields = dict[str, Any]

STORABLE: dict[str, type] = {}
_NAMES: dict[type, str] = {}
_FIELD_NAMES: dict[type, Mapping[str, str]] = {}


@overload
def storable(cls: Class, /) -> Class: ...
@overload
def storable(
    *, name: str | None = None, fields: Mapping[str, str] | None = None
) -> Callable[[Class], Class]: ...
def storable(
    cls: type | None = None, /, *, name: str | None = None, fields: Mapping[str, str] | None = None
) -> Any:
    """Let a dataclass, a named tuple or an unregistered `Part` be saved in a model's state.

    Loading finds the class here and imports nothing, so it must be defined by the time that its
    plugin has loaded. If it has a `check()` method, loading calls that to refuse bad contents.

    Parameters
    ----------
    name : str, optional
        What the file calls the class, after the name of its top-level package. The default is the
        class's name. Give one, and you can rename the class without breaking saved files.
    fields : mapping of str to str, optional
        What the file calls each attribute that has been renamed since it was first saved.
    """

    def decorate(cls: Class) -> Class:
        stored = f"{cls.__module__.partition('.')[0]}:{name or cls.__qualname__}"
        if stored in STORABLE and STORABLE[stored].__module__ != cls.__module__:
            raise TypeError(f"{STORABLE[stored]} and {cls} would both be stored as {stored!r}.")
        STORABLE[stored], _NAMES[cls], _FIELD_NAMES[cls] = cls, stored, fields or {}
        return cls

    return decorate if cls is None else decorate(cls)


def stored_name(cls: type) -> str | None:
    """Return what a model file calls a class, or None if the class is not storable."""
    name = _NAMES.get(cls)
    return name if name and STORABLE[name] is cls else None


def stored_field_names(cls: type) -> dict[str, str]:
    """Return the attributes that a model file calls by another name, with that name."""
    return {k: v for base in reversed(cls.__mro__) for k, v in _FIELD_NAMES.get(base, {}).items()}


@dataclass(frozen=True)
class Migration:
    """How the objects of one class change from a version of the model file to the next.

    Attributes
    ----------
    name : str or None
        The stored name in the next version. None if the class is gone: the object then reaches
        the migration of its owner as a dict of its fields.
    change : callable
        From the object's fields to those of the next version. The objects inside have been
        migrated already.
    """

    name: str | None
    change: Callable[[Fields], Fields] = dict


MIGRATIONS: dict[tuple[int, str], Migration] = {}


def migrate_from(version: int, migrations: Mapping[str, Migration]) -> None:
    """Declare how to read classes whose stored form changed after a version of the model file.

    Parameters
    ----------
    version : int
        The last version with the old form.
    migrations : mapping of str to Migration
        The keys are the old stored names: "package:name" for a storable class, and
        "distribution:kind:name" for a registered part.
    """
    MIGRATIONS.update({(version, name): step for name, step in migrations.items()})
