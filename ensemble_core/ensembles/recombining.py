"""Trying other combiners on a fitted ensemble, and leaving rows unanswered: for every recipe."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ensemble_core.data.dask_input import accepts_dask
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.data.targets import align_to_rows, check_target
from ensemble_core.ensembles.base import Ensemble
from ensemble_core.ensembles.blend import Blend, choose_combiner, kind_needed, must_learn
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.panel import Members, Panel, ask_members
from ensemble_core.ensembles.shrinkage import Shrinkage
from ensemble_core.parts.combiner import Roster
from ensemble_core.parts.learner import Classifier
from ensemble_core.parts.part import CombinerSpec
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.numerics import row_argmax
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.given import GIVEN_ROWS
from ensemble_core.validation.metrics import MetricSpec
from ensemble_core.validation.plan import ValidationPlan


class Recombinable(Ensemble):
    """An ensemble whose members can be joined in other ways without being trained again.

    Wherever a method takes `X` and `y`, they are rows that no member was trained on; without
    them it uses `oof_`. `X` may also be a `Predictions`.
    """

    combiner: CombinerSpec
    validation_split_: str
    shrinkage_: Shrinkage | None = None
    _panel: Panel
    _held_out: Predictions | None = None  # Stored outputs, with those of dropped members.
    _has_chosen = False  # Whether members were dropped for how they did on held-out rows.
    _how_to_get_outputs = "Pass rows X and y that no member was trained on."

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
        self._require_fitted()
        joined = copy.copy(self)
        joined.combiner = combiner
        if combiner is not None:
            joined.shrinkage_ = None
        with thread_limit(self.n_jobs):
            joined._recombine(X, y, sample_weight, groups)
        return joined

    def compare_combiners(
        self, combiners: Any = None, metric: MetricSpec = None, *, X: Any = None, y: Any = None
    ) -> pd.DataFrame:
        """Score combiners on rows that they did not learn from, beside the best member."""
        with thread_limit(self.n_jobs):
            held_out = self._outputs_to_score() if X is None else self._outputs_on(X, y)
            return held_out.compare_combiners(combiners, metric)

    def predictions(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Predictions:
        """Return every member's outputs on some rows."""
        with thread_limit(self.n_jobs):
            return self._outputs_on(X, y, sample_weight, groups)

    def update_combiner(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Let an online combiner learn from newly labelled rows, in their order."""
        arrived = self.predictions(X, y, sample_weight)
        if "_panel" not in vars(self):
            raise InputError("This model has no combiner to update; give it one, such as 'hedge'.")
        # Other threads may be predicting, and other models may share the combiner.
        blend = replace(self._panel.blend, combiner=copy.deepcopy(self._panel.blend.combiner))
        self._seat(blend.update(arrived))
        return self

    def forget_rows(self) -> None:
        """Let go of `oof_` and of the training table, to free their memory."""
        self._held_out, self._has_chosen = None, False

    def _shrunk(self, outputs: Array) -> Array:
        return outputs if self.shrinkage_ is None else self.shrinkage_(outputs)

    def _members(self) -> Members:
        raise NotImplementedError

    def _roster(self) -> Roster:
        raise NotImplementedError

    def _seat(self, blend: Blend) -> None:
        """Become the ensemble of the members that a fitted combiner keeps."""
        raise NotImplementedError

    def _kept_outputs(self, labels_only: bool) -> Predictions | None:
        """Return the present members' outputs on training rows that they did not see, if any."""
        raise NotImplementedError

    def _recombine(self, X: Any, y: Any, weight: Any, groups: Any) -> None:
        """Apply the `combiner` parameter to the fitted members."""
        self._seat(self._fit_blend(self.combiner, X, y, weight, groups))

    def _fit_blend(self, spec: Any, X: Any, y: Any, weight: Any, groups: Any) -> Blend:
        roster, held_out = self._roster(), None
        combiner = choose_combiner(spec, roster)
        if must_learn(combiner, roster):
            labels_only = kind_needed(combiner, roster.classes) == "label"
            held_out = self._outputs_on(X, y, weight, groups, labels_only)
        return Blend.fit(combiner, roster, held_out)

    def _note_choice(self, blend: Blend) -> None:
        self._has_chosen |= blend.combiner.learns and blend.combiner.kept_ is not None

    def _outputs_to_score(self) -> Predictions:
        """Return held-out outputs that had no say in which members they come from."""
        if not self._has_chosen:
            return self._outputs_on(None, None)
        if self._held_out is None:
            raise InputError(
                "These members were chosen on the held-out rows, which would flatter their "
                "scores. Pass new rows X and y, or compare on the model before pruning."
            )
        return self._held_out

    def _outputs_on(
        self, X: Any, y: Any, weight: Any = None, groups: Any = None, labels_only: bool = False
    ) -> Predictions:
        roster = self._roster()
        if isinstance(X, Predictions):
            return X.select(roster.names).with_classes(roster.classes).valued_as(roster)
        if X is None:
            if (held_out := self._kept_outputs(labels_only)) is None:
                raise InputError(f"This needs held-out outputs. {self._how_to_get_outputs}")
            return held_out
        data = labelled(self.conform(X), y, roster.classes, weight, groups, needs_y=False)
        if y is not None:
            data = self._with_metric(self._class_weighted(data)).without_empty_rows()
        predictions = ask_all(self._members(), data, GIVEN_ROWS, labels_only=labels_only)
        predictions = predictions.valued_as(roster)
        predictions.codes = None if y is None else predictions.codes
        return predictions


def ask_all(members: Members, data: Dataset, split: str, **options: Any) -> Predictions:
    """Return the members' outputs on some rows; the options are those of `ask_members`."""
    answers = ask_members(members, data.table, data.classes, **options)
    return Predictions.on_rows(answers, ValidationPlan(data), split)


def labelled(
    table: Table, y: Any, classes: Array | None, weight: Any, groups: Any, *, needs_y: bool
) -> Dataset:
    """Check a user's further rows against a model's classes. Without `y`, targets are 0."""
    y, weight, groups = align_to_rows(table.source, y, weight, groups)
    known = Dataset(table, np.zeros(table.n_rows, np.int32), classes)
    if needs_y or y is not None:
        known = replace(known, y=known.held_out(table.source, y, "the model").y)
    rest = Dataset.check(np.zeros((table.n_rows, 1)), known.y, "regression", weight, groups)
    known = known if rest.kept is None else known.take(rest.kept)
    return replace(known, weight=rest.weight, groups=rest.groups)


class Rejecting(Classifier):
    """A classifier whose combiner, if it has one, may leave a row unanswered."""

    @accepts_dask(lambda model: model._decide(np.empty((0, len(model.classes_)))))
    def predict(self, X: Any) -> Array:
        """Return each row's label, or `reject_label_`. A tie goes to the first class."""
        return self._decide(self.predict_proba(X))

    @accepts_dask(lambda model: np.empty(0, bool))
    def rejected(self, X: Any) -> Array:
        """Return the mask of the rows that get no answer."""
        return self._rejects(self.predict_proba(X))

    @property
    def reject_label_(self) -> Any:
        """What `predict` gives for a rejected row. It is never a class."""
        if (panel := vars(self).get("_panel")) is None:
            raise AttributeError("Without a fitted combiner no row is rejected.")
        return panel.blend.reject_label

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, with rejected rows counted as wrong."""
        y, sample_weight, _ = align_to_rows(X, y, sample_weight)
        proba = np.asarray(self.predict_proba(X))
        y = check_target(y, len(proba), self.tasks[0])
        if (y.dtype.kind in "biuf") != (self.classes_.dtype.kind in "biuf"):
            raise InputError(
                f"y has labels such as {listed(y[:1])}, but the classes are "
                f"{listed(self.classes_)}. Give labels of the type that the model was fitted on."
            )
        is_right = self.classes_.take(row_argmax(proba)) == y
        return float(np.average(is_right & ~self._rejects(proba), weights=sample_weight))

    def _decide(self, proba: Array) -> Array:
        panel: Panel | None = vars(self).get("_panel")
        return panel.blend.decide(proba) if panel else self.classes_.take(row_argmax(proba))

    def _rejects(self, proba: Array) -> Array:
        panel: Panel | None = vars(self).get("_panel")
        return panel.blend.combiner.rejects(proba) if panel else np.zeros(len(proba), bool)
