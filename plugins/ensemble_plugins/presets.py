"""The built-in presets: functions that return the spec of an ensemble."""

from typing import Any

from ensemble_core.kit import Parts, Task, hookimpl, resolve

Spec = dict[str, Any]

_SEVERAL_TARGETS = {"boosting", "tree", "extra_trees", "calendar", "text"}
_NETWORK: Spec = {
    "use": "mlp",
    "alpha": 1.0,
    "n_iter_no_change": 10,
    "dropout": 0.1,
    "scaling_rate": 4.0,
}
_SMOOTH = _NETWORK | {"activation": "silu", "alpha": 0.7, "dropout": 0.05, "scaling_rate": 6.0}
# A forest passes these parameters to bagging, and all others to the tree.
_BAGGING_PARAMETERS = {
    "sampler",
    "combiner",
    "n_estimators",
    "oob_score",
    "validation_fraction",
    "time",
    "class_weight",
    "checkpoint",
    "n_jobs",
    "random_state",
    "verbose",
}


def random_forest(task: Task, **parameters: Any) -> dict[str, Any]:
    """Bagged trees in which each node draws the columns that it tries.

    A node draws the square root of the number of columns in classification. In regression it draws
    a third of them, and a leaf has at least five rows.

    Parameters
    ----------
    task : "classification" or "regression"
        Supplied by the ensemble.
    **parameters
        Any parameters of `bagging` and of `tree`.

    Returns
    -------
    dict
        The spec of a bagging ensemble.

    References
    ----------
    Breiman (2001), "Random forests".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build({"use": "random_forest", "n_estimators": 20, "random_state": 0})
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """
    if task == "classification":
        return _forest({"max_features": "sqrt"} | parameters)
    return _forest({"max_features": 1 / 3, "min_samples_leaf": 5} | parameters)


def extra_trees(task: Task, **parameters: Any) -> dict[str, Any]:
    """Extremely randomised trees: fully grown on all rows, with random thresholds.

    With `oob_score=True`, the rows are bootstrapped, so that some are left out.

    Parameters
    ----------
    task : "classification" or "regression"
        Supplied by the ensemble.
    **parameters
        Any parameters of `bagging` and of `tree`.

    Returns
    -------
    dict
        The spec of a bagging ensemble.

    References
    ----------
    Geurts, Ernst and Wehenkel (2006), "Extremely randomized trees".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build({"use": "extra_trees", "n_estimators": 20, "random_state": 0})
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """
    defaults: dict[str, Any] = {"splitter": "random"}
    defaults["max_features"] = "sqrt" if task == "classification" else 1.0
    if not parameters.get("oob_score"):
        defaults["sampler"] = {"use": "subsample", "fraction": 1.0}
    return _forest(defaults | parameters)


def _forest(parameters: dict[str, Any]) -> dict[str, Any]:
    for_bagging = {name: value for name, value in parameters.items() if name in _BAGGING_PARAMETERS}
    for_tree = {
        name: value for name, value in parameters.items() if name not in _BAGGING_PARAMETERS
    }
    return {"use": "bagging", "learner": {"use": "tree", **for_tree}, **for_bagging}


def auto(task: Task, **parameters: Any) -> dict[str, Any]:
    """A committee of varied members, chosen by the size of the table.

    `ensemble fit` uses it by default.

    Parameters
    ----------
    task : "classification" or "regression"
        Supplied by the ensemble.
    **parameters
        Any parameters of `committee`. With a `loss`, `offset`, `exposure` or `monotonic_cst`, or a
        y of several columns, only the members that can honour it take part.

    Returns
    -------
    dict
        The spec of the committee.

    Examples
    --------
    >>> from ensemble_core import build
    >>> list(build("auto", task="regression").members)[:5]
    ['text_boosted', 'text_linear', 'trend', 'boosted', 'linear']
    """
    # Given a combiner, a forest skips comparing itself with a constant, which saves time.
    mean = "soft" if task == "classification" else "average"
    has_offset = any(parameters.get(name) is not None for name in ("offset", "exposure"))
    is_monotonic = parameters.get("monotonic_cst") is not None
    needs_boosting = has_offset or parameters.get("loss") is not None
    has_trend = task == "regression" and not (has_offset or is_monotonic)
    if has_trend and needs_boosting:  # What a trend leaves can be negative, unlike a count.
        has_trend = not resolve("loss", parameters["loss"], task).takes_exposure
    members, limits = {}, {}
    for name, (spec, bounds) in _candidates(task, mean).items():
        learners = _chain(spec)
        has_trees = _has_trees(spec)
        if needs_boosting and "boosting" not in learners:
            continue
        if (is_monotonic and not has_trees) or name == ("recent" if has_trend else "trend"):
            continue
        takes_several = "boosting" in learners or (has_trees and not is_monotonic)
        if not (takes_several and _SEVERAL_TARGETS.issuperset(learners)):
            bounds = bounds | {"max_targets": 1}
        members[name] = spec
        if name in parameters.get("members", [name]):
            limits[name] = bounds
    # A pool sharpens the probabilities, which would scale an offset too.
    is_pooled = task == "classification" and not has_offset
    combiner = "pool" if is_pooled else {"use": mean, "weights": "optimal"}
    committee = {"members": members, "limits": limits, "combiner": combiner}
    return {"use": "committee", **committee, "cv": "auto", "refit": "auto", **parameters}


def _candidates(task: Task, mean: str) -> dict[str, tuple[Spec, dict[str, int]]]:
    """Return each member with its limits. The first are trained first, if time is short."""
    large, trees = {"max_cells": 50_000_000}, {"max_cells": 50_000_000, "max_classes": 10}
    kernels = {"max_rows": 3_000, "max_cells": 2_000_000}
    weak_penalty = {"C": 100.0} if task == "classification" else {"alpha": 1e-3}
    forest = {"use": "extra_trees", "max_features": 0.4, "combiner": mean}
    of_columns: dict[str, tuple[Spec, dict[str, int]]] = {
        "boosted": (_boosted(0.1), {}),
        "linear": ({"use": "linear"}, large),
        "contrasts": (_inside("contrasts", _boosted_by_leaves(48, 0.4)), trees),
        "network": (_NETWORK, large),
        "smooth": (_SMOOTH, large),
        "free_linear": ({"use": "linear", **weak_penalty}, {"max_cells": 2_000_000}),
        "encoded": (
            _inside("target_encoded", _boosted_by_leaves(32, 0.5)),
            trees | {"min_levels": 20},
        ),
        "extra_trees": (forest, {"max_rows": 10_000, "max_cells": 5_000_000, "max_classes": 100}),
        "svm": (_on_random_features("svm", C=5.0), kernels | {"max_classes": 100}),
        "process": (_on_random_features("gaussian_process", scale_spread=0.5), kernels),
        "neighbours": ({"use": "nearest_centres"}, {"max_rows": 20_000, "max_cells": 5_000_000}),
        "greedy": (
            _boosted(0.05, max_leaf_nodes=24, max_features=0.8),
            {"min_rows": 1_000, "max_rows": 100_000, "max_classes": 3},
        ),
        "shallow": (
            _boosted(0.1, max_depth=3, max_features=0.5),
            {"max_rows": 100_000, "max_classes": 3},
        ),
        "deep": (_boosted_by_leaves(255, 0.6, rate=0.1), {"min_rows": 100_000, "max_classes": 10}),
    }
    of_columns |= {
        name: (spec, bounds | {"min_seconds": 1})
        for name, (spec, bounds) in _reserves(mean).items()
    }
    boosted = _dated(_boosted(0.1))
    candidates = {
        "text_boosted": (_inside("text", boosted), {"min_texts": 1}),
        "text_linear": (_inside("text", _dated({"use": "linear"})), {"min_texts": 1}),
        "trend": (_inside("trend", boosted), {"min_dates": 1}),
        # With random cuts, the seasons would take the place of the date in some trees.
        "recent": (_dated(_boosted(0.1, max_depth=6)) | {"repeats": False}, {"min_dates": 1}),
    }
    for name, (spec, bounds) in of_columns.items():
        candidates[name] = _dated(spec), bounds | {"min_columns": 1}
    if task == "regression":
        del candidates["neighbours"]
    return candidates


def _reserves(mean: str) -> dict[str, tuple[Spec, dict[str, int]]]:
    """Return the slower members, on which a time budget is spent."""

    def repeated(learner: Spec) -> Spec:
        all_rows = {"use": "subsample", "fraction": 1.0}
        repeats = {"sampler": all_rows, "n_estimators": 4, "combiner": mean}
        return _inside("bagging", learner) | repeats

    large, trees = {"max_cells": 50_000_000}, {"max_cells": 50_000_000, "max_classes": 10}
    random = {"splitter": "random", "max_features": 0.5, "l2_regularization": 3.0}
    patient = {"n_iter_no_change": 20, "max_iter": 200, "learning_rate_init": 0.003}
    process = _on_random_features("gaussian_process", scale_spread=1.0, tuning_samples=1_000)
    return {
        "smooth_repeated": (repeated(_SMOOTH), large),
        "network_repeated": (repeated(_NETWORK | {"alpha": 0.3}), large),
        "slow_contrasts": (_inside("contrasts", _boosted(0.02, max_depth=6, **random)), trees),
        "slow_leaves": (_boosted_by_leaves(32, 0.3, rate=0.015), trees),
        "wide_process": (process, {"max_rows": 20_000, "max_cells": 2_000_000}),
        "three_layers": (_SMOOTH | patient | {"hidden_layer_sizes": [256, 256, 256]}, large),
        "pairwise": (_boosted(0.1, max_depth=2, splitter="random"), trees),
        "slow_encoded": (
            _inside("target_encoded", _boosted(0.03, max_depth=6, **random)),
            trees | {"min_levels": 8},
        ),
        "wide_network": (_NETWORK | patient | {"hidden_layer_sizes": [512, 256]}, large),
        "slow_deep": (_boosted(0.03, max_depth=9, **random), trees),
    }


def _chain(spec: Spec) -> list[str]:
    """Return the name of a learner, and those of the learners inside it."""
    return [spec["use"], *(_chain(spec["learner"]) if "learner" in spec else [])]


def _has_trees(spec: Spec) -> bool:
    return not {"boosting", "extra_trees"}.isdisjoint(_chain(spec))


def _dated(spec: Spec) -> Spec:
    return _inside("calendar", spec) | ({} if _has_trees(spec) else {"repeats": "auto"})


def _inside(name: str, learner: Spec) -> Spec:
    return {"use": name, "learner": learner}


def _on_random_features(name: str, **parameters: Any) -> Spec:
    return _inside("random_features", {"use": name, **parameters})


def _boosted(rate: float, **for_tree: Any) -> Spec:
    tree = {"use": "tree", **for_tree}
    return {"use": "boosting", "learner": tree, "learning_rate": rate, "refit": "auto"}


def _boosted_by_leaves(n_leaves: int, max_features: float, rate: float = 0.06) -> Spec:
    penalties = {"min_samples_leaf": 5, "l2_regularization": 3.0}
    return _boosted(rate, max_leaf_nodes=n_leaves, max_features=max_features, **penalties)


@hookimpl
def ensemble_learners() -> Parts:
    return {
        "auto": auto,
        "random_forest": random_forest,
        "extra_trees": extra_trees,
    }
