"""The built-in losses."""

from ensemble_core.kit import Parts, hookimpl


@hookimpl
def ensemble_losses() -> Parts:
    return {}
