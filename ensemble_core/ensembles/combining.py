"""What bagging and committees share as estimators."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pandas as pd

from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.ensembles.blend import Blend
from ensemble_core.ensembles.held_out.comparison import score_ensemble
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.members import roster_of
from ensemble_core.ensembles.panel import Members, Panel
from ensemble_core.ensembles.recombining import Recombinable
from ensemble_core.parts.combiner import Combiner, Roster
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.validation.metrics import MetricSpec


class Combining(Recombinable):
    """Base of the recipes that are nothing but members and a combiner.

    Attributes:
        estimators_: The fitted members.
        member_names_: Their names.
        member_columns_: The positions of the columns that each sees; None for all.
        combiner_: The fitted combiner.
    """

    reads_sparse = True

    def predict_prepared(self, table: Table) -> Array:
        if self.n_jobs is None:
            return self._shrunk(self._panel.predict(table))
        with thread_limit(self.n_jobs):
            return self._shrunk(self._panel.predict(table))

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

    def held_out_scores(self, metric: MetricSpec = None) -> pd.DataFrame:
        """Score each member and, in the row "ensemble", the whole, all from `oof_`."""
        with thread_limit(self.n_jobs):
            return score_ensemble(self._outputs_to_score(), self.combiner_, self._shrunk, metric)

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if self.__sklearn_is_fitted__():
            classes = state.get("classes_")
            self._seat(Blend(self.combiner_, self.member_names_, classes, self.calibrators_))
            self._panel.check()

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

    def _seat(self, blend: Blend) -> None:
        self._seat_new(self._members(), blend, self.schema_)

    def _seat_new(self, members: Members, blend: Blend, schema: Schema) -> None:
        self.estimators_: list[Any] = [members[name][0] for name in blend.names]
        self.member_columns_: list[Array | None] = [members[name][1] for name in blend.names]
        self.member_names_: list[str] = blend.names
        self.combiner_: Combiner = blend.combiner
        self.calibrators_: dict[str, list[Array]] = blend.calibrators
        self._panel = Panel(self._members(), blend, schema)
        self._note_choice(blend)

    def _members(self) -> Members:
        seats = zip(self.estimators_, self.member_columns_, strict=True)
        return dict(zip(self.member_names_, seats, strict=True))

    def _roster(self) -> Roster:
        self._require_fitted()
        return roster_of(self.named_estimators_, self._panel.blend.classes)

    def _kept_outputs(self, labels_only: bool) -> Predictions | None:
        return None if self._held_out is None else self._held_out.select(self.member_names_)
