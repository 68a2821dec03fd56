"""Step 4 of a boosting fit: the fitted model that an estimator keeps and predicts with."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ensemble_core.contracts.combiner import Roster
from ensemble_core.contracts.loss import Loss
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.ensembles.boosting.combining import (
    StagedCombiner,
    has_voters,
    not_voters_error,
    roster_of_terms,
    with_selected_rounds,
    with_selected_voters,
)
from ensemble_core.ensembles.boosting.early_exit import EarlyExit
from ensemble_core.ensembles.boosting.model import BoostedModel, WeightedMember, by_name
from ensemble_core.ensembles.calibration import Shrinkage
from ensemble_core.ensembles.combining import FittedCombiner, must_learn
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.held_out.sources import HeldOut
from ensemble_core.ensembles.members import Members
from ensemble_core.ensembles.model import CombinedModel, recombine
from ensemble_core.ensembles.pickling import without_caches
from ensemble_core.graph.table import GraphTable
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable
from ensemble_core.validation.held_out_summary import ScoredRows
from ensemble_core.validation.metrics import SMALLEST_PROBABILITY

QUARTILES = np.array([0.25, 0.75])


@storable(name="boosting_run")
@dataclass(eq=False)
class RunRecord:
    """What is kept of a run besides its model.

    Attributes
    ----------
    seed : int
        From which all of the run's random draws derive.
    choice : dict
        The values that were chosen for the scheme's "auto" parameters.
    history : dict of str to ndarray
        For each name, a number for each round that was run.
    shift : float or ndarray
        What the held-out rows added to a regression's starting score.
    """

    seed: int
    choice: dict[str, Any]
    history: dict[str, Array]
    shift: Array | float = 0.0


@storable(name="fitted_boosting")
@dataclass(frozen=True, eq=False)
class FittedBoosting:
    """A boosted model, with the combiner that replaces its weighted sum if there is one.

    Attributes
    ----------
    boosted : BoostedModel
        The members and their coefficients.
    record : RunRecord
        How the run went.
    schema : Schema
        The columns.
    combined : CombinedModel or None
        The same members under a combiner, which then makes the predictions.
    is_selected : bool
        Whether members were dropped for how they did on held-out rows.
    target_names : tuple of str or None
        The names of several targets or labels.
    """

    boosted: BoostedModel
    record: RunRecord
    schema: Schema
    combined: CombinedModel | None = None
    is_selected: bool = False
    target_names: tuple[str, ...] | None = None

    __getstate__ = without_caches

    def predict(self, table: Table) -> Array:
        if self.combined is None:
            return self.boosted.link(self.boosted.scores(table))
        return self.combined.predict(table)

    def predict_row(self, row: Array) -> Array | None:
        return self.boosted.outputs_of_row(row) if self.combined is None else None

    def export(self, table: GraphTable) -> Array:
        if self.combined is None:
            return self.boosted.link(self.boosted.export_scores(table))
        return self.combined.export(table)

    def staged_predict(self, table: Table) -> Iterator[Array]:
        """Yield what `predict` would give after each round."""
        boosted, combined = self.boosted, self.combined
        if combined is None:
            return map(boosted.link, boosted.staged_scores(table))
        if must_learn(combiner := combined.combiner.combiner, self.roster()):
            raise InputError(
                "A combiner that learned from all members has no stages; ask "
                "model.with_combiner(None) for those of the scheme."
            )
        staged = StagedCombiner(boosted, combiner, table)
        return (combined.shrink(staged.add(terms).combine()) for terms in boosted.rounds())

    def decision(self, table: Table) -> Array:
        """Return raw scores. With a combiner, they are those that would give its probabilities."""
        if self.combined is None:
            return self.boosted.decision(self.boosted.scores(table))
        logs = np.log(np.maximum(self.combined.predict(table), SMALLEST_PROBABILITY))
        return np.asarray((logs[:, 1] - logs[:, 0]) / 2 if logs.shape[1] == 2 else logs)

    @property
    def n_scores(self) -> int:
        return len(self.boosted.start)

    def ranged_outputs(self, table: Table) -> Array:
        """Return the predictions or, if the loss learns a distribution, two of its quantiles."""
        if self.combined is not None:
            return self.combined.predict(table)
        return self.ranged(self.boosted.scores(table))

    def ranged(self, scores: Array) -> Array:
        """Like `ranged_outputs`, from raw scores."""
        loss = self.boosted.schemes[0].fitted_loss
        if loss is None or not loss.is_likelihood:
            return self.boosted.link(scores)
        return loss.quantiles(scores[:, 0] if scores.shape[1] == 1 else scores, QUARTILES)

    def scored(self, held_out: HeldOut) -> ScoredRows:
        """Return `ranged_outputs` on the rows that the fit held back."""
        if self.combined is not None and self.combined.combiner.combiner.learns:
            return self.combined.scored(held_out)
        rows = held_out.rows()
        if rows.task in ("ranking", "survival"):
            raise InputError("Scores that only order the rows have no errors to summarise.")
        return ScoredRows(self.ranged_outputs(rows.table), rows.y, rows.weight)

    def loss_and_scores(self, table: Table) -> tuple[Loss, Array]:
        """Return the fitted loss, and the raw scores in the shape that it takes."""
        scheme, scores = self.boosted.schemes[0], self.boosted.scores(table)
        if scheme.fitted_loss is None:
            raise InputError(
                "This model has no loss that describes a distribution. Fit with a loss such as "
                "'normal' or 'quantile' for numbers, and 'cox' or 'aft' for survival."
            )
        return scheme.fitted_loss, scores[:, 0] if scores.shape[1] == 1 else scores

    @cached_property
    def early_exit(self) -> EarlyExit:
        return EarlyExit(self.boosted)

    @cached_property
    def combiner(self) -> FittedCombiner | None:
        return None if self.combined is None else self.combined.combiner

    @property
    def estimators(self) -> list[Any]:
        return [term.member for term in self._terms]

    @property
    def weights(self) -> Array:
        if self.combined is None:
            return np.array([term.coefficient for term in self._terms])
        return self.combined.weights

    def importances(self) -> Array:
        return self.boosted.importances(self._terms, self.schema.n_columns)

    @property
    def _terms(self) -> list[WeightedMember]:
        return self.boosted.counted if self.combined is None else self.boosted.terms

    @property
    def has_voters(self) -> bool:
        boosted = self.boosted
        return has_voters(boosted.schemes[0], boosted.classes, boosted.is_one_vs_rest)

    def members(self) -> Members:
        return self.boosted.members()

    def roster(self) -> Roster:
        if not self.has_voters:
            raise not_voters_error(self.boosted.schemes[0])
        return roster_of_terms(self.boosted, self.boosted.terms)

    def with_combiner(self, spec: Any, held_out: HeldOut) -> "FittedBoosting":
        model, default = replace(self, combined=None), self.boosted.schemes[0].combiner
        if not self.boosted.terms:
            return model
        if spec is not None and not self.has_voters:
            return replace(model, boosted=with_selected_rounds(self.boosted, spec, held_out))
        if spec is not None:
            model = model._combined_by(spec, held_out)
            assert model.combiner is not None
            if not model.combiner.combiner.only_selects:
                return model
            selected = with_selected_voters(self.boosted, model.combiner.weights)
            model = replace(model, boosted=selected, combined=None)
        if default is None:
            return model
        is_unchanged = spec is None and self.combined and not self.combined.combiner.combiner.learns
        shrinkage = self.combined.shrinkage if self.combined and is_unchanged else None
        return model._combined_by(default, held_out).with_shrinkage(shrinkage)

    def with_shrinkage(self, shrinkage: Shrinkage | None) -> Self:
        """Return the model with a shrinkage of its combiner's result."""
        if self.combined is None or shrinkage is None:
            return self
        return replace(self, combined=replace(self.combined, shrinkage=shrinkage))

    def updated(self, predictions: Predictions) -> Self:
        if self.combined is None:
            raise InputError("This model has no combiner to update; give it one, such as 'hedge'.")
        return replace(self, combined=self.combined.updated(predictions))

    def _combined_by(self, spec: Any, held_out: HeldOut) -> Self:
        combined = recombine(self.members(), self.roster(), spec, held_out, self.schema)
        terms = by_name(self.boosted.terms)
        boosted = replace(self.boosted, terms=[terms[name] for name in combined.names])
        is_selected = self.is_selected or combined.is_selected
        return replace(self, boosted=boosted, combined=combined, is_selected=is_selected)
