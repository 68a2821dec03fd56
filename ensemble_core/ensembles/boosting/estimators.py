"""Boosting as scikit-learn estimators."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ensemble_core.cluster.session import current_client
from ensemble_core.contracts.learner import Classifier, Regressor
from ensemble_core.contracts.loss import Loss
from ensemble_core.contracts.part import (
    CombinerSpec,
    Count,
    LearnerSpec,
    LossSpec,
    Positive,
    SamplerSpec,
    SchemeSpec,
    Seed,
    Share,
    explains_keywords,
)
from ensemble_core.contracts.scheme import Scheme
from ensemble_core.data.batches import Batch, is_stream
from ensemble_core.data.dask_input import accepts_dask
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.inputs import is_dask
from ensemble_core.data.offsets import ColumnName
from ensemble_core.data.table import Table
from ensemble_core.data.targets import TASKS, Target, Task, check_numbers
from ensemble_core.ensembles import docstrings
from ensemble_core.ensembles.base import ClassWeight, Ensemble, Jobs
from ensemble_core.ensembles.boosting.fitted import FittedBoosting
from ensemble_core.ensembles.boosting.large_tables import LargeTableTrainer
from ensemble_core.ensembles.boosting.parts import BoostingParts, Multiclass, resolve_parts
from ensemble_core.ensembles.boosting.settings import BoostingSettings
from ensemble_core.ensembles.boosting.training import HELD_OUT_ADVICE, train_boosting
from ensemble_core.ensembles.checkpoints.folder import CheckpointFolder, Fit, checkpointed
from ensemble_core.ensembles.checkpoints.journal import saving_to
from ensemble_core.ensembles.held_out.sources import HeldOut
from ensemble_core.ensembles.model import TrainingResult
from ensemble_core.ensembles.resolved import with_choices, with_hints
from ensemble_core.ensembles.spellings import FOREIGN_NAMES, boosting_advice, learner_advice
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.metrics import MetricSpec
from ensemble_core.validation.plan import GivenRows, ValidationPlan, given_rows
from ensemble_core.validation.time_order import TimeSpec

PARAMETERS = """learner : str, dict or estimator, default="tree"
        What fits each member: a name, a `{"use": name, ...}` dict or an estimator. The tree's
        parameters go here, as in `{"use": "tree", "max_depth": 6}`.
    scheme : str, dict or Scheme, default="newton"
        The boosting algorithm. "newton" is that of XGBoost and LightGBM.
    sampler : str, dict or Sampler, optional
        Draws each member's rows and columns. By default, every member sees all of them.
    combiner : str, dict or Combiner, optional
        Joins the members. By default, the scheme does, usually by a weighted sum.
    n_estimators : int or "auto", default="auto"
        The number of rounds. "auto" chooses it by early stopping on held-out rows.
    learning_rate : float, optional
        Scales each member. By default, the scheme chooses it.
    loss : str, dict, Loss or callable, optional
        The scheme's loss. A function `(y, score)` returns the gradient and the Hessian, as for
        LightGBM, and may return each row's loss as a third result.
    offset : str or int, optional
        A column of X that is no feature: it is added to the score, in fitting and in predicting.
        For classes it is in log-odds.
    exposure : str or int, optional
        Like `offset`, but its logarithm is added, so that predictions are proportional to it. For
        numbers, it makes "poisson" the default loss.
    time : str, bool or "auto", default="auto"
        The column that orders the rows in time, True if they are in order as given, or False to
        split them at random. "auto" takes a date column that the rows are sorted by.
    validation_fraction : float, default=0.1
        The share of the rows that is held back for early stopping, unless `fit` gets `X_val`.
    patience : int, default=40
        How many rounds without a better validation score end the run.
    refit : bool or "auto", default=True
        If True, held-out rows only choose the number of rounds, and the model then learns from
        all rows. If False, the run that stopped early is the model. "auto" refits only if the
        held-out rows are the latest in time.
    calibrate : bool or "auto", default="auto"
        Whether held-out rows correct the probabilities, quantiles, scale or curves, where the
        scheme or loss calls for it. "auto" does so if they choose the rounds anyway. True holds the
        same rows back for a given number of rounds too, and `refit` then applies.
    metric : str, dict, MetricPart or callable, optional
        Scores the validation rows: a metric part, a scikit-learn scorer or its name, or a function
        `(y_true, y_pred)`. By default, the loss that is being fitted, or the scheme's choice.
    warm_start : bool, default=False
        Whether `fit` adds rounds to the fitted model, up to `n_estimators` in all.
    callback : callable, optional
        Called after each round with its row of `history_`, as a dict. Returning True ends the
        run."""

ATTRIBUTES = """n_estimators_ : int
        The number of rounds that were kept.
    stop_reason_ : str
        Why training ended.
    history_ : DataFrame
        A row for each round that was run, including any after the best one.
    scheme_ : Scheme
        The fitted scheme, with the values that were chosen for its "auto" parameters.
    validation_scores_ : dict
        After a fit out of core or on a cluster: the number of "rows" that were held back and had
        no influence on the model, and their score."""

_REFERENCES = """Freund and Schapire (1997), "A decision-theoretic generalization of on-line
    learning and an application to boosting".

    Friedman (2001), "Greedy function approximation: a gradient boosting machine".

    Chen and Guestrin (2016), "XGBoost: a scalable tree boosting system".
    """.rstrip()


class Boosting(Ensemble):
    """Base of the boosting estimators."""

    takes_batches = True
    foreign_names = FOREIGN_NAMES

    model_: FittedBoosting
    stop_reason_: str
    _held_out = HeldOut(advice=HELD_OUT_ADVICE)

    @explains_keywords
    def __init__(
        self,
        learner: LearnerSpec = "tree",
        scheme: SchemeSpec = "newton",
        sampler: SamplerSpec = None,
        combiner: CombinerSpec = None,
        n_estimators: Count | Literal["auto"] = "auto",
        learning_rate: Positive | None = None,
        *,
        loss: LossSpec = None,
        offset: ColumnName = None,
        exposure: ColumnName = None,
        time: TimeSpec = "auto",
        validation_fraction: Share = 0.1,
        patience: Count = 40,
        refit: bool | Literal["auto"] = True,
        calibrate: bool | Literal["auto"] = "auto",
        metric: MetricSpec = None,
        warm_start: bool = False,
        callback: Callable[..., Any] | None = None,
        checkpoint: CheckpointFolder = None,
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
        self.offset = offset
        self.exposure = exposure
        self.time = time
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.refit = refit
        self.calibrate = calibrate
        self.metric = metric
        self.warm_start = warm_start
        self.callback = callback
        self.checkpoint = checkpoint
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @explains_keywords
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
        """Fit the model.

        Parameters
        ----------
        X : table, path, iterator of batches or Dask collection
            The features. A Parquet or CSV path, or batches, are fitted out of core.
        y : array-like or str
            The target, or a column for each of several targets or labels. Unless X is a table in
            memory, it may be the name of a column of X, and so may `sample_weight` and `groups`.
        sample_weight : array-like, optional
            The weight of each row.
        groups : array-like, optional
            Rows that share a group stay on one side of every split. In ranking, the queries.
        X_val, y_val, sample_weight_val, groups_val : optional
            Rows to stop early on, instead of rows held back from X.

        Returns
        -------
        self
        """
        self.check_parameters()
        given = given_rows(X_val, y_val, sample_weight_val, groups_val, groups)
        if is_stream(X) or is_dask(X) or current_client() is not None:
            return self._fit_large(Batch(X, y, sample_weight, groups), given)
        return self._fit_outermost(self._check(X, y, sample_weight, groups), given)

    def _fit(self, data: Dataset, given: GivenRows | None) -> Self:
        parts, earlier = self._resolve_parts(data.task), None
        if self._is_warm_start and self.model_.boosted.terms:
            earlier = self.model_
            # The earlier trees know the columns by their positions, and the categories by code.
            source = self.schema_.align(data.table.source, type(self).__name__)
            data = replace(data, table=Table(source, self.schema_.extended(source), data.weight))
        plan = self._plan_validation(data, given)
        with self._warm_started(plan, earlier) if earlier else self._resumable(plan) as seed:
            result = train_boosting(parts, self._settings(), plan, seed, earlier)
        return self._keep_boosted(result)

    @contextmanager
    def _warm_started(self, plan: ValidationPlan, earlier: FittedBoosting) -> Iterator[int]:
        """Like `_resumable`. Each warm start is another fit, so it has a folder of its own."""
        data, seed, boosted = plan.data, earlier.record.seed, earlier.boosted
        rows = data, plan.validation, boosted.start, boosted.notes
        fit = Fit(self, seed, rows, (data.table.schema, data.classes))
        folder = self.checkpoint and Path(self.checkpoint, f"after-{boosted.n_rounds_run}-rounds")
        with self._training(), checkpointed(fit, folder, self._is_copy):
            yield seed

    @contextmanager
    def _resumable_on_batches(self, state: int, rows: Any, known: Sequence[Any]) -> Iterator[int]:
        """Like `_resumable`, once the batches have been read and `rows` stands for them."""
        fit = Fit(self, state, rows, known)
        with checkpointed(fit, self.checkpoint, self._is_copy) as state:
            yield self._seed(state)

    def _fit_large(self, source: Batch, given: GivenRows | None) -> Self:
        state = self._state()
        task, class_weight = self.tasks[0], getattr(self, "class_weight", None)
        trainer = LargeTableTrainer(
            self._resolve_parts(task),
            self._settings(),
            task,
            self._seed(state),
            self.time,
            self._metric_spec(),
            class_weight,
            self.n_jobs,
            None if self.checkpoint is None else partial(self._resumable_on_batches, state),
        )
        plan_for = partial(self._plan_validation, given=given, time=False)
        with self._training(), saving_to(None):
            result = trainer.train(source, plan_for, self._is_warm_start)
        return self._keep_boosted(result)

    @property
    def multioutput(self) -> bool:
        """Whether the scheme and its loss take a y of several columns."""
        task: Task = "multilabel" if self.tasks[0] == "classification" else self.tasks[0]
        try:
            self._resolve_parts(task).scheme.accept(Target(task, n_columns=2))
        except InputError:
            return False
        return self.tasks[0] in TASKS

    def _check(self, X: Any, y: Any, weight: Any, groups: Any) -> Dataset:
        # A scheme or loss that takes one column can say why.
        return Dataset.check(X, y, self.tasks[0], weight, groups, multioutput=True)

    def _resolve_parts(self, task: Task) -> BoostingParts:
        return resolve_parts(
            task,
            self.learner,
            self.scheme,
            self.sampler,
            loss=self.loss,
            rate=self.learning_rate,
            chooses_rounds=self.n_estimators == "auto",
            multiclass=getattr(self, "multiclass", "auto"),
            offset=self.offset,
            exposure=self.exposure,
        )

    def _given_loss(self) -> Loss | None:
        return self._resolve_parts(self.tasks[0]).scheme.fitted_loss

    def _settings(self) -> BoostingSettings:
        return BoostingSettings(
            None if self.n_estimators == "auto" else int(self.n_estimators),
            self.validation_fraction,
            self.patience,
            self.refit,
            self.callback,
            getattr(self, "multiclass", "auto"),
            self.combiner,
            self.calibrate,
        )

    def _keep_boosted(self, result: TrainingResult) -> Self:
        model: FittedBoosting = result.model
        if not model.boosted.terms:
            warnings.warn(
                f"Boosting kept no member, because {result.attributes['stop_reason_']}, so it "
                "predicts a constant. A stronger learner, such as a deeper tree, may work.",
                stacklevel=2,
            )
        return self._keep(result, model.schema, model.boosted.classes, model.target_names)

    @property
    def _is_warm_start(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def check_parts(self, task: Task) -> None:
        self._settings().combiner_learns(self._resolve_parts(task), task, None)

    @classmethod
    def _advice_on(cls, name: str, given: Mapping[str, Any]) -> str | None:
        advice = super()._advice_on(name, given) or boosting_advice(name, given)
        return advice or learner_advice(cls, name, given)

    def learner_task(self, task: Task) -> Task | None:
        return self._resolve_parts(task).learner_task

    def _resolved_parameters(self) -> dict[str, Any]:
        boosted, resolved = self.model_.boosted, super()._resolved_parameters()
        scheme, is_auto = boosted.schemes[0], self.n_estimators == "auto"
        parts = self._resolve_parts(self.task_)
        resolved |= {"scheme": with_choices(scheme), "loss": None}
        if is_auto:
            resolved["n_estimators"] = scheme.max_rounds or max(boosted.n_rounds_run, 1)
        if scheme.takes_rate:
            resolved["learning_rate"] = replace(parts, scheme=scheme).rate
        if self.calibrate == "auto" and is_auto:
            resolved["calibrate"] = True
        if self.refit == "auto" and "time" in resolved:
            resolved["refit"] = resolved["time"] is not False
        if hasattr(self, "multiclass"):
            resolved["multiclass"] = "one_vs_rest" if boosted.is_one_vs_rest else "native"
        if boosted.terms and parts.learner_task:
            resolved["learner"] = with_hints(parts.learner, boosted.terms[0].member, scheme.hints)
        return resolved

    def _ranged_outputs(self, table: Table) -> Array:
        with thread_limit(self.n_jobs):
            return self.model_.ranged_outputs(table)

    def _loss_and_scores(self, X: Any) -> tuple[Loss, Array]:
        table = self.conform(X)
        with thread_limit(self.n_jobs):
            return self.model_.loss_and_scores(table)

    @property
    def n_estimators_(self) -> int:
        return len(self._fitted().boosted.rounds())

    @property
    def scheme_(self) -> Scheme:
        scheme: Scheme = self._fitted().boosted.schemes[0]
        return scheme

    @property
    def history_(self) -> pd.DataFrame:
        history = pd.DataFrame(self._fitted().record.history)
        return history.set_axis(pd.RangeIndex(1, len(history) + 1, name="round"))


class BoostingClassifier(Boosting, Classifier):
    __doc__ = f"""Boosting for classes: each member is fitted to what the earlier ones get wrong.

    Parameters
    ----------
    {PARAMETERS}
    {docstrings.CLASS_WEIGHT}
    multiclass : {{"auto", "native", "one_vs_rest"}}, default="auto"
        "native" is one run for all classes, and "one_vs_rest" is a run for each class. "auto" is
        native if the scheme has such a form, unless trial runs show that it does worse.
    early_exit : bool, default=False
        Whether `predict` stops evaluating members for a row once the rest could not change its
        label. This saves time when the members are slow.
    {docstrings.CHECKPOINT}
    {docstrings.RUNNING}

    Attributes
    ----------
    {ATTRIBUTES}
    {docstrings.COMBINER_ATTRIBUTES}
    {docstrings.CLASSES}
    {docstrings.REJECT_LABEL}
    {docstrings.ATTRIBUTES}

    References
    ----------
    {_REFERENCES}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import BoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BoostingClassifier(n_estimators=30, random_state=0).fit(X, y)
    >>> model.predict(X[[0, 60, 120]]).tolist()
    [0, 1, 2]
    """

    @explains_keywords
    def __init__(
        self,
        learner: LearnerSpec = "tree",
        scheme: SchemeSpec = "newton",
        sampler: SamplerSpec = None,
        combiner: CombinerSpec = None,
        n_estimators: Count | Literal["auto"] = "auto",
        learning_rate: Positive | None = None,
        *,
        loss: LossSpec = None,
        offset: ColumnName = None,
        exposure: ColumnName = None,
        time: TimeSpec = "auto",
        validation_fraction: Share = 0.1,
        patience: Count = 40,
        refit: bool | Literal["auto"] = True,
        calibrate: bool | Literal["auto"] = "auto",
        metric: MetricSpec = None,
        warm_start: bool = False,
        callback: Callable[..., Any] | None = None,
        class_weight: ClassWeight = None,
        multiclass: Multiclass = "auto",
        early_exit: bool = False,
        checkpoint: CheckpointFolder = None,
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
            offset=offset,
            exposure=exposure,
            time=time,
            validation_fraction=validation_fraction,
            patience=patience,
            refit=refit,
            calibrate=calibrate,
            metric=metric,
            warm_start=warm_start,
            callback=callback,
            checkpoint=checkpoint,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight
        self.multiclass = multiclass
        self.early_exit = early_exit

    @accepts_dask(lambda model: model.labels_from(np.empty((0, len(model.classes_)))))
    def predict(self, X: Any) -> Array:
        """Return the label of each row, shape (n_rows,), or 0 and 1 for each of several labels."""
        is_plain = self.early_exit and self.task_ != "multilabel" and "threshold_" not in vars(self)
        if is_plain and self.model_.combiner is None:
            return self.classes_.take(self._exit_early(X)[:, 0])
        return self.labels_from(self.predict_proba(X))

    def members_asked(self, X: Any) -> Array:
        """Return how many members an early exit evaluates for each row."""
        return self._exit_early(X)[:, 1]

    def _exit_early(self, X: Any) -> Array:
        table = self.conform(X)
        if self.task_ == "multilabel":
            raise InputError("An early exit settles one class, so it cannot serve several labels.")
        with thread_limit(self.n_jobs):
            return table.map_rows(self.model_.early_exit)

    @accepts_dask(lambda model: np.empty(0 if (n := model.model_.n_scores) == 1 else (0, n)))
    def decision_function(self, X: Any) -> Array:
        """Return raw scores: shape (n_rows,) for two classes, and else (n_rows, n_classes)."""
        table = self.conform(X)
        with thread_limit(self.n_jobs):
            return self.model_.decision(table)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield the scheme's raw scores after each round."""
        boosted = self._fitted().boosted
        return map(boosted.decision, boosted.staged_scores(self.conform(X)))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Yield the probabilities after each round."""
        table = self.conform(X)
        return self.model_.staged_predict(table)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the labels after each round."""
        return map(self.labels_from, self.staged_predict_proba(X))


class BoostingRegressor(Boosting, Regressor):
    __doc__ = f"""Boosting for numbers: each member is fitted to what the earlier ones get wrong.

    Parameters
    ----------
    {PARAMETERS}
    {docstrings.CHECKPOINT}
    {docstrings.RUNNING}

    Attributes
    ----------
    {ATTRIBUTES}
    {docstrings.COMBINER_ATTRIBUTES}
    {docstrings.ATTRIBUTES}

    References
    ----------
    {_REFERENCES}

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from ensemble_core import BoostingRegressor
    >>> X, y = make_friedman1(600, random_state=0)
    >>> model = BoostingRegressor(random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.model_.boosted.link(self.model_.boosted.start[None]).shape[1:]

    def predict_quantiles(self, X: Any, levels: Any) -> Array:
        """Return quantiles of each row's target, if the loss learns them, as "normal" does.

        Parameters
        ----------
        X : table
            The rows.
        levels : float or sequence of float
            Each between 0 and 1, such as `[0.05, 0.95]`.

        Returns
        -------
        ndarray of shape (n_rows, n_levels)
        """
        levels = check_numbers(levels, "levels", "between 0 and 1", lambda v: (v > 0) & (v < 1))
        loss, scores = self._loss_and_scores(X)
        return loss.quantiles(scores, levels)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the predictions after each round."""
        table = self.conform(X)
        return self.model_.staged_predict(table)
