"""What a fitted ensemble must offer, and the fitted model of bagging and committees."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from ensemble_core.contracts.combiner import Combiner, Outputs, Roster, WeightedSum, add_output
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.ensembles.calibration import Shrinkage, best_constant, calibrated, fit_shrinkage
from ensemble_core.ensembles.combining import (
    FittedCombiner,
    choose_combiner,
    kind_needed,
    must_learn,
)
from ensemble_core.ensembles.exporting.refusal import exporting, in_member
from ensemble_core.ensembles.exporting.trees import export_trees
from ensemble_core.ensembles.held_out.comparison import cross_fit, score_ensemble
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.ensembles.held_out.sources import HeldOut
from ensemble_core.ensembles.member_settings import has_offset
from ensemble_core.ensembles.members import (
    Member,
    Members,
    from_prepared,
    member_output,
    member_tree,
    one_hot,
    roster_of,
    select_columns,
    sum_importances,
)
from ensemble_core.ensembles.pickling import packed, unpacked, without_caches
from ensemble_core.ensembles.workers import map_members
from ensemble_core.graph.table import GraphTable
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.storable import storable
from ensemble_core.runtime.threads import even_slices, n_threads
from ensemble_core.trees.predicting.tree_sum import TreeSum
from ensemble_core.trees.tree import Tree
from ensemble_core.validation.held_out_summary import ScoredRows
from ensemble_core.validation.metrics import SMALLEST_PROBABILITY, MetricSpec
from ensemble_core.validation.plan import SMALL_TABLE_ROWS

BLOCK_VALUES = 2**20  # The most members' outputs that a thread holds at once.
ROWS_FOR_THREADS = 2048
LEAST_SHRINKAGE_ROWS = 20


class FittedModel(Protocol):
    """What an ensemble estimator keeps as `model_`. It is plain data, and never changes."""

    @property
    def estimators(self) -> list[Any]:
        """The fitted members."""

    @property
    def weights(self) -> Array:
        """The weight of each member."""

    @property
    def combiner(self) -> FittedCombiner | None:
        """What joins the members, if that is a combiner."""

    def predict(self, table: Table) -> Array:
        """Return probabilities (n_rows, n_classes), or predictions (n_rows,)."""

    def predict_row(self, row: Array) -> Array | None:
        """Like `predict`, for one row of `Table.matrix`; None if the model needs a table."""

    def export(self, table: GraphTable) -> Array:
        """Return what `predict` gives, as a `Tensor`."""

    def importances(self) -> Array:
        """Return each column's importance. They sum to 1."""


class RecombinableModel(FittedModel, Protocol):
    """A fitted model whose members can be joined by another combiner without training again."""

    @property
    def has_voters(self) -> bool:
        """Whether each member predicts the whole target. If not, `roster` raises an error."""

    @property
    def is_selected(self) -> bool:
        """Whether members were dropped for how they did on held-out rows."""

    def members(self) -> Members:
        """Return the members by name."""

    def roster(self) -> Roster:
        """Describe the members to a combiner."""

    def with_combiner(self, spec: Any, held_out: HeldOut) -> Self:
        """Return the model with another combiner, which may learn from held-out outputs."""

    def updated(self, predictions: Predictions) -> Self:
        """Return the model after its online combiner has learned from more rows."""


class TrainingResult(NamedTuple):
    """What training returns to an estimator.

    Attributes
    ----------
    model : FittedModel
        What predicts.
    attributes : dict
        The estimator's other fitted attributes, such as `stop_reason_`.
    held_out : HeldOut or None
        Where to get outputs on rows that the members were not trained on.
    scored : callable or None
        Gives the whole model's outputs on such rows, if the fit has them at little cost.
    """

    model: Any
    attributes: dict[str, Any]
    held_out: HeldOut | None = None
    scored: Callable[[], ScoredRows | None] | None = None


@storable(name="combined_model")
@dataclass(frozen=True, eq=False)
class CombinedModel:
    """Fitted members and a fitted combiner. Its memory does not grow with members times rows.

    Attributes
    ----------
    estimators : list
        The fitted members, in the order of `names`.
    columns : list
        For each member, the positions of the columns that it sees; None for all.
    combiner : FittedCombiner
        What joins them.
    schema : Schema
        The ensemble's columns.
    shrinkage : Shrinkage or None
        What is applied to the combiner's result.
    is_selected : bool
        Whether members were dropped for how they did on held-out rows.
    """

    estimators: list[Any]
    columns: list[Array | None]
    combiner: FittedCombiner
    schema: Schema
    shrinkage: Shrinkage | None = None
    is_selected: bool = False

    has_voters = True

    def __getstate__(self) -> dict[str, Any]:
        return without_caches(self) | {"estimators": packed(self.estimators)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, estimators=unpacked(state["estimators"]))

    @classmethod
    def train(
        cls,
        members: Members,
        combiner: Combiner,
        roster: Roster,
        held_out: Predictions | None,
        schema: Schema,
    ) -> Self:
        """Fit a combiner to some members, and keep those that it uses."""
        fitted = FittedCombiner.train(combiner, roster, held_out)
        kept = [members[name] for name in fitted.names]
        return cls(
            [member.estimator for member in kept],
            [member.columns for member in kept],
            fitted,
            schema,
            _learned_shrinkage(combiner, held_out, members),
            is_selected=fitted.combiner.learns and fitted.combiner.kept_ is not None,
        )

    def check(self) -> None:
        """Refuse fields that do not belong together, as in a damaged file."""
        positions = [columns for columns in self.columns if columns is not None]
        sizes = {len(self.estimators), len(self.columns), len(self.names), len(self.weights)}
        if len(sizes) > 1 or any(((p < 0) | (p >= self.schema.n_columns)).any() for p in positions):
            raise InputError("The members, their columns and their weights do not match.")

    @property
    def names(self) -> list[str]:
        return self.combiner.names

    @property
    def weights(self) -> Array:
        return self.combiner.combiner.weights_

    def members(self) -> Members:
        return dict(zip(self.names, map(Member, self.estimators, self.columns), strict=True))

    def roster(self) -> Roster:
        members, combiner = dict(zip(self.names, self.estimators, strict=True)), self.combiner
        roster = roster_of(members, combiner.classes)
        return replace(
            roster, output_shape=self.output_shape, has_labels=combiner.combiner.has_labels_
        )

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction, if it is not a class."""
        return self.combiner.combiner.output_shape_

    def importances(self) -> Array:
        weights = np.abs(self.weights).reshape(len(self.estimators), -1).mean(axis=1)
        return sum_importances(list(self.members().values()), weights, self.schema.n_columns)

    def with_combiner(self, spec: Any, held_out: HeldOut) -> "CombinedModel":
        model = recombine(self.members(), self.roster(), spec, held_out, self.schema)
        if spec is None and not self.combiner.combiner.learns:  # It was made for the plain mean.
            model = replace(model, shrinkage=self.shrinkage)
        return replace(model, is_selected=self.is_selected or model.is_selected)

    def updated(self, predictions: Predictions) -> Self:
        # Other threads may be predicting, and other models may share the combiner.
        combiner = replace(self.combiner, combiner=copy.deepcopy(self.combiner.combiner))
        return replace(self, combiner=combiner.update(predictions))

    def held_out_scores(self, held_out: HeldOut, metric: MetricSpec) -> pd.DataFrame:
        """Return a table with the score of each member and of the whole ensemble."""
        predictions = held_out.for_scoring(self.members(), self.roster(), self.is_selected)
        return score_ensemble(predictions, self.combiner.combiner, self.shrink, metric)

    def scored(self, held_out: HeldOut) -> ScoredRows:
        """Return the outputs on held-out rows, from combiners that did not learn from them."""
        predictions = held_out.for_scoring(self.members(), self.roster(), self.is_selected)
        combined, _, rows = cross_fit(predictions, self.combiner.combiner)
        y, weight = predictions.targets[rows], predictions.weight[rows]
        times = predictions.folds[rows] if predictions.ordered else None
        return ScoredRows(self.shrink(combined)[rows], y, weight, times)

    def shrink(self, combined: Array) -> Array:
        """Apply the shrinkage, if there is any, to the combiner's result."""
        combined = combined if self.shrinkage is None else self.shrinkage(combined)
        if self.combiner.combiner.has_labels_:  # Scikit-learn wants them strictly between 0 and 1.
            return combined.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        return combined

    def predict_row(self, row: Array) -> None:
        return None

    def predict(self, table: Table) -> Array:
        combiner = self.combiner.combiner
        if combiner.is_sum and isinstance(combiner, WeightedSum):
            return self.shrink(combiner.finish(self._weighted_sum(table)))
        step = max(1, BLOCK_VALUES // (len(self.estimators) * self._width))
        if table.n_rows <= step:
            return self.shrink(combiner.combine(self._all_outputs(table)))
        combined = np.empty(self._shape(table))

        def fill(rows: slice) -> None:
            combined[rows] = combiner.combine(self._all_outputs(table.take(rows)))

        map_members(fill, even_slices(table.n_rows, -(-table.n_rows // step)))
        return self.shrink(combined)

    def export(self, table: GraphTable) -> Array:
        combiner = self.combiner.combiner
        if combiner.is_sum and isinstance(combiner, WeightedSum):
            trees, others = self._weighted_trees()
            total = export_trees(table.matrix, trees, [0] * len(trees), np.zeros(self._width))
            total = total if self._n_classes or self.output_shape else total[:, 0]
            for member in others:
                total = add_output(total, self._exported(table, member), self.weights[member])
            with exporting(combiner):
                return self.shrink(combiner.finish(total))
        values = np.stack([self._exported(table, member) for member in range(len(self.names))])
        with exporting(combiner):
            return self.shrink(combiner.export(Outputs(values, self._n_classes, table)))

    def _exported(self, table: GraphTable, position: int) -> Array:
        with in_member(self.names[position]):
            return self.output_of(table, position)

    @cached_property
    def _n_classes(self) -> int:
        return 0 if self.combiner.classes is None else len(self.combiner.classes)

    def _shape(self, table: Table) -> tuple[int, ...]:
        return table.n_rows, *((self._n_classes,) if self._n_classes else self.output_shape)

    @cached_property
    def _width(self) -> int:
        return self._n_classes or math.prod(self.output_shape)

    def _weighted_sum(self, table: Table) -> Array:
        score_trees, others = self._tree_sum
        shape = self._shape(table)
        total = (
            score_trees(table.numbers_as_stored).reshape(shape) if score_trees else np.zeros(shape)
        )
        batch_size = n_threads() if others else 1
        for start in range(0, len(others), batch_size):
            members = others[start : start + batch_size]
            for member, values in zip(members, self._run(members, table), strict=True):
                add_output(total, values, self.weights[member])
        return total

    def _all_outputs(self, table: Table) -> Outputs:
        find_leaves, leaf_outputs, tree_members, others = self._leaf_finder
        is_label = self.combiner.kind == "label"
        shape = (table.n_rows,) if is_label else self._shape(table)
        values = np.empty((len(self.estimators), *shape), np.intp if is_label else np.float64)
        if find_leaves:
            values[tree_members] = leaf_outputs.take(
                find_leaves(table.numbers).T.astype(np.intp), 0
            )
        for member, output in zip(others, self._run(others, table), strict=True):
            values[member] = output
        return Outputs(values, self._n_classes, table)

    def _run(self, members: list[int], table: Table) -> list[Array]:
        if len(members) < 2 or table.n_rows < ROWS_FOR_THREADS:
            return [self.output_of(table, member) for member in members]
        return map_members(partial(self.output_of, table), members)

    def output_of(self, table: Table, position: int) -> Array:
        """Return one member's outputs, of the kind that the combiner takes."""
        member, fitted = self.estimators[position], self.combiner
        table = select_columns(table, self.columns[position])
        if curves := fitted.calibrators.get(fitted.names[position]):
            return calibrated(member_output(member, table, "score", fitted.classes), curves)
        return member_output(member, table, fitted.kind, fitted.classes)

    def _trees(self, members: Sequence[int]) -> dict[int, Tree]:
        """Return those of some members that are trees, with the output needed in their leaves."""
        trees = {}
        for member in members:
            columns = self.columns[member]
            schema = self.schema if columns is None else self.schema.select(columns)
            if tree := member_tree(self.estimators[member], schema, self.combiner.classes):
                as_needed = partial(from_prepared, kind=self.combiner.kind)
                trees[member] = tree.on_columns(columns).map_values(as_needed)
        return trees

    @cached_property
    def _tree_sum(self) -> tuple[TreeSum | None, list[int]]:
        """A predictor of the trees' weighted sum, and the other members that have weight."""
        trees, others = self._weighted_trees()
        return TreeSum(trees, self._width) if trees else None, others

    def _weighted_trees(self) -> tuple[list[Tree], list[int]]:
        """Return the trees, multiplied by their weights, and the other members that have weight."""
        weights = self.weights
        counting = [member for member, weight in enumerate(weights) if weight.any()]
        trees, scaled = self._trees(counting), []
        for member, tree in trees.items():
            if self.combiner.kind == "label":
                tree = tree.map_values(partial(one_hot, n_classes=self._n_classes))
            is_plain = (weights[member] == 1).all()
            scaled.append(
                tree if is_plain else tree.map_values(partial(np.multiply, weights[member]))
            )
        return scaled, [member for member in counting if member not in trees]

    @cached_property
    def _leaf_finder(self) -> tuple[TreeSum | None, Array, Array, list[int]]:
        """A predictor of each tree's leaf, the leaves' outputs, the trees and the other members."""
        trees = self._trees(range(len(self.estimators)))
        others = [member for member in range(len(self.estimators)) if member not in trees]
        if not trees:
            return None, np.empty(0), np.empty(0), others
        numbered, first = [], 0.0
        for tree in trees.values():
            numbered.append(tree.with_values(first + np.arange(len(tree.values))))
            first += len(tree.values)
        predictor = TreeSum(numbered, len(trees), range(len(trees)))
        leaf_outputs = np.concatenate([tree.values for tree in trees.values()])
        return predictor, leaf_outputs, np.array(list(trees)), others


def recombine(
    members: Members, roster: Roster, spec: Any, held_out: HeldOut, schema: Schema
) -> CombinedModel:
    """Join members that are already fitted. Held-out outputs are computed only if needed."""
    combiner, predictions = choose_combiner(spec, roster), None
    if must_learn(combiner, roster):
        labels_only = kind_needed(combiner, roster.classes) == "label"
        predictions = held_out.predictions(members, roster, labels_only)
    return CombinedModel.train(members, combiner, roster, predictions, schema)


def _learned_shrinkage(
    combiner: Combiner, held_out: Predictions | None, members: Members
) -> Shrinkage | None:
    """On a small table a combiner can learn noise, which shows on rows that it did not see."""
    if held_out is None or held_out.classes is not None or held_out.metric is not None:
        return None
    if not (combiner.learns and LEAST_SHRINKAGE_ROWS <= len(held_out) < SMALL_TABLE_ROWS):
        return None
    if held_out.has_labels or any(has_offset(member.estimator) for member in members.values()):
        return None  # Mixing in a constant would weaken an offset.
    outputs, _, rows = cross_fit(held_out, combiner)
    y, weight = held_out.targets, held_out.weight
    return fit_shrinkage(outputs[rows], y[rows], weight[rows], best_constant(y, weight, 0))
