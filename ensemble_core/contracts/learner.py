"""The learner contract. Any scikit-learn estimator is a learner; these bases add speed.

Capabilities, each optional, found by name and open to any class:

- `fit_prepared(data)` and `predict_prepared(table)`: work on the ensemble's own `Dataset` and
  `Table`, so input is checked, encoded and binned once. `Learner` builds the rest on these two.
- `reads_sparse`: true if `predict_prepared` never makes all of a sparse table dense. It is then
  given the whole table, and not a few rows at a time.
- `reads_documents`: true if it takes one-dimensional text, as an ensemble does for its members.
- `applies_to(schema)`: false if it only wraps its `learner`, and has nothing to add on a table
  of these columns. A committee then fits that learner in its place.
- `keeps_offsets`: true if its `learner` gets the columns of an offset or exposure as they are.
- `multioutput`: true if y may have several columns, of numbers or of labels. `predict_prepared`
  then gives a column for each. If it has a solver, that takes gradients with several columns.
- `as_tree()`: the fitted model as a `Tree` whose leaf values are what `predict_prepared` gives.
  Such members are scored together in one fused pass. Boosting may write to the values.
- `explain_prepared(table, background, weight)`: exact Shapley values (n_rows, n_columns, n_outputs)
  against the rows of a background `Table`, whose weights sum to 1, and the base values
  (n_outputs,). They add up to what `predict_prepared` gives or, if `explains_log_odds` is true, to
  the log-odds. A member that has neither this nor `as_tree` is explained by sampling.
- `export_prepared(table)`: what `predict_prepared` gives, for a `GraphTable`, whose `matrix` is a
  `Tensor`. It may refuse with an `InputError`. A member needs this or `as_tree` to be exported.
- `gains_`: falls in the objective, by whose sum boosting weights the member's importances.
- `monotonic_cst`, as in scikit-learn: if it has a constraint, boosting leaves its leaves alone.
- `solver(data, hints)`: a `Solver` that takes boosting's problems directly.
- `learns_from_sums`: true if that solver reads nothing but `table.bins(max_bins)`, through a
  `Grower`. It can then be boosted out of core and on a cluster.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from ensemble_core.contracts.part import Part, check_values
from ensemble_core.data.dask_input import accepts_dask
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import MIN_DRIFT_ROWS, Table, warn_of_lost_columns
from ensemble_core.data.targets import Task, align_to_rows, check_target, names_of_targets
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed


class Learner(Part):
    """A scikit-learn estimator made of two methods. Subclass `Classifier` or `Regressor`.

    Attributes
    ----------
    schema_
        The columns seen in training.
    target_names_
        The names of the columns of y, if it had several targets or labels.
    """

    schema_: Schema
    target_names_: tuple[str, ...]

    @property
    def multioutput(self) -> bool:
        """Whether y may have several columns. A subclass may simply set it to True."""
        return False

    def learn(self, data: Dataset) -> None:
        """Fit the model. Rows of weight 0 must not affect it."""
        raise NotImplementedError

    def predict_prepared(self, table: Table) -> Array:
        """Return class probabilities (n_rows, n_classes), or predictions (n_rows,)."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a table X (n_rows, n_columns) and its target y (n_rows,)."""
        self.check_parameters()
        if not self.multioutput and (names := names_of_targets(y)):
            raise InputError(
                f"y should be a 1d array for this {type(self).__name__}, but has {len(names)} "
                "columns. Boosting takes several, and so do trees and forests without constraints."
            )
        data = Dataset.check(X, y, self.tasks[0], sample_weight, multioutput=self.multioutput)
        if data.table.schema.is_documents and not getattr(self, "reads_documents", False):
            raise InputError(
                "X is one-dimensional text. Use the learner 'text', 'auto' or a pipeline that "
                "reads documents, or give a table with rows and columns."
            )
        return self.fit_prepared(data)

    def fit_prepared(self, data: Dataset) -> Self:
        """Fit to data that is already checked."""
        self.learn(data)
        return self.mark_fitted(data.table.schema, data.classes, data.target_names)

    def mark_fitted(
        self, schema: Schema, classes: Array | None, target_names: tuple[str, ...] | None = None
    ) -> Self:
        """Record the columns and classes. Call this last, so that a failed fit leaves no model."""
        self.schema_ = schema
        self.__dict__.pop("target_names_", None)
        if target_names is not None:
            self.target_names_ = target_names
            # As in scikit-learn, the classes of several labels are their positions.
            classes = np.arange(len(target_names)) if self.task_ == "multilabel" else None
        if classes is not None:
            self.classes_ = classes
        return self

    @property
    def task_(self) -> Task:
        """The task that it was fitted for."""
        if "schema_" not in vars(self):
            self._require_fitted()
        has_labels = self.tasks[0] == "classification" and "target_names_" in vars(self)
        return "multilabel" if has_labels else self.tasks[0]

    def check_parameters(self) -> None:
        """Refuse parameter values that do not fit the constructor's annotations."""
        check_values(type(self), self.get_params(deep=False), type(self).__name__)

    def conform(self, X: Any, *, quietly: bool = False) -> Table:
        """Check input at prediction against the columns seen in training."""
        if "schema_" not in self.__dict__:
            self._require_fitted()
        table = Table.conform(X, self.schema_, type(self).__name__)
        if table.n_rows >= MIN_DRIFT_ROWS and not quietly:
            warn_of_lost_columns(table)
        return table

    def _outputs_for(self, X: Any) -> Array:
        """Return what `predict_prepared` gives for a user's input."""
        return predict_table(self, self.conform(X))

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")

    @property
    def n_features_in_(self) -> int:
        return self.schema_.n_columns

    @property
    def feature_names_in_(self) -> Array:
        if self.schema_.names is None or self.schema_.is_documents:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self.schema_.names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return "schema_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.multi_output = self.multioutput
        return tags


def predict_table(learner: Any, table: Table) -> Array:
    """Return what a learner's `predict_prepared` gives for a table of any size."""
    predict: Callable[[Table], Array] = learner.predict_prepared
    if table.schema.is_extended and hasattr(learner, "schema_"):
        table = table.known_to(learner.schema_)
    return predict(table) if getattr(learner, "reads_sparse", False) else table.map_rows(predict)


class Classifier(ClassifierMixin, Learner):  # type: ignore[misc]
    """A `Learner` of classes.

    Attributes
    ----------
    classes_
        The sorted labels or, if y had several columns, their positions.
    """

    tasks = ("classification",)

    @accepts_dask(lambda model: np.empty((0, len(model.classes_))))
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`, shape (n_rows, n_classes)."""
        return self._outputs_for(X)

    @accepts_dask(lambda model: model.labels_from(np.empty((0, len(model.classes_)))))
    def predict(self, X: Any) -> Array:
        """Return the label of each row, shape (n_rows,)."""
        return self.labels_from(self.predict_proba(X))

    def labels_from(self, proba: Array) -> Array:
        """Return the likeliest label for each row of probabilities. A tie goes to the first.

        With several labels, return 1 for each that is more likely than not.
        """
        if "target_names_" in vars(self):
            return (proba > 0.5).astype(int)
        labels: Array = self.classes_.take(proba.argmax(axis=1))
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on some rows. A row that a combiner rejects counts as wrong.

        With several labels, a row is right only if all of them are, as in scikit-learn.
        """
        if self.task_ == "multilabel":
            data = Dataset.for_model(self, X, y, sample_weight)
            is_right = (self.labels_from(predict_table(self, data.table)) == data.y).all(axis=1)
            return float(np.average(is_right, weights=data.weight))
        y, weight, _ = align_to_rows(X, y, sample_weight)
        predicted = np.asarray(self.predict(X))
        y = check_target(y, len(predicted), "classification")
        if (y.dtype.kind in "biuf") != (self.classes_.dtype.kind in "biuf"):
            raise InputError(
                f"y has labels such as {listed(y[:1])}, but the classes are "
                f"{listed(self.classes_)}. Give labels of the type that the model was fitted on."
            )
        return float(np.average(predicted == y, weights=weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multioutput
        return tags


class Regressor(RegressorMixin, Learner):  # type: ignore[misc]
    """A `Learner` of numbers."""

    tasks = ("regression",)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return (len(self.target_names_),) if "target_names_" in vars(self) else ()

    @accepts_dask(lambda model: np.empty((0, *model.output_shape)))
    def predict(self, X: Any) -> Array:
        """Return the prediction for each row: shape (n_rows,), or a column for each output."""
        return self._outputs_for(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R², on some rows.

        For a list of quantiles, return the mean of its counterpart for the pinball loss, D².
        """
        from sklearn.metrics import d2_pinball_score, r2_score

        y, weight, _ = align_to_rows(X, y, sample_weight)
        predicted = np.asarray(self.predict(X))
        if names := getattr(self, "target_names_", None):
            y = check_target(y, len(y), "regression", names)
        elif predicted.ndim == 2 and (levels := getattr(self, "_quantile_levels", None)):
            by_level = zip(predicted.T, levels, strict=True)
            return float(
                np.mean(
                    [d2_pinball_score(y, p, sample_weight=weight, alpha=a) for p, a in by_level]
                )
            )
        return float(r2_score(y, predicted, sample_weight=weight))
