"""The training data: a table with its checked target, weights and groups."""

import hashlib
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.data.inputs import as_two_dimensional
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table, take_rows
from ensemble_core.data.targets import (
    Task,
    align_to_rows,
    check_groups,
    check_target,
    check_weight,
    task_and_names,
    weight_lift,
)
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed, suggestion

_CHECKED_ROWS = 32


@dataclass(frozen=True, eq=False)
class Timeline:
    """When each row happened.

    Attributes
    ----------
    times : array or None
        A number for each row, or None if the rows may be shuffled.
    column : str or None
        The column that the times come from, or None if they are the positions of the rows.
    """

    times: Array | None = None
    column: str | None = None

    def take(self, rows: Array) -> Self:
        """Return the times of some rows, by position."""
        return self if self.times is None else replace(self, times=self.times[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    """The data that a learner is fitted on. Create one with `Dataset.check`.

    Parameters
    ----------
    table : Table
        The features.
    y : array of shape (n_rows,) or (n_rows, n_targets)
        Float targets or, in classification, indices into `classes`. Several labels are columns
        of 0 and 1, and a survival target is the duration and the event.
    classes : array, optional
        The user's sorted labels, in classification. A subset of the rows keeps all of them, so
        that the outputs of different learners line up.
    weight : array of shape (n_rows,), optional
        Non-negative floats, or None if all are 1. Learners must ignore rows of weight 0.
    groups : int array of shape (n_rows,), optional
        Rows of one group must stay on one side of any split.
    kept : int array of shape (n_rows,), optional
        The position of each row in the user's input, if some rows were left out.
    timeline : Timeline, optional
        When each row happened. It is None until an ensemble has decided, for itself and all its
        members, whether splits follow time.
    metric : Metric, optional
        The metric of the enclosing ensemble, if the user named one.
    numeric_task : str, default="regression"
        The task if there are no classes. It may also be "multilabel", "ranking" or "survival".
    target_names : tuple of str, optional
        The names of several numeric targets or labels.
    offset : array of shape (n_rows,), optional
        What boosting adds to each row's score.

    Examples
    --------
    >>> from ensemble_core.kit import Dataset
    >>> data = Dataset.check([[0.5], [1.5], [2.5]], ["no", "yes", "no"], "classification")
    >>> data.y.tolist(), data.classes.tolist()
    ([0, 1, 0], ['no', 'yes'])
    """

    table: Table
    y: Array
    classes: Array | None = None
    weight: Array | None = None
    groups: Array | None = None
    kept: Array | None = None
    timeline: Timeline | None = None
    metric: Any = None
    numeric_task: Task = "regression"
    target_names: tuple[str, ...] | None = None
    offset: Array | None = None

    @classmethod
    def check(
        cls,
        X: Any,
        y: Any,
        task: Task,
        weight: Any = None,
        groups: Any = None,
        *,
        multioutput: bool = False,
    ) -> Self:
        """Check and encode a user's input. Rows of weight 0 are dropped first.

        With `multioutput`, y may be several numeric targets or, in classification, several labels.
        """
        y, weight, groups = align_to_rows(X, y, weight, groups)
        X = as_two_dimensional(X)
        n_rows, kept = X.shape[0], None
        task, names = (
            task_and_names(y, task) if multioutput or task == "multilabel" else (task, None)
        )
        y = check_target(y, n_rows, task, names)
        groups = None if groups is None else check_groups(groups, n_rows)
        if weight is not None:
            weight = check_weight(weight, n_rows)
            if not weight.all():
                kept = np.flatnonzero(weight)
                X, y, weight = take_rows(X, kept), _take_targets(y, kept), weight[kept]
                groups = None if groups is None else groups[kept]
        classes = None
        if task == "classification":
            codes, classes = pd.factorize(y, sort=True)
            classes = np.asarray(classes, y.dtype)
            y, task = codes.astype(np.int32), "regression"
        schema = Schema.infer(X)
        table = Table(schema.attached_to(X), schema, weight)
        return cls(table, y, classes, weight, groups, kept, numeric_task=task, target_names=names)

    @classmethod
    def for_model(cls, model: Any, X: Any, y: Any, weight: Any = None, groups: Any = None) -> Self:
        """Check rows to score a fitted learner on, against its columns and classes."""
        y, weight, groups = align_to_rows(X, y, weight, groups)
        fitted = cls.without_targets(model, model.conform(X))
        return fitted._with_targets(fitted.table, y, weight, groups)

    @classmethod
    def without_targets(cls, model: Any, table: Table) -> Self:
        """Return a table with the kind of target that a learner was fitted on, and y of 0."""
        y, names = np.zeros(table.n_rows, np.int32), getattr(model, "target_names_", None)
        if model.task_ == "classification":
            return cls(table, y, model.classes_)
        return cls(table, y, numeric_task=model.task_, target_names=names)

    @property
    def task(self) -> Task:
        return self.numeric_task if self.classes is None else "classification"

    @property
    def counts(self) -> Array:
        """The sample weights, as an array even if they are all 1."""
        return np.ones(self.n_rows) if self.weight is None else self.weight

    @property
    def positions(self) -> Array:
        """Where each row was in the user's input."""
        return np.arange(self.n_rows) if self.kept is None else self.kept

    @property
    def times(self) -> Array | None:
        """When each row happened, if the rows are in time order."""
        return None if self.timeline is None else self.timeline.times

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def n_classes(self) -> int:
        """The number of classes, or 0 in regression."""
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
            y=_take_targets(self.y, rows),
            weight=None if self.weight is None else self.weight[rows],
            groups=None if self.groups is None else self.groups[rows],
            kept=rows if self.kept is None else self.kept[rows],
            timeline=self.timeline and self.timeline.take(rows),
            offset=None if self.offset is None else self.offset[rows],
        )

    def sorted_by_group(self) -> Self:
        """Return the rows in the order of their groups."""
        if self.groups is None or (self.groups[1:] >= self.groups[:-1]).all():
            return self
        return self.take(np.argsort(self.groups, kind="stable"))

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
        """Multiply the weights by a `class_weight` parameter, which uses the user's labels."""
        if class_weight is not None and self.task == "multilabel":
            raise InputError(
                "class_weight has no meaning with several labels, because a row has no one class. "
                "Leave it out, or give sample_weight."
            )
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
        y, weight, groups = align_to_rows(X, y, weight, groups)
        return self._with_targets(Table.conform(X, self.table.schema, owner), y, weight, groups)

    def _with_targets(self, table: Table, y: Any, weight: Any, groups: Any) -> Self:
        y = check_target(y, table.n_rows, self.task, self.target_names)
        if self.classes is not None:
            codes = pd.Index(self.classes).get_indexer(y)
            if (codes < 0).any():
                unseen = listed(pd.unique(y[codes < 0]))
                raise InputError(
                    f"These rows have classes that the training rows lack: {unseen}. "
                    f"Those had {listed(self.classes)}."
                )
            y = codes.astype(np.int32)
        weight = None if weight is None else check_weight(weight, table.n_rows)
        groups = None if groups is None else check_groups(groups, table.n_rows)
        kind: dict[str, Any] = {
            "numeric_task": self.numeric_task,
            "target_names": self.target_names,
        }
        return type(self)(table, y, self.classes, weight, groups, **kind)


def _take_targets(y: Array, rows: Array) -> Array:
    """Return some rows of y. Several targets stay stored by column."""
    return y[rows] if y.ndim == 1 else y.T.take(np.arange(len(y))[rows], axis=1).T


def fingerprint(data: Dataset) -> str:
    """Return a short hash that recognises the same rows again, without revealing them."""
    data = data.without_empty_rows()
    table, digest, n_rows = data.table, hashlib.sha256(), min(data.n_rows, 100)
    step = 1 if table.is_sparse else n_rows  # A wide table must not be made dense all at once.
    for start in range(0, n_rows, step):
        rows = table.take(slice(start, start + step)).matrix
        digest.update(np.nan_to_num(rows.astype(np.float64)).tobytes())
    digest.update(np.nan_to_num(data.y.astype(np.float64)).tobytes())
    return digest.hexdigest()[:16]


class DatasetReference:
    """Refers to a fitted model's training rows, without copying them or keeping their bins.

    It notices if the user overwrites X. It is pickled as None, so that a pickled model holds no
    training rows.
    """

    def __new__(cls, *data: Dataset) -> Any:
        return super().__new__(cls) if data else None

    def __init__(self, data: Dataset) -> None:
        source = data.table.source
        self._source = source.copy(deep=False) if isinstance(source, pd.DataFrame) else source
        self._schema = data.table.schema
        self._other_fields = {
            f.name: getattr(data, f.name) for f in fields(data) if f.name != "table"
        }
        self._sample = _sample(source)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # skops ignores any other callable, and would save the rows.

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def get(self) -> Dataset:
        """Return the dataset, or raise `InputError` if X has changed."""
        if not _sample(self._source).equals(self._sample):
            raise InputError("X was changed after fitting. Pass held-out rows, or fit again.")
        return Dataset(Table(self._source, self._schema), **self._other_fields)


def _sample(source: Any) -> Any:
    rows = take_rows(source, slice(None, None, max(1, source.shape[0] // _CHECKED_ROWS)))
    return pd.DataFrame(rows.data if sparse.issparse(rows) else rows).copy()
