"""Validation rows from the plan, for members that stop early."""

import inspect
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import has_fit_parameter

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.adapter.libraries import LIBRARY_NAMES, library_of
from ensemble_core.ensembles.adapter.nesting import sklearn_classes
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import ignore_warnings
from ensemble_core.runtime.imports import if_imported
from ensemble_core.validation.plan import ValidationPlan

VALIDATION_FRACTION = 0.1
_AUTO_STOPPING_ROWS = 10_000  # Above this, HistGradientBoosting's "auto" stops early.
_CATBOOST_COLUMNS = ("cat_features", "text_features", "embedding_features")


def held_back(
    estimator: Any, data: Dataset, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Return the rows to train and to validate on, or None if it needs no validation rows."""
    if (fraction := _validation_fraction(estimator, data)) is None:
        return None
    train, held = ValidationPlan(data).hold_back(fraction, rng)
    if data.classes is not None:  # A class that it never learned cannot be scored.
        is_known = np.isin(data.y[held], data.y[train])
        train, held = np.union1d(train, held[~is_known]), held[is_known]
    return train, (held if len(held) else train)


def _validation_fraction(estimator: Any, data: Dataset) -> float | None:
    if library := library_of(estimator):
        given = estimator.get_params()
        settings = [given.get(name) for name in LIBRARY_NAMES[library].stopping]
        stops = any(own and (isinstance(own, str) or own > 0) for own in settings)
        callback = if_imported("xgboost.callback", "EarlyStopping")
        stops = stops or any(isinstance(own, callback) for own in given.get("callbacks") or ())
        return VALIDATION_FRACTION if stops else None
    if "BaseHistGradientBoosting" not in sklearn_classes(estimator):
        return None
    stops, size = estimator.early_stopping, estimator.validation_fraction
    stops = data.n_rows > _AUTO_STOPPING_ROWS if stops == "auto" else stops
    can_be_told = size is not None and has_fit_parameter(estimator, "X_val")
    if not (stops and can_be_told) or ValidationPlan(data).is_plain:
        return None
    estimator.set_params(early_stopping=True)  # "auto" would count the training side alone.
    return float(size if size < 1 else size / data.n_rows)


def validation_arguments(
    estimator: Any, X: Any, y: Array, weight: Array | None, training_y: Array
) -> tuple[dict[str, Any], AbstractContextManager[None]]:
    """Return the arguments of `fit` that give it validation rows, and the context to fit in."""
    library = library_of(estimator)
    if library == "catboost":  # It applies its class weights to these rows by itself.
        given = estimator.get_params()
        kinds = {name: given.get(name) for name in _CATBOOST_COLUMNS}
        pool = if_imported("catboost", "Pool")(X, y, weight=weight, **kinds)
        return {"eval_set": pool}, nullcontext()
    weight = _with_class_weights(estimator.get_params(), y, weight, training_y)
    if library == "xgboost":
        weights = None if weight is None else [weight]
        arguments = {"eval_set": [(X, y)], "sample_weight_eval_set": weights, "verbose": False}
        return arguments, nullcontext()
    if library is None:
        return {"X_val": X, "y_val": y, "sample_weight_val": weight}, nullcontext()
    arguments = {"eval_sample_weight": None if weight is None else [weight]}
    labels = np.unique(training_y)
    is_coded = not hasattr(estimator, "predict_proba") or labels.tolist() == [*range(len(labels))]
    if is_coded and "eval_X" in inspect.signature(estimator.fit).parameters:
        return arguments | {"eval_X": X, "eval_y": y}, nullcontext()
    # LightGBM 4.7 deprecates `eval_set`, but turns labels into codes only there.
    return arguments | {"eval_set": [(X, y)]}, ignore_warnings(FutureWarning)


def _with_class_weights(
    given: Mapping[str, Any], y: Array, weight: Array | None, training_y: Array
) -> Array | None:
    """Weight validation rows as the library weights its training rows, which it would not."""
    positive = given.get("scale_pos_weight")
    is_balancing = given.get("is_unbalance") is True
    if given.get("class_weight") is None and positive is None and not is_balancing:
        return weight
    labels, counts = np.unique(training_y, return_counts=True)
    factors = compute_class_weight(given.get("class_weight"), classes=labels, y=training_y)
    if len(labels) == 2:
        factors[1] *= counts[0] / counts[1] if is_balancing else positive or 1
    elif given.get("class_weight") is None:
        return weight
    return np.asarray(factors[np.searchsorted(labels, y)] * (1 if weight is None else weight))
