"""Combiners in boosting.

Voters take any combiner. Increments correct one another, so they take only one that
`only_selects`: it works on whole rounds, and what it leaves is again an additive model.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Self

import numpy as np

from ensemble_core.data.dataset import Dataset, DatasetReference
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.blend import Blend, choose_combiner, must_learn, started
from ensemble_core.ensembles.boosting.additive import Additive, Term
from ensemble_core.ensembles.boosting.loop import Assembly
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.members import member_output, richest_output
from ensemble_core.ensembles.panel import Members, Panel
from ensemble_core.ensembles.recombining import Recombinable, ask_all, labelled
from ensemble_core.parts.combiner import STAND_IN_CLASSES, Combiner, Outputs, Roster
from ensemble_core.parts.scheme import Scheme
from ensemble_core.parts.specs import name_of, resolve
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.metrics import SMALLEST_PROBABILITY

_NUDGE = 1e-5


def has_voters(scheme: Scheme, classes: Array | None, one_vs_rest: bool) -> bool:
    """Return whether each member predicts the whole target, not one class against the rest."""
    if classes is None:
        return scheme.has_voters
    is_whole = len(classes) == 2 or not (one_vs_rest or scheme.has_binary_members)
    return scheme.has_voters and scheme.member_task == "classification" and is_whole


def _has_voters(model: Additive) -> bool:
    return has_voters(model.schemes[0], model.classes, len(model.schemes) > 1)


def check_joining(
    spec: Any, parts: Assembly, n_rounds: int, task: Task, classes: Array | None = None
) -> bool:
    """Refuse a combiner that cannot join these members; return whether it needs held-back rows."""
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


class Joining(Recombinable):
    """The half of `Boosting` that knows about combiners.

    Attributes:
        model_: The members and their coefficients.
        combiner_: What joins them; None if that is the scheme's weighted sum.
    """

    model_: Additive
    combiner_: Combiner | None = None
    _validation: DatasetReference | None = None
    _how_to_get_outputs = (
        "Pass rows X and y that no member was trained on, or fit with X_val and y_val. A fit also "
        'holds rows back, if there are enough, for a combiner that learns or n_estimators="auto" '
        "with refit=False."
    )

    def forget_rows(self) -> None:
        super().forget_rows()
        self._validation = None

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if self.combiner_ is not None:
            names = list(self._members())
            self._seat(Blend(self.combiner_, names, self.model_.classes, self.calibrators_))
            self._panel.check()

    def _join(self, schema: Schema, classes: Array | None, validation: Dataset | None) -> None:
        """End a fit: apply the combiner, which may learn from the rows held back."""
        self.forget_rows()
        self._validation = None if validation is None else DatasetReference(validation)
        self.mark_fitted(schema, classes)._recombine(None, None, None, None)

    def _recombine(self, X: Any, y: Any, weight: Any, groups: Any) -> None:
        self.combiner_ = None
        self.__dict__.pop("_panel", None)
        if self.model_.terms:
            self._apply_combiner(X, y, weight, groups)
            self.n_estimators_ = len(_by_round(self.model_.terms))

    def _apply_combiner(self, X: Any, y: Any, weight: Any, groups: Any) -> None:
        model, scheme = self.model_, self.model_.schemes[0]
        if self.combiner is not None and not _has_voters(model):
            self.model_ = self._select_rounds(X, y, weight)
            return
        if self.combiner is not None:
            blend = self._fit_blend(self.combiner, X, y, weight, groups)
            self._note_choice(blend)
            if not blend.combiner.only_selects:
                self._seat(blend)
                return
            terms = _named(model.terms)
            kept = [replace(terms[name], coefficient=w) for name, w in blend.weights.items()]
            self.model_ = _with_fewer_voters(model, kept)
        if scheme.combiner is not None:
            self._seat(self._fit_blend(scheme.combiner, X, y, weight, groups))

    def _select_rounds(self, X: Any, y: Any, weight: Any) -> Additive:
        model = self.model_
        rounds = _by_round(model.terms)
        names = [str(terms[0].round) for terms in rounds]
        roster = Roster(names, ["value"] * len(names), model.classes, np.ones(len(names)))
        combiner = _for_increments(self.combiner, model.schemes[0], roster)
        rounds = rounds if combiner.kept_ is None else [rounds[kept] for kept in combiner.kept_]
        if combiner.learns:
            if X is None and self._validation is None:
                raise InputError(f"This needs held-out rows. {self._how_to_get_outputs}")
            if X is None and self._validation is not None:
                rows = self._validation.get()
            else:
                rows = labelled(self.conform(X), y, model.classes, weight, None, needs_y=True)
            combiner.learn(_increments(model, rounds, rows))
        terms = [
            replace(term, coefficient=float(term.coefficient * factor))
            for own, factor in zip(rounds, combiner.weights_, strict=True)
            for term in own
        ]
        return replace(model, terms=terms)

    def _seat(self, blend: Blend) -> None:
        terms = _named(self.model_.terms)
        self.model_ = replace(self.model_, terms=[terms[name] for name in blend.names])
        self.combiner_, self.calibrators_ = blend.combiner, blend.calibrators
        self._panel = Panel(self._members(), blend, self.schema_)

    def _members(self) -> Members:
        return {name: (t.member, t.features) for name, t in _named(self.model_.terms).items()}

    def _roster(self) -> Roster:
        self._require_fitted()
        if not _has_voters(self.model_):
            raise _not_voters(self.model_.schemes[0])
        return _roster_of(self.model_, self.model_.terms)

    def _kept_outputs(self, labels_only: bool) -> Predictions | None:
        model = self.model_
        if self._validation is None or not _has_voters(model):
            return None
        rows, split = (
            self._validation.get(),
            vars(self).get("validation_split_", "held-out rows"),
        )
        held_out = ask_all(self._members(), rows, split, labels_only=labels_only)
        return held_out.valued_as(self._roster())

    def _staged_by_combiner(self, table: Table) -> Iterator[Array]:
        assert self.combiner_ is not None
        if must_learn(self.combiner_, self._roster()):
            raise InputError(
                "A combiner that learned from all members has no stages; ask "
                "model.with_combiner(None) for those of the scheme."
            )
        stages = Stages(self.model_, self.combiner_, table)
        return (stages.add(terms).combine() for terms in _by_round(self.model_.terms))


class Stages:
    """What a combiner that does not learn makes of a growing list of voters, on fixed rows."""

    def __init__(self, model: Additive, spec: Any, table: Table) -> None:
        self._model, self._spec, self._table = model, spec, table
        self._terms: list[Term] = []
        self._outputs: list[Array] = []

    def add(self, terms: Sequence[Term]) -> Self:
        """Add a round's members."""
        self._terms += terms
        return self

    def combine(self) -> Array:
        """Return the probabilities or predictions of all members so far."""
        roster, classes = _roster_of(self._model, self._terms), self._model.classes
        blend = Blend.fit(choose_combiner(self._spec, roster), roster, None)
        for term in self._terms[len(self._outputs) :]:
            seen = self._table if term.features is None else self._table.select(term.features)
            self._outputs.append(member_output(term.member, seen, blend.kind, classes))
        n_classes = 0 if classes is None else len(classes)
        return blend.combiner.combine(Outputs(np.array(self._outputs), n_classes, self._table))


def _with_fewer_voters(model: Additive, kept: list[Term]) -> Additive:
    """The calibration goes by the share of the vote, which fewer voters hardly change."""
    fewer, calibration = replace(model, terms=kept), model.calibration
    if calibration is None:
        return fewer
    ratio = fewer.size / model.size
    slope, shift = calibration.slope / ratio, calibration.shift * ratio
    return replace(fewer, calibration=replace(calibration, slope=slope, shift=shift))


def _named(terms: Sequence[Term]) -> dict[str, Term]:
    """Name members after their rounds, so that pruning renames none."""
    named, seen = {}, Counter[int]()
    for term in terms:
        named[f"{term.round}.{seen[term.round]}".removesuffix(".0")] = term
        seen[term.round] += 1
    return named


def _by_round(terms: Sequence[Term]) -> list[list[Term]]:
    return [list(own) for _, own in groupby(terms, key=lambda term: term.round)]


def _roster_of(model: Additive, terms: Sequence[Term]) -> Roster:
    scheme = model.schemes[0]
    gives = [richest_output(term.member, scheme.member_task) for term in terms]
    weights = np.array([term.coefficient for term in terms])
    return Roster(list(_named(terms)), gives, model.classes, weights, 0, scheme.needs == "label")


def _for_increments(spec: Any, scheme: Scheme, roster: Roster) -> Combiner:
    combiner: Combiner = resolve("combiner", spec, roster.task)
    if not combiner.only_selects:
        raise _not_voters(scheme)
    return started(combiner, replace(roster, are_increments=True))


def _not_voters(scheme: Scheme) -> InputError:
    reason = "each learn one class against the rest" if scheme.has_voters else "correct one another"
    return InputError(
        f"The members of the scheme {name_of(scheme)} {reason}, so they can only be summed. "
        "Use no combiner, or 'prune' to keep fewer rounds or refit their coefficients; or choose "
        "a scheme whose members vote, such as 'adaboost' with multiclass='native'."
    )


def _increments(model: Additive, rounds: list[list[Term]], rows: Dataset) -> Outputs:
    """Return each round's step of the score, with the loss of any sum of them."""
    shape = (rows.n_rows, len(model.start))
    steps = np.array([model.add(np.zeros(shape), rows.table, terms) for terms in rounds])
    weight = np.ones(rows.n_rows) if rows.weight is None else rows.weight / rows.weight.mean()
    nudge = _NUDGE * (float(np.abs(steps.sum(axis=0)).mean()) or 1)

    scheme = model.schemes[0]
    fitted_loss = scheme.fitted_loss if scheme.default_metric(0) is None else None

    def row_losses(total: Array) -> Array:
        predicted = model.link(model.start + total)
        if model.classes is None and fitted_loss is not None:
            return np.asarray(weight * fitted_loss.value(rows.y, (model.start + total)[:, 0]))
        if model.classes is None:
            return np.asarray(weight * (predicted - rows.y) ** 2)
        likelihood = predicted[np.arange(rows.n_rows), rows.y]
        return np.asarray(-weight * np.log(np.maximum(likelihood, SMALLEST_PROBABILITY)))

    # Squared error becomes a log-likelihood once it is measured against the noise.
    noise = 2 * abs(row_losses(steps.sum(axis=0)).mean())
    scale = 1.0 if model.classes is not None else noise or 1.0

    def loss(total: Array) -> tuple[float, Array]:
        # A link acts on each row alone, so one nudge to a column gives every row's slope.
        slopes = [row_losses(total + d) - row_losses(total - d) for d in nudge * np.eye(shape[1])]
        return row_losses(total).sum() / scale, np.column_stack(slopes) / (2 * nudge * scale)

    n_classes = 0 if model.classes is None else len(model.classes)
    return Outputs(steps, n_classes, y=rows.y, weight=weight, loss=loss)
