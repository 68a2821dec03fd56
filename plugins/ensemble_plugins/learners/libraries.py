"""XGBoost, LightGBM and CatBoost by name. Each is imported only when it is used."""

import inspect
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.kit import (
    Array,
    Classifier,
    Dataset,
    InputError,
    Learner,
    Regressor,
    Seed,
    Table,
    Task,
    counts_or_mean_one,
    deferred,
    hold_back,
    n_threads,
    storable,
    suggestion,
)
from ensemble_plugins.learners.base import generator
from ensemble_plugins.learners.blocks import cells_of, is_wide_and_sparse
from ensemble_plugins.learners.encoding import level_codes

Library = Literal["xgboost", "lightgbm", "catboost"]
_PREFIXES: dict[Library, str] = {"xgboost": "XGB", "lightgbm": "LGBM", "catboost": "CatBoost"}
_VALIDATION_FRACTION = 0.1


class LibraryLearner(Learner):
    """Gives a library what it expects: classes from 0, categories as codes, its share of threads.

    With `early_stopping_rounds` it validates on a tenth of its own training rows.

    Attributes:
        model_: The library's estimator; None if the training rows had a single target.
    """

    reads_sparse = True

    def __init__(
        self, library: Library, parameters: dict[str, Any], random_state: Seed = None
    ) -> None:
        self.library = library
        self.parameters = parameters
        self.random_state = random_state

    def as_table(self) -> dict[str, Any]:
        """Return the spec that `to_config` writes, since only the preset has a name."""
        return {"use": self.library, "options": self.parameters, "random_state": self.random_state}

    def learn(self, data: Dataset) -> None:
        data = data.without_empty_rows()
        rng, validation = generator(self.random_state), None
        if self.parameters.get("early_stopping_rounds"):
            train, held = hold_back(data, _VALIDATION_FRACTION, rng)
            if data.classes is not None:
                held = held[np.isin(data.y[held], data.y[train])]
            data, validation = data.take(train), data.take(held)
        self.seen_ = np.unique(data.y)[: 2 if data.classes is None else None]
        self.model_: Any = None
        if len(self.seen_) == 1:
            return
        seed = self.random_state if isinstance(self.random_state, int) else rng.integers(2**31 - 1)
        settings, options = self._settings(data.table)
        self.model_ = model = _estimator_class(self.library, data.task)(
            **{"random_state": int(seed), **settings, **self.parameters}
        )
        if validation is not None and validation.n_rows:
            X, y = self._arrays(validation)
            is_apart = "eval_X" in inspect.signature(model.fit).parameters
            options |= {"eval_X": X, "eval_y": y} if is_apart else {"eval_set": [(X, y)]}
        weight = None if data.weight is None else counts_or_mean_one(data.weight)
        model.fit(*self._arrays(data), sample_weight=weight, **options)

    def predict_prepared(self, table: Table) -> Array:
        return self._predict(table) if self._keeps_sparse(table) else table.map_rows(self._predict)

    def _predict(self, table: Table) -> Array:
        if "regression" in self.tasks:
            if self.model_ is None:
                return np.full(table.n_rows, self.seen_[0])
            return np.asarray(self.model_.predict(self._features(table)), np.float64)
        proba = np.zeros((table.n_rows, len(self.classes_)))
        own = 1.0 if self.model_ is None else self.model_.predict_proba(self._features(table))
        proba[:, self.seen_] = own
        return np.asarray(proba / proba.sum(axis=1, keepdims=True))

    @property
    def feature_importances_(self) -> Array:
        return np.asarray(self.model_.feature_importances_, np.float64)

    def _settings(self, table: Table) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments of the library's constructor, and of its `fit`."""
        categorical = np.flatnonzero(table.schema.n_levels).tolist()
        if self.library == "xgboost":
            types = ["c" if n_levels else "q" for n_levels in table.schema.n_levels]
            own: dict[str, Any] = {}
            if categorical:
                own |= {"enable_categorical": True, "feature_types": types}
            if is_wide_and_sparse(table):  # To XGBoost, what a sparse matrix leaves out is missing.
                own["missing"] = 0.0
            return {"n_jobs": n_threads(), **own}, {"verbose": False}
        if self.library == "lightgbm":
            return {"n_jobs": n_threads(), "verbose": -1}, {"categorical_feature": categorical}
        quiet = {"allow_writing_files": False, "verbose": False}
        return {"thread_count": n_threads(), **quiet}, {"cat_features": categorical}

    def _arrays(self, data: Dataset) -> tuple[Any, Array]:
        y = data.y if data.classes is None else np.searchsorted(self.seen_, data.y)
        return self._features(data.table), y

    def _keeps_sparse(self, table: Table) -> bool:
        """Return whether the library would take a table as it takes its dense copy, and gain."""
        return is_wide_and_sparse(table) and getattr(self.model_, "missing", 0) == 0

    def _features(self, table: Table) -> Any:
        if self._keeps_sparse(table):
            return sparse.csr_matrix(cells_of(table))
        categorical = np.flatnonzero(table.schema.n_levels).tolist()
        if self.library != "catboost" or not categorical:
            return table.matrix
        frame = pd.DataFrame(table.matrix, copy=False)
        for column in categorical:  # CatBoost takes no floats for a category.
            frame[column] = pd.Categorical(level_codes(table.matrix[:, column]))
        return frame


@storable
class LibraryClassifier(Classifier, LibraryLearner):
    pass


@storable
class LibraryRegressor(Regressor, LibraryLearner):
    pass


def installed_libraries() -> dict[str, Callable[..., Any]]:
    """Return a preset for each library that could be imported."""
    return {library: _preset(library) for library in _PREFIXES if find_spec(library)}


def _preset(library: Library) -> Callable[..., Any]:
    def preset(
        task: Task, options: dict[str, Any] | None = None, random_state: Seed = None, **named: Any
    ) -> LibraryLearner:
        estimator = _estimator_class(library, task)
        known = {*estimator().get_params(), *inspect.signature(estimator).parameters}
        for name in named.keys() - known - {"early_stopping_rounds"}:
            raise InputError(
                f"{library!r} has no parameter {name!r}. {suggestion(name, sorted(known))} "
                "Its native parameters go in options={...}."
            )
        learner = LibraryClassifier if task == "classification" else LibraryRegressor
        return learner(library, (options or {}) | named, random_state)

    preset.__doc__ = f"Boosted trees from {library}, with its scikit-learn parameters."
    return preset


def _estimator_class(library: Library, task: Task) -> Any:
    suffix = "Classifier" if task == "classification" else "Regressor"
    return getattr(deferred(library), _PREFIXES[library] + suffix)
