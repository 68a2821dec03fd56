"""Registers the recipes as learners, so that ensembles nest."""

from ensemble_core.parts.hooks import Parts, hookimpl


@hookimpl
def ensemble_learners() -> Parts:
    return {}
