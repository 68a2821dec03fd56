"""Getting weights and groups to the estimators inside a member.

Scikit-learn has two ways. Plain keywords, as `step__sample_weight`, work with any library but
stop at many estimators that hold others. Metadata routing reaches further, scorers included, but
only estimators that take part in it.
"""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ensemble_core.ensembles.adapter.inspection import (
    children,
    estimators_among,
    is_frozen,
    is_pipeline,
    last_step,
    nested_estimators,
    sklearn_bases,
)
from ensemble_core.ensembles.adapter.sklearn_private import metric_of, own_request
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred

metrics = deferred("sklearn.metrics")

# What meta-estimators pass to the estimators inside them: every keyword, only `sample_weight`, or
# nothing unless metadata routing is on.
_HAND_ON_ALL = {"BaseSearchCV", "RFE", "TransformedTargetRegressor"}
_HAND_ON_WEIGHTS = {
    *("VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"),
    "CalibratedClassifierCV",
}
_HAND_ON_IF_ROUTED = {
    *("RFECV", "OneVsRestClassifier", "OneVsOneClassifier", "OutputCodeClassifier"),
    *("FixedThresholdClassifier", "TunedThresholdClassifierCV"),
}
_HANDING_ON = _HAND_ON_ALL | _HAND_ON_WEIGHTS | _HAND_ON_IF_ROUTED


def takes_weights(estimator: Any) -> bool:
    """Return whether weights can reach everything in it that learns to predict."""
    return all(map(_has_weights, _predictors(estimator))) and (
        _keyword(estimator) is not None or _can_route(estimator)
    )


def fit_with(
    estimator: Any, X: Any, y: Array, weight: Array | None, groups: Array | None, **options: Any
) -> None:
    """Fit an estimator. It must take weights if there are any; groups go where they are wanted."""
    given = {} if weight is None else {"sample_weight": weight}
    if groups is not None and any(map(_has_groups, _predictors(estimator))):
        given["groups"] = groups
    if not _inner(estimator):
        _fit_alone(estimator, X, y, given | options)
    elif _needs_routing(estimator, given, groups) and _can_route(estimator):
        with config_context(enable_metadata_routing=True):
            _request(estimator, weight is not None)
            # A stack hands all that it is given to its final estimator, wanted or not.
            if groups is not None and not _holds(estimator, "_BaseStacking"):
                given["groups"] = groups
            else:
                given.pop("groups", None)
            wanted = get_routing_for_object(estimator).consumes("fit", given)
            estimator.fit(X, y, **{k: v for k, v in given.items() if k != "groups" or k in wanted})
    elif given or groups is not None:
        keywords = {_keyword(estimator, name): values for name, values in given.items()}
        with config_context(enable_metadata_routing=False):
            estimator.fit(X, y, **{key: values for key, values in keywords.items() if key})
    else:
        estimator.fit(X, y)


def _fit_alone(estimator: Any, X: Any, y: Array, arguments: dict[str, Any]) -> None:
    # One that uses weights itself, as AdaBoost does, would refuse them for want of a request.
    is_router = arguments and any(hasattr(estimator, n) for n in ("estimator", "regressor", "cv"))
    with config_context(enable_metadata_routing=False if is_router else None):
        estimator.fit(X, y, **arguments)


def _inner(estimator: Any) -> list[Any]:
    """Return the estimators that predict for it, and to which it would hand its weights."""
    if is_pipeline(estimator):
        return list(estimators_among(estimator.steps[-1][1]))
    if not sklearn_bases(estimator) & _HANDING_ON:
        return []
    return [child for child in children(estimator) if _may_predict(child)]


def _may_predict(estimator: Any) -> bool:
    return hasattr(estimator, "predict") or bool(_inner(estimator))


def _predictors(estimator: Any) -> list[Any]:
    """Return the innermost estimators that learn to predict."""
    return [leaf for inner in _inner(estimator) for leaf in _predictors(inner)] or [estimator]


def _has_weights(estimator: Any) -> bool:
    # Holding no regressor, TransformedTargetRegressor makes a linear one.
    is_linear = "TransformedTargetRegressor" in sklearn_bases(estimator)
    is_linear = is_linear and not is_frozen(estimator.regressor)
    return is_linear or bool(has_fit_parameter(estimator, "sample_weight"))


def _has_groups(estimator: Any) -> bool:
    return bool(has_fit_parameter(estimator, "groups"))


def _holds(estimator: Any, class_name: str) -> bool:
    return any(class_name in sklearn_bases(inner) for inner in nested_estimators(estimator))


def _keyword(estimator: Any, name: str = "sample_weight") -> str | None:
    """Return the plain keyword of `fit` that takes weights or groups all the way, if one does."""
    if not (inner := _inner(estimator)):
        return name if (_has_groups if name == "groups" else _has_weights)(estimator) else None
    classes, keywords = sklearn_bases(estimator), [_keyword(child, name) for child in inner]
    if is_pipeline(estimator):
        return keywords[0] and f"{estimator.steps[-1][0]}__{keywords[0]}"
    if name == "groups" or classes & _HAND_ON_IF_ROUTED:
        return None
    if classes & _HAND_ON_ALL:  # Not by the estimators in a search's grid, which replace steps.
        return _keyword(getattr(estimator, "estimator", inner[0]), name)
    if "CalibratedClassifierCV" in classes and not has_fit_parameter(inner[0], name):
        return None
    return name if set(keywords) == {name} else None


def _needs_routing(estimator: Any, given: Mapping[str, Array], groups: Array | None) -> bool:
    if get_config()["enable_metadata_routing"]:
        return bool(given) or groups is not None
    # Without routing, a search may well score its folds without the weights.
    is_search = "sample_weight" in given and _holds(estimator, "BaseSearchCV")
    return is_search or any(_keyword(estimator, name) is None for name in given)


def _can_route(estimator: Any) -> bool:
    if _holds(estimator, "TargetEncoder"):  # In 1.9 it fails under routing, unless it gets groups.
        return False
    return bool(_inner(estimator)) and all(
        hasattr(leaf, "set_fit_request") and not (children(leaf) or hasattr(leaf, "estimator"))
        for leaf in _predictors(estimator)
    )


def _request(estimator: Any, has_weights: bool) -> None:
    """Ask for weights where rows are learned or scored, and decline them where nobody has said."""
    predictors = _predictors(estimator)
    for inner in nested_estimators(estimator):
        predicts = any(inner is leaf for leaf in predictors)
        for name in ("sample_weight", "groups"):
            if predicts and has_fit_parameter(inner, name):
                inner.set_fit_request(**{name: True})
            elif _is_undecided(inner, "fit", name):
                # Calibration learns a curve of its own, and so is a predictor too.
                inner.set_fit_request(**{name: bool(_inner(inner)) and name != "groups"})
        if _is_undecided(inner, "score", "sample_weight"):
            inner.set_score_request(sample_weight=True)
    for inner in nested_estimators(estimator) if has_weights else ():
        if hasattr(inner, "scoring") and hasattr(inner, "cv"):
            inner.scoring = _weighted(_scoring_of(inner))


def _is_undecided(estimator: Any, method: str, name: str) -> bool:
    setter = getattr(estimator, f"set_{method}_request", None)
    if setter is None or name not in inspect.signature(setter).parameters:
        return False
    return own_request(estimator, method, name) is None


def _scoring_of(search: Any) -> Any:
    """Spell out the default score where routing would not weight it."""
    classes = sklearn_bases(search)
    if search.scoring == "warn":  # LogisticRegressionCV's default, while that is changing.
        return "accuracy"
    if search.scoring is not None or not classes & {"BaseSearchCV", "RFECV"}:
        return search.scoring
    final = last_step(search.estimator)
    is_usual = getattr(getattr(type(final), "score", None), "__module__", None) == "sklearn.base"
    if "RFECV" in classes or (_inner(final) and is_usual):
        return "accuracy" if is_classifier(final) else "r2"
    return None


def _weighted(scoring: Any) -> Any:
    """Return a `scoring` parameter whose scorers ask for weights, if their metrics take them."""
    if isinstance(scoring, list | tuple | set):
        return {name: _weighted(name) for name in scoring}
    if isinstance(scoring, Mapping):
        return {name: _weighted(scorer) for name, scorer in scoring.items()}
    scorer = metrics.get_scorer(scoring) if isinstance(scoring, str) else copy.copy(scoring)
    if (metric := metric_of(scorer)) is None:
        return scoring
    accepted = inspect.signature(metric).parameters.values()
    takes_them = any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in accepted)
    return scorer.set_score_request(sample_weight=takes_them)
