"""The error for a figure that a kind of model does not have."""

from ensemble_core.runtime.errors import InputError


class NotApplicable(InputError):
    """This kind of model has no such thing to show."""


def not_applicable(error: InputError) -> NotApplicable:
    """Return the reason of an error, without its advice to programmers."""
    return NotApplicable(str(error).partition(". ")[0].rstrip(".") + ".")
