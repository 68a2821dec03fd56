"""`explain`, which adds up the Shapley values of a model's terms."""

import copy
from numbers import Integral
from typing import Any

import numpy as np

from ensemble_core.contracts.learner import Learner
from ensemble_core.data.table import MAX_DENSE_BYTES, SPARSE_BLOCK_CELLS, Table
from ensemble_core.ensembles.explaining.background import Background
from ensemble_core.ensembles.explaining.decomposition import MemberShare, decompose
from ensemble_core.ensembles.explaining.explanation import Explanation, feature_names
from ensemble_core.ensembles.explaining.sampling import sample_values
from ensemble_core.ensembles.members import select_columns
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import thread_limit
from ensemble_core.trees.explaining.shapley import TreeExplainer
from ensemble_core.trees.predicting.tree_sum import TreeSum
from ensemble_core.trees.tree import Tree

BACKGROUND_ADVICE = "Pass background=, such as 100 typical rows; on the command line, --background."


def explain(
    model: Any, X: Any, background: Any = None, *, n_permutations: int = 128
) -> Explanation:
    """Return the Shapley value of each column in each row: how much it adds to the output.

    An ensemble has this as a method. The values of trees and of linear regression are exact. Those
    of other members, and of a combiner that is not a weighted sum, are estimated by sampling.

    Parameters
    ----------
    model : estimator
        A fitted ensemble or built-in learner.
    X : table of shape (n_rows, n_columns)
        The rows to explain, as for `predict`.
    background : table, optional
        Rows to compare with, which makes all values interventional. The time grows with their
        number. By default, trees use the training weight on each path, and other members use
        centres of training rows that the model keeps.
    n_permutations : int, default=128
        How many orders of the columns are sampled, but at least 4 for each background row. Four
        times as many halve the errors.

    Returns
    -------
    Explanation

    References
    ----------
    Owen (1972), "Multilinear extensions of games".

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from ensemble_core import BoostingRegressor, explain
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = BoostingRegressor(n_estimators=50, random_state=0).fit(X, y)
    >>> sorted(explain(model, X).to_frame().abs().mean().nlargest(2).index)
    ['bmi', 's5']
    """
    if not isinstance(model, Learner):
        raise InputError(
            f"Only ensembles and built-in learners can be explained, and not a "
            f"{type(model).__name__}. Make it the member of a committee."
        )
    if not isinstance(n_permutations, Integral) or n_permutations < 1:
        raise InputError(f"n_permutations must be a whole number above 0, not {n_permutations!r}.")
    table, given = model.conform(X), None
    if background is not None:
        try:
            rows = model.conform(background)
        except ValueError as error:
            raise InputError(f"background must be a table of rows, as X is: {error}") from None
        given = Background(rows, np.full(rows.n_rows, 1 / rows.n_rows), is_given=True)
    with thread_limit(getattr(model, "n_jobs", None)):
        explainer = explainer_of(model)
        if given is None and hasattr(model, "background_"):
            given = model.background_.background(model.schema_)
        return explainer(table, given, int(n_permutations))


def explainer_of(estimator: Any) -> "Explainer":
    """Return the explainer of a fitted learner. An ensemble's is kept beside its predictors."""
    model = getattr(estimator, "model_", None)
    if not hasattr(model, "combiner"):
        return Explainer(estimator)
    if "_explainer" not in vars(model):
        vars(model)["_explainer"] = Explainer(estimator)
    explainer: Explainer = vars(model)["_explainer"]
    return explainer


class Explainer:
    """A fitted learner's decomposition, with its trees laid out for the kernel."""

    def __init__(self, estimator: Any) -> None:
        estimator = copy.copy(estimator)  # The user may fit theirs again.
        self._parts, self.scale = decompose(estimator)
        schema, n_outputs = estimator.schema_, len(self._parts.constant)
        self._names = feature_names(schema)
        self.output_names = output_names(estimator, n_outputs)
        self.samples = bool(self._parts.sampled)
        self._trees: list[list[Tree]] = [[] for _ in range(n_outputs)]
        for source in self._parts.trees:
            for tree, (columns, matrix) in source:
                tree = tree.on_columns(columns)
                values = matrix.T @ tree.values.reshape(len(tree.values), -1).T
                for output in np.flatnonzero(values.any(axis=1)):
                    self._trees[output].append(tree.with_values(values[output]))
        self._has_shares = all(t.leaf_shares is not None for trees in self._trees for t in trees)
        self._tree_explainers = {
            output: TreeExplainer(trees, schema.n_columns)
            for output, trees in enumerate(self._trees)
            if trees
        }

    def __call__(
        self, table: Table, background: Background | None, n_permutations: int
    ) -> Explanation:
        parts = self._parts
        given = background if background is not None and background.is_given else None
        self._check(table, background, given)
        shape = table.n_rows, table.schema.n_columns, len(parts.constant)
        values, errors, base = np.zeros(shape), np.zeros(shape), parts.constant.copy()
        base += self._add_trees(table, given, values)
        base += self._add_offsets(table, given, values)
        if background is not None:
            for member, place in parts.exact:
                base += _add_exact(member, place, table, background, values)
            if parts.sampled:
                sampled, errors, start = sample_values(
                    parts.sampled_outputs,
                    table,
                    background,
                    n_permutations,
                    self.scale == "probability",
                )
                values += sampled
                base += start
        bases = base[None].repeat(table.n_rows, axis=0)
        if self.output_names is None:
            values, errors, bases = values[..., 0], errors[..., 0], bases[:, 0]
        names = list(self._names)
        return Explanation(values, bases, self.scale, errors, names, self.output_names, table)

    def _check(self, table: Table, background: Background | None, given: Background | None) -> None:
        if given is None and not self._has_shares:
            raise InputError(
                "This model's trees do not know how many training rows took each path, as in a "
                f"file of version 1. {BACKGROUND_ADVICE}"
            )
        if background is None and self._parts.needs_background:
            raise InputError(
                "This model is more than a sum of trees, and has kept no centres of its training "
                f"rows to compare with. {BACKGROUND_ADVICE}"
            )
        n_values = table.n_rows * table.schema.n_columns * len(self._parts.constant)
        if 8 * n_values > MAX_DENSE_BYTES:
            raise InputError(
                f"The explanation would have {n_values:,} values, and the limit is "
                f"{MAX_DENSE_BYTES >> 30} GiB. Explain fewer rows at a time."
            )

    def _add_trees(self, table: Table, given: Background | None, values: Array) -> Array:
        """Add the trees' values, and return their base values."""
        base, step = np.zeros(values.shape[2]), table.n_rows
        if table.is_sparse:
            step = max(SPARSE_BLOCK_CELLS // table.schema.n_columns, 1)
        for output, explainer in self._tree_explainers.items():
            base[output], references = explainer.mean, None
            if given is not None:
                references = given.table.matrix, given.weight
                base[output] = given.weight @ TreeSum(self._trees[output], 1)(references[0])[:, 0]
            for start in range(0, table.n_rows, step):
                rows = slice(start, start + step)
                matrix = table.take(rows).matrix if table.is_sparse else table.matrix
                explainer.add_values(matrix, values[rows, :, output], references)
        return base

    def _add_offsets(self, table: Table, given: Background | None, values: Array) -> Array:
        """Add the offsets' values, and return their base values: 0 without a background."""
        base = np.zeros(values.shape[2])
        for column, function, matrix in self._parts.offsets:
            start = 0.0 if given is None else given.weight @ function(given.table)
            values[:, column] += np.outer(function(table) - start, matrix)
            base += start * matrix
        return base


def _add_exact(
    member: Any, place: MemberShare, table: Table, background: Background, values: Array
) -> Array:
    """Add the values of a member that explains itself, and return its base values."""
    rows, references = (select_columns(t, place.columns) for t in (table, background.table))
    if rows.schema.is_extended:
        rows, references = rows.known_to(member.schema_), references.known_to(member.schema_)
    found, base = member.explain_prepared(rows, references, background.weight)
    values[:, slice(None) if place.columns is None else place.columns] += found @ place.matrix
    return np.asarray(base @ place.matrix)


def output_names(estimator: Any, n_outputs: int) -> list[Any] | None:
    """Return the classes, targets or quantiles that are explained; None for one output."""
    if hasattr(estimator, "target_names_"):
        return list(estimator.target_names_)
    if hasattr(estimator, "classes_"):
        return estimator.classes_.tolist() if n_outputs > 1 else None
    if n_outputs == 1 and not getattr(estimator, "output_shape", ()):
        return None
    while not hasattr(estimator, "scheme_") and hasattr(estimator, "estimators_"):
        estimator = estimator.estimators_[0]
    loss = getattr(getattr(estimator, "scheme_", None), "fitted_loss", None)
    return list(getattr(loss, "levels", None) or range(n_outputs))
