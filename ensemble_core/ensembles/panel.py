"""Fitted members and a fitted combiner: from features to one prediction."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.ensembles.blend import Blend
from ensemble_core.ensembles.calibration import calibrated
from ensemble_core.ensembles.held_out.answers import Answers
from ensemble_core.ensembles.member_trees import member_tree
from ensemble_core.ensembles.members import from_prepared, member_output, one_hot
from ensemble_core.ensembles.workers import map_members
from ensemble_core.parts.combiner import Outputs, WeightedSum, add_output
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import even_slices, n_threads
from ensemble_core.trees.predicting.tree_sum import TreeSum
from ensemble_core.trees.tree import Tree

Members = Mapping[str, tuple[Any, Array | None]]  # By name: a fitted member and its columns.

BLOCK_VALUES = 2**20  # The most members' outputs that a thread holds at once.
_ROWS_WORTH_THREADS = 2048


class Panel:
    """Predicts for any recipe, in memory that does not grow with members times rows.

    Attributes:
        members: The fitted members, in the order of `blend.names`.
        columns: For each, the positions of the columns that it sees; None for all.
        blend: The fitted combiner.
        schema: The ensemble's columns.
    """

    def __init__(self, members: Members, blend: Blend, schema: Schema) -> None:
        self.members = [members[name][0] for name in blend.names]
        self.columns = [members[name][1] for name in blend.names]
        self.blend, self.schema = blend, schema
        self._n_classes = 0 if blend.classes is None else len(blend.classes)

    def __getstate__(self) -> dict[str, Any]:  # The scorers are built again on demand.
        return {name: value for name, value in vars(self).items() if not name.endswith("_plan")}

    def check(self) -> None:
        """Refuse pieces, as from a damaged file, that do not belong together."""
        positions = [columns for columns in self.columns if columns is not None]
        if len(self.blend.combiner.weights_) != len(self.members) or not all(
            ((own >= 0) & (own < self.schema.n_columns)).all() for own in positions
        ):
            raise InputError("The members, their columns and their weights do not match.")

    def predict(self, table: Table) -> Array:
        """Return probabilities (n_rows, n_classes), or predictions (n_rows,)."""
        combiner = self.blend.combiner
        if combiner.is_sum and isinstance(combiner, WeightedSum):
            return combiner.finish(self._total(table))
        step = max(1, BLOCK_VALUES // (len(self.members) * max(1, self._n_classes)))
        if table.n_rows <= step:
            return combiner.combine(self._outputs(table))
        combined = np.empty(self._shape(table))

        def fill(rows: slice) -> None:
            combined[rows] = combiner.combine(self._outputs(table.take(rows)))

        map_members(fill, even_slices(table.n_rows, -(-table.n_rows // step)))
        return combined

    def feature_importances(self) -> Array:
        """Average the importances of the members that have some, by the members' weights."""
        total = np.zeros(self.schema.n_columns)
        weights = np.abs(self.blend.combiner.weights_).reshape(len(self.members), -1).mean(axis=1)
        is_known = False
        for member, columns, weight in zip(self.members, self.columns, weights, strict=True):
            seen = np.arange(len(total)) if columns is None else columns
            own = np.asarray(getattr(member, "feature_importances_", ()))
            if own.shape == seen.shape:
                total[seen] += weight * own / (own.sum() or 1)
                is_known = True
        if not is_known:
            raise AttributeError("No member has feature_importances_.")
        return total / (total.sum() or 1)

    def _shape(self, table: Table) -> tuple[int, ...]:
        return (table.n_rows, self._n_classes) if self._n_classes else (table.n_rows,)

    def _total(self, table: Table) -> Array:
        score_trees, others = self._sum_plan
        shape = self._shape(table)
        total = score_trees(table.numbers).reshape(shape) if score_trees else np.zeros(shape)
        wave = n_threads() if others else 1
        for start in range(0, len(others), wave):
            members = others[start : start + wave]
            for member, values in zip(members, self._run(members, table), strict=True):
                add_output(total, values, self.blend.combiner.weights_[member])
        return total

    def _outputs(self, table: Table) -> Outputs:
        find_leaves, leaf_outputs, tree_members, others = self._leaf_plan
        is_label = self.blend.kind == "label"
        shape = (table.n_rows,) if is_label else self._shape(table)
        values = np.empty((len(self.members), *shape), np.intp if is_label else np.float64)
        if find_leaves:
            values[tree_members] = leaf_outputs.take(
                find_leaves(table.numbers).T.astype(np.intp), 0
            )
        for member, own in zip(others, self._run(others, table), strict=True):
            values[member] = own
        return Outputs(values, self._n_classes, table)

    def _run(self, members: list[int], table: Table) -> list[Array]:
        if len(members) < 2 or table.n_rows < _ROWS_WORTH_THREADS:
            return [self._output(table, member) for member in members]
        return map_members(partial(self._output, table), members)

    def _output(self, table: Table, position: int) -> Array:
        member, blend = self.members[position], self.blend
        table = _seen(table, self.columns[position])
        if curves := blend.calibrators.get(blend.names[position]):
            return calibrated(member_output(member, table, "score", blend.classes), curves)
        return member_output(member, table, blend.kind, blend.classes)

    def _trees(self, members: Sequence[int]) -> dict[int, Tree]:
        """Return those of some members that are trees, with the output needed in their leaves."""
        trees = {}
        for member in members:
            columns = self.columns[member]
            schema = self.schema if columns is None else self.schema.select(columns)
            if tree := member_tree(self.members[member], schema, self.blend.classes):
                values = from_prepared(tree.values, self.blend.kind)
                trees[member] = tree.on_columns(columns).with_values(values)
        return trees

    @cached_property
    def _sum_plan(self) -> tuple[TreeSum | None, list[int]]:
        """A scorer of the trees' weighted sum, and the other members that count."""
        weights = self.blend.combiner.weights_
        counting = [member for member, weight in enumerate(weights) if weight.any()]
        trees, scaled = self._trees(counting), []
        for member, tree in trees.items():
            is_label = self.blend.kind == "label"
            values = one_hot(tree.values, self._n_classes) if is_label else tree.values
            is_plain = (weights[member] == 1).all()
            scaled.append(tree.with_values(values if is_plain else values * weights[member]))
        scorer = TreeSum(scaled, max(1, self._n_classes)) if scaled else None
        return scorer, [member for member in counting if member not in trees]

    @cached_property
    def _leaf_plan(self) -> tuple[TreeSum | None, Array, Array, list[int]]:
        """A scorer that gives each tree's leaf, the leaves' outputs, the trees, and the rest."""
        trees = self._trees(range(len(self.members)))
        others = [member for member in range(len(self.members)) if member not in trees]
        if not trees:
            return None, np.empty(0), np.empty(0), others
        numbered, first = [], 0.0
        for tree in trees.values():
            numbered.append(tree.with_values(first + np.arange(len(tree.values))))
            first += len(tree.values)
        scorer = TreeSum(numbered, len(trees), range(len(trees)))
        leaf_outputs = np.concatenate([tree.values for tree in trees.values()])
        return scorer, leaf_outputs, np.array(list(trees)), others


def ask_members(
    members: Members,
    table: Table,
    classes: Array | None,
    *,
    present: Callable[[str], Array] | None = None,
    labels_only: bool = False,
) -> dict[str, Answers]:
    """Run each member on a table, or on the rows in `present(its name)` alone."""

    def ask(name: str) -> Answers:
        member, own = members[name]
        if present is None:
            return Answers.ask(member, _seen(table, own), classes, labels_only)
        rows = np.flatnonzero(mask := present(name))
        asked = _seen(table.take(rows if len(rows) else slice(1)), own)  # Estimators want a row.
        answers = Answers.ask(member, asked, classes, labels_only)
        return (answers if len(rows) else answers.take(rows)).spread_over(mask)

    return dict(zip(members, map_members(ask, list(members)), strict=True))


def _seen(table: Table, columns: Array | None) -> Table:
    return table if columns is None else table.select(columns)
