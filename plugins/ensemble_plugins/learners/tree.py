"""The decision tree and the stump. The core's `Grower` does the growing."""

import math
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from threading import Lock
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
from ensemble_plugins.learners.base import LEARNER_ATTRIBUTES, mean_and_scale
from ensemble_plugins.learners.constraints import interaction_sets, monotonic_directions
from ensemble_plugins.learners.matrices import WIDE

Auto = Literal["auto"]
Direction = Literal[-1, 0, 1]
Columns = list[Any] | tuple[Any, ...] | set[Any] | range | np.ndarray
Interactions = Literal["pairwise", "no_interactions"] | Sequence[Columns] | np.ndarray | None

# The grower's names for the criteria, where they differ from scikit-learn's.
CRITERIA: dict[str, Any] = {"gini": "squared", "squared_error": "squared", "log_loss": "entropy"}
RANDOM_SHARES = {"best": 0.0, "mixed": 0.8, "random": 1.0}  # The share of trees with random cuts.
# What "auto" means where the recipe gives no hint: a fully grown tree.
FULL_TREE = {
    "criterion": "squared",
    "max_depth": None,
    "max_leaf_nodes": None,
    "min_samples_leaf": 1,
    "min_child_weight": 0.0,
    "max_features": None,
    "splitter": "best",
    "l2_regularization": 0.0,
    "category_smoothing": 0.0,
    "sketch_size": None,
}
NEAR_ZERO = 1e-15
MANY_CLASSES, MANY_LEAVES = 8, 256  # From here on, sharing equal leaves is worth its time.
BOOSTING_SKETCH_SIZE = 7  # With H, a histogram's cell then fills one cache line.
# If the user limits a tree's size, these parameters ignore the recipe's hints.
SHAPE_PARAMETERS = ("max_depth", "max_leaf_nodes", "max_features", "splitter")


class HistogramTree(Learner):
    __doc__: str | None = f"""A decision tree on binned columns, which takes gaps and categories.

    A parameter left at "auto" depends on the recipe. Alone and in bagging, the tree is grown in
    full. In boosting, the scheme chooses. If you set `max_depth` or `max_leaf_nodes`, that is the
    only limit on size, and the tree tries every cut of every column unless you say otherwise.

    If y has several columns, one tree predicts them all. Numeric targets are standardised for the
    choice of splits, so their units do not matter. Labels are split by their total Gini impurity.

    Parameters
    ----------
    max_depth : int, None or "auto", default="auto"
        The maximum number of splits on the way to a leaf. None means no limit.
    max_leaf_nodes : int, None or "auto", default="auto"
        The maximum number of leaves. If it is set, the best split is always made first.
    min_samples_leaf : int or "auto", default="auto"
        The minimum number of rows in a leaf.
    min_child_weight : float or "auto", default="auto"
        The minimum weight in a leaf or, in Newton boosting, the minimum sum of Hessians.
    max_features : int, float, "sqrt", "log2", None or "auto", default="auto"
        The number or share of the columns that each node draws.
    splitter : "best", "random", "mixed" or "auto", default="auto"
        "random" tries one random cut in each column, as extra trees do. With "mixed", four trees
        in five do that, and the others search for the best cuts.
    criterion : str, default="auto"
        For classes: "gini", "entropy" (or "log_loss"), "error", or Real AdaBoost's "exponential".
        For numbers: "squared_error".
    max_bins : int, default=255
        The maximum number of bins in a numeric column. Every category has a separate bin.
    bin_weights : "sample" or "hessian", default="sample"
        With "hessian", boosting recomputes the bin edges in every round, from the Hessians or the
        round's weights. That is several times slower, and helps when there are few bins.
    l1_regularization : float, default=0.0
        Each leaf's sum of gradients is shrunk towards 0 by this much.
    l2_regularization : float or "auto", default="auto"
        Added to each leaf's weight or sum of Hessians.
    min_gain : float, default=0.0
        The minimum decrease of the objective for a split to be made.
    monotonic_cst : sequence or dict, optional
        -1, 0 or +1 for each column, in order or by name. One tree cannot keep several outputs
        monotonic, so boosting then grows a tree for each.
    interaction_cst : "pairwise", "no_interactions" or sequence of sets of columns, optional
        Which columns may occur together on the way to a leaf: any two, only one, or those of one
        set, given by position or name. The columns that are in no set form one more.
    category_penalty : float, default=1.0
        A split on categories is charged this multiple of the gain that noise would give them, so
        that a column cannot win just by having many categories.
    category_smoothing : float or "auto", default="auto"
        When categories are sorted for a split, each one's mean is shrunk towards the node's mean,
        with the weight of this many rows.
    sketch_size : int, None or "auto", default="auto"
        If there are more outputs than this, splits are chosen for this many random sums of them,
        which is faster. The leaf values stay exact. "auto" is 7 in boosting, and otherwise None.
    random_state : int, RandomState, Generator or None, default=None
        The seed for `max_features`, `splitter` and `sketch_size`.

    Attributes
    ----------
    tree_ : Tree
        The nodes and the leaf values, which are class probabilities or predictions.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the gain of all splits.
    gains_ : ndarray
        The total gain of each column in `gain_columns_`.
    gain_columns_ : ndarray or None
        On a wide table, the columns that have any gain. None means all columns.
    target_names_ : tuple of str
        The names of the columns of y, if it had several.
    {LEARNER_ATTRIBUTES}

    References
    ----------
    Breiman, Friedman, Olshen and Stone (1984), "Classification and regression trees".

    Iosipoi and Vakhrushev (2022), "SketchBoost: fast gradient boosted decision tree for
    multioutput problems".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from ensemble_core import build
    >>> X, y = load_iris(return_X_y=True)
    >>> model = build(dict(use="tree", max_depth=2))
    >>> model.fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    reads_sparse = True
    foreign_names = {
        name: ours
        for ours, names in {
            "max_leaf_nodes": "num_leaves max_leaves",
            "max_depth": "depth",
            "min_samples_leaf": "min_child_samples min_data_in_leaf",
            "min_child_weight": "min_sum_hessian_in_leaf",
            "l2_regularization": "reg_lambda lambda_l2 l2_leaf_reg",
            "l1_regularization": "reg_alpha lambda_l1",
            "min_gain": "gamma min_split_loss min_split_gain min_gain_to_split",
            "max_features": "colsample_bynode colsample_bylevel feature_fraction_bynode rsm",
            "max_bins": "max_bin border_count",
            "monotonic_cst": "monotone_constraints",
            "interaction_cst": "interaction_constraints",
            "category_smoothing": "cat_smooth",
        }.items()
        for name in names.split()
    }

    tree_: Tree
    gains_: Array
    gain_columns_: Array | None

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
        interaction_cst: Interactions = None,
        category_penalty: NonNegative = 1.0,
        category_smoothing: NonNegative | Auto = "auto",
        sketch_size: Count | Auto | None = "auto",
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
        self.interaction_cst = interaction_cst
        self.category_penalty = category_penalty
        self.category_smoothing = category_smoothing
        self.sketch_size = sketch_size
        self.random_state = random_state

    def learn(self, data: Dataset) -> None:
        target, centre, scale = _standardised(data)
        settings = self._grower_arguments(data, {}, False, target.shape[1:])
        # The trees of a forest reuse growers, because newly allocated memory is slow at first.
        idle_growers: list[Grower] = data.table.prepared(("growers", self.max_bins, settings), list)
        try:
            grower = idle_growers.pop()
        except IndexError:
            grower = Grower(data.table.bins(self.max_bins), *settings)
        load = grower.load(slice(None), target, 1.0, data.weight)
        grown = grower.grow([load], np.random.default_rng(self.random_state))
        idle_growers.append(grower)
        tree = grown.tree
        if data.task == "multilabel":  # Scikit-learn wants them strictly between 0 and 1.
            tree.values = tree.values.clip(NEAR_ZERO, 1 - NEAR_ZERO)
        elif data.classes is None:
            tree.values = tree.values * scale + centre
        elif data.n_classes >= MANY_CLASSES and tree.n_leaves > MANY_LEAVES:
            tree = tree.with_shared_leaves()
        self._set_tree(tree, grown.gains)

    def _set_tree(self, tree: Tree, gains: Array) -> None:
        """Store a grown tree as the fitted model."""
        self.tree_, self.gains_, self.gain_columns_ = tree, gains, None
        if len(gains) > WIDE:  # A gain for every column would take more room than the tree.
            self.gain_columns_ = np.flatnonzero(gains)
            self.gains_ = gains[self.gain_columns_]

    def predict_prepared(self, table: Table) -> Array:
        values, rows = self.tree_.stored_values()
        return values.take(rows[find_leaves(self.tree_, table.numbers)], axis=0)

    def as_tree(self) -> Tree:
        return self.tree_

    def solver(self, data: Dataset, hints: Mapping[str, Any]) -> "TreeSolver":
        return TreeSolver(self, data, hints)

    @property
    def multioutput(self) -> bool:
        """Whether one tree can have several outputs, which a monotonic constraint rules out."""
        wanted = self.monotonic_cst
        return not np.any(list(wanted.values()) if isinstance(wanted, Mapping) else wanted)

    @property
    def learns_from_sums(self) -> bool:
        return self.bin_weights == "sample"

    def apply(self, X: Any) -> Array:
        """Return the number of each row's leaf."""
        return find_leaves(self.tree_, self.conform(X).numbers)

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain of all splits."""
        shares: Array = self.gains_ / (self.gains_.sum() or 1)
        if self.gain_columns_ is None:
            return shares
        importances = np.zeros(self.n_features_in_)
        importances[self.gain_columns_] = shares
        return importances

    def resolved_parameters(self, hints: Mapping[str, Any]) -> dict[str, Any]:
        """Return what each parameter that is "auto" stood for, given the hints of its fit."""
        settings = self._settings(_in_boosting(hints) if hints else hints)
        if settings["criterion"] == "squared":
            settings["criterion"] = "squared_error" if self.task_ == "regression" else "gini"
        return {name: value for name, value in settings.items() if getattr(self, name) == "auto"}

    def _settings(self, hints: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters that may be "auto", with the hints in place of that."""
        given = {name: getattr(self, name) for name in FULL_TREE if getattr(self, name) != "auto"}
        if given.keys() & {"max_depth", "max_leaf_nodes"}:
            given = {name: FULL_TREE[name] for name in SHAPE_PARAMETERS} | given
        return {name: hints.get(name, default) for name, default in FULL_TREE.items()} | given

    def _grower_arguments(
        self,
        data: Dataset,
        hints: Mapping[str, Any],
        takes_gradients: bool,
        leaf_shape: tuple[int, ...],
    ) -> tuple[Growth, Any, int, int | None]:
        """Return a `Grower`'s arguments after the bins.

        `leaf_shape` is (n_outputs,) for vector leaves, and otherwise ().
        """
        settings = self._settings(hints)
        criterion = settings.pop("criterion")
        criterion, n_classes = CRITERIA.get(criterion, criterion), 0
        if data.classes is not None:
            n_classes = len(data.classes)
        elif criterion != "squared":
            raise InputError(
                f"The criterion {criterion!r} is for classes, but this tree regresses or has "
                "several labels."
            )
        growth = Growth(
            n_tried=_count_features(settings.pop("max_features"), data.table.schema.n_columns),
            random_share=RANDOM_SHARES[settings.pop("splitter")],
            criterion=criterion,
            l1_regularization=self.l1_regularization,
            min_gain=self.min_gain,
            category_penalty=self.category_penalty,
            monotonic=self._directions(data.table, n_classes),
            interactions=interaction_sets(self.interaction_cst, data.table),
            **settings,
        )
        kind = "labels" if n_classes else "gradients" if takes_gradients else "targets"
        return growth, kind, n_classes, leaf_shape[0] if leaf_shape else None

    def _directions(self, table: Table, n_classes: int) -> tuple[int, ...]:
        if self.monotonic_cst is None:
            return ()
        directions = monotonic_directions(self.monotonic_cst, table)
        if any(directions) and n_classes > 2:
            raise InputError("monotonic_cst has no meaning with more than two classes.")
        return directions


def _in_boosting(hints: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"sketch_size": BOOSTING_SKETCH_SIZE, **hints}


def _standardised(data: Dataset) -> tuple[Array, Array | float, Array | float]:
    """Return the target to grow a tree on, and the centre and scale that convert it back."""
    if data.task in ("classification", "multilabel"):
        return data.y, 0.0, 1.0
    if data.y.ndim == 1:  # Fixed-point sums keep more digits of a target that is centred.
        mean = float(np.average(data.y, weights=data.weight))
        return data.y - mean, mean, 1.0
    y, counts = np.asfortranarray(data.y), slice(None) if data.weight is None else data.weight > 0
    weight = None if data.weight is None else data.weight[counts]
    centre, scale = np.transpose([mean_and_scale(column[counts], weight) for column in y.T])
    return (y - centre) / scale, centre, scale


def _count_features(max_features: Any, n_columns: int) -> int | None:
    if isinstance(max_features, str):
        return max(1, int(getattr(math, max_features)(n_columns)))
    if isinstance(max_features, float):
        return max(1, int(max_features * n_columns))
    return None if max_features is None else int(max_features)


class TreeSolver:
    """Grows boosting's trees directly from the gradients or targets of each shard."""

    def __init__(self, learner: HistogramTree, data: Dataset, hints: Mapping[str, Any]) -> None:
        self._learner, self._data = learner, data
        self._hints = _in_boosting(hints)
        self._growers: dict[tuple[bool, tuple[int, ...]], Grower] = {}
        self._lock = Lock()

    def solve(
        self, problem: Problem, run: Run, weight: Array | None, rng: np.random.Generator
    ) -> Solution:
        data, bins = self._data, self._bins(problem, run, weight)
        # Only a shard's values show which grower is needed. It is made in this call's context,
        # where it may plan on all the threads and not on one shard's share of them.
        is_newton, context = isinstance(problem, Gradients), copy_context()
        # Targets that are not residuals are centred, for the same reason as in `learn`.
        is_raw = self._hints.get("raw_targets", False)
        centre = run.mean(lambda rows: problem.values(rows)[0]) if is_raw else 0.0

        def load(rows: Rows) -> tuple[Any, tuple[int, ...]]:
            multiplier = None if weight is None else weight[rows.here]
            target, row_weight = problem.values(rows)
            with self._lock:
                grower = context.run(self._grower, bins, is_newton, target.shape[1:])
            target = target - centre if centre else target
            return grower.load(rows.here, target, row_weight, multiplier), target.shape[1:]

        loads, leaf_shapes = zip(*run.each(load), strict=True)
        grower = self._grower(bins, is_newton, leaf_shapes[0])  # A worker may have no shard.
        posed = problem if isinstance(problem, Gradients) else Gradients(problem.values)
        grown = grower.grow(
            list(loads),
            rng,
            wants_leaves=True,
            importance=posed.importance,
            noise_factor=posed.noise_factor,
        )
        grown.tree.values += centre
        member = object.__new__(type(self._learner))  # `copy.copy` takes five times as long.
        member.__dict__ = self._learner.__dict__.copy()
        member._set_tree(grown.tree, grown.gains)
        return Solution(member.mark_fitted(data.table.schema, data.classes), grown.leaves)

    def _bins(self, problem: Problem, run: Run, weight: Array | None) -> Any:
        table = self._data.table
        if self._learner.bin_weights == "hessian":
            hessian = np.abs(problem.gathered(run)[1]).reshape(table.n_rows, -1).mean(axis=1)
            table = table.reweighted(hessian if weight is None else hessian * weight)
            self._growers.clear()
        return table.bins(self._learner.max_bins)

    def _grower(self, bins: Any, is_newton: bool, leaf_shape: tuple[int, ...]) -> Grower:
        if (key := (is_newton, leaf_shape)) not in self._growers:
            settings = self._learner._grower_arguments(self._data, self._hints, *key)
            self._growers[key] = Grower(bins, *settings)
        return self._growers[key]


class TreeClassifier(Classifier, HistogramTree):
    __doc__ = HistogramTree.__doc__


class TreeRegressor(Regressor, HistogramTree):
    __doc__ = HistogramTree.__doc__


def stump(task: str, **parameters: Any) -> dict[str, Any]:
    """A tree with one split.

    Parameters
    ----------
    task : "classification" or "regression"
        Supplied by the ensemble.
    **parameters
        Any parameters of `tree` except `max_depth`.

    Returns
    -------
    dict
        The spec of the tree.

    Examples
    --------
    >>> from ensemble_core import build
    >>> model = build("stump", task="regression").fit([[1], [2], [3], [4]], [0, 0, 8, 8])
    >>> model.predict([[0], [9]])
    array([0., 8.])
    """
    if "max_depth" in parameters:
        raise InputError("A stump has one split; use 'tree' to set max_depth.")
    return {"use": "tree", "max_depth": 1, **parameters}
