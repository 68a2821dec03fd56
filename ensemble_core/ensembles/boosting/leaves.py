"""New leaf values for trees of other libraries, which tell each row's leaf through `apply`."""

from typing import Any

import numpy as np

from ensemble_core.data.table import Table
from ensemble_core.ensembles.adapter.inputs import foreign_input
from ensemble_core.parts.learner import Classifier, Learner, Regressor
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.storable import storable


def foreign_leaves(member: Any, table: Table) -> Array | None:
    """Return the member's own number for each row's leaf, or None if it is no single tree."""
    if not hasattr(member, "apply"):
        return None
    leaves = np.asarray(member.apply(foreign_input(table)))
    return leaves if leaves.ndim == 1 else None


class Releafed(Learner):
    """A tree's splits with the leaf values that a scheme chose.

    Attributes:
        estimator_: The tree as it was fitted.
        leaves_: Its numbers for its leaves, sorted.
        values_: The output of each.
    """

    estimator_: Any
    leaves_: Array
    values_: Array

    def predict_prepared(self, table: Table) -> Array:
        leaves = foreign_leaves(self.estimator_, table)
        assert leaves is not None
        return self.values_.take(np.searchsorted(self.leaves_, leaves), axis=0, mode="clip")

    @property
    def feature_importances_(self) -> Array:
        return np.asarray(self.estimator_.feature_importances_)


@storable(name="refitted_tree_classifier")
class ReleafedClassifier(Classifier, Releafed):
    """`Releafed`, with class probabilities at the leaves."""


@storable(name="refitted_tree_regressor")
class ReleafedRegressor(Regressor, Releafed):
    """`Releafed`, with numbers at the leaves."""


def releafed(tree: Any, leaves: Array, values: Array, table: Table, classes: Array | None) -> Any:
    """Return a fitted member that gives `values` for the rows in `leaves`."""
    member = ReleafedRegressor() if classes is None else ReleafedClassifier()
    member.estimator_, member.leaves_, member.values_ = tree, leaves, values
    return member.mark_fitted(table.schema, classes)
