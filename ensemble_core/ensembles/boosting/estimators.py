"""Boosting as scikit-learn estimators."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from scipy.optimize import minimize

from ensemble_core.data.dataset import Dataset, Task
from ensemble_core.data.splits import hold_back
from ensemble_core.data.table import Table
from ensemble_core.ensembles.base import ClassWeight, Jobs
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.ensembles.boosting.joining import Joining, check_joining
from ensemble_core.ensembles.boosting.loop import Assembly, Loop
from ensemble_core.ensembles.boosting.rehearsal import rehearse, trial_splits
from ensemble_core.ensembles.boosting.stopping import EarlyStopping
from ensemble_core.ensembles.recombining import Rejecting
from ensemble_core.parts.learner import Regressor
from ensemble_core.parts.part import (
    CombinerSpec,
    Count,
    LearnerSpec,
    Positive,
    SamplerSpec,
    SchemeSpec,
    Seed,
)
from ensemble_core.parts.specs import name_of, resolve
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.metrics import SMALLEST_PROBABILITY, MetricSpec, resolve_metric
from ensemble_core.runtime.progress import steps
from ensemble_core.runtime.threads import thread_limit

MAX_AUTO_ROUNDS = 2_000
SMALL_TABLE_ROWS = 100  # Fewer rows leave too few to hold back, so "auto" does not stop early.
SMALL_TABLE_ROUNDS = 100

Rounds = Count | Literal["auto"]
Share = Annotated[float, Field(gt=0, lt=1)]


class Boosting(Joining):
    """Members fitted one after another, each to what the scheme says is still wrong.

    Args:
        learner: What fits each member.
        scheme: The boosting algorithm.
        sampler: Draws each member's rows and columns; None for all.
        combiner: Joins the members; None for the scheme's own way.
        n_estimators: The number of rounds, or "auto" to stop early on held-back rows.
        learning_rate: Scales each member; None for the scheme's default.
        validation_fraction: The share of rows that "auto" holds back, unless `fit` gets `X_val`.
        patience: How many rounds without a better validation score end the run.
        refit: Whether "auto" only chooses the number of rounds on held-back rows, and then
            learns from all rows. If False, the run that stopped early is the model.
        metric: Scores the validation rows: a scikit-learn scorer's name or a function.
        n_jobs: The number of threads; None for all the cores that this process may use.
        random_state: The seed. It gives the same model for any `n_jobs`.
        verbose: Whether to show a progress bar.

    Attributes:
        n_estimators_: The number of rounds kept.
        history_: For each round run, its numbers by name.
        stop_reason_: Why training ended.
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
        validation_fraction: Share = 0.1,
        patience: Count = 40,
        refit: bool = True,
        metric: MetricSpec = None,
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
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.refit = refit
        self.metric = metric
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Fit to a table X and its target y, stopping early on `X_val` and `y_val` if given."""
        if X_val is None and y_val is None:
            return super().fit(X, y, sample_weight, groups)
        if X_val is None or y_val is None:
            raise InputError("Give both X_val and y_val, or neither.")
        self.check_parameters()
        data = Dataset.check(X, y, self.tasks[0], sample_weight, groups)
        validation = data.held_out(X_val, y_val, type(self).__name__)
        with self._training(data) as weighted:
            self._boost(weighted, validation.with_class_weight(getattr(self, "class_weight", None)))
            return self.mark_fitted(data.table.schema, data.classes)

    def check_parts(self, task: Task) -> None:
        self._combiner_learns(self._assemble(task), None)

    def learn(self, data: Dataset) -> None:
        self._boost(data, None)

    def predict_prepared(self, table: Table) -> Array:
        if self.combiner_ is None:
            return self.model_.link(self._scores(table))
        with thread_limit(self.n_jobs):
            return self._panel.predict(table)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members, in the order of their rounds."""
        return [term.member for term in self.model_.terms]

    @property
    def estimator_weights_(self) -> Array:
        """The members' coefficients, with the learning rate applied, or the combiner's weights."""
        if self.combiner_ is not None:
            return self.combiner_.weights_
        return np.array([term.coefficient for term in self.model_.terms])

    def _scores(self, table: Table) -> Array:
        if table.n_rows == 1:
            return self.model_.scores(table)
        with thread_limit(self.n_jobs):
            return self.model_.scores(table)

    def _staged(self, X: Any) -> Iterator[Array]:
        table = self.conform(X)
        if self.combiner_ is not None:
            return self._staged_by_combiner(table)
        return map(self.model_.link, self.model_.staged_scores(table))

    def _assemble(self, task: Task) -> Assembly:
        scheme = resolve("scheme", self.scheme, task)
        sampler = None if self.sampler is None else resolve("sampler", self.sampler, task)
        try:
            learner = resolve("learner", self.learner, scheme.member_task)
        except InputError as error:
            if scheme.member_task == task:
                raise
            raise InputError(
                f"{error} The scheme {name_of(scheme)} fits regressors, even to classify; to "
                "boost a classifier, choose a scheme whose members vote."
            ) from None
        return Assembly(learner, scheme, sampler)

    def _combiner_learns(self, parts: Assembly, classes: Array | None) -> bool:
        n_rounds = SMALL_TABLE_ROUNDS if self.n_estimators == "auto" else self.n_estimators
        task = self.tasks[0]
        return check_joining(self.combiner, parts.scheme, parts.learner, n_rounds, task, classes)

    def _boost(self, data: Dataset, validation: Dataset | None) -> None:
        parts, seed = self._assemble(data.task), self._root_seed()
        metric = resolve_metric(self.metric, data.classes)
        is_large = data.n_rows >= SMALL_TABLE_ROWS
        stops_early = validation is not None or (self.n_estimators == "auto" and is_large)
        combiner_learns = self._combiner_learns(parts, data.classes)
        rate = self.learning_rate or parts.scheme.default_rate
        start = partial(Loop, parts, rate=rate, seed=seed)
        curve = []
        if stops_early and validation is None and self.refit and not combiner_learns:
            splits = trial_splits(data, self.validation_fraction, seed)
            curve = rehearse(splits, start, metric, self.patience, MAX_AUTO_ROUNDS)
            stops_early = False
            del splits
        if (combiner_learns or stops_early) and validation is None:
            kept, held = hold_back(data, self.validation_fraction, np.random.default_rng(seed))
            if len(held):
                data, validation = data.take(kept, rebin=True), data.take(held)
        if self.n_estimators != "auto":
            n_rounds = self.n_estimators
        elif stops_early and validation:
            n_rounds = MAX_AUTO_ROUNDS
        else:
            n_rounds = len(curve) or SMALL_TABLE_ROUNDS

        loop = start(data)
        judged = validation if stops_early else None
        judge = judged and EarlyStopping(loop.model, judged, metric, self.patience)
        reason = None
        with steps("Boosting", None if judge else n_rounds) as step_done:
            while reason is None:
                added = loop.advance()
                reason = loop.stop_reason
                if judge and added:
                    loop.history[-1][f"validation_{metric.name}"] = judge.observe(added)
                    if judge.has_stalled:
                        reason = "the validation score stopped improving"
                if reason is None and len(loop.history) == n_rounds:
                    reason = "the best round was reached" if curve else "all rounds were run"
                step_done()
        if judge:
            judge.rewind()
        for notes, score in zip(loop.history, curve, strict=False):
            notes[f"validation_{metric.name}"] = score
        self.model_, self.history_, self.stop_reason_ = loop.model, loop.history, reason
        self.n_estimators_ = judge.best_n_rounds if judge else len(loop.history)
        if not loop.model.terms:
            warnings.warn(
                f"Boosting kept no member, because {reason}, so it predicts a constant. "
                "A stronger learner, such as a deeper tree, may work.",
                stacklevel=2,
            )
            _start_from_priors(loop.model, data)
        self._join(data.table.schema, data.classes, validation)


def _start_from_priors(model: Additive, data: Dataset) -> None:
    """Give a model without members the score that its link turns into the class priors."""
    if data.classes is None:
        return
    priors = np.bincount(data.y, data.weight, len(data.classes))
    priors = priors / priors.sum()

    def distance(start: Array) -> float:
        return float(((np.sqrt(model.link(start[None])[0]) - np.sqrt(priors)) ** 2).sum())

    model.start = minimize(distance, model.start, jac="3-point", tol=1e-12).x


class BoostingClassifier(Rejecting, Boosting):
    """`Boosting` for classes. `class_weight` maps labels to weights, or is "balanced"."""

    def __init__(
        self,
        learner: LearnerSpec = "tree",
        scheme: SchemeSpec = "newton",
        sampler: SamplerSpec = None,
        combiner: CombinerSpec = None,
        n_estimators: Rounds = "auto",
        learning_rate: Positive | None = None,
        *,
        validation_fraction: Share = 0.1,
        patience: Count = 40,
        refit: bool = True,
        metric: MetricSpec = None,
        class_weight: ClassWeight = None,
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
            validation_fraction=validation_fraction,
            patience=patience,
            refit=refit,
            metric=metric,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def decision_function(self, X: Any) -> Array:
        """Return raw scores: (n_rows,) for two classes, else (n_rows, n_classes)."""
        if self.combiner_ is not None:  # The scores that its probabilities would come from.
            logs = np.log(np.maximum(self.predict_proba(X), SMALLEST_PROBABILITY))
            return (logs[:, 1] - logs[:, 0]) / 2 if logs.shape[1] == 2 else logs
        scores = self._scores(self.conform(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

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
