"""The built-in presets: named specs."""

from ensemble_core.kit import Parts, hookimpl


@hookimpl
def ensemble_learners() -> Parts:
    return {}
