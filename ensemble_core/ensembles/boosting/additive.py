"""A fitted boosting model: a starting score plus weighted members."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ensemble_core.data.table import Table
from ensemble_core.ensembles.members import from_prepared, member_output
from ensemble_core.parts.scheme import Scheme
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.rows import shares
from ensemble_core.runtime.storable import storable
from ensemble_core.scoring.tree_sum import TreeSum
from ensemble_core.trees.tree import Tree

AGAINST_REST = np.array([False, True])  # The classes of one class's run against the rest.


@storable
@dataclass(eq=False)
class Term:
    """One member's part in the score.

    Attributes:
        member: The fitted learner.
        coefficient: Its weight, with the learning rate applied.
        round: When it was added, from 0.
        column: The column of the score that it adds to, if it gives one number a row.
        features: The positions of the columns that it sees; None for all.
    """

    member: Any
    coefficient: float
    round: int
    column: int
    features: Array | None


@storable
@dataclass(eq=False)
class Additive:
    """The model `link(start + sum of the terms)`.

    Attributes:
        schemes: The fitted scheme, or one for each class against the rest.
        classes: The user's labels, or None in regression.
        start: The score before any member, one number per column.
        terms: In the order of their rounds.
    """

    schemes: list[Scheme]
    classes: Array | None
    start: Array
    terms: list[Term]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fused"}

    def scores(self, table: Table) -> Array:
        """Return raw scores (n_rows, width). All trees are summed in one pass."""
        tree_sum, others = self._fused
        if len(others) < len(self.terms):
            return self.add(tree_sum(table.matrix), table, others)
        return self.add(np.tile(self.start, (table.n_rows, 1)), table, others)

    def staged_scores(self, table: Table) -> Iterator[Array]:
        """Yield the raw scores after each round."""
        scores = np.tile(self.start, (table.n_rows, 1))
        for _, terms in groupby(self.terms, key=lambda term: term.round):
            yield self.add(scores, table, list(terms)).copy()

    def add(self, scores: Array, table: Table, terms: Sequence[Term]) -> Array:
        """Add some terms to `scores` (n_rows, width), in place."""
        for term in terms:
            scheme = self.scheme_of(term)
            seen = table if term.features is None else table.select(term.features)
            output = member_output(term.member, seen, scheme.needs, self.classes_of_members)
            step = scheme.transform(output)
            (scores[:, term.column] if step.ndim == 1 else scores)[...] += term.coefficient * step
        return scores

    def link(self, scores: Array) -> Array:
        """Turn raw scores into probabilities or predictions."""
        if len(self.schemes) == 1:
            return self.schemes[0].link(scores[:, 0] if scores.shape[1] == 1 else scores)
        own = [scheme.link(scores[:, k])[:, 1] for k, scheme in enumerate(self.schemes)]
        return shares(np.column_stack(own))

    def scheme_of(self, term: Term) -> Scheme:
        return self.schemes[term.column if len(self.schemes) > 1 else 0]

    @property
    def classes_of_members(self) -> Array | None:
        if self.schemes[0].member_task == "regression":
            return None
        return self.classes if len(self.schemes) == 1 else AGAINST_REST

    @cached_property
    def _fused(self) -> tuple[TreeSum, list[Term]]:
        trees, columns, others = [], [], []
        for term in self.terms:
            if not hasattr(term.member, "as_tree"):
                others.append(term)
                continue
            tree: Tree = term.member.as_tree().on_columns(term.features)
            scheme = self.scheme_of(term)
            steps = scheme.transform(from_prepared(tree.values, scheme.needs))
            trees.append(tree.with_values(term.coefficient * steps))
            columns.append(term.column if steps.ndim == 1 else 0)
        return TreeSum(trees, len(self.start), columns, self.start), others
