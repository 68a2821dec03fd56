"""Shortening a command's start and exit by pausing the garbage collector.

This suits a program that has the process to itself. The library never does it.
"""

import atexit
import gc
from collections.abc import Callable
from functools import cache, wraps
from typing import Any


def after_imports(command: Callable[..., None]) -> Callable[..., None]:
    """Return a subcommand that first imports the libraries, once its options are accepted."""

    @wraps(command)
    def run(**options: Any) -> None:
        _import_libraries()
        command(**options)

    return run


@cache
def _import_libraries() -> None:
    # Imports create many objects and no garbage. Scanning those objects in every collection, and
    # once more at exit, would take longer than a small job.
    gc.disable()
    try:
        from ensemble_core.registry.lookup import entries

        entries()
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)
