"""The built-in presets: named specs."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.presets.auto import auto
from ensemble_plugins.presets.forests import extra_trees, random_forest


@hookimpl
def ensemble_learners() -> Parts:
    return {
        "auto": auto,
        "random_forest": random_forest,
        "extra_trees": extra_trees,
    }
