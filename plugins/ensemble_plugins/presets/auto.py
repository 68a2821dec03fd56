"""The committee that `ensemble fit` uses unless told otherwise."""

from typing import Any

from ensemble_core.kit import Task


def auto(task: Task, **parameters: Any) -> dict[str, Any]:
    """A committee of varied members, sized to the table; takes a committee's parameters."""
    # A forest that is given a combiner spends no time on checking itself against a constant.
    mean = "soft" if task == "classification" else "average"
    # In the order in which a time budget is best spent.
    members: dict[str, dict[str, Any]] = {
        "boosted": _boosted(0.1),
        "linear": {"use": "linear"},
        "contrasts": {"use": "contrasts", "learner": _leafy(48, 0.4)},
        "network": {"use": "mlp", "alpha": 1.0, "n_iter_no_change": 10},
        "encoded": {"use": "target_encoded", "learner": _leafy(32, 0.5)},
        "extra_trees": {"use": "extra_trees", "max_features": 0.4, "combiner": mean},
        "svm": _without_rows("svm", C=5.0),
        "process": _without_rows("gaussian_process", scale_spread=0.5),
        "neighbours": {"use": "nearest_centres"},
        "greedy": _boosted(0.05, max_leaf_nodes=24, max_features=0.8),
        "shallow": _boosted(0.1, max_depth=3, max_features=0.5),
        "deep": _leafy(255, 0.6, rate=0.1),
    }
    limits = {
        "linear": {"max_cells": 50_000_000},
        "contrasts": {"max_cells": 50_000_000, "max_classes": 10},
        "network": {"max_cells": 50_000_000},
        "encoded": {"min_levels": 20, "max_cells": 50_000_000, "max_classes": 10},
        "extra_trees": {"max_rows": 10_000, "max_cells": 5_000_000, "max_classes": 100},
        "svm": {"max_rows": 3_000, "max_cells": 2_000_000, "max_classes": 100},
        "process": {"max_rows": 3_000, "max_cells": 2_000_000},
        "neighbours": {"max_rows": 20_000, "max_cells": 5_000_000},
        "greedy": {"min_rows": 1_000, "max_rows": 100_000, "max_classes": 3},
        "shallow": {"max_rows": 100_000, "max_classes": 3},
        "deep": {"min_rows": 100_000, "max_classes": 10},
    }
    if task == "regression":
        del members["neighbours"]
    if parameters.get("loss") is not None:  # The others have losses of their own.
        members = {name: spec for name, spec in members.items() if _is_boosted(spec)}
    # The limits go with the members that they name.
    limits = {
        name: own for name, own in limits.items() if name in parameters.get("members", members)
    }
    combiner = "pool" if task == "classification" else {"use": "average", "weights": "optimal"}
    committee = {"members": members, "limits": limits, "combiner": combiner}
    return {"use": "committee", **committee, "cv": "auto", "refit": "auto", **parameters}


def _is_boosted(spec: dict[str, Any]) -> bool:
    return spec["use"] == "boosting" or ("learner" in spec and _is_boosted(spec["learner"]))


def _without_rows(name: str, **parameters: Any) -> dict[str, Any]:
    return {"use": "random_features", "learner": {"use": name, **parameters}}


def _boosted(rate: float, **of_tree: Any) -> dict[str, Any]:
    tree = {"use": "tree", **of_tree}
    return {"use": "boosting", "learner": tree, "learning_rate": rate, "refit": "auto"}


def _leafy(n_leaves: int, share: float, rate: float = 0.06) -> dict[str, Any]:
    penalties = {"min_samples_leaf": 5, "l2_regularization": 3.0}
    return _boosted(rate, max_leaf_nodes=n_leaves, max_features=share, **penalties)
