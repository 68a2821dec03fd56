"""What ensembles that end in a combiner share as estimators."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError

from ensemble_core.data.dataset import Dataset, check_target
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.ensembles.base import Ensemble
from ensemble_core.ensembles.blend import (
    Blend,
    choose_combiner,
    kind_needed,
    must_learn,
)
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.members import richest_output
from ensemble_core.ensembles.panel import Panel, ask_members
from ensemble_core.parts.combiner import Combiner, Roster
from ensemble_core.parts.learner import Classifier
from ensemble_core.parts.part import CombinerSpec
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.metrics import MetricSpec
from ensemble_core.runtime.threads import thread_limit

Members = Mapping[str, tuple[Any, Array | None]]  # By name: a fitted member and its columns.


class Combining(Ensemble):
    """Base of the recipes whose members each predict the target.

    Wherever a method takes `X` and `y`, they are rows that no member was trained on; without
    them it uses `oof_`. `X` may also be a `Predictions`.

    Attributes:
        estimators_: The fitted members.
        member_names_: Their names.
        member_columns_: The positions of the columns that each sees; None for all.
        combiner_: The fitted combiner.
    """

    combiner: CombinerSpec
    _panel: Panel
    _held_out: Predictions | None = None

    def predict_prepared(self, table: Table) -> Array:
        if self.n_jobs is None:
            return self._panel.predict(table)
        with thread_limit(self.n_jobs):
            return self._panel.predict(table)

    @property
    def named_estimators_(self) -> dict[str, Any]:
        """The fitted members by name."""
        return dict(zip(self.member_names_, self.estimators_, strict=True))

    @property
    def estimator_weights_(self) -> Array:
        """What each member counts for; a row for each if that depends on the class."""
        return self.combiner_.weights_

    @property
    def feature_importances_(self) -> Array:
        """The weighted mean over the members that have importances. They sum to 1."""
        return self._panel.feature_importances()

    @property
    def oof_(self) -> Predictions:
        """The members' outputs on training rows that they did not see. It is not saved."""
        if (held_out := self._kept_outputs(labels_only=False)) is None:
            raise AttributeError(f"This model has no oof_. {self._how_to_get_outputs}")
        return held_out

    def with_combiner(
        self,
        combiner: CombinerSpec,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Return a new fitted ensemble with the same members; none is trained again."""
        roster = self._roster()
        chosen = choose_combiner(combiner, roster)
        held_out = None
        with thread_limit(self.n_jobs):
            if must_learn(chosen, roster):
                labels_only = kind_needed(chosen, roster.classes) == "label"
                held_out = self._outputs_on(X, y, sample_weight, groups, labels_only)
            blend = Blend.fit(chosen, roster, held_out)
        joined = copy.copy(self)
        joined.combiner = combiner
        joined._seat(self._members(), blend, self.schema_)
        return joined

    def compare_combiners(
        self,
        combiners: Any = None,
        metric: MetricSpec = None,
        *,
        X: Any = None,
        y: Any = None,
    ) -> pd.DataFrame:
        """Score combiners on rows that they did not learn from, beside the best member."""
        with thread_limit(self.n_jobs):
            return self._outputs_on(X, y).compare_combiners(combiners, metric)

    def held_out_scores(self, metric: MetricSpec = None) -> pd.DataFrame:
        """Score each member and, in the row "ensemble", the whole, all from `oof_`."""
        with thread_limit(self.n_jobs):
            held_out = self._all_outputs() or self._outputs_on(None, None)
            return held_out.scores({"ensemble": self.combiner_}, metric)

    def predictions(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Predictions:
        """Return every member's outputs on some rows."""
        with thread_limit(self.n_jobs):
            return self._ask(X, y, sample_weight, groups, labels_only=False)

    def update_combiner(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Let an online combiner learn from newly labelled rows, in their order."""
        arrived = self.predictions(X, y, sample_weight)
        # Other threads may be predicting, and other models may share the combiner.
        blend = replace(self._panel.blend, combiner=copy.deepcopy(self.combiner_))
        self._seat(self._members(), blend.update(arrived), self.schema_)
        return self

    def forget_rows(self) -> None:
        """Let go of `oof_` and of the training table, to free their memory."""
        self._held_out = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(InputError):  # Bad parameters are for `fit` to report.
            for member in self._typical_members():
                if hasattr(member, "__sklearn_tags__"):
                    own = member.__sklearn_tags__().input_tags
                    tags.input_tags.allow_nan &= own.allow_nan
                    tags.input_tags.sparse &= own.sparse
        return tags

    def _typical_members(self) -> Iterable[Any]:
        """Return one member of each sort, fitted or not."""
        raise NotImplementedError

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if not self.__sklearn_is_fitted__():
            return
        classes = state.get("classes_")
        blend = Blend(self.combiner_, self.member_names_, classes, self.calibrators_)
        self._seat(self._members(), blend, self.schema_)
        self._panel.check()

    _how_to_get_outputs = "Pass rows X and y that no member was trained on."

    def _seat(self, members: Members, blend: Blend, schema: Schema) -> None:
        """Become the ensemble of the members that a fitted combiner keeps."""
        self.estimators_: list[Any] = [members[name][0] for name in blend.names]
        self.member_columns_: list[Array | None] = [members[name][1] for name in blend.names]
        self.member_names_: list[str] = blend.names
        self.combiner_: Combiner = blend.combiner
        self.calibrators_: dict[str, list[Array]] = blend.calibrators
        self._panel = Panel(self.estimators_, self.member_columns_, blend, schema)

    def _members(self) -> Members:
        seats = zip(self.estimators_, self.member_columns_, strict=True)
        return dict(zip(self.member_names_, seats, strict=True))

    def _roster(self) -> Roster:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")
        gives = [richest_output(member, self.tasks[0]) for member in self.estimators_]
        return Roster(self.member_names_, gives, self._panel.blend.classes, np.ones(len(gives)))

    def _all_outputs(self) -> Predictions | None:
        """Return the held-out outputs that were stored, with those of dropped members."""
        return self._held_out

    def _kept_outputs(self, labels_only: bool) -> Predictions | None:
        return None if self._held_out is None else self._held_out.select(self.member_names_)

    def _outputs_on(
        self, X: Any, y: Any, weight: Any = None, groups: Any = None, labels_only: bool = False
    ) -> Predictions:
        roster = self._roster()
        if isinstance(X, Predictions):
            return X.select(roster.names).with_classes(roster.classes)
        if X is not None:
            return self._ask(X, y, weight, groups, labels_only)
        if (held_out := self._kept_outputs(labels_only)) is None:
            raise InputError(f"This needs held-out outputs. {self._how_to_get_outputs}")
        return held_out

    def _ask(self, X: Any, y: Any, weight: Any, groups: Any, labels_only: bool) -> Predictions:
        table, classes = self.conform(X), self._panel.blend.classes
        data = labelled(table, y, classes, weight, groups)
        if y is not None:
            data = data.with_class_weight(getattr(self, "class_weight", None))
        predictions = ask_all(self._members(), data, labels_only=labels_only)
        predictions.codes = None if y is None else predictions.codes
        return predictions


def ask_all(members: Members, data: Dataset, **options: Any) -> Predictions:
    """Return the members' outputs on some rows; the options are those of `ask_members`."""
    fitted, columns = zip(*members.values(), strict=True)
    answers = ask_members(fitted, columns, data.table, data.classes, **options)
    return Predictions.on_rows(dict(zip(members, answers, strict=True)), data)


def labelled(table: Table, y: Any, classes: Array | None, weight: Any, groups: Any) -> Dataset:
    """Check a user's held-out targets, if there are any, against a model's classes."""
    known = Dataset(table, np.zeros(table.n_rows, np.int32), classes)
    if y is not None:
        known = replace(known, y=known.held_out(table.source, y, "the model").y)
    rest = Dataset.check(np.zeros((table.n_rows, 1)), known.y, "regression", weight, groups)
    known = known if rest.kept is None else known.take(rest.kept)
    return replace(known, weight=rest.weight, groups=rest.groups)


class Rejecting(Classifier):
    """A classifier whose combiner may leave a row unanswered."""

    def _blend(self) -> Blend | None:
        """Return the fitted combiner, if the model has one."""
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """Return each row's label, or `reject_label_`. A tie goes to the first class."""
        proba, blend = self.predict_proba(X), self._blend()
        return blend.decide(proba) if blend else self.classes_.take(proba.argmax(axis=1))

    def rejected(self, X: Any) -> Array:
        """Return the mask of the rows that get no answer."""
        proba, blend = self.predict_proba(X), self._blend()
        return blend.combiner.rejects(proba) if blend else np.zeros(len(proba), bool)

    @property
    def reject_label_(self) -> Any:
        """What `predict` gives for a rejected row. It is never a class."""
        if (blend := self._blend()) is None:
            raise AttributeError("Without a combiner no row is rejected.")
        return blend.reject_label

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, with rejected rows counted as wrong."""
        proba, blend = self.predict_proba(X), self._blend()
        is_right = self.classes_[proba.argmax(axis=1)] == check_target(y, len(proba), self.tasks[0])
        if blend:
            is_right &= ~blend.combiner.rejects(proba)
        return float(np.average(is_right, weights=sample_weight))


class CombiningClassifier(Rejecting, Combining):
    """The classifier's half of a `Combining` recipe."""

    def _blend(self) -> Blend:
        return self._panel.blend
