"""Random forests (Breiman, 2001) and extremely randomised trees (Geurts et al., 2006)."""

from typing import Any

from ensemble_core.kit import Task

# Every other parameter is the tree's.
_OF_BAGGING = {
    "sampler",
    "combiner",
    "n_estimators",
    "oob_score",
    "validation_fraction",
    "time",
    "class_weight",
    "n_jobs",
    "random_state",
    "verbose",
}


def random_forest(task: Task, **parameters: Any) -> dict[str, Any]:
    """Bagged trees whose nodes draw their own columns; takes bagging's and tree's parameters."""
    by_task = {"max_features": 1 / 3, "min_samples_leaf": 5}
    return _forest(({"max_features": "sqrt"} if task == "classification" else by_task) | parameters)


def extra_trees(task: Task, **parameters: Any) -> dict[str, Any]:
    """Full trees on all rows with random thresholds; takes bagging's and tree's parameters."""
    defaults: dict[str, Any] = {"splitter": "random"}
    defaults["max_features"] = "sqrt" if task == "classification" else 1.0
    if not parameters.get("oob_score"):
        defaults["sampler"] = {"use": "subsample", "fraction": 1.0}
    return _forest(defaults | parameters)


def _forest(parameters: dict[str, Any]) -> dict[str, Any]:
    of_bagging = {name: value for name, value in parameters.items() if name in _OF_BAGGING}
    of_tree = {name: value for name, value in parameters.items() if name not in _OF_BAGGING}
    return {"use": "bagging", "learner": {"use": "tree", **of_tree}, **of_bagging}
