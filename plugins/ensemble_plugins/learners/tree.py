"""The native histogram tree, and the stump."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ensemble_core.kit import (
    Array,
    Classifier,
    Count,
    Dataset,
    Fraction,
    Gradients,
    Grower,
    Growth,
    InputError,
    Learner,
    NonNegative,
    Problem,
    Regressor,
    Rows,
    Run,
    Seed,
    Solution,
    Table,
    Tree,
    find_leaves,
)
from ensemble_plugins.learners.constraints import directions

Auto = Literal["auto"]
Direction = Literal[-1, 0, 1]
CRITERIA: dict[str, Any] = {"gini": "squared", "squared_error": "squared", "log_loss": "entropy"}
RANDOM_SHARES = {"best": 0.0, "mixed": 0.8, "random": 1.0}
# What "auto" means where the recipe gives no hint: a fully grown tree.
ALONE = {
    "criterion": "squared",
    "max_depth": None,
    "max_leaf_nodes": None,
    "min_samples_leaf": 1,
    "min_child_weight": 0.0,
    "max_features": None,
    "splitter": "best",
    "l2_regularization": 0.0,
    "category_smoothing": 0.0,
}
WIDE = 500
SHAPE = ("max_depth", "max_leaf_nodes", "max_features", "splitter")


class HistogramTree(Learner):
    """A decision tree on binned columns, with missing values and categories taken natively.

    A parameter left at "auto" suits the recipe: alone and in bagging the tree is grown in full,
    and in boosting the scheme chooses. A limit on size that you set is the only one, and such a
    tree tries every cut of every column unless you say otherwise.

    Args:
        max_depth: The most splits on the way to a leaf; None for no limit.
        max_leaf_nodes: The most leaves; the best split is then always made first.
        min_samples_leaf: The fewest rows in a leaf.
        min_child_weight: The least weight or, in Newton boosting, Hessian in a leaf.
        max_features: How many columns each node draws: a count, a share, "sqrt" or "log2".
        splitter: "random" tries one random cut per column, as extra trees do. With "mixed",
            four trees in five do that, and the others find the best cuts.
        criterion: For classes: "gini", "entropy", "error", or "exponential" (Real AdaBoost's).
        max_bins: The most bins per numeric column. Every category has a bin of its own.
        bin_weights: With "hessian", boosting places the bin edges anew in every round, by the
            Hessians or the round's weights. That is several times slower, and helps with few bins.
        l1_regularization: Shrinks each leaf's gradient sum towards 0 by this much.
        l2_regularization: Is added to each leaf's weight or Hessian.
        min_gain: The least fall in the objective that is worth a split.
        monotonic_cst: -1, 0 or +1 for each column, in order or by name.
        category_penalty: How much of the gain that noise yields per level is deducted from a
            category split, so that a column cannot win just by having many levels.
        category_smoothing: How many rows of the node's mean are mixed into each level when
            the levels are put in order.
        random_state: The seed for `max_features` and `splitter`.

    Attributes:
        tree_: The fitted `Tree`.
        gains_: The fall in the objective, by column.
        gain_columns_: The columns that those are of; None for all.
    """

    reads_sparse = True

    tree_: Tree
    gains_: Array
    gain_columns_: Array | None = None

    def __init__(
        self,
        max_depth: Count | Auto | None = "auto",
        *,
        max_leaf_nodes: Annotated[int, Field(ge=2)] | Auto | None = "auto",
        min_samples_leaf: Count | Auto = "auto",
        min_child_weight: NonNegative | Auto = "auto",
        max_features: Count | Fraction | Literal["auto", "sqrt", "log2"] | None = "auto",
        splitter: Literal["auto", "best", "random", "mixed"] = "auto",
        criterion: Literal[
            "auto", "gini", "squared_error", "entropy", "log_loss", "error", "exponential"
        ] = "auto",
        max_bins: Annotated[int, Field(ge=2, le=65_535)] = 255,
        bin_weights: Literal["sample", "hessian"] = "sample",
        l1_regularization: NonNegative = 0.0,
        l2_regularization: NonNegative | Auto = "auto",
        min_gain: NonNegative = 0.0,
        monotonic_cst: Sequence[Direction] | dict[Any, Direction] | np.ndarray | None = None,
        category_penalty: NonNegative = 1.0,
        category_smoothing: NonNegative | Auto = "auto",
        random_state: Seed = None,
    ) -> None:
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.min_child_weight = min_child_weight
        self.max_features = max_features
        self.splitter = splitter
        self.criterion = criterion
        self.max_bins = max_bins
        self.bin_weights = bin_weights
        self.l1_regularization = l1_regularization
        self.l2_regularization = l2_regularization
        self.min_gain = min_gain
        self.monotonic_cst = monotonic_cst
        self.category_penalty = category_penalty
        self.category_smoothing = category_smoothing
        self.random_state = random_state

    def learn(self, data: Dataset) -> None:
        # Fixed-point sums keep more digits of a target that is centred.
        centre = float(np.average(data.y, weights=data.weight)) if data.classes is None else 0
        settings = self.settings(data, {}, takes_gradients=False)
        # A forest's trees hand their growers on, because fresh memory is slow to touch.
        idle: list[Grower] = data.table.prepared(("growers", self.max_bins, settings), list)
        try:
            grower = idle.pop()
        except IndexError:
            grower = Grower(data.table.bins(self.max_bins), *settings)
        load = grower.load(slice(None), data.y - centre, 1.0, data.weight)
        grown = grower.grow([load], np.random.default_rng(self.random_state))
        idle.append(grower)
        grown.tree.values += centre
        self.adopt(grown.tree, grown.gains)

    def adopt(self, tree: Tree, gains: Array) -> None:
        """Become a grown tree."""
        self.tree_, self.gains_, self.gain_columns_ = tree, gains, None
        if len(gains) > WIDE:  # A number for every column would be most of the model.
            self.gain_columns_ = np.flatnonzero(gains)
            self.gains_ = gains[self.gain_columns_]

    def predict_prepared(self, table: Table) -> Array:
        return self.tree_.values.take(find_leaves(self.tree_, table.numbers), axis=0)

    def as_tree(self) -> Tree:
        return self.tree_

    def solver(self, data: Dataset, hints: Mapping[str, Any]) -> "TreeSolver":
        return TreeSolver(self, data, hints)

    @property
    def learns_from_sums(self) -> bool:
        return self.bin_weights == "sample"

    def apply(self, X: Any) -> Array:
        """Return the number of each row's leaf."""
        matrix = self.conform(X).numbers
        return find_leaves(self.tree_, matrix)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain of all splits."""
        shares: Array = self.gains_ / (self.gains_.sum() or 1)
        if self.gain_columns_ is None:
            return shares
        of_all = np.zeros(self.n_features_in_)
        of_all[self.gain_columns_] = shares
        return of_all

    def settings(
        self, data: Dataset, hints: Mapping[str, Any], *, takes_gradients: bool
    ) -> tuple[Growth, Any, int]:
        """Return a `Grower`'s arguments after the bins, with the hints in place of "auto"."""
        given = {name: getattr(self, name) for name in ALONE if getattr(self, name) != "auto"}
        if given.keys() & {"max_depth", "max_leaf_nodes"}:
            given = {name: ALONE[name] for name in SHAPE} | given
        settings = {name: hints.get(name, alone) for name, alone in ALONE.items()} | given
        criterion = settings.pop("criterion")
        criterion, n_classes = CRITERIA.get(criterion, criterion), 0
        if data.classes is not None:
            n_classes = len(data.classes)
        elif criterion != "squared":
            raise InputError(
                f"The criterion {criterion!r} is for classes, but this tree regresses."
            )
        growth = Growth(
            n_tried=_count_features(settings.pop("max_features"), data.table.schema.n_columns),
            random_share=RANDOM_SHARES[settings.pop("splitter")],
            criterion=criterion,
            l1_regularization=self.l1_regularization,
            min_gain=self.min_gain,
            category_penalty=self.category_penalty,
            monotonic=self._directions(data.table, n_classes),
            **settings,
        )
        kind = "labels" if n_classes else "gradients" if takes_gradients else "targets"
        return growth, kind, n_classes

    def _directions(self, table: Table, n_classes: int) -> tuple[int, ...]:
        if self.monotonic_cst is None:
            return ()
        wanted = directions(self.monotonic_cst, table)
        if any(wanted) and n_classes > 2:
            raise InputError("monotonic_cst has no meaning with more than two classes.")
        return wanted


def _count_features(max_features: Any, n_columns: int) -> int | None:
    if isinstance(max_features, str):
        return max(1, int(getattr(math, max_features)(n_columns)))
    if isinstance(max_features, float):
        return max(1, int(max_features * n_columns))
    return None if max_features is None else int(max_features)


class TreeSolver:
    """Sums boosting's problems straight into histograms."""

    def __init__(self, learner: HistogramTree, data: Dataset, hints: Mapping[str, Any]) -> None:
        self._learner, self._data, self._hints = learner, data, hints
        self._growers: dict[bool, Grower] = {}

    def solve(
        self, problem: Problem, run: Run, weight: Array | None, rng: np.random.Generator
    ) -> Solution:
        data = self._data
        grower = self._grower(problem, run, weight)
        is_raw = self._hints.get("raw_targets", False)
        centre = run.mean(lambda rows: problem.values(rows)[0]) if is_raw else 0.0  # As in `learn`.

        def load(rows: Rows) -> Any:
            multiplier = None if weight is None else weight[rows.here]
            target, own_weight = problem.values(rows)
            target = target - centre if centre else target
            return grower.load(rows.here, target, own_weight, multiplier)

        grown = grower.grow(run.each(load), rng, wants_leaves=True)
        grown.tree.values += centre
        member = copy.copy(self._learner)
        member.adopt(grown.tree, grown.gains)
        return Solution(member.mark_fitted(data.table.schema, data.classes), grown.leaves)

    def _grower(self, problem: Problem, run: Run, weight: Array | None) -> Grower:
        learner, table, is_newton = self._learner, self._data.table, isinstance(problem, Gradients)
        if learner.bin_weights == "hessian":
            hessian = np.abs(problem.gathered(run)[1])
            table = table.reweighted(hessian if weight is None else hessian * weight)
            self._growers.clear()
        if is_newton not in self._growers:
            settings = learner.settings(self._data, self._hints, takes_gradients=is_newton)
            self._growers[is_newton] = Grower(table.bins(learner.max_bins), *settings)
        return self._growers[is_newton]


class TreeClassifier(Classifier, HistogramTree):
    """A histogram tree whose leaves hold class shares."""


class TreeRegressor(Regressor, HistogramTree):
    """A histogram tree whose leaves hold numbers."""


def stump(task: str, **parameters: Any) -> dict[str, Any]:
    """A tree with one split. It takes the other parameters of `tree`."""
    if "max_depth" in parameters:
        raise InputError("A stump has one split; use 'tree' to set max_depth.")
    return {"use": "tree", "max_depth": 1, **parameters}
