"""From a `metric=` parameter to a function of targets and outputs."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, ignore_warnings, suggestion
from ensemble_core.runtime.imports import deferred

scorers = deferred("sklearn.metrics")

# What other libraries call some of scikit-learn's scorers.
_SHORT_NAMES = {
    "auc": "roc_auc",
    "rmse": "neg_root_mean_squared_error",
    **dict.fromkeys(["mse", "l2"], "neg_mean_squared_error"),
    **dict.fromkeys(["mae", "l1"], "neg_mean_absolute_error"),
    **dict.fromkeys(["logloss", "mlogloss", "binary_logloss", "multi_logloss"], "neg_log_loss"),
}


def _known(spec: Any) -> Any:
    is_foreign = isinstance(spec, str) and spec not in _DIRECT_CLASSIFICATION | _DIRECT_REGRESSION
    if is_foreign and spec not in (names := scorers.get_scorer_names()):
        hint = suggestion(_SHORT_NAMES.get(spec.lower(), spec), names)
        raise InputError(f"There is no metric named {spec!r}. {hint}")
    return spec


MetricSpec = Annotated[str | Callable[..., Any] | None, AfterValidator(_known)]
Measure = Callable[[Array, Array, Array | None], float]

SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Metric:
    """Call it with `(y, outputs, weight)` for a loss: lower is always better.

    `y` holds targets or positions of classes; `outputs` holds predictions (n_rows,) or
    probabilities (n_rows, n_classes).

    Attributes
    ----------
    name
        What to call it in a table; a scorer's name loses its "neg_".
    measure
        The same function with the sign that people expect under that name.
    greater_is_better
        Whether that holds for `measure`.
    is_mean
        Whether it is known to be a weighted mean over the rows.
    is_smooth
        Whether it is known to change with every change of the outputs.
    """

    name: str
    measure: Measure
    greater_is_better: bool = False
    is_mean: bool = False
    is_smooth: bool = False

    @property
    def only_ranks(self) -> bool:
        """Whether it is known to go by nothing but the order of the probabilities."""
        return self.name.startswith(("roc_auc", "average_precision"))

    def __call__(self, y: Array, outputs: Array, weight: Array | None = None) -> float:
        value = self.measure(y, outputs, weight)
        return -value if self.greater_is_better else value


def resolve_metric(spec: MetricSpec, classes: Array | None) -> Metric:
    """Return the metric for these classes (None in regression), or refuse it.

    `spec` is None for log loss or squared error, the name of a scikit-learn scorer, a scorer,
    or a function `(y_true, y_pred)`. A function gets probabilities if it can use them (of the
    second class if there are two) and labels otherwise. All see the user's labels. The metric is
    NaN on rows that lack the classes that it needs.

    For a scorer, greater is better, as in scikit-learn. A plain function cannot say which way is
    better, so it is tried on right and wrong predictions; `make_scorer` states it instead.
    """
    if isinstance(spec, Metric):
        return spec
    if spec is None:
        spec = "neg_mean_squared_error" if classes is None else "neg_log_loss"
    candidates: list[tuple[Measure, bool | None]]  # Each with whether greater is better.
    # Where no label is 1, as with text, the second class is the positive one.
    labels = [None] if classes is None else [classes, np.arange(len(classes))]
    if isinstance(spec, str):
        _known(spec)
        name = spec.removeprefix("neg_")
        direct = _DIRECT_REGRESSION if classes is None else _DIRECT_CLASSIFICATION
        if spec in direct and (spec != "roc_auc" or (classes is not None and len(classes) == 2)):
            is_mean = direct[spec] in (_log_loss, _accuracy, _squared_error)
            return Metric(
                name, direct[spec], name == spec, is_mean, name not in ("accuracy", "roc_auc")
            )
        scorer, sign = scorers.get_scorer(spec), 1 if name == spec else -1
        candidates = [(partial(_by_scorer, scorer, spelt, sign), sign > 0) for spelt in labels]
    else:
        name = getattr(spec, "__name__", "score")
        parameters = inspect.signature(spec).parameters.values()
        n_needed = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
        candidates = [(partial(_by_scorer, spec, spelt, 1), True) for spelt in labels]
        if n_needed < 3:
            ways = product(labels, (False, True))
            candidates[:0] = [(partial(_by_function, spec, *way), None) for way in ways]
    metric = _first_that_works(name, candidates, classes)
    if classes is None:
        return metric
    return replace(metric, measure=partial(_on_any_classes, metric.measure))


def _on_any_classes(measure: Measure, y: Array, proba: Array, weight: Array | None) -> float:
    """Score rows that may lack some classes, which many of scikit-learn's metrics refuse."""
    n_classes = proba.shape[1]
    counts = np.bincount(y, minlength=n_classes)
    if counts.all():
        # Early in a run, some class may not be predicted for any row.
        with ignore_warnings(UndefinedMetricWarning):
            return measure(y, proba, weight)
    # A row of almost no weight makes a class known to the metric.
    absent, weights = np.flatnonzero(counts == 0), np.ones(len(y)) if weight is None else weight
    padded = np.append(y, absent), np.vstack([proba, np.eye(n_classes)[absent]])
    attempts = [(y, proba, weight)] * int(np.count_nonzero(counts) > 1)
    attempts += [(*padded, np.append(weights, np.full(len(absent), 1e-12 * weights.mean())))]
    for arguments in attempts:
        with suppress(ValueError), ignore_warnings():
            if not np.isnan(value := measure(*arguments)):
                return value
    return np.nan


def _log_loss(y: Array, proba: Array, weight: Array | None) -> float:
    likelihood = np.maximum(proba[np.arange(len(y)), y], SMALLEST_PROBABILITY)
    return 0.0 - float(np.average(np.log(likelihood), weights=weight))  # Never -0.


def _accuracy(y: Array, proba: Array, weight: Array | None) -> float:
    return float(np.average(proba.argmax(axis=1) == y, weights=weight))


def _roc_auc(y: Array, proba: Array, weight: Array | None) -> float:
    # The odds keep their order where the larger probability has been rounded to 1.
    _, ranks = np.unique(proba[:, 1] / np.maximum(proba[:, 0], 1e-300), return_inverse=True)
    counts = np.bincount(2 * ranks + y, weight, 2 * ranks.max() + 2)
    negatives, positives = counts[::2], counts[1::2]
    if not (n_pairs := negatives.sum() * positives.sum()):
        return np.nan
    return float((positives * (negatives.cumsum() - negatives / 2)).sum() / n_pairs)


def _squared_error(y: Array, predicted: Array, weight: Array | None) -> float:
    return float(np.average((predicted - y) ** 2, weights=weight))


def _root_squared_error(y: Array, predicted: Array, weight: Array | None) -> float:
    return float(np.sqrt(_squared_error(y, predicted, weight)))


def _r2(y: Array, predicted: Array, weight: Array | None) -> float:
    """As in scikit-learn, a constant target gives 1 or 0, and a single row NaN."""
    if len(y) < 2:
        return np.nan
    error = _squared_error(y, predicted, weight)
    variance = _squared_error(y, np.average(y, weights=weight, keepdims=True), weight)
    return 1 - error / variance if variance else float(error == 0)


# Scikit-learn's own take long to import, and their input checks cost more than the sums.
_DIRECT_CLASSIFICATION: dict[str, Measure] = {
    "neg_log_loss": _log_loss,
    "accuracy": _accuracy,
    "roc_auc": _roc_auc,
}
_DIRECT_REGRESSION: dict[str, Measure] = {
    "neg_mean_squared_error": _squared_error,
    "neg_root_mean_squared_error": _root_squared_error,
    "r2": _r2,
}


class _EchoRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Lets a scorer, which wants an estimator and X, score outputs that exist already."""

    def predict(self, outputs: Array) -> Array:
        return outputs


class _EchoClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, classes: Array) -> None:
        self.classes = self.classes_ = classes

    def predict(self, proba: Array) -> Array:
        return np.asarray(self.classes_[proba.argmax(axis=1)])

    def predict_proba(self, proba: Array) -> Array:
        return proba


def _by_scorer(
    scorer: Any, classes: Array | None, sign: int, y: Array, outputs: Array, weight: Array | None
) -> float:
    echo = _EchoRegressor() if classes is None else _EchoClassifier(classes)
    truth = y if classes is None else classes[y]
    return sign * float(scorer(echo, outputs, truth, **_weight_option(scorer, weight)))


def _by_function(
    function: Any, classes: Array | None, hard: bool, y: Array, outputs: Array, weight: Array | None
) -> float:
    if classes is not None:
        y = classes[y]
        if hard:
            outputs = classes[outputs.argmax(axis=1)]
        elif len(classes) == 2:
            outputs = outputs[:, 1]
    return float(function(y, outputs, **_weight_option(function, weight)))


def _weight_option(function: Any, weight: Array | None) -> dict[str, Array]:
    if weight is None or np.ptp(weight) == 0:
        return {}
    parameters = inspect.signature(function).parameters.values()
    if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise InputError("The rows have weights, so the metric needs a sample_weight parameter.")
    return {"sample_weight": weight}


def _first_that_works(
    name: str, candidates: list[tuple[Measure, bool | None]], classes: Array | None
) -> Metric:
    """Return the first way of calling a metric that accepts made-up predictions."""
    y: Array
    if classes is None:
        y = np.arange(1.0, 7.0)
        good, bad = y + np.resize([0.1, -0.1], 6), y[::-1] * 3
    else:
        n_classes = len(classes)
        y = np.arange(2 * n_classes + 1) % n_classes
        good = 0.8 * np.eye(n_classes)[y] + 0.2 / n_classes
        bad = np.roll(good, 1, axis=1)
    reasons = []
    for measure, greater_is_better in candidates:
        try:
            gain = measure(y, good, None) - measure(y, bad, None)
        except (ValueError, TypeError, AttributeError) as error:
            reasons.append(str(error))
            continue
        if greater_is_better is not None:
            return Metric(name, measure, greater_is_better)
        if abs(gain) > 0:
            return Metric(name, measure, greater_is_better=gain > 0)
        reasons.append("it scores right and wrong predictions alike")
    task = "regression" if classes is None else f"{len(classes)} classes"
    reason = "; or ".join(list(dict.fromkeys(reasons))[:2])  # With probabilities, and with labels.
    raise InputError(f"The metric {name!r} cannot score {task}: {reason}")
