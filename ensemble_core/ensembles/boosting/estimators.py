"""Boosting as scikit-learn estimators."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ensemble_core.cluster.session import current_client
from ensemble_core.data.batches import Batch, is_stream
from ensemble_core.data.dask_input import accepts_dask
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.inputs import is_dask
from ensemble_core.data.table import Table
from ensemble_core.ensembles.base import ClassWeight, Jobs
from ensemble_core.ensembles.boosting.additive import Term
from ensemble_core.ensembles.boosting.assembly import Multiclass
from ensemble_core.ensembles.boosting.early_exit import EarlyExit
from ensemble_core.ensembles.boosting.large import LargeTraining
from ensemble_core.ensembles.boosting.training import CallbackSpec, Rounds
from ensemble_core.ensembles.recombining import Rejecting
from ensemble_core.parts.learner import Regressor
from ensemble_core.parts.part import (
    CombinerSpec,
    Count,
    LearnerSpec,
    LossSpec,
    Positive,
    SamplerSpec,
    SchemeSpec,
    Seed,
    Share,
)
from ensemble_core.parts.scheme import Scheme
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.given import given_rows
from ensemble_core.validation.metrics import SMALLEST_PROBABILITY, MetricSpec
from ensemble_core.validation.time_order import TimeSpec


class Boosting(LargeTraining):
    """Members fitted one after another, each to what the scheme says is still wrong.

    Args:
        learner: What fits each member.
        scheme: The boosting algorithm.
        sampler: Draws each member's rows and columns; None for all.
        combiner: Joins the members; None for the scheme's own way.
        n_estimators: The number of rounds, or "auto" to stop early on held-back rows.
        learning_rate: Scales each member; None for the scheme's default.
        loss: Short for the scheme's loss: a part, or a function `(y, score)` that returns the
            gradient and the Hessian, as for LightGBM, and perhaps each row's loss.
        time: The column that orders the rows in time, True if they are in order as given, or
            False to shuffle. "auto" takes a date column that the rows are sorted by.
        validation_fraction: The share of rows that "auto" holds back, unless `fit` gets `X_val`.
        patience: How many rounds without a better validation score end the run.
        refit: Whether "auto" only chooses the number of rounds on held-back rows, and then
            learns from all rows. If False, the run that stopped early is the model. "auto" is
            False, unless the rows held back are the latest.
        metric: Scores the validation rows: a scikit-learn scorer's name or a function; None for
            the loss that is being fitted, or the scheme's default.
        warm_start: Whether `fit` adds rounds to the fitted model, up to `n_estimators` in all.
        callback: Called after each round with its row of the history, as a dict. A true result
            ends the run.
        n_jobs: The number of threads; None for all the cores that this process may use.
        random_state: The seed. It gives the same model for any `n_jobs`.
        verbose: Whether to show a progress bar.

    Attributes:
        n_estimators_: The number of rounds kept.
        stop_reason_: Why training ended.
        validation_split_: Which rows were scored, if any were held back.
    """

    reads_sparse = True

    def __init__(
        self,
        learner: LearnerSpec = "tree",
        scheme: SchemeSpec = "newton",
        sampler: SamplerSpec = None,
        combiner: CombinerSpec = None,
        n_estimators: Rounds = "auto",
        learning_rate: Positive | None = None,
        *,
        loss: LossSpec = None,
        time: TimeSpec = "auto",
        validation_fraction: Share = 0.1,
        patience: Count = 40,
        refit: bool | Literal["auto"] = True,
        metric: MetricSpec = None,
        warm_start: bool = False,
        callback: CallbackSpec = None,
        n_jobs: Jobs = None,
        random_state: Seed = None,
        verbose: int | bool = 0,
    ) -> None:
        self.learner = learner
        self.scheme = scheme
        self.sampler = sampler
        self.combiner = combiner
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.loss = loss
        self.time = time
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.refit = refit
        self.metric = metric
        self.warm_start = warm_start
        self.callback = callback
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups_val: Any = None,
    ) -> Self:
        """Fit to a table X and its target y, stopping early on `X_val` and `y_val` if given.

        X may also be a Parquet or CSV path, an iterator of batches or a Dask collection. Then y,
        `sample_weight` and `groups` may name its columns.
        """
        self.check_parameters()
        given = given_rows(X_val, y_val, sample_weight_val, groups_val, groups)
        if is_stream(X) or is_dask(X) or current_client() is not None:
            self.fit_in_batches(Batch(X, y, sample_weight, groups), given)
        else:
            self._fit(Dataset.check(X, y, self.tasks[0], sample_weight, groups), given)
        return self

    def fit_prepared(self, data: Dataset) -> Self:
        self._fit(data, None)
        return self

    def predict_prepared(self, table: Table) -> Array:
        if table.n_rows == 1 and self.combiner_ is None:  # Setting a limit would be a tenth of it.
            return self.model_.link(self.model_.scores(table))
        with thread_limit(self.n_jobs):
            if self.combiner_ is None:
                return self.model_.link(self.model_.scores(table))
            return self._shrunk(self._panel.predict(table))

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members, in the order of their rounds."""
        return [term.member for term in self._terms]

    @property
    def estimator_weights_(self) -> Array:
        """The members' coefficients, with the learning rate applied, or the combiner's weights."""
        if self.combiner_ is not None:
            return self.combiner_.weights_
        return np.array([term.coefficient for term in self._terms])

    @property
    def scheme_(self) -> Scheme:
        """The fitted scheme, with the values chosen for its "auto" parameters."""
        return self.model_.schemes[0]

    @property
    def history_(self) -> pd.DataFrame:
        """A row for each round that was run, from 1, any after the best included."""
        history = pd.DataFrame(self.record_.history)
        return history.set_axis(pd.RangeIndex(1, len(history) + 1, name="round"))

    @property
    def feature_importances_(self) -> Array:
        """The members' importances, weighted by how far each member moves the score."""
        return self.model_.importances(self._terms, self.n_features_in_)

    @property
    def _terms(self) -> list[Term]:
        return self.model_.counted if self.combiner_ is None else self.model_.terms

    def _staged(self, X: Any) -> Iterator[Array]:
        table = self.conform(X)
        if self.combiner_ is not None:
            return map(self._shrunk, self._staged_by_combiner(table))
        return map(self.model_.link, self.model_.staged_scores(table))


def _no_scores(n_classes: int) -> Array:
    return np.empty(0 if n_classes == 2 else (0, n_classes))


class BoostingClassifier(Rejecting, Boosting):
    """`Boosting` for classes. `class_weight` maps labels to weights, or is "balanced".

    `multiclass` is "native" for one run on all classes, or "one_vs_rest" for a run on each.
    "auto" is native where the scheme has such a form, unless trial runs show that it fails.

    With `early_exit`, `predict` stops asking members about a row once the rest could not change
    its label. That pays when members are slow.
    """

    def __init__(
        self,
        learner: LearnerSpec = "tree",
        scheme: SchemeSpec = "newton",
        sampler: SamplerSpec = None,
        combiner: CombinerSpec = None,
        n_estimators: Rounds = "auto",
        learning_rate: Positive | None = None,
        *,
        loss: LossSpec = None,
        time: TimeSpec = "auto",
        validation_fraction: Share = 0.1,
        patience: Count = 40,
        refit: bool | Literal["auto"] = True,
        metric: MetricSpec = None,
        warm_start: bool = False,
        callback: CallbackSpec = None,
        class_weight: ClassWeight = None,
        multiclass: Multiclass = "auto",
        early_exit: bool = False,
        n_jobs: Jobs = None,
        random_state: Seed = None,
        verbose: int | bool = 0,
    ) -> None:
        super().__init__(
            learner,
            scheme,
            sampler,
            combiner,
            n_estimators,
            learning_rate,
            loss=loss,
            time=time,
            validation_fraction=validation_fraction,
            patience=patience,
            refit=refit,
            metric=metric,
            warm_start=warm_start,
            callback=callback,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight
        self.multiclass = multiclass
        self.early_exit = early_exit

    @accepts_dask(lambda model: model._decide(np.empty((0, len(model.classes_)))))
    def predict(self, X: Any) -> Array:
        if not self.early_exit or self.combiner_ is not None:
            return super().predict(X)
        codes = self._exit_early(X)[:, 0]
        return np.asarray(self.classes_[codes])

    def members_asked(self, X: Any) -> Array:
        """Return how many members an early exit asks about each row."""
        return self._exit_early(X)[:, 1]

    def _exit_early(self, X: Any) -> Array:
        table, cache = self.conform(X), vars(self.model_)
        if "_early_exit" not in cache:  # It goes when the model that it was made for does.
            cache["_early_exit"] = EarlyExit(self.model_)
        with thread_limit(self.n_jobs):
            return table.map_rows(cache["_early_exit"])

    @accepts_dask(lambda model: _no_scores(len(model.classes_)))
    def decision_function(self, X: Any) -> Array:
        """Return raw scores: (n_rows,) for two classes, else (n_rows, n_classes)."""
        if self.combiner_ is not None:  # The scores that its probabilities would come from.
            logs = np.log(np.maximum(self.predict_proba(X), SMALLEST_PROBABILITY))
            return (logs[:, 1] - logs[:, 0]) / 2 if logs.shape[1] == 2 else logs
        table = self.conform(X)
        with thread_limit(self.n_jobs):
            return self.model_.decision(self.model_.scores(table))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield the scheme's raw scores after each round."""
        table = self.conform(X)
        return map(self.model_.decision, self.model_.staged_scores(table))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Yield the probabilities after each round."""
        return self._staged(X)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the labels after each round."""
        return map(self._decide, self._staged(X))


class BoostingRegressor(Regressor, Boosting):
    """`Boosting` for numbers."""

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the predictions after each round."""
        return self._staged(X)
