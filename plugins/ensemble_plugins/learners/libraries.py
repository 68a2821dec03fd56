"""XGBoost, LightGBM and CatBoost by name. Each is imported only when it is used."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.kit import (
    LIBRARY_NAMES,
    Array,
    Classifier,
    Dataset,
    GraphTable,
    InputError,
    Learner,
    Regressor,
    Schema,
    Seed,
    Table,
    Task,
    counts_or_mean_one,
    deferred,
    fit_estimator,
    member_output,
    prediction_options,
    shares,
    storable,
    suggestion,
)
from ensemble_plugins.learners.base import LEARNER_ATTRIBUTES, make_rng
from ensemble_plugins.learners.constraints import monotonic_directions
from ensemble_plugins.learners.matrices import is_wide_and_sparse, matrix_of
from ensemble_plugins.learners.preprocessing.encoder import level_codes

Library = Literal["xgboost", "lightgbm", "catboost"]
_PREFIXES: dict[Library, str] = {"xgboost": "XGB", "lightgbm": "LGBM", "catboost": "CatBoost"}
_VERBOSITY = {"verbose", "verbosity", "silent", "logging_level"}
_CATEGORIES = ("cat_features", "categorical_feature")
_LARGEST = 1e37  # XGBoost refuses infinity, and works in single precision.


class LibraryLearner(Learner):
    __doc__: str | None = f"""An estimator of XGBoost, LightGBM or CatBoost, as a learner.

    The library gets classes numbered from 0, categories as codes, and columns by position.

    Parameters
    ----------
    library : "xgboost", "lightgbm" or "catboost"
        The library.
    parameters : dict
        The parameters of its estimator.
    random_state : int, RandomState, Generator or None, default=None
        The library's seed.

    Attributes
    ----------
    model_ : estimator or None
        The library's fitted estimator, or None if the target had a single value.
    seen_ : ndarray
        The class codes that occurred in training. In regression, the two lowest targets.
    categories_ : list of int
        The positions of the columns that the user named as categories. Text columns always are.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The library's importances.
    {LEARNER_ATTRIBUTES}
    """

    reads_sparse = True

    def __init__(
        self, library: Library, parameters: dict[str, Any], random_state: Seed = None
    ) -> None:
        self.library = library
        self.parameters = parameters
        self.random_state = random_state

    def as_table(self) -> dict[str, Any]:
        """Return the spec that `to_config` writes, since only the preset is registered."""
        return {"use": self.library, "options": self.parameters, "random_state": self.random_state}

    def learn(self, data: Dataset) -> None:
        data = data.without_empty_rows()
        self.seen_ = np.unique(data.y)[: 2 if data.classes is None else None]
        self.model_: Any = None
        self.categories_: list[int] = []
        if len(self.seen_) == 1:
            return
        rng = make_rng(self.random_state)
        seed = self.random_state if isinstance(self.random_state, int) else rng.integers(2**31 - 1)
        given = self._by_position(self._by_class_code(self.parameters, data), data.table)
        self.categories_ = [column for name in _CATEGORIES for column in given.pop(name, ())]
        settings, options = self._settings(data.table)
        self.model_ = _estimator_class(self.library, data.task)(
            **{"random_state": int(seed), **settings, **given}
        )
        if data.classes is not None:
            codes = np.searchsorted(self.seen_, data.y)
            data = replace(data, y=codes, classes=np.arange(len(self.seen_)))
        if data.weight is not None:
            data = replace(data, weight=counts_or_mean_one(data.weight))
        fit_estimator(self.model_, data, rng, features=self._features, **options)

    def _by_class_code(self, parameters: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
        """Turn class weights by the user's labels into weights by the library's codes."""
        given = dict(parameters)
        for name in given.keys() & {"class_weight", "class_weights"}:
            weights = given[name]
            if data.classes is None or weights is None or isinstance(weights, str):
                continue
            if not isinstance(weights, Mapping):
                labels = given.get("class_names") or data.classes.tolist()
                if len(weights) != len(labels):
                    raise InputError(f"{name} needs a weight for each of {len(labels)} classes.")
                weights = dict(zip(labels, weights, strict=True))
            by_code = (
                replace(data, y=self.seen_, weight=None).with_class_weight(dict(weights)).weight
            )
            assert by_code is not None
            given[name] = (
                by_code.tolist() if name == "class_weights" else dict(enumerate(by_code.tolist()))
            )
        given.pop("class_names", None)
        return given

    def _by_position(self, parameters: Mapping[str, Any], table: Table) -> dict[str, Any]:
        """Turn the user's columns into positions among those that the library gets."""
        given, positions = dict(parameters), table.origin[1].tolist()

        def among(columns: Any, name: str) -> list[int]:
            chosen = table.origin[0].positions(columns, name).tolist()
            return [positions.index(column) for column in chosen if column in positions]

        for name, value in parameters.items():
            if value is None or isinstance(value, str):
                if name in _CATEGORIES:  # LightGBM's "auto" is what happens anyway.
                    del given[name]
            elif name == "monotone_constraints":
                chosen = monotonic_directions(value, table, name)
                given[name] = chosen if self.library == "xgboost" else list(chosen)
            elif name == "interaction_constraints":
                sets = [kept for columns in value if (kept := among(columns, name))]
                given[name] = str(sets) if self.library == "xgboost" else sets
            elif name in (*_CATEGORIES, "ignored_features"):
                given[name] = among(value, name)
        return given

    def predict_prepared(self, table: Table) -> Array:
        return self._predict(table) if self._keeps_sparse(table) else table.map_rows(self._predict)

    def _predict(self, table: Table) -> Array:
        options = prediction_options(self.model_)
        if "regression" in self.tasks:
            if self.model_ is None:
                return np.full(table.n_rows, self.seen_[0])
            return np.asarray(self.model_.predict(self._features(table), **options), np.float64)
        proba = np.zeros((table.n_rows, len(self.classes_)))
        if self.model_ is None:
            proba[:, self.seen_] = 1.0
        else:
            proba[:, self.seen_] = self.model_.predict_proba(self._features(table), **options)
        return np.asarray(proba / proba.sum(axis=1, keepdims=True))

    def export_prepared(self, table: GraphTable) -> Array:
        matrix, is_regressor = table.matrix, "regression" in self.tasks
        if self.model_ is None:
            outputs = np.full_like(matrix[:, :1], self.seen_[0] if is_regressor else 1)
        else:
            if self.library == "xgboost" and not np.isinf(self.model_.missing):
                matrix = matrix.clip(-_LARGEST, _LARGEST)
            numbers = GraphTable.encoded(matrix, Schema(None, (None,) * matrix.shape[1]))
            outputs = member_output(self.model_, numbers, "value", None)
        if is_regressor:
            return outputs.reshape(-1)
        return shares(outputs @ np.eye(len(self.classes_))[self.seen_])

    @property
    def feature_importances_(self) -> Array:
        return np.asarray(self.model_.feature_importances_, np.float64)

    def _settings(self, table: Table) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments of the library's constructor, and of its `fit`."""
        categorical = self._categorical(table)
        if self.library == "xgboost":
            types = ["c" if n_levels else "q" for n_levels in table.schema.n_levels]
            settings: dict[str, Any] = {}
            if categorical:
                settings |= {"enable_categorical": True, "feature_types": types}
            if is_wide_and_sparse(table):  # To XGBoost, what a sparse matrix leaves out is missing.
                settings["missing"] = 0.0
            return settings, {"verbose": False}
        is_quiet = not _VERBOSITY & {k for k, v in self.parameters.items() if v is not None}
        if self.library == "lightgbm":
            return {"verbose": -1} if is_quiet else {}, {"categorical_feature": categorical}
        settings = {"allow_writing_files": False, "cat_features": categorical or None}
        return settings | ({"verbose": False} if is_quiet else {}), {}

    def _categorical(self, table: Table) -> list[int]:
        return sorted({*np.flatnonzero(table.schema.n_levels).tolist(), *self.categories_})

    def _keeps_sparse(self, table: Table) -> bool:
        """Return whether a table should stay sparse, and gives the same model if it does."""
        return is_wide_and_sparse(table) and getattr(self.model_, "missing", 0) == 0

    def _features(self, table: Table) -> Any:
        is_sparse = self._keeps_sparse(table)
        X = sparse.csr_matrix(matrix_of(table)) if is_sparse else table.matrix
        if self.library == "xgboost" and not np.isinf(self.model_.missing):
            return _finite(X)
        categorical = self._categorical(table)
        if self.library != "catboost" or not categorical or is_sparse:
            return X
        frame = pd.DataFrame(table.matrix, copy=False)
        for column in categorical:  # CatBoost takes no floats for a category.
            frame[column] = pd.Categorical(level_codes(table.matrix[:, column]))
        return frame


def _finite(X: Any) -> Any:
    """Return X with the largest values that XGBoost takes in place of any beyond them."""
    cells = X.data if sparse.issparse(X) else X
    if not ((cells > _LARGEST).any() or (cells < -_LARGEST).any()):
        return X
    cells = cells.clip(-_LARGEST, _LARGEST)
    return type(X)((cells, X.indices, X.indptr), X.shape) if sparse.issparse(X) else cells


@storable(name="library_classifier")
class LibraryClassifier(Classifier, LibraryLearner):
    __doc__ = LibraryLearner.__doc__


@storable(name="library_regressor")
class LibraryRegressor(Regressor, LibraryLearner):
    __doc__ = LibraryLearner.__doc__


def installed_libraries() -> dict[str, Callable[..., Any]]:
    """Return a preset for each library that could be imported."""
    return {library: _preset(library) for library in _PREFIXES if find_spec(library)}


def _preset(library: Library) -> Callable[..., Any]:
    def preset(
        task: Task, options: dict[str, Any] | None = None, random_state: Seed = None, **named: Any
    ) -> LibraryLearner:
        estimator = _estimator_class(library, task)
        known = {*estimator().get_params(), *inspect.signature(estimator).parameters}
        names = LIBRARY_NAMES[library]
        known |= {*names.seed, *names.threads, *names.stopping, "monotone_constraints"}
        if library == "lightgbm":
            known |= {"verbose", "verbosity", "interaction_constraints", "categorical_feature"}
        for name in named.keys() - known:
            raise InputError(
                f"{library!r} has no parameter {name!r}. {suggestion(name, sorted(known))} "
                "Its native parameters go in options={...}."
            )
        learner = LibraryClassifier if task == "classification" else LibraryRegressor
        parameters = (options or {}) | named
        # Every spelling of the seed becomes `random_state`, which bagging and boosting can replace.
        seeds = [parameters.pop(name, None) for name in names.seed]
        seed = next((seed for seed in (*seeds, random_state) if seed is not None), None)
        return learner(library, parameters, seed)

    preset.__doc__ = f"""Boosted trees from {library}, with its scikit-learn parameters.

    Parameters
    ----------
    task : "classification" or "regression"
        Supplied by the ensemble.
    options : dict, optional
        Native parameters of the library. They are passed on without a check.
    random_state : int, RandomState, Generator or None, default=None
        The library's seed.
    **named
        Parameters of the library's scikit-learn estimator.

    Returns
    -------
    LibraryClassifier or LibraryRegressor
        The learner. After fitting, its `model_` is the library's estimator.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build(dict(use="{library}", n_estimators=10))
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """
    return preset


def _estimator_class(library: Library, task: Task) -> Any:
    suffix = "Classifier" if task == "classification" else "Regressor"
    return getattr(deferred(library), _PREFIXES[library] + suffix)
