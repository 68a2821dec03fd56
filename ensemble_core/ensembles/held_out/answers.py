"""One member's outputs on held-out rows, from which any kind of output can be had."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ensemble_core.data.table import Table
from ensemble_core.ensembles.members import (
    by_label,
    is_prepared,
    member_output,
    one_hot,
    richest_output,
)
from ensemble_core.parts.combiner import OutputKind
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.numerics import row_argmax
from ensemble_core.runtime.storable import storable

_CLOSE_CALLS = 64


@storable(name="member_predictions")
@dataclass(frozen=True, eq=False)
class Answers:
    """What one member said about each row.

    Attributes:
        kind: What `values` holds.
        values: As `member_output` gives them.
        votes: Its labels, if they are not simply the classes with the largest `values`.
        present: False on the rows that it was trained on; None if there are none.
        worth: Its entry in `Roster.weights`.
    """

    kind: OutputKind
    values: Array
    votes: Array | None = None
    present: Array | None = None
    worth: float = 1.0

    @classmethod
    def ask(cls, member: Any, table: Table, classes: Array | None, labels_only: bool) -> Self:
        """Run a fitted member."""
        kind = richest_output(member, "regression" if classes is None else "classification")
        kind = "label" if labels_only else kind
        values = member_output(member, table, kind, classes)
        if values.ndim == 1 or is_prepared(member):
            return cls(kind, values)
        # A tuned threshold makes `predict` differ from the largest probability. That shows in
        # the close calls, so the other rows need not be predicted twice to find out.
        top_two = np.sort(values, axis=1)[:, -2:]
        close = np.argsort(top_two[:, 1] - top_two[:, 0])[:_CLOSE_CALLS]
        votes = member_output(member, table.take(close), "label", classes)
        if np.array_equal(votes, row_argmax(values[close])):
            return cls(kind, values)
        return cls(kind, values, member_output(member, table, "label", classes))

    def as_kind(self, kind: OutputKind, n_classes: int) -> Array:
        """Return outputs as `member_output` would."""
        if kind in ("value", self.kind) or (kind, self.kind) == ("score", "proba"):
            return self.values
        votes = self.values if self.kind == "label" else self.votes
        votes = row_argmax(self.values) if votes is None else votes
        votes = votes if self.present is None else np.where(self.present, votes, -1)
        return votes if kind == "label" else one_hot(votes, n_classes)

    def take(self, rows: Array) -> Self:
        """Return the answers for some rows, by position."""
        votes, present = (None if own is None else own[rows] for own in (self.votes, self.present))
        return replace(self, values=self.values.take(rows, axis=0), votes=votes, present=present)

    def renumbered(self, positions: Array, n_classes: int) -> Self:
        """Return the answers with the classes at new positions, among perhaps more of them."""
        of_vote = np.append(positions, -1)
        if self.kind == "label":
            return replace(self, values=of_vote[self.values])
        values = by_label(self.values, self.kind, positions, np.arange(n_classes))
        votes = None if self.votes is None else of_vote[self.votes]
        return replace(self, values=values, votes=votes)

    def spread_over(self, present: Array) -> Self:
        """Return answers that were given for the rows of a mask, with blanks for the rest."""
        place = present.cumsum() * present

        def padded(given: Array) -> Array:
            blank = np.full(
                (1, *given.shape[1:]), -1 if given.dtype.kind == "i" else 0, given.dtype
            )
            return np.asarray(np.concatenate([blank, given]).take(place, axis=0))

        votes = None if self.votes is None else padded(self.votes)
        return replace(self, values=padded(self.values), votes=votes, present=present)
