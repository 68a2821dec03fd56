"""Writing a fitted model's outputs as a sum of terms, each of which has a way to be explained."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.contracts.combiner import OutputKind, WeightedSum
from ensemble_core.contracts.learner import predict_table
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.ensembles.adapter.inspection import is_frozen
from ensemble_core.ensembles.adapter.trees import as_tree, can_convert
from ensemble_core.ensembles.boosting.fitted import FittedBoosting
from ensemble_core.ensembles.boosting.model import BoostedModel, WeightedMember, steps_of
from ensemble_core.ensembles.explaining.explanation import Scale
from ensemble_core.ensembles.explaining.scales import as_affine, boosting_scale
from ensemble_core.ensembles.members import (
    from_prepared,
    is_prepared,
    member_output,
    one_hot,
    select_columns,
)
from ensemble_core.ensembles.model import CombinedModel
from ensemble_core.runtime.arrays import Array
from ensemble_core.trees.tree import Tree


class MemberShare(NamedTuple):
    """How a member enters the explained model.

    Attributes
    ----------
    columns : ndarray or None
        The positions of the user's columns that it sees; None for all.
    matrix : ndarray of shape (n_member_outputs, n_outputs)
        What its outputs are multiplied by.
    """

    columns: Array | None
    matrix: Array

    def inner(self, columns: Array | None, matrix: Array) -> "MemberShare":
        """Return the place of a member of this member."""
        return MemberShare(self.among_users(columns), matrix @ self.matrix)

    def among_users(self, columns: Array | None) -> Array | None:
        """Return the positions among the user's columns of some that this member sees."""
        if self.columns is None:
            return columns
        return self.columns if columns is None else self.columns[columns]


@dataclass
class Decomposition:
    """A model's outputs (n_rows, n_outputs) as a sum.

    Attributes
    ----------
    schema : Schema
        The user's columns.
    constant : ndarray of shape (n_outputs,)
        The part that depends on no column.
    trees : list of iterators
        Each yields trees with their places, once. They are lazy, because a fit does not need them.
    offsets : list
        For each offset or exposure: its column, a function from a table to what it adds to the
        score, and what that is multiplied by in each output.
    exact : list
        Members that have `explain_prepared`, with their places.
    sampled : list
        All else, as functions of a table with their places.
    """

    schema: Schema
    constant: Array
    trees: list[Iterator[tuple[Tree, MemberShare]]] = field(default_factory=list)
    offsets: list[tuple[int, Callable[[Table], Array], Array]] = field(default_factory=list)
    exact: list[tuple[Any, MemberShare]] = field(default_factory=list)
    sampled: list[tuple[Callable[[Table], Array], MemberShare]] = field(default_factory=list)

    @property
    def needs_background(self) -> bool:
        """Whether it has terms that know nothing of how the training rows were spread."""
        return bool(self.exact or self.sampled)

    def sampled_outputs(self, table: Table) -> Array:
        """Return the sum of the terms that are sampled."""
        total = np.zeros((table.n_rows, len(self.constant)))
        for function, (columns, matrix) in self.sampled:
            total += function(select_columns(table, columns)).reshape(table.n_rows, -1) @ matrix
        return total

    def add_learner(self, learner: Any, place: MemberShare) -> None:
        """Add what one of our learners' `predict_prepared` gives."""
        model = getattr(learner, "model_", None)
        if isinstance(model, FittedBoosting):
            model = model.combined or model.boosted
        # After a warm start with new categories, earlier members read them as missing.
        is_current = not self.schema.is_extended or np.array_equal(
            learner.schema_.n_levels, self._schema_of(place.columns).n_levels
        )
        if hasattr(learner, "as_tree"):
            self.trees.append(iter([(learner.as_tree(), place)]))
        elif _explains_itself(learner) and not getattr(learner, "explains_log_odds", False):
            self.exact.append((learner, place))
        elif is_current and isinstance(model, CombinedModel) and _is_linear(model):
            self._add_combined(model, place)
        elif (
            is_current
            and isinstance(model, BoostedModel)
            and (link := as_affine(model.link, len(model.start)))
        ):
            self.constant += link.shift @ place.matrix
            self.add_scores(model, place.inner(None, link.matrix))
        else:
            self.sampled.append((partial(predict_table, learner), place))

    def add_scores(self, model: BoostedModel, place: MemberShare) -> None:
        """Add a boosted model's raw scores."""
        self.constant += model.start @ place.matrix
        if (offsets := model.offsets) is not None:
            per_unit = model.schemes[0].offset_scores(np.ones(1))[0] @ place.matrix
            for role in "offset", "exposure":
                if (column := getattr(offsets, role)) is not None:
                    column = column if place.columns is None else int(place.columns[column])
                    alone: dict[str, Any] = {"offset": None, "exposure": None, role: column}
                    self.offsets.append((column, replace(offsets, **alone).values, per_unit))
        trees, classes = [], model.classes_of_members
        for term in model.counted:
            if tree := self._tree(term.member, place, term.features, classes):
                trees.append((term, tree))
            else:
                self._add_term(model, term, place)
        self.trees.append(_boosted_trees(model, trees, place))

    def _add_term(self, model: BoostedModel, term: WeightedMember, place: MemberShare) -> None:
        scheme, classes = model.scheme_of(term), model.classes_of_members

        def scores(output: Array) -> Array:
            steps = term.coefficient * steps_of(output, scheme, term.factors)
            return steps if steps.ndim == 2 else np.outer(steps, identity[term.column])

        identity = np.eye(len(model.start))
        is_number = classes is None and getattr(term.member, "output_shape", None) == ()
        if is_number and is_prepared(term.member) and (step := as_affine(_of_first(scores), 1)):
            self.constant += step.shift @ place.matrix
            self.add_learner(term.member, place.inner(term.features, step.matrix))
            return

        def function(table: Table) -> Array:
            return scores(member_output(term.member, table, scheme.needs, classes))

        self.sampled.append((function, place.inner(term.features, identity)))

    def _add_combined(self, model: CombinedModel, place: MemberShare) -> None:
        fitted, identity = model.combiner, np.eye(len(place.matrix))
        weights = model.weights if fitted.classes is None else model.weights / model.weights.sum()
        if (shrinkage := model.shrinkage) is not None:
            self.constant += np.atleast_1d(shrinkage(np.zeros(1))) @ place.matrix
            weights = weights * shrinkage.share
        trees = []
        for position, (member, columns) in enumerate(model.members().values()):
            if not weights[position].any():
                continue
            inner = place.inner(columns, identity * weights[position])
            if fitted.names[position] in fitted.calibrators:
                whole = inner._replace(columns=place.columns)
                self.sampled.append((partial(model.output_of, position=position), whole))
            elif tree := self._tree(member, place, columns, fitted.classes):
                trees.append((tree, inner))
            elif is_prepared(member) and fitted.kind != "label":
                self.add_learner(member, inner)
            elif fitted.kind != "label" and self._is_frozen_alike(member, inner, fitted.classes):
                self.add_learner(member.estimator, inner)
            else:
                self.sampled.append((partial(_summand, member, fitted.kind, fitted.classes), inner))
        n_voted = len(identity) if fitted.kind == "label" else 0
        self.trees.append((_with_votes(make_tree(), n_voted), inner) for make_tree, inner in trees)

    def _is_frozen_alike(self, member: Any, place: MemberShare, classes: Array | None) -> bool:
        """Return whether it is one of our models, frozen, that reads the same numbers."""
        if not (is_frozen(member) and is_prepared(inner := member.estimator)):
            return False
        schemas = inner.schema_, self._schema_of(place.columns)
        # Such a model would get zeros from a sparse table where it expects missing values.
        is_alike = all(s.is_plain and not (s.rules and s.rules.absent_is_missing) for s in schemas)
        return is_alike and (classes is None or np.array_equal(inner.classes_, classes))

    def _tree(
        self, member: Any, place: MemberShare, columns: Array | None, classes: Array | None
    ) -> Callable[[], Any] | None:
        """Return a function that gives a member as a tree, if it is one."""
        if is_prepared(member) and hasattr(member, "as_tree"):
            return member.as_tree  # type: ignore[no-any-return]
        schema = self._schema_of(place.among_users(columns))
        return partial(as_tree, member, schema, classes) if can_convert(member, schema) else None

    def _schema_of(self, columns: Array | None) -> Schema:
        return self.schema if columns is None else self.schema.select(columns)


def decompose(estimator: Any) -> tuple[Decomposition, Scale]:
    """Return the outputs that are explained for a fitted learner, and their scale."""
    if (boosted := _summed_model(estimator)) is not None:
        scale, (matrix, shift) = boosting_scale(boosted, estimator.task_)
        parts = Decomposition(estimator.schema_, shift.copy())
        parts.add_scores(boosted, MemberShare(None, matrix))
        return parts, scale
    has_classes = hasattr(estimator, "classes_")
    matrix = np.eye(len(estimator.classes_) if has_classes else max((1, *estimator.output_shape)))
    if estimator.task_ == "classification" and len(matrix) == 2:
        matrix = matrix[:, 1:]
    parts = Decomposition(estimator.schema_, np.zeros(matrix.shape[1]))
    if _explains_itself(estimator) and getattr(estimator, "explains_log_odds", False):
        parts.exact.append((estimator, MemberShare(None, np.eye(matrix.shape[1]))))
        return parts, "log-odds"
    parts.add_learner(estimator, MemberShare(None, matrix))
    return parts, "probability" if has_classes else "prediction"


def needs_background(estimator: Any) -> bool:
    """Return, at little cost, whether a fitted ensemble has more than trees to explain."""
    model = estimator.model_
    is_sum = _is_linear(model) if isinstance(model, CombinedModel) else _summed_model(estimator)
    if is_sum and all(hasattr(member, "as_tree") for member in model.estimators):
        return False
    return decompose(estimator)[0].needs_background


def _summed_model(estimator: Any) -> BoostedModel | None:
    """Return the boosted model of an estimator that predicts with its weighted sum."""
    model = getattr(estimator, "model_", None)
    return model.boosted if isinstance(model, FittedBoosting) and model.combined is None else None


def _explains_itself(learner: Any) -> bool:
    return hasattr(learner, "explain_prepared")


def _is_linear(model: CombinedModel) -> bool:
    """Return whether a combiner's result is a weighted sum of the members' outputs."""
    fitted = model.combiner
    combiner = fitted.combiner
    if not (isinstance(combiner, WeightedSum) and combiner.is_sum):
        return False
    # Class totals are divided by their sum, which is constant if each member's outputs sum to 1.
    sums_to_one = fitted.kind != "score" or "score" not in model.roster().gives
    is_plain = fitted.classes is None or (model.weights.ndim == 1 and sums_to_one)
    return is_plain and type(combiner).finish is WeightedSum.finish


def _boosted_trees(
    model: BoostedModel, trees: list[tuple[WeightedMember, Callable[[], Tree]]], place: MemberShare
) -> Iterator[tuple[Tree, MemberShare]]:
    for term, make_tree in trees:
        steps, matrix = term_steps(model, term, tree := make_tree())
        yield tree.with_values(steps), place.inner(term.features, matrix)


def term_steps(model: BoostedModel, term: WeightedMember, tree: Tree) -> tuple[Array, Array]:
    """Return the steps in the leaves of a term's tree, and the matrix that makes them scores."""
    scheme, width = model.scheme_of(term), len(model.start)
    steps = steps_of(from_prepared(tree.values, scheme.needs), scheme, term.factors)
    matrix = np.eye(1, width, term.column) if steps.ndim == 1 else np.eye(width)
    return steps, term.coefficient * matrix


def _with_votes(tree: Tree, n_classes: int) -> Tree:
    """Return a tree whose leaves vote among some classes; with 0 classes, the tree as it is."""
    if not n_classes:
        return tree
    return tree.with_values(one_hot(from_prepared(tree.values, "label"), n_classes))


def _of_first(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda rows: function(rows[:, 0])


def _summand(member: Any, kind: OutputKind, classes: Array | None, table: Table) -> Array:
    output = member_output(member, table, kind, classes)
    return one_hot(output, len(classes)) if kind == "label" and classes is not None else output
