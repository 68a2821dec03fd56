"""Ignoring warnings in one thread.

`warnings.catch_warnings` swaps the filters of the whole process. Two threads that use it at once
can leave each other's in place for good.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import get_ident
from typing import Any


@contextmanager
def muted(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore the warnings of a category that this thread raises."""
    threads = {get_ident()}

    class RaisedHere(type):
        def __subclasscheck__(cls, raised: type) -> bool:
            return get_ident() in threads and issubclass(raised, category)

    marker: Any = RaisedHere("Muted", (Warning,), {})
    warnings.simplefilter("ignore", marker)
    try:
        yield
    finally:
        threads.clear()  # Harmless now, should another thread put a copy of the filter back.
        filters: Any = warnings.filters
        with suppress(ValueError):
            filters.remove(("ignore", None, marker, None, 0))
