"""The committee that `ensemble fit` uses unless told otherwise."""

from typing import Any

from ensemble_core.kit import Task


def auto(task: Task, **parameters: Any) -> dict[str, Any]:
    """Boosted trees, a forest and a linear model, stacked; takes a committee's parameters."""
    members = {"boosted": "boosting", "forest": "extra_trees", "linear": "linear"}
    return {"use": "committee", "members": members, "combiner": "stacking", **parameters}
