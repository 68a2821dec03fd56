"""A quick start and end, by means that suit a program which owns its process, and no library."""

import atexit
import gc
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from ensemble_core.runtime.imports import deferred

# Scikit-learn imports this at once, which takes a quarter of a small job, and seldom uses it.
_SELDOM_USED = "scipy.stats"


def after_imports(command: Callable[..., None]) -> Callable[..., None]:
    """Return a subcommand that first imports the libraries, once its options are accepted."""

    @wraps(command)
    def run(**options: Any) -> None:
        _import_libraries()
        command(**options)

    return run


@cache
def _import_libraries() -> None:
    # Imports make many objects and no garbage. To sweep them, again and again and once more at
    # exit, would take longer than a small job.
    gc.disable()
    sys.modules.setdefault(_SELDOM_USED, stand_in := deferred(_SELDOM_USED))
    try:
        from ensemble_core.parts.registry import entries

        entries()
    finally:
        if sys.modules.get(_SELDOM_USED) is stand_in:
            del sys.modules[_SELDOM_USED]
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)
