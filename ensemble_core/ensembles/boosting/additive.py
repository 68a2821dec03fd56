"""A fitted boosting model: a starting score plus weighted members."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ensemble_core.data.table import Table
from ensemble_core.ensembles.boosting.calibration import Calibration, as_scores
from ensemble_core.ensembles.members import from_prepared, member_output
from ensemble_core.parts.scheme import Scheme
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.numerics import row_argmax, shares
from ensemble_core.runtime.storable import storable
from ensemble_core.trees.predicting.tree_sum import TreeSum
from ensemble_core.trees.tree import Tree

AGAINST_REST = np.array([False, True])  # The classes of one class's run against the rest.
TIE_BREAK = 1e-12  # Where the links of several classes saturate, the highest score still wins.


@storable(name="weighted_member")
@dataclass(eq=False)
class Term:
    """One member's part in the score.

    Attributes:
        member: The fitted learner.
        coefficient: Its weight, with the learning rate applied.
        round: When it was added, from 0.
        column: The column of the score that it adds to, if it gives one number a row.
        features: The positions of the columns that it sees; None for all.
        reach: The size of its longest step on the training rows, before the coefficient.
        factors: If its one number a row goes to every column, what it is multiplied by in each.
        past: If the scheme revises coefficients, those that it had from its own round on.
    """

    member: Any
    coefficient: float
    round: int
    column: int
    features: Array | None
    reach: float = 1.0
    factors: Array | None = None
    past: Array | None = None

    def coefficient_after(self, round: int) -> float:
        """Return the coefficient that it had when a round ended."""
        age = round - self.round
        if self.past is not None and 0 <= age < len(self.past):
            return float(self.past[age])
        return self.coefficient if age >= 0 else 0.0


def steps_of(output: Array, scheme: Scheme, factors: Array | None) -> Array:
    """Return what a member with these outputs adds to the score, per unit of coefficient."""
    steps = scheme.transform(output)
    return steps if factors is None else np.outer(steps, factors)


@storable(name="boosted_model")
@dataclass(eq=False)
class Additive:
    """The model `link(start + sum of the terms)`.

    Attributes:
        schemes: The fitted scheme, or one for each class against the rest.
        classes: The user's labels, or None in regression.
        start: The score before any member, one number per column.
        terms: In the order of their rounds.
        notes: For each scheme, the notes of each of its rounds.
        calibration: What replaces the schemes' link, if anything.
    """

    schemes: list[Scheme]
    classes: Array | None
    start: Array
    terms: list[Term]
    notes: list[list[dict[str, float]]] = field(default_factory=list)
    calibration: Calibration | None = None

    def check(self) -> None:
        """Refuse a calibration, as from a damaged file, that does not fit the score."""
        if self.calibration is not None and self.calibration.shift.shape != self.start.shape:
            raise InputError("The calibration does not match the score.")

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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def scores(self, table: Table) -> Array:
        """Return raw scores (n_rows, width). All trees are summed in one pass."""
        tree_sum, others = self._fused
        if tree_sum is not None:
            scores = tree_sum(table.numbers)
            return self.add(scores, table, others) if others else scores
        return self.add(np.tile(self.start, (table.n_rows, 1)), table, others)

    def staged_scores(self, table: Table) -> Iterator[Array]:
        """Yield the raw scores after each round, less the part of `shift` that is not yet due.

        The shift suits the size of the whole sum, and would drown that of the first rounds.
        """
        scores, shift = np.tile(self.start, (table.n_rows, 1)), self.shift
        size, whole = 0.0, self.size
        for _, changes in self.changes():
            size += sum(term.coefficient * term.reach for term in changes)
            yield self.add(scores, table, changes) - (1 - size / whole) * shift

    def changes(self) -> Iterator[tuple[int, list[Term]]]:
        """Yield each round's number, and terms that add up to what it did to the score."""
        revisable: dict[Term, float] = {}
        for number, own in groupby(self.terms, key=lambda term: term.round):
            added = list(own)
            if not self.schemes[0].revises:
                yield number, added
                continue
            before, is_last = revisable, added[-1] is self.terms[-1]
            revisable = {
                term: term.coefficient if is_last else term.coefficient_after(number)
                for term in [*before, *added]
            }
            moves = {term: now - before.get(term, 0.0) for term, now in revisable.items()}
            yield number, [replace(term, coefficient=move) for term, move in moves.items() if move]

    def shifted(self, shift: float) -> "Additive":
        """Return the model with a constant added to its score."""
        return replace(self, start=self.start + shift) if shift else self

    def cut_back(self, n_rounds: int) -> None:
        """Become what the model was after so many rounds."""
        self.terms[:] = [term for term in self.terms if term.round < n_rounds]
        for term in self.terms:
            if term.past is not None:
                term.coefficient = term.coefficient_after(n_rounds - 1)
                term.past = term.past[: n_rounds - 1 - term.round]
        for notes in self.notes:
            del notes[n_rounds:]

    def add(self, scores: Array, table: Table, terms: Sequence[Term]) -> Array:
        """Add some terms to `scores` (n_rows, width), in place."""
        for term in terms:
            scheme = self.scheme_of(term)
            seen = table if term.features is None else table.select(term.features)
            output = member_output(term.member, seen, scheme.needs, self.classes_of_members)
            step = steps_of(output, scheme, term.factors)
            (scores[:, term.column] if step.ndim == 1 else scores)[...] += term.coefficient * step
        return scores

    def link(self, scores: Array) -> Array:
        """Turn raw scores into probabilities or predictions."""
        if (calibration := self.calibration) is None:
            return self.own_link(scores)
        if calibration.floor is not None:
            scores = as_scores(self.own_link(scores), calibration.floor)
        return calibration.link(scores)

    def own_link(self, scores: Array) -> Array:
        """Like `link`, as the schemes have it."""
        if len(self.schemes) == 1:
            return self.schemes[0].link(scores[:, 0] if scores.shape[1] == 1 else scores)
        own = np.column_stack([s.link(scores[:, k])[:, 1] for k, s in enumerate(self.schemes)])
        own[np.arange(len(own)), row_argmax(scores)] += TIE_BREAK
        return shares(own)

    def decision(self, scores: Array) -> Array:
        """Turn raw scores into what `decision_function` shows."""
        if self.calibration is not None and not self.calibration.keeps_labels:
            scores = self.calibration.decision(scores)
        if len(self.schemes) > 1:
            return scores
        return self.schemes[0].decision(scores[:, 0] if scores.shape[1] == 1 else scores)

    def scheme_of(self, term: Term) -> Scheme:
        return self.schemes[term.column if len(self.schemes) > 1 else 0]

    @property
    def classes_of_members(self) -> Array | None:
        if self.schemes[0].member_task == "regression":
            return None
        is_binary = len(self.schemes) > 1 or self.schemes[0].has_binary_members
        return AGAINST_REST if is_binary else self.classes

    @property
    def counted(self) -> list[Term]:
        """The terms that count: a revising scheme may leave some with a coefficient of 0."""
        return [term for term in self.terms if term.coefficient]

    def importances(self, terms: Sequence[Term], n_columns: int) -> Array:
        """Return each column's share in some terms."""
        total, is_known = np.zeros(n_columns), not terms
        for term in terms:
            seen = np.arange(len(total)) if term.features is None else term.features
            own = np.asarray(getattr(term.member, "feature_importances_", ()))
            if own.shape != seen.shape:
                continue
            is_known = True
            # Increments differ in how much they explain, which their own shares do not show.
            if not self.schemes[0].has_voters and hasattr(term.member, "gains_"):
                total[seen] += own * term.member.gains_.sum()
            else:
                total[seen] += abs(term.coefficient) * term.reach * own
        if not is_known:
            raise AttributeError("No member has feature_importances_.")
        return total / (total.sum() or 1)

    def tree_of(self, term: Term) -> tuple[Tree, int] | None:
        """Return a term as a tree of its steps and their first column, if its member is one."""
        if not hasattr(term.member, "as_tree"):
            return None
        tree: Tree = term.member.as_tree().on_columns(term.features)
        scheme = self.scheme_of(term)
        steps = steps_of(from_prepared(tree.values, scheme.needs), scheme, term.factors)
        return tree.with_values(term.coefficient * steps), term.column if steps.ndim == 1 else 0

    def fuse(self, terms: Sequence[Term], base: Array | float) -> tuple[TreeSum | None, list[Term]]:
        """Return the sum of `base` and those terms that are trees, if any are, and the others."""
        found = {term: self.tree_of(term) for term in terms}
        others = [term for term, tree in found.items() if tree is None]
        if len(others) == len(terms):
            return None, others
        trees, columns = zip(*filter(None, found.values()), strict=True)
        return TreeSum(trees, len(self.start), columns, base), others

    @cached_property
    def _fused(self) -> tuple[TreeSum | None, list[Term]]:
        return self.fuse(self.counted, self.start)
