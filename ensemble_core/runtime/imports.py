"""Libraries that most runs do without, and so should not wait for."""

import sys
from functools import partial
from importlib import import_module
from threading import RLock
from types import ModuleType
from typing import Any

# Members fit on several threads, and packages that import one another could deadlock there.
_importing = RLock()


def deferred(name: str) -> Any:
    """Return a stand-in for a module, which imports it when an attribute is first used."""
    stand_in = ModuleType(name)
    vars(stand_in)["__getattr__"] = partial(_attribute, stand_in)
    return stand_in


def _attribute(stand_in: ModuleType, attribute: str) -> Any:
    with _importing:
        if sys.modules.get(name := stand_in.__name__) is stand_in:
            del sys.modules[name]
        return getattr(import_module(name), attribute)


def if_imported(module: str, name: str) -> Any:
    """Return a class for `isinstance`, or () if its module is not imported: it has no instances."""
    return getattr(sys.modules.get(module), name, ())
