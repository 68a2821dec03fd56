"""The estimators that `from_model` returns, and their members."""

from typing import Any, NoReturn

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if

from ensemble_core.contracts.learner import Classifier, Learner, Regressor
from ensemble_core.data.dask_input import accepts_dask
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.ensembles.base import Ensemble, Jobs
from ensemble_core.ensembles.boosting.fitted import FittedBoosting
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.trees.gains import column_gains
from ensemble_core.trees.predicting.tree_sum import find_leaves
from ensemble_core.trees.tree import Tree
from ensemble_core.validation.metrics import metric_for


class ImportedTree(Learner):
    """One tree of an imported model, which it holds as `tree_`."""

    reads_sparse = True

    tree_: Tree

    def as_tree(self) -> Tree:
        return self.tree_

    def predict_prepared(self, table: Table) -> Array:
        return self.tree_.values.take(find_leaves(self.tree_, table.numbers), axis=0)

    @property
    def gains_(self) -> Array:
        return column_gains(self.tree_, self.schema_.n_columns)

    @property
    def feature_importances_(self) -> Array:
        gains = self.gains_
        return gains / (gains.sum() or 1)


@storable(name="imported_tree_classifier")
class ImportedTreeClassifier(Classifier, ImportedTree):
    """`ImportedTree`, with probabilities at the leaves."""


@storable(name="imported_tree_regressor")
class ImportedTreeRegressor(Regressor, ImportedTree):
    """`ImportedTree`, with numbers at the leaves."""


class Imported(Ensemble):
    """Base of the models whose trees another library fitted.

    Parameters
    ----------
    library : str
        That library's name.
    n_jobs : int, optional
        The most threads to predict and explain with. By default, all cores.
    """

    def __init__(self, library: str = "", n_jobs: Jobs = None) -> None:
        self.library = library
        self.n_jobs = n_jobs

    def fit(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """Refuse, because nothing is known of how the trees were trained."""
        raise InputError(
            f"An imported model cannot be fitted again. Fit it in {self.library} and import that, "
            "or make it a member of a committee, which uses it as it is."
        )

    def resolved_config(self) -> NoReturn:
        """Refuse, because no config can repeat the fit."""
        raise InputError(f"This model was fitted by {self.library}, so it has no config.")

    def __sklearn_clone__(self) -> Any:
        # Whatever clones it means to fit the clone, which must then keep these trees.
        return FrozenEstimator(self)

    @property
    def n_estimators_(self) -> int:
        model = self._fitted()
        return len(model.boosted.rounds() if self._is_boosted() else model.estimators)

    def _is_boosted(self) -> bool:
        return isinstance(self.model_, FittedBoosting)


@storable(name="imported_classifier")
class ImportedClassifier(Imported, Classifier):
    """An imported model of classes or labels. `from_model` makes it."""

    @available_if(Imported._is_boosted)  # type: ignore[untyped-decorator]
    @accepts_dask(lambda model: np.empty(0 if (n := model.model_.n_scores) == 1 else (0, n)))
    def decision_function(self, X: Any) -> Array:
        """Return the raw scores, in the units of the library that fitted the trees."""
        table, model = self.conform(X), self._fitted()
        with thread_limit(self.n_jobs):
            return np.asarray(model.decision(table))


@storable(name="imported_regressor")
class ImportedRegressor(Imported, Regressor):
    """An imported model of numbers. `from_model` makes it."""


@storable(name="imported_ranker")
class ImportedRanker(Imported):
    """An imported model that puts the rows of a query in order. `from_model` makes it."""

    tasks = ("ranking",)

    @accepts_dask(lambda model: np.empty(0))
    def predict(self, X: Any) -> Array:
        """Return a score for each row, shape (n_rows,). A higher one comes first."""
        return self.predict_prepared(self.conform(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """Return the mean NDCG@10 over the queries, which `groups` gives."""
        data = Dataset.for_model(self, X, y, sample_weight, groups)
        predicted = self.predict_prepared(data.table)
        return metric_for(None, data).score(data.y, predicted, data.weight, data.groups)
