"""How bad input is reported.

Remarks on how a table was read. The command line prints them; a program can log them.

Ignoring warnings in one thread.

`warnings.catch_warnings` swaps the filters of the whole process. Two threads that use it at once
can leave each other's in place for good.
"""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from threading import get_ident
from typing import Any

MAX_LISTED = 30

table_logger = logging.getLogger("ensemble_core.tables")


class InputError(ValueError):
    """Bad data, a bad spec or a bad file. The message names the cause and the remedy."""


def listed(names: Iterable[object], limit: int = MAX_LISTED) -> str:
    """Join names for a message, without dumping thousands of them."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggestion(name: object, valid: Iterable[object]) -> str:
    """Return a sentence that gives the nearest valid name or, failing that, the choices."""
    choices = {str(choice).lower(): str(choice) for choice in valid}
    if nearest := get_close_matches(str(name).lower(), choices, n=1):
        return f"Did you mean {choices[nearest[0]]!r}?"
    return f"Choose from {listed(choices.values())}." if choices else "There are none."


def note(message: str) -> None:
    """Record something that was skipped, mended or inferred."""
    table_logger.info(message)


@contextmanager
def ignore_warnings(category: type[Warning] = Warning) -> Iterator[None]:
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
