"""Scikit-learn's estimators on tables that they cannot read: those with text, dates or gaps."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array, get_tags

from ensemble_core.data.schema import Schema, as_two_dimensional
from ensemble_core.data.table import Table
from ensemble_core.ensembles.members import is_frozen, refusal
from ensemble_core.parts import scikit
from ensemble_core.parts.part import Part
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.storable import storable

compose, impute = deferred("sklearn.compose"), deferred("sklearn.impute")
pipeline, preprocessing = deferred("sklearn.pipeline"), deferred("sklearn.preprocessing")

MAX_ONE_HOT = 32  # Rarer categories share a column.


def suited(learner: Any, spec: Any, table: Table) -> Any:
    """Return the learner that a spec was resolved to, ready for a table.

    If it cannot read the table, it is given `Preprocessing` or, if the spec is the user's own
    instance, refused.
    """
    if (error := _error_on(learner, table)) is None:
        return learner
    if isinstance(spec, str | Mapping):
        return pipeline.make_pipeline(Preprocessing(), learner)
    raise refusal(learner, table, error)


def _error_on(learner: Any, table: Table) -> Exception | None:
    """Return what the input check of a plain scikit-learn estimator would raise."""
    if not type(learner).__module__.startswith(scikit.PREFIX) or is_frozen(learner):
        return None
    tags, names = get_tags(learner), learner.get_params()
    has_own_way = any("__" in name or name == "categorical_features" for name in names)
    if has_own_way or tags.no_validation or table.is_sparse:
        return None
    finite = "allow-nan" if tags.input_tags.allow_nan else True

    def check() -> Exception | None:
        try:
            check_array(table.source, dtype=(np.float64, np.float32), ensure_all_finite=finite)
        except (ValueError, TypeError) as error:
            return error
        return None

    return table.prepared(("scikit-learn's check", finite), check)


@storable
class Preprocessing(Part):
    """A transformer that fills and scales numbers and dates, and gives each category a column."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.schema_ = Schema.infer(as_two_dimensional(X))
        self.n_features_in_, is_text = self.schema_.n_columns, self.schema_.n_levels > 0
        filler = impute.SimpleImputer(keep_empty_features=True)
        numbers = pipeline.make_pipeline(filler, preprocessing.StandardScaler())
        text = preprocessing.OneHotEncoder(handle_unknown="ignore", max_categories=MAX_ONE_HOT)
        columns = compose.make_column_transformer(
            (numbers, ~is_text), (text, is_text), sparse_threshold=0
        )
        self.columns_ = columns.fit(self._matrix(X))
        return self

    def transform(self, X: Any) -> Array:
        return np.asarray(self.columns_.transform(self._matrix(X)))

    def _matrix(self, X: Any) -> Array:
        matrix = Table.conform(X, self.schema_, "the member").matrix
        return np.where(np.isinf(matrix), np.nan, matrix)
