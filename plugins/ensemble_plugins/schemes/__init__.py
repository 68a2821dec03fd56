"""The built-in schemes."""

from ensemble_core.kit import Parts, hookimpl


@hookimpl
def ensemble_schemes() -> Parts:
    return {}
