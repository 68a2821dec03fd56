"""Importing slow libraries only when they are needed."""

import sys
from functools import partial
from importlib import import_module
from threading import RLock
from types import ModuleType
from typing import Any

# Members fit on several threads, and packages that import one another could deadlock there.
_importing = RLock()


def deferred(name: str) -> Any:
    """Return a proxy for a module, which imports the module when an attribute is first used."""
    proxy = ModuleType(name)
    vars(proxy)["__getattr__"] = partial(_import_attribute, name)
    return proxy


def _import_attribute(module: str, attribute: str) -> Any:
    with _importing:
        return getattr(import_module(module), attribute)


def if_imported(module: str, name: str) -> Any:
    """Return a class for `isinstance`, or () if its module has not been imported.

    Such a module can have no instances, so this check never needs to import it.
    """
    return getattr(sys.modules.get(module), name, ())
