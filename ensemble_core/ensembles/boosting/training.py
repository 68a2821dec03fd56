"""From boosting's parameters and a dataset to a fitted additive model."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.adapter.settings import names_classes
from ensemble_core.ensembles.boosting.additive import Additive
from ensemble_core.ensembles.boosting.assembly import Multiclass, assemble
from ensemble_core.ensembles.boosting.fitting import USUAL_ROUNDS, BoostingFit, Record, Settings
from ensemble_core.ensembles.boosting.joining import Joining, check_joining
from ensemble_core.ensembles.boosting.loop import Assembly
from ensemble_core.ensembles.boosting.search import (
    with_choice,
)
from ensemble_core.ensembles.preprocessing import suited
from ensemble_core.parts.part import Count, LearnerSpec, LossSpec, SamplerSpec, SchemeSpec
from ensemble_core.parts.scheme import Scheme
from ensemble_core.parts.specs import name_of
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.given import GIVEN_ROWS, GivenRows

MAX_ROUNDS = 1_000_000

Rounds = Count | Literal["auto"]
CallbackSpec = Callable[..., Any] | None


class Training(Joining):
    """The half of `Boosting` that fits."""

    learner: LearnerSpec
    scheme: SchemeSpec
    sampler: SamplerSpec
    loss: LossSpec
    n_estimators: Rounds
    learning_rate: float | None
    validation_fraction: float
    patience: int
    refit: bool | Literal["auto"]
    warm_start: bool
    callback: CallbackSpec
    multiclass: Multiclass = "auto"

    record_: Record

    def check_parts(self, task: Task) -> None:
        self._combiner_learns(self._assemble(task), None)

    def _assemble(self, task: Task) -> Assembly:
        parts = assemble(
            self.learner, self.scheme, self.sampler, self.learning_rate, task, self.loss
        )
        parts = replace(parts, one_vs_rest=parts.one_vs_rest or self.multiclass == "one_vs_rest")
        if self.learning_rate is None and self.n_estimators == "auto" and parts.scheme.takes_rate:
            return replace(parts, rate=parts.scheme.auto_rate or parts.rate)
        return parts

    def _combiner_learns(self, parts: Assembly, classes: Array | None) -> bool:
        n_rounds = USUAL_ROUNDS if self.n_estimators == "auto" else self.n_estimators
        return check_joining(
            self.combiner, parts, min(n_rounds, MAX_ROUNDS), self.tasks[0], classes
        )

    def _fit(self, data: Dataset, given: GivenRows | None) -> None:
        parts, earlier = self._assemble(data.task), None
        if self.warm_start and self.__sklearn_is_fitted__() and self.model_.terms:
            earlier = self.model_, self.record_
            source = self.schema_.align(data.table.source, type(self).__name__)
            data = replace(data, table=Table(source, self.schema_.extended(source), data.weight))
        with self._training(data, given) as (data, validation):
            data = _mark_unlabelled(data, parts.scheme)
            if (
                validation is not None
                and data.classes is not None
                and parts.scheme.takes_unlabelled
            ):
                validation = _mark_unlabelled(validation, parts.scheme)
                validation = validation.take(np.flatnonzero(validation.y >= 0))
            parts = replace(parts, learner=suited(parts.learner, self.learner, data.table))
            seed = earlier[1].seed if earlier else self._root_seed()
            self._boost(parts, data, validation, earlier, seed)
            self._warn_if_constant()

    def _boost(
        self,
        parts: Assembly,
        data: Dataset,
        given: Dataset | None,
        earlier: tuple[Additive, Record] | None,
        seed: int,
        held: Dataset | None = None,
        trial: tuple[Additive, Record] | None = None,
    ) -> None:
        """Fit the model.

        `given` are the user's validation rows, and `held` rows that are held back already. `trial`
        is a fit without the latest rows, whose choices stand.
        """
        settings = self._settings(parts, data, can_stop=bool(given or self.callback))
        if earlier:
            self._check_warm_start(with_choice(parts, earlier[1].choice).scheme, data, earlier[0])
        fit = BoostingFit(parts, settings, data, given or held, seed, earlier)
        result = fit.repeat(*trial) if trial else fit.run(stops_on_validation=given is not None)
        self.model_, self.record_ = result.model, result.record
        self.n_estimators_, self.stop_reason_ = result.n_rounds, result.stop_reason
        if split := GIVEN_ROWS if given else result.split:
            self.validation_split_ = split
        if result.shrinkage is not None and self.combiner is None:
            self.shrinkage_ = result.shrinkage
        self._join(data.table.schema, data.classes, result.validation)

    def _settings(self, parts: Assembly, data: Dataset, can_stop: bool) -> Settings:
        """Return what steers the fit, or refuse parameters that do not suit these classes."""
        scheme, has_many = parts.scheme, data.n_classes > 2
        n_rounds = None if self.n_estimators == "auto" else int(self.n_estimators)
        if n_rounds and n_rounds > MAX_ROUNDS and not can_stop:
            raise InputError(
                f"n_estimators is {n_rounds:,}, and without X_val or a callback to end the run "
                f'the limit is {MAX_ROUNDS:,}. "auto" chooses the number.'
            )
        if has_many and self.multiclass == "native" and not scheme.multiclass:
            raise InputError(
                f"multiclass is 'native', but the scheme {name_of(scheme)}, or its loss, takes "
                f"two classes and y has {data.n_classes}. Leave multiclass out."
            )
        # Members that learn the labels False and True would take them for the keys 0 and 1.
        weighs_labels = names_classes(parts.learner)
        if weighs_labels and (scheme.has_binary_members or (has_many and parts.one_vs_rest)):
            raise InputError(
                f"The members of the scheme {name_of(scheme)} each learn one class against "
                "the rest, so they cannot weight your labels. Give class_weight to the ensemble "
                "instead, or use the scheme 'adaboost'."
            )
        is_free = self.multiclass == "auto" and self.combiner is None and not weighs_labels
        may_fail = scheme.multiclass and scheme.may_fail_on_many_classes(n_rounds is not None)
        return Settings(
            n_rounds,
            self.validation_fraction,
            self.patience,
            self.refit,
            self.callback,
            tries_both_forms=has_many and is_free and may_fail,
            combiner_learns=self._combiner_learns(parts, data.classes),
        )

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
        if self.n_estimators == n_done:
            warnings.warn(
                f"warm_start adds no round, as n_estimators={n_done} were run already. Raise it, "
                'or set it to "auto".',
                stacklevel=2,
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
