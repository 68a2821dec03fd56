"""How bad input is reported."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_LISTED = 30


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
