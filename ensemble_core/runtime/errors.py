"""Errors, warnings and notes for the user."""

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
    """Raised for bad data, a bad spec or a bad file. The message gives the cause and the remedy.

    It is a `ValueError`, as scikit-learn's errors for bad input are.

    Examples
    --------
    >>> from ensemble_core.kit import InputError
    >>> isinstance(InputError("k must be positive."), ValueError)
    True
    """


def listed(names: Iterable[object], limit: int = MAX_LISTED) -> str:
    """Quote and join names for a message. Names beyond `limit` are only counted."""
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
    """Log something that was skipped, corrected or inferred in a table. Commands print these."""
    table_logger.info(message)


@contextmanager
def ignore_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore the warnings of a category that are raised in this thread.

    `warnings.catch_warnings` replaces the filters of the whole process, so two threads that use
    it at once can leave each other's filters in place. This adds one filter instead, whose
    category matches only in the calling thread.
    """
    threads = {get_ident()}

    class RaisedHere(type):
        def __subclasscheck__(cls, raised: type) -> bool:
            return get_ident() in threads and issubclass(raised, category)

    marker: Any = RaisedHere("Muted", (Warning,), {})
    warnings.simplefilter("ignore", marker)
    try:
        yield
    finally:
        threads.clear()  # Disable the filter, in case another thread restores a copy of it.
        filters: Any = warnings.filters
        with suppress(ValueError):
            filters.remove(("ignore", None, marker, None, 0))
