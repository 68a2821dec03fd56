"""Applying a combiner to boosted members.

Members that each predict the target (voters) can be joined by any combiner. Members that correct
one another (increments) can only be summed, so they take only a combiner that `only_selects`: it
keeps and reweighs whole rounds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ensemble_core.contracts.combiner import STAND_IN_CLASSES, Combiner, Outputs, Roster
from ensemble_core.contracts.run import Rows
from ensemble_core.contracts.scheme import Scheme
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.table import Table
from ensemble_core.data.targets import TASKS, Task
from ensemble_core.ensembles.boosting.model import BoostedModel, WeightedMember, by_name
from ensemble_core.ensembles.boosting.parts import BoostingParts
from ensemble_core.ensembles.combining import (
    FittedCombiner,
    choose_combiner,
    must_learn,
    start_combiner,
)
from ensemble_core.ensembles.held_out.sources import HeldOut
from ensemble_core.ensembles.members import member_output, richest_output, select_columns
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.specs.resolve import name_of, resolve
from ensemble_core.validation.metrics import SMALLEST_PROBABILITY

_STEP = 1e-5  # Of the numerical derivative, relative to the size of the score.


def has_voters(scheme: Scheme, classes: Array | None, one_vs_rest: bool) -> bool:
    """Return whether each member predicts the whole target, not one class against the rest."""
    if classes is None:
        return scheme.has_voters
    is_whole = len(classes) == 2 or not (one_vs_rest or scheme.has_binary_members)
    return scheme.has_voters and scheme.member_task == "classification" and is_whole


def check_combiner(
    spec: Any, parts: BoostingParts, n_rounds: int, task: Task, classes: Array | None = None
) -> bool:
    """Refuse a combiner that cannot join these members; return whether it needs held-out rows."""
    scheme = parts.scheme
    if (spec := scheme.combiner if spec is None else spec) is None:
        return False
    classes = STAND_IN_CLASSES if task == "classification" and classes is None else classes
    gives = [richest_output(parts.learner, scheme.member_task)] * n_rounds
    roster = Roster(list(map(str, range(n_rounds))), gives, classes, np.ones(n_rounds))
    roster = replace(roster, by_votes=scheme.needs == "label")
    if not has_voters(scheme, classes, parts.one_vs_rest):
        return _for_increments(spec, scheme, roster).learns
    return must_learn(choose_combiner(spec, roster), roster)


def roster_of_terms(model: BoostedModel, terms: Sequence[WeightedMember]) -> Roster:
    """Describe some of a model's voters to a combiner."""
    scheme = model.schemes[0]
    gives = [richest_output(term.member, scheme.member_task) for term in terms]
    weights = np.array([term.coefficient for term in terms])
    return Roster(list(by_name(terms)), gives, model.classes, weights, 0, scheme.needs == "label")


class StagedCombiner:
    """Combines a growing list of voters on fixed rows, with a combiner that does not learn."""

    def __init__(self, model: BoostedModel, spec: Any, table: Table) -> None:
        self._model, self._spec, self._table = model, spec, table
        self._terms: list[WeightedMember] = []
        self._outputs: list[Array] = []

    def add(self, terms: Sequence[WeightedMember]) -> Self:
        """Add a round's members."""
        self._terms += terms
        return self

    def combine(self) -> Array:
        """Return the probabilities or predictions of all members so far."""
        roster, classes = roster_of_terms(self._model, self._terms), self._model.classes
        fitted = FittedCombiner.train(choose_combiner(self._spec, roster), roster, None)
        for term in self._terms[len(self._outputs) :]:
            seen = select_columns(self._table, term.features)
            self._outputs.append(member_output(term.member, seen, fitted.kind, classes))
        n_classes = 0 if classes is None else len(classes)
        return fitted.combiner.combine(Outputs(np.array(self._outputs), n_classes, self._table))


def with_selected_voters(model: BoostedModel, weights: Mapping[str, float]) -> BoostedModel:
    """Return the model with only the named terms, and with these coefficients."""
    terms = by_name(model.terms)
    kept = [replace(terms[name], coefficient=weight) for name, weight in weights.items()]
    fewer, calibration = replace(model, terms=kept), model.calibration
    if calibration is None:
        return fewer
    # The calibration depends on the share of the vote, which fewer voters hardly change.
    ratio = fewer.size / model.size
    slope, shift = calibration.slope / ratio, calibration.shift * ratio
    return replace(fewer, calibration=replace(calibration, slope=slope, shift=shift))


def with_selected_rounds(model: BoostedModel, spec: Any, held_out: HeldOut) -> BoostedModel:
    """Return a model of increments with the rounds and the factors that a combiner chooses."""
    if model.offsets or (model.classes is None and len(model.start) > 1):
        raise only_summed_error()
    rounds = model.rounds()
    names = [str(terms[0].round) for terms in rounds]
    roster = Roster(names, ["value"] * len(names), model.classes, np.ones(len(names)))
    combiner = _for_increments(spec, model.schemes[0], roster)
    rounds = rounds if combiner.kept_ is None else [rounds[kept] for kept in combiner.kept_]
    if combiner.learns:
        combiner.learn(_increments(model, rounds, held_out.rows()))
    terms = [
        replace(term, coefficient=float(term.coefficient * factor))
        for of_round, factor in zip(rounds, combiner.weights_, strict=True)
        for term in of_round
    ]
    return replace(model, terms=terms)


def _for_increments(spec: Any, scheme: Scheme, roster: Roster) -> Combiner:
    combiner: Combiner = resolve("combiner", spec, roster.task)
    if not combiner.only_selects:
        raise not_voters_error(scheme)
    return start_combiner(combiner, replace(roster, are_increments=True))


def not_voters_error(scheme: Scheme) -> InputError:
    """Explain why a scheme's members cannot be given to a combiner."""
    reason = "each learn one class against the rest" if scheme.has_voters else "correct one another"
    return InputError(
        f"The members of the scheme {name_of(scheme)} {reason}, so they can only be summed. "
        "Use no combiner, or 'prune' to keep fewer rounds or refit their coefficients; or choose "
        "a scheme whose members vote, such as 'adaboost' with multiclass='native'."
    )


def only_summed_error() -> InputError:
    """Explain that no combiner can weigh the rounds of a model with a special target."""
    return InputError(
        "With an offset, several targets or scores, ranking or survival, boosted members can only "
        "be summed. Leave the combiner out."
    )


def _increments(model: BoostedModel, rounds: list[list[WeightedMember]], rows: Dataset) -> Outputs:
    """Return each round's step of the score, with the loss of any sum of them."""
    shape = (rows.n_rows, len(model.start))
    steps = np.array([model.add(np.zeros(shape), rows.table, terms) for terms in rounds])
    weight = rows.counts / rows.counts.mean()
    change = _STEP * (float(np.abs(steps.sum(axis=0)).mean()) or 1)

    scheme = model.schemes[0]
    fitted_loss = scheme.fitted_loss if scheme.default_metric(0) is None else None

    if rows.task not in TASKS:
        raise only_summed_error()
    shard = Rows(slice(None), slice(None), rows.y, rows.weight, rows.y, 0)

    def row_losses(total: Array) -> Array:
        predicted = model.link(model.start + total)
        if model.classes is None and fitted_loss is not None:
            return np.asarray(weight * fitted_loss.values_on(shard, (model.start + total)[:, 0]))
        if model.classes is None:
            return np.asarray(weight * (predicted - rows.y) ** 2)
        likelihood = predicted[np.arange(rows.n_rows), rows.y]
        return np.asarray(-weight * np.log(np.maximum(likelihood, SMALLEST_PROBABILITY)))

    # Squared error becomes a log-likelihood once it is measured against the noise.
    noise = 2 * abs(row_losses(steps.sum(axis=0)).mean())
    scale = 1.0 if model.classes is not None else noise or 1.0

    def loss(total: Array) -> tuple[float, Array]:
        # A link acts on each row alone, so one small change to a column gives every row's slope.
        slopes = [row_losses(total + d) - row_losses(total - d) for d in change * np.eye(shape[1])]
        return row_losses(total).sum() / scale, np.column_stack(slopes) / (2 * change * scale)

    n_classes = 0 if model.classes is None else len(model.classes)
    return Outputs(steps, n_classes, y=rows.y, weight=weight, loss=loss)
