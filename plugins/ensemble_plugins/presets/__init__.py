"""The built-in presets: named specs."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.presets.forests import extra_trees, random_forest


@hookimpl
def ensemble_learners() -> Parts:
    return {
        "random_forest": random_forest,
        "extra_trees": extra_trees,
    }
