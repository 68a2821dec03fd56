"""The built-in samplers."""

from ensemble_core.kit import Parts, hookimpl


@hookimpl
def ensemble_samplers() -> Parts:
    return {}
