"""What the learners share that derive new columns for another learner."""

from dataclasses import replace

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

    def learn_columns(self, data: Dataset, rng: np.random.Generator) -> Array:
        """Set `kept_` and `origins_`, and return the training rows' derived columns."""
        raise NotImplementedError

    def derive(self, matrix: Array) -> Array:
        """Return new rows' derived columns."""
        raise NotImplementedError

    def check_parts(self, task: Task) -> None:
        resolve("learner", self.learner, task)

    def learn(self, data: Dataset) -> None:
        learner, data = resolve("learner", self.learner, data.task), data.without_empty_rows()
        rng = generator(self.random_state)
        derived = self.learn_columns(data, rng)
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
