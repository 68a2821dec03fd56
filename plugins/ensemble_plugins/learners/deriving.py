"""What the learners share that derive new columns for another learner."""

import copy
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ensemble_core.kit import (
    Array,
    Dataset,
    Learner,
    LearnerSpec,
    OutputKind,
    Schema,
    Seed,
    Table,
    Task,
    fit_member,
    member_output,
    resolve,
)
from ensemble_plugins.learners.base import generator
from ensemble_plugins.learners.constraints import directions

_CONSTRAINTS = ("monotonic_cst", "monotone_constraints")


class Deriving(Learner):
    """Fits `learner` to some of a table's columns, followed by numbers derived from it.

    Attributes:
        estimator_: The fitted learner.
        kept_: The positions of the columns that it sees as they are.
        origins_: For each derived column, the positions of the columns that it comes from.
        columns_: The learner's schema.
    """

    learner: LearnerSpec
    random_state: Seed
    kept_: Array
    origins_: Array

    def learn_columns(self, data: Dataset, is_free: Array, rng: np.random.Generator) -> Array:
        """Set `kept_` and `origins_`, and return the training rows' derived columns.

        A column that is not `is_free` has a monotonic constraint. It must be kept, and nothing may
        be derived from it, or the learner could get round the constraint.
        """
        raise NotImplementedError

    def derive(self, matrix: Array) -> Array:
        """Return new rows' derived columns."""
        raise NotImplementedError

    def check_parts(self, task: Task) -> None:
        resolve("learner", self.learner, task)

    def learn(self, data: Dataset) -> None:
        learner, data = resolve("learner", self.learner, data.task), data.without_empty_rows()
        rng = generator(self.random_state)
        is_free = np.ones(data.table.schema.n_columns, bool)

        def note(wanted: Any) -> Any:
            is_free[np.flatnonzero(directions(wanted, data.table))] = False
            return wanted

        def moved(wanted: Any) -> tuple[int, ...]:
            of_kept = np.take(directions(wanted, data.table), self.kept_).tolist()
            return (*of_kept, *[0] * derived.shape[1])

        _with_constraints(learner, note)
        derived = self.learn_columns(data, is_free, rng)
        learner = _with_constraints(learner, moved)
        levels = data.table.schema.select(self.kept_).levels
        self.columns_ = Schema(None, levels + (None,) * derived.shape[1])
        table = self._joined(data.table, derived, data.weight)
        self.estimator_ = fit_member(learner, replace(data, table=table), rng, as_given=True)

    def predict_prepared(self, table: Table) -> Array:
        classes = getattr(self, "classes_", None)
        kind: OutputKind = "value" if classes is None else "proba"
        joined = self._joined(table, self.derive(table.matrix), None)
        return member_output(self.estimator_, joined, kind, classes)

    @property
    def feature_importances_(self) -> Array:
        """The learner's importances, with a derived column's shared among its origins."""
        of_kept, of_derived = np.split(self.estimator_.feature_importances_, [len(self.kept_)])
        total = np.zeros(self.n_features_in_)
        total[self.kept_] = of_kept
        np.add.at(total, self.origins_, of_derived[:, None] / self.origins_.shape[1])
        return total

    def _joined(self, table: Table, derived: Array, weight: Array | None) -> Table:
        matrix, n_kept = np.empty((table.n_rows, self.columns_.n_columns)), len(self.kept_)
        is_whole = n_kept == table.schema.n_columns
        matrix[:, :n_kept] = table.matrix if is_whole else table.matrix.take(self.kept_, axis=1)
        matrix[:, n_kept:] = derived
        return Table.encoded(matrix, self.columns_, weight)


def _with_constraints(spec: Any, change: Callable[[Any], Any]) -> Any:
    """Return a spec with every monotonic constraint in it changed, at any depth."""
    if type(spec) in (list, tuple):
        items = [_with_constraints(item, change) for item in spec]
        return spec if all(map(operator.is_, items, spec)) else type(spec)(items)
    is_estimator = hasattr(spec, "get_params") and not isinstance(spec, type)
    if not (is_estimator or isinstance(spec, dict)):
        return spec
    changed = {}
    for name, value in (spec.get_params(deep=False) if is_estimator else spec).items():
        is_constraint = name in _CONSTRAINTS and value is not None and not isinstance(value, str)
        if (
            new := change(value) if is_constraint else _with_constraints(value, change)
        ) is not value:
            changed[name] = new
    if not changed:
        return spec
    return copy.deepcopy(spec).set_params(**changed) if is_estimator else spec | changed
