"""From boosting's parameters and a dataset to a fitted additive model."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from ensemble_core.data.dataset import Dataset, Task
from ensemble_core.data.table import Table
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.ensembles.boosting.choosing import choose, with_choice
from ensemble_core.ensembles.boosting.joining import Joining, check_joining
from ensemble_core.ensembles.boosting.loop import Assembly, Loop
from ensemble_core.ensembles.boosting.rehearsal import hold_back_labelled, rehearse, trial_splits
from ensemble_core.ensembles.boosting.stopping import (
    EarlyStopping,
    least_share_for,
    run_rounds,
    shared_metric,
)
from ensemble_core.ensembles.preprocessing import suited
from ensemble_core.parts.part import Count, LearnerSpec, SamplerSpec, SchemeSpec
from ensemble_core.parts.scheme import Scheme
from ensemble_core.parts.specs import UnsupportedTask, name_of, resolve
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import deferred
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.metrics import Metric, MetricSpec, resolve_metric

optimize = deferred("scipy.optimize")

MAX_AUTO_ROUNDS = 2_000
SMALL_TABLE_ROWS = 100  # Fewer rows leave too few to hold back, so "auto" does not stop early.
SMALL_TABLE_ROUNDS = 100

Rounds = Count | Literal["auto"]
CallbackSpec = Callable[..., Any] | None


def assemble(
    learner: LearnerSpec, scheme: SchemeSpec, sampler: SamplerSpec, rate: float | None, task: Task
) -> Assembly:
    """Resolve the parts, and refuse those that cannot work together."""
    scheme = resolve("scheme", scheme, task)
    sampler = None if sampler is None else resolve("sampler", sampler, task)
    if rate not in (None, 1) and not scheme.takes_rate:
        raise InputError(
            f"The scheme {name_of(scheme)} sets its own steps, so it takes no learning_rate. "
            "Leave that out, or use a scheme such as 'adaboost' or 'newton'."
        )
    try:
        learner = resolve("learner", scheme.member_spec(learner), scheme.member_task)
    except UnsupportedTask as error:
        if scheme.member_task == task:
            raise
        raise InputError(
            f"{error} The scheme {name_of(scheme)} fits regressors, even to classify; to "
            "boost a classifier, choose a scheme whose members vote, such as 'adaboost'."
        ) from None
    return Assembly(learner, scheme, sampler, rate or scheme.default_rate)


@storable
@dataclass(eq=False)
class Record:
    """What is kept of a run besides its model.

    Attributes:
        seed: From which all of its draws derive.
        choice: The values chosen for the scheme's "auto" parameters.
        history: By name, a number for each round that was run.
    """

    seed: int
    choice: dict[str, Any]
    history: dict[str, Array]


class Training(Joining):
    """The half of `Boosting` that fits."""

    learner: LearnerSpec
    scheme: SchemeSpec
    sampler: SamplerSpec
    n_estimators: Rounds
    learning_rate: float | None
    validation_fraction: float
    patience: int
    refit: bool
    metric: MetricSpec
    warm_start: bool
    callback: CallbackSpec

    record_: Record

    def check_parts(self, task: Task) -> None:
        self._combiner_learns(self._assemble(task), None)

    def _assemble(self, task: Task) -> Assembly:
        parts = assemble(self.learner, self.scheme, self.sampler, self.learning_rate, task)
        if self.learning_rate is None and self.n_estimators == "auto" and parts.scheme.takes_rate:
            return replace(parts, rate=parts.scheme.auto_rate or parts.rate)
        return parts

    def _combiner_learns(self, parts: Assembly, classes: Array | None) -> bool:
        n_rounds = SMALL_TABLE_ROUNDS if self.n_estimators == "auto" else self.n_estimators
        task = self.tasks[0]
        return check_joining(self.combiner, parts.scheme, parts.learner, n_rounds, task, classes)

    def _fit(self, data: Dataset, X_val: Any, y_val: Any) -> None:
        parts, earlier = self._assemble(data.task), None
        if self.warm_start and self.__sklearn_is_fitted__() and self.model_.terms:
            earlier, source = (self.model_, self.record_), self.conform(data.table.source).source
            data = replace(data, table=Table(source, self.schema_, data.weight))
        with self._training(data) as data:
            data = _mark_unlabelled(data, parts.scheme)
            given = self._validation_rows(data, X_val, y_val)
            parts = replace(parts, learner=suited(parts.learner, self.learner, data.table))
            seed = earlier[1].seed if earlier else self._root_seed()
            self._boost(parts, data, given, earlier, seed)
            self._warn_if_constant()

    def _boost(
        self,
        parts: Assembly,
        data: Dataset,
        given: Dataset | None,
        earlier: tuple[Additive, Record] | None,
        seed: int,
        held: Dataset | None = None,
    ) -> None:
        """`given` are the user's validation rows; `held`, rows that are held back already."""
        scheme, home, validation = parts.scheme, data.table.home, given or held
        _refuse_weights_by_label(parts, data.n_classes)
        metric, is_auto, curve = self._metric_for(parts, data), self.n_estimators == "auto", []
        n_rounds = (scheme.max_rounds or SMALL_TABLE_ROUNDS) if is_auto else int(self.n_estimators)
        if earlier:
            parts = with_choice(parts, choice := earlier[1].choice)
            self._check_warm_start(parts.scheme, data, earlier[0])
        else:
            choice = choose(parts, data, validation, n_rounds, metric, seed)
            parts = with_choice(parts, choice)

        is_open = is_auto and scheme.max_rounds is None
        may_split = validation is None and not home.is_bounded
        can_judge = _n_labelled(data) >= SMALL_TABLE_ROWS if may_split else held is not None
        stops_early = given is not None or (is_open and can_judge)
        combiner_learns = self._combiner_learns(parts, data.classes)
        if stops_early and may_split and self.refit and not combiner_learns:
            splits = trial_splits(data, self.validation_fraction, seed)
            start = partial(Loop, parts, seed=seed)
            curve = rehearse(splits, start, metric, self.patience, MAX_AUTO_ROUNDS)
            n_rounds, stops_early = len(curve) or n_rounds, False
            del splits
        if (combiner_learns or stops_early) and may_split:
            rng = np.random.default_rng(seed)
            kept, rest = hold_back_labelled(data, self.validation_fraction, rng)
            if len(rest):
                data, validation = data.take(kept, rebin=True), data.take(rest)

        loop, judge = Loop(parts, data, seed, earlier[0] if earlier else None), None
        if stops_early and validation:
            least_share = least_share_for([validation]) if may_split else 0.0
            judge = EarlyStopping(loop, validation, metric, self.patience, least_share)
            n_rounds = MAX_AUTO_ROUNDS if is_open else n_rounds
        usual = "the best round was reached" if curve else "all rounds were run"
        self.stop_reason_ = run_rounds(loop, n_rounds, judge, self.callback) or usual
        history = _history(loop, f"validation_{metric.name}", judge.curve if judge else curve)
        self.record_ = Record(seed, choice, history)
        self._keep(loop, judge.best_n_rounds if judge else loop.n_rounds, data, validation)

    def _metric_for(self, parts: Assembly, data: Dataset) -> Metric:
        scheme, home = parts.scheme, data.table.home
        metric = resolve_metric(self.metric or scheme.default_metric(data.n_classes), data.classes)
        return shared_metric(metric, home) if home.is_shared else metric

    def _keep(self, loop: Loop, n_rounds: int, data: Dataset, validation: Dataset | None) -> None:
        if n_rounds < loop.n_rounds:
            loop.model.cut_back(n_rounds)
        self.model_, self.n_estimators_ = loop.model, n_rounds
        if not loop.model.terms:
            _start_from_priors(loop.model, data)
        self._join(data.table.schema, data.classes, validation)

    def _warn_if_constant(self) -> None:
        if not self.model_.terms:
            warnings.warn(
                f"Boosting kept no member, because {self.stop_reason_}, so it predicts a "
                "constant. A stronger learner, such as a deeper tree, may work.",
                stacklevel=2,
            )

    def _check_warm_start(self, scheme: Scheme, data: Dataset, earlier: Additive) -> None:
        n_done, fault = max(map(len, earlier.notes)), None
        if repr(scheme) != repr(earlier.schemes[0]):
            fault = "the scheme has changed"
        elif not np.array_equal(data.classes, earlier.classes):  # type: ignore[arg-type]
            fault = "the classes have changed"
        elif self.n_estimators != "auto" and self.n_estimators < n_done:
            fault = f"n_estimators is below the {n_done} rounds that were run"
        if fault:
            raise InputError(f"warm_start cannot go on: {fault}. Undo that, or fit afresh.")


def _refuse_weights_by_label(parts: Assembly, n_classes: int) -> None:
    """Members that learn the labels False and True would take them for the keys 0 and 1."""
    if not (parts.scheme.has_binary_members or (n_classes > 2 and not parts.scheme.multiclass)):
        return
    for name, value in parts.learner.get_params().items():
        if name.split("__")[-1] == "class_weight" and isinstance(value, dict):
            raise InputError(
                f"The members of the scheme {name_of(parts.scheme)} each learn one class against "
                "the rest, so they cannot weight your labels. Give class_weight to the ensemble "
                "instead, or use the scheme 'adaboost'."
            )


def _mark_unlabelled(data: Dataset, scheme: Scheme) -> Dataset:
    """For a scheme that takes them, turn the class -1 into rows without a class."""
    if data.classes is None or not scheme.takes_unlabelled:
        return data
    is_class = np.array([label not in (-1, "-1") for label in data.classes.tolist()])
    if is_class.sum() < 2:
        raise InputError(
            f"To the scheme {name_of(scheme)}, -1 means that a row has no label, which leaves "
            "fewer than two classes. Give the classes other labels, such as 0 and 1."
        )
    positions = np.where(is_class, is_class.cumsum() - 1, -1).astype(np.int32)
    return replace(data, y=positions[data.y], classes=data.classes[is_class])


def _n_labelled(data: Dataset) -> int:
    return data.n_rows if data.classes is None else int(np.count_nonzero(data.y >= 0))


def _history(loop: Loop, name_of_curve: str, curve: list[float]) -> dict[str, Array]:
    rounds = [loop.notes_of(number) for number in range(loop.n_rounds)]
    for notes, score in zip(rounds, curve, strict=False):
        notes[name_of_curve] = score
    names = dict.fromkeys(name for notes in rounds for name in notes)
    return {name: np.array([notes.get(name, np.nan) for notes in rounds]) for name in names}


def _start_from_priors(model: Additive, data: Dataset) -> None:
    """Give a model without members the score that its link turns into the class priors."""
    if data.classes is None:
        return
    own = np.bincount(data.y + 1, data.weight, len(data.classes) + 1)[1:]
    priors = np.sum(data.table.home.share(own), axis=0)
    priors = priors / priors.sum()

    def distance(start: Array) -> float:
        return float(((np.sqrt(model.link(start[None])[0]) - np.sqrt(priors)) ** 2).sum())

    model.start = optimize.minimize(distance, model.start, jac="3-point", tol=1e-12).x
