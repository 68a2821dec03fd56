"""Scikit-learn's estimators on tables that they cannot read: those with text, dates or gaps."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array, get_tags

from ensemble_core.data.inputs import as_two_dimensional
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.ensembles.base import Ensemble
from ensemble_core.ensembles.members import is_frozen, is_prepared, one_hot, refusal
from ensemble_core.parts import scikit
from ensemble_core.parts.part import Part
from ensemble_core.parts.specs import name_of
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.storable import storable

pipeline = deferred("sklearn.pipeline")

MAX_ONE_HOT = 32  # Rarer categories share a column.


def suited(learner: Any, spec: Any, table: Table) -> Any:
    """Return the learner that a spec was resolved to, ready for a table.

    If it cannot read the table, it is given `Preprocessing` or, if the spec is the user's own
    instance, refused.
    """
    error = _error_on(learner, table)
    is_built_in = is_prepared(learner) and not isinstance(learner, Ensemble)
    if table.schema.is_documents and (error or is_built_in):
        raise InputError(
            f"X is one-dimensional text, which {name_of(learner)} cannot read. Put it in a "
            "pipeline that starts with a vectorizer, or give a table with rows and columns."
        )
    if error is None:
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


@storable(name="preprocessor")
class Preprocessing(Part):
    """A transformer that fills and scales numbers and dates, and gives each category a column.

    Its state is plain arrays, so that a model file outlives the scikit-learn that it was made with.

    Attributes:
        means_, scales_: Of each column that is not text. A gap becomes the mean.
        places_: For each text column, the position among its outputs of each level and, last, of
            the missing value; -1 for what training never saw.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        self.schema_ = Schema.infer(as_two_dimensional(X))
        self.n_features_in_ = self.schema_.n_columns
        numbers, codes = self._columns(X)
        is_known = ~np.isnan(numbers)
        self.means_ = np.nansum(numbers, axis=0) / np.maximum(is_known.sum(axis=0), 1)
        spread = np.where(is_known, numbers, self.means_).std(axis=0)
        is_constant = spread <= len(numbers) * np.finfo(float).eps * np.abs(self.means_)
        self.scales_ = np.where(is_constant, 1.0, spread)
        self.places_ = []
        for column, n_levels in zip(codes.T, self._n_levels, strict=True):
            counts = np.bincount(column, minlength=n_levels + 1)
            seen = np.flatnonzero(counts)
            by_count = seen[np.argsort(counts[seen], kind="stable")]
            rare = by_count[: max(0, len(seen) - MAX_ONE_HOT + 1)]
            self.places_.append(_places(n_levels, seen, rare))
        return self

    def transform(self, X: Any) -> Array:
        numbers, codes = self._columns(X)
        blocks = [np.where(np.isnan(numbers), 0.0, (numbers - self.means_) / self.scales_)]
        for column, places in zip(codes.T, self.places_, strict=True):
            blocks.append(one_hot(places[column], min(places.max() + 1, MAX_ONE_HOT)))
        return np.hstack(blocks)

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state({name: value for name, value in state.items() if name != "columns_"})
        if "columns_" in state:
            self._adopt(state["columns_"])

    @property
    def _n_levels(self) -> Array:
        return np.asarray(self.schema_.n_levels[self.schema_.n_levels > 0])

    def _columns(self, X: Any) -> tuple[Array, Array]:
        """Return the numbers, and the codes of the text columns, with missing as the last code."""
        matrix = Table.conform(X, self.schema_, "the member").matrix.astype(np.float64)
        matrix[np.isinf(matrix)] = np.nan
        is_text = self.schema_.n_levels > 0
        codes = np.where(np.isnan(matrix[:, is_text]), self._n_levels, matrix[:, is_text])
        return matrix[:, ~is_text], codes.astype(np.intp)

    def _adopt(self, transformer: Any) -> None:
        """Take over the numbers of the ColumnTransformer that the first model files hold."""
        numbers, text = (own for _, own, _ in transformer.transformers_[:2])
        self.means_ = getattr(numbers[-1], "mean_", np.empty(0))
        self.scales_ = getattr(numbers[-1], "scale_", np.empty(0))
        self.places_ = []
        for position, n_levels in enumerate(self._n_levels):
            seen, rare = text.categories_[position], text.infrequent_categories_[position]
            seen, rare = (
                np.nan_to_num([] if own is None else own, nan=n_levels).astype(np.intp)
                for own in (seen, rare)
            )
            self.places_.append(_places(n_levels, seen, rare))


def _places(n_levels: int, seen: Array, rare: Array) -> Array:
    places, common = np.full(n_levels + 1, -1), np.setdiff1d(seen, rare)
    places[common], places[rare] = np.arange(len(common)), len(common)
    return places
