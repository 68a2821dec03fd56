"""Folds and validation rows from the plan, for members that cross-validate or stop early."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ensemble_core.contracts.part import Part
from ensemble_core.data.dataset import Dataset, Timeline
from ensemble_core.ensembles.adapter.inspection import (
    LIBRARY_NAMES,
    children,
    is_frozen,
    library_of,
    nested_estimators,
    sklearn_bases,
)
from ensemble_core.ensembles.adapter.sklearn_private import takes_a_splitter
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, ignore_warnings
from ensemble_core.runtime.imports import deferred, if_imported
from ensemble_core.validation.plan import ValidationPlan

model_selection = deferred("sklearn.model_selection")

Folds = list[tuple[Array, Array]]
USUAL_FOLDS = 5  # What scikit-learn means by cv=None.
_MIXINS = {"BaseEstimator", "ClassifierMixin", "RegressorMixin", "TransformerMixin"}


class PlannedFolds:
    """Stands in for an estimator's `cv` while it is fitted.

    Inside another estimator that splits, it is asked about several subsets of the rows. A splitter
    is not told which rows it has, so the subsets are made to differ in size.

    Attributes
    ----------
    given
        The `cv` that it replaces.
    usual
        What splits any other number of rows.
    """

    def __init__(self, given: Any, by_size: dict[int, Folds], usual: Any) -> None:
        self.given, self._by_size, self.usual = given, by_size, usual

    def __deepcopy__(self, memo: Any) -> "PlannedFolds":
        return self

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        if folds := self._by_size.get(X.shape[0] if hasattr(X, "shape") else len(X)):
            return iter(folds)
        return iter(list(self.usual.split(X, y)))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        if X is None:
            return max(map(len, self._by_size.values()), default=0) or self.usual.get_n_splits()
        return sum(1 for _ in self.split(X, y))


def with_time_order(estimator: Any, data: Dataset) -> Dataset:
    """Tell our own ensembles inside an estimator of time order; return the rows in that order."""
    ours = [inner for inner in nested_estimators(estimator) if isinstance(inner, Part)]
    undecided = [part for part in ours if getattr(part, "time", None) == "auto"]
    if not undecided or data.timeline is None:
        return data
    times = data.timeline.times
    for ensemble in undecided:
        ensemble.set_params(time=times is not None)
    return data if times is None else data.take(np.argsort(times, kind="stable"))


@contextmanager
def planned_folds(
    estimator: Any, data: Dataset, drawn: Array | None, rng: np.random.Generator
) -> Iterator[None]:
    """Make the splits inside an estimator follow the plan, and leave none in it afterwards.

    It will be fitted on the rows `drawn` of `data`, which may repeat, or on all for None.
    """
    if not any(map(_splits_rows, nested_estimators(estimator))):
        yield
        return
    rows = np.arange(data.n_rows) if drawn is None else drawn
    planner = _Planner(data, rng)
    if len(np.unique(rows)) == len(rows) and ValidationPlan(data).is_plain:
        planner.seed_encoders(estimator)
    else:
        planner.plan(estimator, [rows])
    try:
        yield
    finally:
        _restore(estimator, set())


def _splits_rows(estimator: Any) -> bool:
    """Return whether it has a `cv` that takes a splitter, and that names no rows of its own."""
    is_sklearn = any(name[0] != "_" for name in sklearn_bases(estimator) - _MIXINS)
    if isinstance(estimator, Part) or not is_sklearn or not hasattr(estimator, "cv"):
        return False
    if is_frozen(getattr(estimator, "estimator", None)):
        return False
    # These options of RidgeCV exist only for its own leave-one-out.
    if any(getattr(estimator, name, False) for name in ("store_cv_results", "alpha_per_target")):
        return False
    if "TargetEncoder" in sklearn_bases(estimator):  # Before 1.9, it takes only a number.
        return takes_a_splitter(estimator)
    cv = estimator.cv
    is_splitter = hasattr(cv, "get_n_splits") and not hasattr(cv, "test_fold")
    return cv is None or isinstance(cv, Real) or is_splitter


def _is_unseeded_encoder(estimator: Any) -> bool:
    if "TargetEncoder" not in sklearn_bases(estimator) or hasattr(estimator.cv, "split"):
        return False
    has_no_seed = getattr(estimator, "random_state", "deprecated") == "deprecated"
    return has_no_seed and getattr(estimator, "shuffle", True) and _splits_rows(estimator)


def _predicts_every_row(estimator: Any) -> bool:
    """Return whether its folds must hold out each row exactly once."""
    classes = sklearn_bases(estimator)
    if "CalibratedClassifierCV" in classes:
        return estimator.ensemble is False
    return bool(classes & {"StackingClassifier", "StackingRegressor", "TargetEncoder"})


class _Planner:
    def __init__(self, data: Dataset, rng: np.random.Generator) -> None:
        self._data, self._rng = data, rng

    def plan(self, estimator: Any, subsets: list[Array]) -> None:
        """Plan for an estimator that may be fitted on any of these subsets of the rows."""
        if _splits_rows(estimator):
            by_size = {len(rows): self._folds(estimator, rows) for rows in subsets}
            if any(map(_splits_rows, nested_estimators(estimator)[1:])):
                subsets = _with_training_sides(subsets, by_size)
            estimator.cv = PlannedFolds(estimator.cv, by_size, self._usual(estimator))
        for child in children(estimator):
            self.plan(child, subsets)

    def seed_encoders(self, estimator: Any) -> None:
        """From 1.9, TargetEncoder shuffles its rows and can be seeded only through its `cv`."""
        for inner in filter(_is_unseeded_encoder, nested_estimators(estimator)):
            inner.cv = PlannedFolds(inner.cv, {}, self._usual(inner))

    def _usual(self, estimator: Any) -> Any:
        cv, has_classes = estimator.cv, self._data.classes is not None
        if hasattr(cv, "split"):
            return cv
        if cv is not None and not isinstance(cv, Integral):
            return model_selection.StratifiedShuffleSplit(1, test_size=cv, random_state=0)
        splitter = model_selection.StratifiedKFold if has_classes else model_selection.KFold
        if _is_unseeded_encoder(estimator):
            return splitter(cv or USUAL_FOLDS, shuffle=True, random_state=self._rng.integers(2**31))
        return splitter(cv or USUAL_FOLDS)

    def _folds(self, estimator: Any, rows: Array) -> Folds:
        """Split the distinct rows; a row's repeats go where it goes."""
        distinct, place = np.unique(rows, return_inverse=True)
        data = self._data if len(distinct) == self._data.n_rows else self._data.take(distinct)
        try:
            folds = self._distinct_folds(estimator, data)
        except InputError:  # A single group, say. No split could do better than its own.
            return []
        if data.classes is not None and not _predicts_every_row(estimator):
            folds = [fold for fold in folds if np.ptp(data.y[fold[0]])] or folds
        return [
            (np.flatnonzero(np.isin(place, train)), np.flatnonzero(np.isin(place, test)))
            for train, test in folds
            if len(train) and len(test)
        ]

    def _distinct_folds(self, estimator: Any, data: Dataset) -> Folds:
        cv = USUAL_FOLDS if estimator.cv is None else estimator.cv
        if hasattr(cv, "split"):  # The user's own choice stands.
            is_silent = not hasattr(cv, "get_metadata_routing")
            wants_groups = is_silent or get_routing_for_object(cv).consumes("split", ["groups"])
            groups = data.groups if wants_groups else None
            return list(cv.split(data.table.source, data.labels, groups))
        plan = ValidationPlan(data)
        if not isinstance(cv, Integral):
            return [plan.hold_back(cv, self._rng)]
        if (times := plan.times) is not None and _predicts_every_row(estimator):
            # Nothing comes before the first rows. Whole periods at least keep neighbours together.
            periods = np.searchsorted(np.sort(times), times) * int(cv) // len(times)
            groups = periods if data.groups is None else data.groups
            plan = ValidationPlan(replace(data, groups=groups, timeline=Timeline()))
        return plan.folds(int(cv), self._rng)


def _with_training_sides(subsets: list[Array], by_size: dict[int, Folds]) -> list[Array]:
    """Add each fold's training rows, less the few that give it a size of its own."""
    known = {len(rows): rows for rows in subsets}
    for rows in subsets:
        folds = by_size[len(rows)]
        for number, (train, test) in enumerate(folds):
            while len(train) in known and len(train) > 1:
                train = np.delete(train, len(train) // 2)
            folds[number], known[len(train)] = (train, test), rows[train]
    return list(known.values())


def _restore(value: Any, seen: set[int]) -> None:
    """Put the user's `cv` back, also in the copies that fitting made of inner estimators."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        inside = list(np.asarray(value).flat)
    elif isinstance(value, dict | list | tuple):
        inside = list(value.values() if isinstance(value, dict) else value)
    elif hasattr(value, "get_params") or sklearn_bases(value):
        attributes = getattr(value, "__dict__", {})
        for name, attribute in list(attributes.items()):
            if isinstance(attribute, PlannedFolds):
                setattr(value, name, attribute.given)
        inside = list(attributes.values())
    else:
        return
    for item in inside:
        if not isinstance(item, str | int | float | np.generic):
            _restore(item, seen)


VALIDATION_FRACTION = 0.1
_AUTO_STOPPING_ROWS = 10_000  # Above this, HistGradientBoosting's "auto" stops early.
_CATBOOST_COLUMNS = ("cat_features", "text_features", "embedding_features")


def stopping_split(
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
        stops = any(value and (isinstance(value, str) or value > 0) for value in settings)
        callback = if_imported("xgboost.callback", "EarlyStopping")
        stops = stops or any(isinstance(item, callback) for item in given.get("callbacks") or ())
        return VALIDATION_FRACTION if stops else None
    if "BaseHistGradientBoosting" not in sklearn_bases(estimator):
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
