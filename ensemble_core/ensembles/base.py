"""The base class of the ensemble estimators.

An estimator only holds parameters. Each recipe's `fit` takes the same four steps: resolve the
parts, plan the validation, train, and keep the fitted model. The methods here hand their work to
that model.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar, cast

import numpy as np
import pandas as pd
from pydantic import Field
from sklearn.utils import estimator_html_repr
from sklearn.utils.metaestimators import available_if

from ensemble_core.cluster.session import current_client, default_client, on_cluster
from ensemble_core.contracts.combiner import Combiner
from ensemble_core.contracts.learner import Classifier, Learner
from ensemble_core.contracts.loss import Loss
from ensemble_core.contracts.part import CombinerSpec, Seed, unfitted
from ensemble_core.data.batches import Batch, is_stream, split_named_columns
from ensemble_core.data.dask_input import accepts_dask, compute_all
from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.data.inputs import is_dask
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Task, align_to_rows
from ensemble_core.ensembles.after_fit import (
    held_out_summary,
    keep_summaries,
    require_task,
    summarise_held_out,
    summary_of_rows,
)
from ensemble_core.ensembles.calibration import Shrinkage
from ensemble_core.ensembles.checkpoints.folder import CheckpointFolder, Fit, checkpointed
from ensemble_core.ensembles.checkpoints.journal import saving_to
from ensemble_core.ensembles.combining import FittedCombiner
from ensemble_core.ensembles.drift import drift_of
from ensemble_core.ensembles.exporting.file import to_onnx
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.held_out.sources import HeldOut, StoredOutputs, ValidationRows
from ensemble_core.ensembles.model import (
    CombinedModel,
    FittedModel,
    RecombinableModel,
    TrainingResult,
)
from ensemble_core.ensembles.resolved import with_hints
from ensemble_core.ensembles.summary import Summary, summary_of
from ensemble_core.graph.table import GraphTable
from ensemble_core.registry.lookup import RegistrySnapshot
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.numerics import row_argmax
from ensemble_core.runtime.progress import cancel_on_exit, show_progress
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.specs.config import to_config
from ensemble_core.specs.errors import reporting_all_errors
from ensemble_core.specs.resolve import resolve
from ensemble_core.storage import model_file
from ensemble_core.validation import conformal
from ensemble_core.validation.held_out_summary import Chances
from ensemble_core.validation.metrics import MetricSpec, with_settings_of
from ensemble_core.validation.plan import (
    GIVEN_ROWS,
    GivenRows,
    ValidationPlan,
    plan_validation,
    with_metric,
)
from ensemble_core.validation.thresholds import (
    choose_thresholds,
    codes_over,
    is_first_positive,
    labels_over,
)
from ensemble_core.validation.time_order import TimeSpec, time_as_given

if TYPE_CHECKING:
    from ensemble_core.ensembles.explaining.explanation import Explanation

Jobs = Annotated[int, Field(ge=1)] | Annotated[int, Field(le=-1)] | None
ClassWeight = dict[Any, float] | Literal["balanced"] | None
Method = TypeVar("Method", bound=Callable[..., Any])


def _needs_combiner(method: Method) -> Method:
    """Offer a method only on the recipes that have a `combiner` parameter."""
    return cast(Method, available_if(lambda model: hasattr(model, "combiner"))(method))


class Ensemble(Learner):
    """Base of the recipes. An ensemble is a learner, so it can be a member of another."""

    reads_sparse = reads_documents = True
    predicts_likeliest = True  # Whether `predict` is `labels_from(predict_proba(X))`.

    n_jobs: Jobs
    random_state: Seed
    verbose: int | bool
    time: TimeSpec
    metric: MetricSpec = None
    checkpoint: CheckpointFolder = None
    unsaved_parameters = ("checkpoint",)  # A model file must not make its reader write anywhere.
    _is_copy = False  # Whether other estimators may have the same `checkpoint`.

    model_: FittedModel
    threshold_: Array | float
    positive_class_: Any
    _held_out = HeldOut()
    _new_choices: Mapping[str, Any] = {}

    # Fitting.

    def _fit(self, data: Dataset, given: GivenRows | None) -> Self:
        """Fit to checked rows, with the validation rows that the user gave, if any."""
        raise NotImplementedError

    def fit_prepared(self, data: Dataset) -> Self:
        if self.checkpoint is not None:  # A member is fitted to each fold or sample.
            self._is_copy = True
        self._fit(data, None).__dict__.pop("_scored", None)
        return self

    def _fit_outermost(self, data: Dataset, given: GivenRows | None) -> Self:
        """Fit, and keep the summaries that only a user's own model needs, not a member."""
        with saving_to(None):  # Another library's estimator may call this inside an ensemble.
            scored = self._fit(data, given).__dict__.pop("_scored", None)
        with thread_limit(self.n_jobs):
            keep_summaries(self, data, scored() if scored else None)
        return self

    def _fit_in_memory(self, batch: Batch, given: GivenRows | None) -> Self:
        """Check the arguments of `fit`, and bring a Dask collection into memory."""
        X, y, weight, groups = batch
        if is_stream(X):
            raise InputError(
                f"Only boosting fits a file or batches; {type(self).__name__} needs a table in "
                "memory. Read it first, as with pandas.read_parquet."
            )
        client = None
        if is_dask(X):
            X, *others = compute_all(*batch)
            X, (y, weight, groups) = split_named_columns(X, others)
            client = current_client() or default_client()
        with on_cluster(client) if client else nullcontext():
            return self._fit_outermost(self._check(X, y, weight, groups), given)

    def _check(self, X: Any, y: Any, weight: Any, groups: Any) -> Dataset:
        return Dataset.check(X, y, self.tasks[0], weight, groups, multioutput=self.multioutput)

    def _plan_validation(
        self, data: Dataset, given: GivenRows | None, **changes: Any
    ) -> ValidationPlan:
        """Return the validation plan for this estimator's parameters, with some changed."""
        class_weight = getattr(self, "class_weight", None)
        parameters: dict[str, Any] = {
            "time": self.time,
            "metric": self._metric_spec(),
            "class_weight": class_weight,
        }
        plan = plan_validation(data, given, owner=type(self).__name__, **parameters | changes)
        self._note_choice(
            time=self.time if "time" in changes else time_as_given(plan.data, self.time)
        )
        return plan

    def _given_loss(self) -> Loss | None:
        """Return the loss of numbers that the user chose, if any."""
        spec = getattr(self, "loss", None)
        is_given = spec is not None and self.tasks[0] == "regression"
        return resolve("loss", spec, "regression") if is_given else None

    def _metric_spec(self) -> MetricSpec:
        loss = self._given_loss() if isinstance(self.metric, str) else None
        return with_settings_of(self.metric, loss and loss.reported_metric)

    @property
    def _quantile_levels(self) -> tuple[float, ...] | None:
        """The quantile that each column of a fitted model's prediction estimates, if any."""
        if (loss := self._given_loss()) is not None:
            return loss.levels
        return getattr(next(iter(self.estimators_), None), "_quantile_levels", None)

    @contextmanager
    def _training(self) -> Iterator[None]:
        with thread_limit(self.n_jobs), show_progress(self.verbose > 0), cancel_on_exit():
            yield

    @contextmanager
    def _resumable(self, plan: ValidationPlan) -> Iterator[int]:
        """Like `_training`, with the checkpoint if there is one. Yield the fit's `_seed`."""
        data = plan.data
        fit = Fit(self, self._state(), (data, plan.validation), (data.table.schema, data.classes))
        with self._training(), checkpointed(fit, self.checkpoint, self._is_copy) as state:
            yield self._seed(state)

    def _state(self) -> int:
        """Return `random_state` if it is a number, and otherwise draw one from it."""
        state: Any = self.random_state
        if isinstance(state, np.random.RandomState):
            state = state.randint(2**31 - 1)
        elif not isinstance(state, Integral):
            state = np.random.default_rng(state).integers(2**31 - 1)
        return int(state)

    def _seed(self, state: int | None = None) -> int:
        """Return the seed from which a fit derives all others. `state` is an earlier `_state`."""
        state = self._state() if state is None else state
        self._note_choice(random_state=state)
        return int(np.random.default_rng(state).integers(2**31 - 1))

    def _note_choice(self, **choices: Any) -> None:
        """Remember the value that this fit gave to a parameter, for `resolved_config`."""
        self._new_choices = {**self._new_choices, **choices}

    def _keep(
        self,
        result: TrainingResult,
        schema: Schema,
        classes: Array | None,
        target_names: tuple[str, ...] | None = None,
    ) -> Self:
        """Replace the fitted state. Until this is called, a failed fit leaves the earlier model."""
        # A warm start draws no new seed, so it keeps the earlier one.
        choices = vars(self).get("choices_", {}) | self.__dict__.pop("_new_choices", {})
        for name in super().get_state():
            self.__dict__.pop(name, None)
        self.forget_rows()
        self.__dict__.update(result.attributes, model_=result.model, choices_=choices)
        if result.scored is not None:  # It refers to the training rows, so the caller removes it.
            self._scored = result.scored
        if result.held_out is not None:
            self._held_out = result.held_out
        return self.mark_fitted(schema, classes, target_names)

    def check_parameters(self) -> None:
        """Refuse bad parameters, and parts that cannot work together, listing every error."""
        with reporting_all_errors(self, self.tasks[0]):
            super().check_parameters()
            self.check_parts(self.tasks[0])

    def learner_task(self, task: Task) -> Task | None:
        return task

    # Predicting.

    def _outputs_for(self, X: Any) -> Array:
        # For one row, going by way of a `Table` would take as long as boosted trees do.
        if type(X) is np.ndarray and X.shape[:1] == (1,) and (model := vars(self).get("model_")):
            outputs: Array | None = model.predict_row(X) if self.schema_.is_encoded(X) else None
            if outputs is not None:
                return outputs
        return super()._outputs_for(X)

    def predict_prepared(self, table: Table) -> Array:
        model = self.model_
        # Setting a limit would be a tenth of the time for one row through boosted trees.
        if self.n_jobs is None or (table.n_rows == 1 and model.combiner is None):
            return model.predict(table)
        with thread_limit(self.n_jobs):
            return model.predict(table)

    def export_prepared(self, table: GraphTable) -> Array:
        """Return what `predict_prepared` gives, as a `Tensor`."""
        return self.model_.export(table)

    def labels_from(self, proba: Array) -> Array:
        """Return the label for each row of probabilities: by `threshold_`, or the likeliest.

        A row that the combiner rejects gets `reject_label_`.
        """
        threshold = self.__dict__.get("threshold_")
        if "target_names_" in vars(self):
            return labels_over(proba, threshold).astype(int)
        if threshold is not None:
            positive = self.classes_.tolist().index(self.positive_class_)
            return np.asarray(self.classes_.take(codes_over(proba, threshold, positive)))
        combiner = self.model_.combiner
        return combiner.decide(proba) if combiner else self.classes_.take(row_argmax(proba))

    @available_if(lambda model: isinstance(model, Classifier))  # type: ignore[untyped-decorator]
    @accepts_dask(lambda model: np.empty(0, bool))
    def rejected(self, X: Any) -> Array:
        """Return the mask of the rows for which the combiner gives no class."""
        proba, combiner = self.predict_proba(X), self.combiner_
        return np.zeros(len(proba), bool) if combiner is None else combiner.rejects(proba)

    # Why, how sure, what to decide, and what has changed.

    def explain(
        self, X: Any, background: Any = None, *, n_permutations: int = 128
    ) -> "Explanation":
        """Return each column's Shapley value in each row. See `ensemble_core.explain`."""
        from ensemble_core.ensembles.explaining.explainer import explain

        return explain(self, X, background, n_permutations=n_permutations)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return an interval for each row, which holds its target with the chance `coverage`.

        It is conformal: it comes from the errors on rows that the fit held out, and is wider where
        those were larger. In time order it also widens with the time since the last training row.
        The shape is (n_rows, 2), or (n_rows, n_targets, 2) for several targets.
        """
        require_task(self.task_, "An interval", "regression")
        summary, table = held_out_summary(self, self._held_out), self.conform(X)
        ends = conformal.intervals(summary, table, self._ranged_outputs(table), coverage)
        return ends if "target_names_" in vars(self) else ends[:, 0]

    def predict_set(self, X: Any, coverage: float = 0.9) -> Array:
        """Return a mask (n_rows, n_classes) of the classes that each row may have.

        It is conformal for each class: a row's true class, however rare, is in its set with the
        chance `coverage`. A set may be empty, which marks an unusually doubtful row.
        """
        require_task(self.task_, "A set", "classification")
        chances = held_out_summary(self, self._held_out).chances[0]
        return conformal.sets(chances, self.predict_prepared(self.conform(X)), coverage)

    def conformalize(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Base intervals, sets and later thresholds on these rows, and return the same model.

        The model must not have been fitted on them.
        """
        require_task(self.task_, "Conformalizing", "regression", "classification", "multilabel")
        self.held_out_summary_ = summary_of_rows(self, X, y, sample_weight)
        return self

    def with_threshold(
        self,
        threshold: Any = None,
        *,
        metric: MetricSpec = None,
        costs: Mapping[str, float] | None = None,
        positive: Any = None,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Return a new model that predicts the positive class from some probability on.

        Give one of `threshold`, `metric` and `costs`. Nothing is trained again, and the
        probabilities stay the same. With several labels, each gets its own threshold.

        Parameters
        ----------
        threshold : float, optional
            The probability itself.
        metric : metric spec, optional
            A metric of decisions to optimise, such as "f1" or "balanced_accuracy".
        costs : dict, optional
            The cost of a "false_positive" and of a "false_negative". It may also have those of a
            "true_positive" and a "true_negative".
        positive : label, optional
            The class to detect. By default it is the second of `classes_`, as in scikit-learn.
        X, y, sample_weight : optional
            Rows to choose on, in place of those that the fit held out.

        Returns
        -------
        estimator
            A copy, with the result in `threshold_`.
        """
        require_task(self.task_, "A threshold", "classification", "multilabel")
        has_labels, has_rows = self.task_ == "multilabel", X is not None or y is not None
        if not self.predicts_likeliest or getattr(self.combiner_, "may_reject", False):
            raise InputError(
                "This model already decides by a rule of its own, such as a cascade's stages or a "
                "combiner's quorum. Change that rule instead."
            )

        def chances() -> list[Chances]:
            if has_rows:
                return summary_of_rows(self, X, y, sample_weight).chances
            return held_out_summary(self, self._held_out).chances

        shares = self.__dict__.get("class_shares_")
        first = is_first_positive(positive, self.classes_, has_labels, shares)
        chosen = choose_thresholds(
            threshold, metric, costs, self.classes_, has_labels, first, chances
        )
        changed = copy.copy(self)
        changed.threshold_ = chosen if has_labels else float(chosen[0])
        if not has_labels:
            changed.positive_class_ = self.classes_.tolist()[0 if first else 1]
        return changed

    def drift(self, X: Any, reference: Any = None) -> pd.DataFrame:
        """Return how each column of some rows differs from training, the most important first.

        Parameters
        ----------
        X : table
            The new rows. They need no target.
        reference : table, optional
            Rows to compare with, in place of the model's summary of its training rows.

        Returns
        -------
        DataFrame
            A row for each column. `changed` is True if it differs by more than chance, and `how`
            says in which way. `shift` is the share of the rows that would have to change to undo
            that. `effect` is how far the predictions or probabilities would then move, on average.
        """
        return drift_of(self, X, reference)

    def _ranged_outputs(self, table: Table) -> Array:
        """Return the predictions or, if the model knows how unsure it is, some quantiles."""
        return self.predict_prepared(table)

    def _forget_decisions(self) -> None:
        """Drop what was measured on predictions that have since changed."""
        for name in ("oob_score_", "held_out_summary_", "threshold_", "positive_class_"):
            self.__dict__.pop(name, None)

    # The fitted model.

    def get_state(self) -> dict[str, Any]:
        if "_held_out" in vars(self):  # The file will not have the outputs themselves.
            summarise_held_out(self, self._held_out)
        return super().get_state()

    def _fitted(self) -> Any:
        self._require_fitted()
        return self.model_

    @property
    def estimators_(self) -> list[Any]:
        estimators: list[Any] = self._fitted().estimators
        return estimators

    @property
    def estimator_weights_(self) -> Array:
        return np.asarray(self._fitted().weights)

    @property
    def feature_importances_(self) -> Array:
        return np.asarray(self._fitted().importances())

    @property
    def member_names_(self) -> list[str]:
        return self._combined_model.names

    @property
    def named_estimators_(self) -> dict[str, Any]:
        return dict(zip(self.member_names_, self.estimators_, strict=True))

    @property
    def member_columns_(self) -> list[Array | None]:
        return self._combined_model.columns

    @property
    def _combined_model(self) -> CombinedModel:
        if not isinstance(model := self._fitted(), CombinedModel):
            raise AttributeError("Only bagging and committees name their members.")
        return model

    @property
    def combiner_(self) -> Combiner | None:
        fitted: FittedCombiner | None = self._fitted().combiner
        return None if fitted is None else fitted.combiner

    @property
    def shrinkage_(self) -> float:
        combined = getattr(self.model_, "combined", self.model_)
        shrinkage: Shrinkage | None = getattr(combined, "shrinkage", None)
        return 0.0 if shrinkage is None else 1 - shrinkage.share

    @property
    def reject_label_(self) -> Any:
        if (combiner := self.model_.combiner) is None or combiner.classes is None:
            raise AttributeError("Only a classifier with a fitted combiner rejects rows.")
        return combiner.reject_label

    def save(self, path: model_file.FilePath) -> None:
        """Write the fitted model to one file, which `ensemble_core.load` reads."""
        model_file.save(self, path)

    def to_onnx(self, path: model_file.FilePath) -> None:
        """Write the whole fitted model to one ONNX file, once ONNX Runtime has agreed with it.

        It has an input for each named column, or else one input `X`. Its outputs are `label` and
        `probabilities`, or `prediction`. A part that cannot be exported is named in an error.
        """
        to_onnx(self, path)

    def resolved_config(self) -> str:
        """Return the TOML config of this fit, with its defaults and automatic choices filled in.

        Built and fitted to the same rows, it gives the same model, unless a time budget ended the
        fit. It has the seed even if `random_state` was None. A choice that members make for each
        fold or sample stays "auto", and the seed repeats it.
        """
        self._require_fitted()
        text = to_config(unfitted(self).set_params(**self._resolved_parameters()))
        return f'task = "{self.tasks[0]}"\n' + text.partition("\n")[2]

    def _resolved_parameters(self) -> dict[str, Any]:
        """Return the parameters that the fit settled."""
        resolved = {k: v for k, v in vars(self).get("choices_", {}).items() if v != "auto"}
        if "random_state" not in resolved and not isinstance(self.random_state, Integral):
            raise InputError(
                "This model's file does not have its seed, so no config can repeat it. Use "
                "to_config for its parameters."
            )
        if self.checkpoint is not None:
            resolved["checkpoint"] = None
        if isinstance(self.model_, CombinedModel) and hasattr(self, "learner"):
            learner = resolve("learner", self.learner, self.tasks[0])
            resolved["learner"] = with_hints(learner, self.estimators_[0], {})
        return resolved

    def summary(self) -> Summary:
        """Return how the fitted model is put together, to print or to show in a notebook."""
        self._require_fitted()
        return summary_of(self)

    # Other combiners for the same members.

    @property
    def oof_(self) -> Predictions:
        model = self._fitted()
        # The members of a cascade, or of boosting that fits residuals, do not predict the target.
        if getattr(model, "has_voters", False):
            found = self._held_out.find(model.members(), model.roster(), labels_only=False)
            if found is not None:
                return found
        raise AttributeError(f"This model has no oof_. {self._held_out.advice}")

    @_needs_combiner
    def with_combiner(
        self,
        combiner: CombinerSpec,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Return a new fitted ensemble with the same members and another combiner.

        No member is trained again. A combiner that learns uses `oof_` or, if they are given, `X`
        and `y`: rows that no member was trained on. `X` may also be a `Predictions`.
        """
        model: RecombinableModel = self._fitted()
        changed = copy.copy(self)
        changed.combiner = combiner
        changed._held_out = replace(self._held_out, ensemble_outputs=None)
        changed._forget_decisions()
        with thread_limit(self.n_jobs):
            changed.model_ = model.with_combiner(
                combiner, self._source(X, y, sample_weight, groups)
            )
        return changed

    @_needs_combiner
    def compare_combiners(
        self, combiners: Any = None, metric: MetricSpec = None, *, X: Any = None, y: Any = None
    ) -> pd.DataFrame:
        """Score combiners on rows that they did not learn from, beside the best member.

        `combiners` is a list or a mapping of specs; by default, every one that can be used. The
        rows are those of `oof_`, or `X` and `y` as for `with_combiner`.
        """
        model: RecombinableModel = self._fitted()
        is_selected = model.is_selected and X is None
        with thread_limit(self.n_jobs):
            held_out = self._source(X, y).for_scoring(model.members(), model.roster(), is_selected)
            return held_out.compare_combiners(combiners, metric)

    @_needs_combiner
    def predictions(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Predictions:
        """Return every member's outputs on some rows."""
        model: RecombinableModel = self._fitted()
        roster = model.roster()
        with thread_limit(self.n_jobs):
            return self._source(X, y, sample_weight, groups).predictions(model.members(), roster)

    @_needs_combiner
    def update_combiner(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Let an online combiner, such as "hedge", learn from newly labelled rows in order."""
        self.model_ = self._fitted().updated(self.predictions(X, y, sample_weight))
        return self

    def forget_rows(self) -> None:
        """Drop `oof_` and the reference to the training table, to free their memory.

        A committee makes its intervals and sets from `oof_`, so ask for one or save it first.
        """
        self.__dict__.pop("_held_out", None)

    def _source(self, X: Any, y: Any, weight: Any = None, groups: Any = None) -> HeldOut:
        """Return the held-out rows that a user passed to a method, or else those of the fit."""
        if X is None:
            return self._held_out
        if isinstance(X, Predictions):
            return StoredOutputs(X)
        data = self._further_rows(X, y, weight, groups)
        if y is not None:
            data = data.with_class_weight(getattr(self, "class_weight", None))
            data = with_metric(data, self._metric_spec()).without_empty_rows()
        return ValidationRows(DatasetReference(data), GIVEN_ROWS, has_targets=y is not None)

    def _further_rows(self, X: Any, y: Any, weight: Any, groups: Any) -> Dataset:
        """Check rows against the fitted model's columns and classes. Without y, targets are 0."""
        table = self.conform(X)
        y, weight, groups = align_to_rows(table.source, y, weight, groups)
        data = Dataset.without_targets(self, table)
        if y is not None:
            data = replace(data, y=data.held_out(table.source, y, "the model").y)
        blank = np.zeros(table.n_rows)
        rest = Dataset.check(blank[:, None], blank, "regression", weight, groups)
        data = data if rest.kept is None else data.take(rest.kept)
        return replace(data, weight=rest.weight, groups=rest.groups)

    # What scikit-learn, pickle and notebooks call.

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Show the summary in a notebook or, before fitting, scikit-learn's diagram."""
        if not self.__sklearn_is_fitted__():
            return {"text/plain": repr(self), "text/html": estimator_html_repr(self)}
        return {"text/plain": repr(summary := self.summary()), "text/html": summary._repr_html_()}

    def __sklearn_clone__(self) -> Self:
        try:
            cloned: Self = super().__sklearn_clone__()
        except RuntimeError:  # From a member; see `unfitted`.
            cloned = type(self)(**unfitted(self.get_params(deep=False)))
        if self.checkpoint is not None:
            cloned._is_copy = True
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        # An unfitted model may be on its way to a worker, which must know the names in it.
        if (snapshot := RegistrySnapshot()) and not self.__sklearn_is_fitted__():
            state["_registry"] = snapshot
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_registry"})


def restrict_tags(tags: Any, members: Callable[[], Iterable[Any]]) -> Any:
    """Return an ensemble's scikit-learn tags, without the kinds of input that a member refuses."""
    with suppress(InputError):  # Bad parameters are for `fit` to report.
        for member in members():
            if hasattr(member, "__sklearn_tags__"):
                accepted = member.__sklearn_tags__().input_tags
                tags.input_tags.allow_nan &= accepted.allow_nan
                tags.input_tags.sparse &= accepted.sparse
    return tags
