"""Training data: a table with its target, weights and groups, all checked."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target

from ensemble_core.data.alignment import aligned, has_index, shares_labels
from ensemble_core.data.inputs import as_two_dimensional, unmasked
from ensemble_core.data.lazy import is_lazy_frame
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table, take_rows
from ensemble_core.data.timeline import Timeline
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion

Task = Literal["classification", "regression"]
TASKS: tuple[Task, ...] = ("classification", "regression")
LEAST_MEAN_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class Dataset:
    """What a learner is fitted on.

    Attributes:
        table: The features.
        y: Float targets or, in classification, positions in `classes`; shape (n_rows,).
        classes: The user's sorted labels, or None in regression. A subset of the rows keeps
            them all, so outputs of its learners line up.
        weight: Non-negative floats, or None for all 1. Rows of weight 0 must be ignored.
        groups: An integer per row, or None. No split may cut through a group.
        kept: The rows' positions in the user's input, if some were left out.
        timeline: When each row happened, if splits are to follow time. None until an ensemble
            has decided, which it does for all its members.
        metric: What the enclosing ensemble is judged by, if the user named one.
    """

    table: Table
    y: Array
    classes: Array | None = None
    weight: Array | None = None
    groups: Array | None = None
    kept: Array | None = None
    timeline: Timeline | None = None
    metric: Any = None

    @classmethod
    def check(cls, X: Any, y: Any, task: Task, weight: Any = None, groups: Any = None) -> Self:
        """Check a user's input, and drop the rows of weight 0 before anything else."""
        y, weight, groups = aligned_with(X, y, weight, groups)
        X = as_two_dimensional(X)
        n_rows, kept = X.shape[0], None
        y = check_target(y, n_rows, task)
        groups = None if groups is None else check_groups(groups, n_rows)
        if weight is not None:
            weight = check_weight(weight, n_rows)
            if not weight.all():
                kept = np.flatnonzero(weight)
                X, y, weight = take_rows(X, kept), y[kept], weight[kept]
                groups = None if groups is None else groups[kept]
        classes = None
        if task == "classification":
            codes, classes = pd.factorize(y, sort=True)
            classes = np.asarray(classes, y.dtype)
            y = codes.astype(np.int32)
        schema = Schema.infer(X)
        return cls(Table(schema.attached_to(X), schema, weight), y, classes, weight, groups, kept)

    @classmethod
    def for_model(cls, model: Any, X: Any, y: Any, weight: Any = None) -> Self:
        """Check rows to score a fitted learner on, against its columns and classes."""
        y, weight, _ = aligned_with(X, y, weight)
        fitted = cls(model.conform(X), np.empty(0), getattr(model, "classes_", None))
        return fitted._labelled(fitted.table, y, weight, None)

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def n_classes(self) -> int:
        """0 in regression."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def labels(self) -> Array:
        """The target as the user gave it."""
        return self.y if self.classes is None else self.classes[self.y]

    def take(self, rows: Array, *, rebin: bool = False) -> Self:
        """Return some rows, by position; see `Table.take`."""
        return replace(
            self,
            table=self.table.take(rows, rebin=rebin),
            y=self.y[rows],
            weight=None if self.weight is None else self.weight[rows],
            groups=None if self.groups is None else self.groups[rows],
            kept=rows if self.kept is None else self.kept[rows],
            timeline=self.timeline and self.timeline.take(rows),
        )

    def select(self, columns: Array | None) -> Self:
        """Return some columns, by position; all of them for None."""
        return self if columns is None else replace(self, table=self.table.select(columns))

    def without_empty_rows(self) -> Self:
        """Return the rows whose weight is not 0."""
        if self.weight is None or self.weight.all():
            return self
        return self.take(np.flatnonzero(self.weight))

    def scaled(self, factor: Array) -> Self:
        """Return the same rows with their weights multiplied."""
        factor = factor.astype(np.float64, copy=False)
        return replace(self, weight=factor if self.weight is None else self.weight * factor)

    def with_lifted_weight(self) -> Self:
        """Return the same rows, with very small weights scaled up; see `weight_lift`."""
        if self.weight is None:
            return self
        lift = weight_lift(self.weight.sum(), int(np.count_nonzero(self.weight)))
        return replace(self, weight=self.weight * lift)

    def with_class_weight(self, class_weight: dict[Any, float] | str | None) -> Self:
        """Fold a `class_weight` parameter, keyed by the user's labels, into the weights."""
        if class_weight is None or self.classes is None:
            return self
        factors = np.ones(len(self.classes))
        if isinstance(class_weight, str):
            totals = np.bincount(self.y, self.weight, len(factors))
            np.divide(totals.sum() / np.count_nonzero(totals), totals, factors, where=totals > 0)
            return self.scaled(factors[self.y])
        labels = self.classes.tolist()
        # A config file can spell a key only as text.
        positions = {key: k for k, label in enumerate(labels) for key in (str(label), label)}
        unknown = [label for label in class_weight if label not in positions]
        named = {positions[key]: value for key, value in class_weight.items() if key in positions}
        # As in scikit-learn, a class may be absent, as from one fold, if all the others are named.
        if unknown and len(named) < len(labels):
            hint = suggestion(unknown[0], labels)
            raise InputError(f"class_weight names {unknown[0]!r}, which is not a class. {hint}")
        factors[list(named)] = list(named.values())
        return self.scaled(check_weight(factors, len(factors), "class_weight")[self.y])

    def held_out(self, X: Any, y: Any, owner: str, weight: Any = None, groups: Any = None) -> Self:
        """Check a user's validation rows against these columns and classes."""
        y, weight, groups = aligned_with(X, y, weight, groups)
        return self._labelled(Table.conform(X, self.table.schema, owner), y, weight, groups)

    def _labelled(self, table: Table, y: Any, weight: Any, groups: Any) -> Self:
        y = check_target(y, table.n_rows, self.task)
        if self.classes is not None:
            codes = pd.Index(self.classes).get_indexer(y)
            if (codes < 0).any():
                unseen = listed(pd.unique(y[codes < 0]))
                raise InputError(f"The validation rows have classes that y lacks: {unseen}.")
            y = codes.astype(np.int32)
        weight = None if weight is None else check_weight(weight, table.n_rows)
        groups = None if groups is None else check_groups(groups, table.n_rows)
        return type(self)(table, y, self.classes, weight, groups)


def aligned_with(X: Any, y: Any, weight: Any = None, groups: Any = None) -> tuple[Any, Any, Any]:
    """Return y, weights and groups in the order of the rows of X, and missing where masked."""
    if is_lazy_frame(X) and any(
        has_index(own) or is_lazy_frame(own) for own in (y, weight, groups)
    ):
        X = pd.DataFrame(index=X.index.compute())
    y, weight, groups = (
        own.compute() if is_lazy_frame(own) else own for own in (y, weight, groups)
    )
    y = aligned(X, y, "y")
    # If X has no index of its own, or another one, y still says which row has which label.
    weight, groups = (
        aligned(X, values, name) if shares_labels(X, values) else aligned(y, values, name, "y")
        for values, name in ((weight, "sample_weight"), (groups, "groups"))
    )
    return unmasked(y), unmasked(weight), unmasked(groups)


def weight_lift(total: float, n_rows: int) -> float:
    """Return the factor that raises a very small mean weight to 1.

    Penalties and least leaf weights are counted in rows, so they would swamp weights that sum to 1.
    Other weights stay as given, as in the libraries that users compare with.
    """
    # Single precision, so that the order in which workers added up their weights does not show.
    lift = float(np.float32(n_rows / total))
    return lift if lift > 1 / LEAST_MEAN_WEIGHT else 1.0


def check_target(y: Any, n_rows: int, task: Task) -> Array:
    """Return one label or finite number per row."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    y = _one_per_row(y, "y", n_rows)
    if (is_missing := pd.isna(y)).any():
        raise InputError(
            f"The target y is missing (NaN) in {is_missing.sum():,} rows, first in row "
            f"{is_missing.argmax()}. Drop those rows or fill them in."
        )
    if task == "regression":
        try:
            return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
        except ValueError as error:
            raise InputError(f"A regression target must be finite numbers: {error}") from None
    if y.dtype == object and pd.api.types.infer_dtype(y) != "string":
        y = pd.Series(y).infer_objects().to_numpy()
        if y.dtype == object:
            raise InputError("Unknown label type: y mixes kinds of value. Use text or numbers.")
    if y.dtype.kind == "f" and type_of_target(y, input_name="y") == "continuous":
        raise InputError("Unknown label type: y is continuous. Use a regressor, or class labels.")
    return np.asarray(y)


def check_groups(groups: Any, n_rows: int) -> Array:
    """Return the number of each row's group."""
    codes, _ = pd.factorize(_one_per_row(groups, "groups", n_rows), sort=True)
    if (codes < 0).any():
        raise InputError(f"groups is missing in row {codes.argmin()}; every row needs one.")
    return np.asarray(codes)


def _as_array(values: Any) -> Array:
    if str(getattr(values, "dtype", "")).endswith("Int128"):  # Polars has it, and NumPy does not.
        values = values.to_list()
    return np.asarray(unmasked(values))


def _one_per_row(values: Any, name: str, n_rows: int) -> Array:
    given, values = values, _as_array(values)
    if isinstance(given, list | tuple) and values.dtype.kind == "U":
        cells = np.array(given, object)  # Among text, NumPy has turned NaN into "nan".
        values = cells if pd.isna(cells).any() else values
    if values.ndim != 1:
        if values.shape[1:] != (1,):
            raise InputError(
                f"{name} should be a 1d array with one value per row, but has shape {values.shape}."
            )
        values = column_or_1d(values, warn=True)
    if len(values) != n_rows:
        raise InputError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} and {len(values)}."
        )
    return np.asarray(values)


def check_weight(weight: Any, n_rows: int, name: str = "sample_weight") -> Array:
    """Return a finite weight per row; none is negative, and some are positive."""
    weight = np.asarray(_as_array(weight), np.float64)
    if weight.ndim > 1:
        raise InputError(f"{name} must have one number per row, but has shape {weight.shape}.")
    weight = _one_per_row(weight if weight.ndim else np.full(n_rows, weight), name, n_rows)
    if (is_bad := ~np.isfinite(weight) | (weight < 0)).any():
        raise InputError(
            f"{name} must be finite and not negative, but is {weight[is_bad][0]} at position "
            f"{is_bad.argmax()}."
        )
    if not weight.any():
        raise InputError(f"{name} is zero everywhere; at least one weight must be positive.")
    return np.array(weight)
