"""Members as `Tree`s, so that they can be scored in one fused pass."""

from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.schema import Schema
from ensemble_core.ensembles.members import is_frozen, is_prepared
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.imports import if_imported
from ensemble_core.trees.tree import LEAF, MISSING_LEFT, Tree

_SKLEARN_TREES = (
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
)


def member_tree(member: Any, schema: Schema, classes: Array | None) -> Tree | None:
    """Return a member as a tree over `schema` with probabilities or values, if it is one."""
    if is_prepared(member):
        return member.as_tree() if hasattr(member, "as_tree") else None
    estimator = member.estimator if is_frozen(member) else member
    known = [if_imported("sklearn.tree", name) for name in _SKLEARN_TREES]
    if type(estimator) not in known or not schema.is_plain:
        return None
    return _from_sklearn(estimator, classes)


def _from_sklearn(estimator: Any, classes: Array | None) -> Tree:
    nodes = estimator.tree_
    left, right = nodes.children_left, nodes.children_right
    levels = [np.zeros(1, np.intp)]  # Breadth first, which puts siblings side by side.
    while len(parents := levels[-1][left[levels[-1]] >= 0]):
        levels.append(np.column_stack([left[parents], right[parents]]).ravel())
    order = np.concatenate(levels)
    is_leaf = left[order] < 0
    child = np.where(is_leaf, np.cumsum(is_leaf) - 1, 2 * np.cumsum(~is_leaf) - 1)
    values = nodes.value[order[is_leaf], 0]
    if classes is None:
        values = np.ascontiguousarray(values[:, 0])
    else:
        own, values = values, np.zeros((len(values), len(classes)))
        values[:, pd.Index(classes).get_indexer(estimator.classes_)] = own
    return Tree(
        feature=np.where(is_leaf, 0, nodes.feature[order]).astype(np.int32),
        threshold=np.where(is_leaf, 0.0, _for_float64(nodes.threshold[order])),
        child=child.astype(np.int32),
        flags=np.where(is_leaf, LEAF, nodes.missing_go_to_left[order] * MISSING_LEFT).astype("u1"),
        set_starts=np.zeros(1, np.int32),
        set_levels=np.zeros(0, np.int32),
        values=values,
    )


def _for_float64(threshold: Array) -> Array:
    """Return the largest doubles that go left, as scikit-learn rounds input to float32."""
    below = threshold.astype(np.float32)
    below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
    midway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(midway.astype(np.float32) <= threshold, midway, np.nextafter(midway, -np.inf))
