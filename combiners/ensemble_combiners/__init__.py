"""The built-in combiners."""

from ensemble_core.kit import Parts, hookimpl


@hookimpl
def ensemble_combiners() -> Parts:
    return {}
