"""The model that the boosting loop builds: a starting score plus weighted members."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ensemble_core.contracts.links import shares
from ensemble_core.contracts.scheme import Scheme
from ensemble_core.data.offsets import OffsetColumns
from ensemble_core.data.table import Table
from ensemble_core.ensembles.boosting.calibration import Calibration, as_scores
from ensemble_core.ensembles.exporting.refusal import exporting
from ensemble_core.ensembles.exporting.trees import export_trees
from ensemble_core.ensembles.members import (
    Member,
    Members,
    from_prepared,
    member_output,
    select_columns,
    sum_importances,
)
from ensemble_core.ensembles.pickling import packed, unpacked, without_caches
from ensemble_core.graph.functions import required
from ensemble_core.graph.table import GraphTable
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable
from ensemble_core.trees.predicting.tree_sum import TreeSum
from ensemble_core.trees.tree import Tree

AGAINST_REST = np.array([False, True])  # The classes of one class's run against the rest.
TIE_BREAK = 1e-12  # Where the links of several classes saturate, the highest score still wins.


@storable(name="weighted_member")
@dataclass(eq=False)
class WeightedMember:
    """One term of the score: a fitted member and its coefficient.

    Attributes
    ----------
    member
        The fitted learner.
    coefficient
        Its weight, with the learning rate applied.
    round
        When it was added, from 0.
    column
        The column of the score that it adds to, if it gives one number a row.
    features
        The positions of the columns that it sees; None for all.
    reach
        The size of its largest step on the training rows, before the coefficient.
    factors
        If its one number a row goes to every column, what it is multiplied by in each.
    past
        If the scheme revises coefficients, those that it had from its own round on.
    """

    member: Any
    coefficient: float
    round: int
    column: int
    features: Array | None
    reach: float = 1.0
    factors: Array | None = None
    past: Array | None = None

    def revise(self, coefficient: float, round: int) -> None:
        """Give it a new coefficient in a round, and remember the one that it had until then."""
        past = np.empty(0) if self.past is None else self.past
        since = np.full(round - self.round - len(past), self.coefficient)
        self.coefficient, self.past = coefficient, np.concatenate([past, since])

    def coefficient_after(self, round: int) -> float:
        """Return the coefficient that it had at the end of a round."""
        age = round - self.round
        if self.past is not None and 0 <= age < len(self.past):
            return float(self.past[age])
        return self.coefficient if age >= 0 else 0.0


def steps_of(output: Array, scheme: Scheme, factors: Array | None) -> Array:
    """Return what a member with these outputs adds to the score, per unit of coefficient."""
    steps = scheme.transform(output)
    return steps if factors is None else np.outer(steps, factors)


def _offsets(columns: OffsetColumns, table: GraphTable) -> Array:
    """Return what `columns.values` gives, from a graph that refuses the same rows."""
    total: Any = 0.0
    if columns.offset is not None:
        offset: Any = table.column(columns.offset)
        total += required(offset, np.isfinite(offset), "The offset must be a finite number")
    if columns.exposure is not None:
        logs: Any = np.log(table.column(columns.exposure))
        total += required(logs, np.isfinite(logs), "The exposure must be a number above 0")
    return total  # type: ignore[no-any-return]


def by_name(terms: Sequence[WeightedMember]) -> dict[str, WeightedMember]:
    """Name terms after their rounds, so that pruning some does not rename the others."""
    named, seen = {}, Counter[int]()
    for term in terms:
        named[f"{term.round}.{seen[term.round]}".removesuffix(".0")] = term
        seen[term.round] += 1
    return named


@storable(name="boosted_model")
@dataclass(eq=False)
class BoostedModel:
    """The model `link(start + sum of the terms)`.

    Attributes
    ----------
    schemes
        The fitted scheme, or one for each class against the rest.
    classes
        The user's labels, or None in regression.
    start
        The score before any member, one number per column.
    terms
        In the order of their rounds.
    notes
        For each scheme, the notes of each of its rounds.
    calibration
        What replaces the schemes' link, if anything.
    offsets
        The columns that are added to the score, if any.
    """

    schemes: list[Scheme]
    classes: Array | None
    start: Array
    terms: list[WeightedMember]
    notes: list[list[dict[str, float]]] = field(default_factory=list)
    calibration: Calibration | None = None
    offsets: OffsetColumns | None = None

    def __getstate__(self) -> dict[str, Any]:
        notes = [json.dumps(history, default=float) for history in self.notes]
        return without_caches(self) | {"terms": packed(self.terms, True), "notes": notes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        notes = [json.loads(history) for history in state["notes"]]
        vars(self).update(state, terms=unpacked(state["terms"]), notes=notes)

    def check(self) -> None:
        """Refuse a calibration that does not fit the score, as in a damaged file."""
        if self.calibration is not None and self.calibration.shift.shape != self.start.shape:
            raise InputError("The calibration does not match the score.")

    @property
    def n_rounds_run(self) -> int:
        """The number of rounds, including those whose members were pruned afterwards."""
        return max(map(len, self.notes))

    @property
    def is_one_vs_rest(self) -> bool:
        return len(self.schemes) > 1

    def rounds(self) -> list[list[WeightedMember]]:
        """Return the terms of each round."""
        return [list(terms) for _, terms in groupby(self.terms, key=lambda term: term.round)]

    def members(self) -> Members:
        """Return the members by name."""
        return {name: Member(t.member, t.features) for name, t in by_name(self.terms).items()}

    @property
    def size(self) -> float:
        """How far all members together can move a score; 1 if they cannot."""
        return sum(term.coefficient * term.reach for term in self.terms) or 1.0

    @property
    def shift(self) -> Array:
        """What is added to the raw scores before they decide a label."""
        calibration = self.calibration
        is_moved = calibration is not None and not calibration.keeps_labels
        return calibration.shift if calibration and is_moved else np.zeros(len(self.start))

    def scores(self, table: Table) -> Array:
        """Return raw scores (n_rows, width). All trees are summed in one pass."""
        tree_sum, others = self._fused
        if tree_sum is None:
            return self.add(self.starts(table), table, others)
        scores = tree_sum(table.numbers_as_stored)
        if self.offsets is not None:
            scores += self.schemes[0].offset_scores(self.offsets.values(table))
        return self.add(scores, table, others) if others else scores

    def outputs_of_row(self, row: Array) -> Array | None:
        """Return the outputs for a matrix of one row; None unless trees alone decide them."""
        tree_sum, others = self._fused
        if tree_sum is None or others or self.offsets is not None:
            return None
        return self.link(tree_sum.of_row(row))

    def export_scores(self, table: GraphTable) -> Array:
        """Return what `scores` gives, as a `Tensor`."""
        found = {term: self.tree_of(term) for term in self.counted}
        pairs = list(filter(None, found.values()))
        trees, columns = [tree for tree, _ in pairs], [column for _, column in pairs]
        scores = export_trees(table.matrix, trees, columns, self.start)
        if self.offsets is not None:
            with exporting(self.schemes[0]):
                scores = scores + self.schemes[0].offset_scores(_offsets(self.offsets, table))
        for term in (term for term, pair in found.items() if pair is None):
            with exporting(self.scheme_of(term)):
                step = self._step(table, term)
            is_its_column = np.arange(len(self.start)) == term.column
            scores = scores + (np.outer(step, is_its_column) if step.ndim == 1 else step)
        return scores

    def starts(self, table: Table) -> Array:
        """Return the scores before any member, (n_rows, width)."""
        if self.offsets is None:
            return np.tile(self.start, (table.n_rows, 1))
        return np.asarray(self.start + self.schemes[0].offset_scores(self.offsets.values(table)))

    def staged_scores(self, table: Table) -> Iterator[Array]:
        """Yield the raw scores after each round.

        The calibration's shift suits the size of the whole sum, and would outweigh the first
        rounds. So each stage counts only its share of it.
        """
        scores, shift = self.starts(table), self.shift
        size, whole, previous = 0.0, self.size, -1
        for added in self.rounds():
            changes, previous = self.changes(added, previous), added[-1].round
            size += sum(term.coefficient * term.reach for term in changes)
            yield self.add(scores, table, changes) - (1 - size / whole) * shift

    def changes(self, added: list[WeightedMember], previous_round: int) -> list[WeightedMember]:
        """Return terms that take the score from an earlier round to the end of the `added` ones.

        They are the added terms themselves, unless the scheme has also revised earlier ones.
        """
        if not (added and self.schemes[0].revises):
            return added
        number, is_last, changes = added[-1].round, added[-1] is self.terms[-1], []
        for term in self.terms:
            last_change = term.round + (0 if term.past is None else len(term.past))
            if term.round > number or last_change <= previous_round:
                continue
            now = term.coefficient if is_last else term.coefficient_after(number)
            if change := now - term.coefficient_after(previous_round):
                changes.append(replace(term, coefficient=change))
        return changes

    def shifted(self, shift: Array | float) -> "BoostedModel":
        """Return the model with a constant added to its score."""
        return replace(self, start=self.start + shift) if np.any(shift) else self

    def cut_back(self, n_rounds: int) -> None:
        """Undo all rounds after the first `n_rounds`."""
        self.terms[:] = [term for term in self.terms if term.round < n_rounds]
        for term in self.terms:
            if term.past is not None:
                term.coefficient = term.coefficient_after(n_rounds - 1)
                term.past = term.past[: n_rounds - 1 - term.round]
        for notes in self.notes:
            del notes[n_rounds:]

    def add(self, scores: Array, table: Table, terms: Sequence[WeightedMember]) -> Array:
        """Add some terms to `scores` (n_rows, width), in place."""
        for term in terms:
            step = self._step(table, term)
            (scores[:, term.column] if step.ndim == 1 else scores)[...] += step
        return scores

    def _step(self, table: Table, term: WeightedMember) -> Array:
        scheme, seen = self.scheme_of(term), select_columns(table, term.features)
        output = member_output(term.member, seen, scheme.needs, self.classes_of_members)
        return term.coefficient * steps_of(output, scheme, term.factors)

    def link(self, scores: Array) -> Array:
        """Turn raw scores into probabilities or predictions."""
        if (calibration := self.calibration) is None:
            return self.scheme_link(scores)
        if calibration.floor is not None:
            scores = as_scores(self.scheme_link(scores), calibration.floor)
        return calibration.link(scores)

    def scheme_link(self, scores: Array) -> Array:
        """Like `link`, but without the calibration."""
        if len(self.schemes) == 1:
            return self.schemes[0].link(scores[:, 0] if scores.shape[1] == 1 else scores)
        proba = np.column_stack([s.link(scores[:, k])[:, 1] for k, s in enumerate(self.schemes)])
        is_highest = from_prepared(scores, "label")[:, None] == np.arange(len(self.schemes))
        return shares(proba + TIE_BREAK * is_highest)

    def decision(self, scores: Array) -> Array:
        """Turn raw scores into what `decision_function` shows."""
        if self.calibration is not None and not self.calibration.keeps_labels:
            scores = self.calibration.decision(scores)
        if self.is_one_vs_rest:
            return scores
        return self.schemes[0].decision(scores[:, 0] if scores.shape[1] == 1 else scores)

    def scheme_of(self, term: WeightedMember) -> Scheme:
        return self.schemes[term.column if self.is_one_vs_rest else 0]

    @property
    def classes_of_members(self) -> Array | None:
        if self.schemes[0].member_task == "regression":
            return None
        is_binary = self.is_one_vs_rest or self.schemes[0].has_binary_members
        return AGAINST_REST if is_binary else self.classes

    @property
    def counted(self) -> list[WeightedMember]:
        """The terms that count: a revising scheme may leave some with a coefficient of 0."""
        return [term for term in self.terms if term.coefficient]

    def importances(self, terms: Sequence[WeightedMember], n_columns: int) -> Array:
        """Return each column's importance in some terms, by how far each moves the score."""

        def weight(term: WeightedMember) -> float:
            # Members that fit residuals differ in how much they explain, which the gains show.
            if not self.schemes[0].has_voters and hasattr(term.member, "gains_"):
                return float(term.member.gains_.sum())
            return abs(term.coefficient) * term.reach

        members = [Member(term.member, term.features) for term in terms]
        return sum_importances(members, map(weight, terms), n_columns)

    def tree_of(self, term: WeightedMember) -> tuple[Tree, int] | None:
        """Return a term as a tree of its steps and their first column, if its member is one."""
        if not hasattr(term.member, "as_tree"):
            return None
        tree: Tree = term.member.as_tree().on_columns(term.features)
        scheme = self.scheme_of(term)
        steps = steps_of(from_prepared(tree.values, scheme.needs), scheme, term.factors)
        return tree.with_values(term.coefficient * steps), term.column if steps.ndim == 1 else 0

    def fuse(
        self, terms: Sequence[WeightedMember], base: Array | float
    ) -> tuple[TreeSum | None, list[WeightedMember]]:
        """Return the sum of `base` and those terms that are trees, if any are, and the others."""
        found = {term: self.tree_of(term) for term in terms}
        others = [term for term, tree in found.items() if tree is None]
        if len(others) == len(terms):
            return None, others
        trees, columns = zip(*filter(None, found.values()), strict=True)
        return TreeSum(trees, len(self.start), columns, base), others

    @cached_property
    def _fused(self) -> tuple[TreeSum | None, list[WeightedMember]]:
        return self.fuse(self.counted, self.start)
