"""Reading XGBoost's models, from the document that it saves as JSON or UBJSON.

XGBoost rounds its input to float32 and sends a value left if it is below the threshold. It sends
the listed categories right, and any other number left.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ensemble_core.data.reading_rules import ReadingRules
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.importing.links import LinkName
from ensemble_core.ensembles.importing.source import (
    MAX_COLUMNS,
    MAX_OUTPUTS,
    NEEDS_EXAMPLE,
    Hints,
    SourceModel,
    SourceTree,
    checked_count,
    link_and_task,
    unsupported,
)
from ensemble_core.ensembles.importing.ubjson import read_ubjson
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, note
from ensemble_core.trees.conversion import LinkedNodes, below_for_float64, for_float64
from ensemble_core.trees.tree import Tree

_OBJECTIVES: dict[tuple[LinkName, Task], str] = {
    ("identity", "regression"): "reg:squarederror reg:linear reg:squaredlogerror "
    "reg:pseudohubererror reg:absoluteerror reg:quantileerror binary:logitraw",
    ("exp", "regression"): "count:poisson reg:gamma reg:tweedie survival:cox survival:aft",
    ("logistic", "regression"): "reg:logistic",
    ("logistic", "classification"): "binary:logistic",
    ("step", "classification"): "binary:hinge",
    ("softmax", "classification"): "multi:softprob multi:softmax",
    ("identity", "ranking"): "rank:pairwise rank:ndcg rank:map",
}
_TASKS: dict[str, Task] = {"classifier": "classification", "regressor": "regression"}
_LEAST_BASE_SCORE = 1e-6
_SORTS_QUANTILES = [3, 4]  # The first release that does.


def read_object(model: Any, hints: Hints) -> SourceModel:
    """Read a `Booster`, or one of the estimators of scikit-learn's kind."""
    is_wrapper = hasattr(model, "get_booster")
    booster = model.get_booster() if is_wrapper else model
    if is_wrapper and hints.missing is None:
        hints = hints._replace(missing=model.missing)
    document = read_ubjson(bytes(booster.save_raw("ubj")))
    source = _read_learner(document, hints, stops_at_best=is_wrapper)
    missing = np.nan if hints.missing is None else hints.missing
    if is_wrapper:
        kind = "classifier" if hasattr(model, "predict_proba") else "regressor"
        source.wrapped_by(model, _task_of(kind, source.task))
    elif document["learner"]["objective"]["name"] != "multi:softmax":  # That gives only labels.
        source.predict = partial(booster.inplace_predict, missing=missing)
    return source


def read_document(document: Mapping[str, Any], hints: Hints) -> SourceModel:
    """Read a saved file. It predicts as the kind of object that saved it."""
    learner = document["learner"]
    wrapper = json.loads(learner.get("attributes", {}).get("scikit_learn", "null"))
    source = _read_learner(document, hints, stops_at_best=wrapper is not None)
    if wrapper is not None and source.link != "identity":
        source.task = _task_of(wrapper.get("_estimator_type"), source.task)
    return source


def _task_of(estimator_type: str | None, of_objective: Task) -> Task:
    return (
        of_objective
        if of_objective == "ranking"
        else _TASKS.get(estimator_type or "", of_objective)
    )


def _read_learner(document: Mapping[str, Any], hints: Hints, stops_at_best: bool) -> SourceModel:
    learner = document["learner"]
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] not in ("gbtree", "dart"):
        raise unsupported("booster", booster["name"])
    objective = learner["objective"]["name"]
    link, task = link_and_task(_OBJECTIVES, objective)
    model = booster.get("gbtree", booster)["model"]
    n_columns = checked_count(sizes["num_feature"], "columns", MAX_COLUMNS)
    width = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    start = np.full(checked_count(width, "outputs", MAX_OUTPUTS), _start(sizes["base_score"], link))
    if (
        objective == "reg:quantileerror"
        and width > 1
        and list(document["version"]) >= _SORTS_QUANTILES
    ):
        link = "ascending"

    # From XGBoost 3.3 on, dropout is a setting of the tree booster, which then holds the weights.
    trees = _read_trees(model, booster.get("weight_drop", model.get("weight_drop")), width)
    best = int(learner.get("attributes", {}).get("best_iteration", -1))
    if best >= 0 and stops_at_best:
        trees = [tree for tree in trees if tree.round <= best]
    elif trees and 0 <= best < trees[-1].round:
        note(
            f"Like XGBoost's Booster, the model uses all {trees[-1].round + 1} rounds. To stop at "
            f"the best, set the number of rounds to {best + 1}."
        )

    names = learner.get("feature_names") or None
    is_code = np.zeros(n_columns, bool)
    is_code[[i for i, kind in enumerate(learner.get("feature_types", ())) if kind == "c"]] = True
    levels = {i: given for i, given in (hints.categories or {}).items() if is_code[i : i + 1].any()}
    for i, encoded in enumerate(model.get("cats", {}).get("enc", ())):
        if len(encoded["values"]):
            levels[i] = _levels(encoded, levels.get(i), names[i] if names else i)
    rules = ReadingRules(
        is_code=is_code if is_code.any() else None, arrays_hold_codes=True, absent_is_missing=True
    )
    if hints.missing is not None and not np.isnan(hints.missing):
        rules = replace(rules, missing_ranges=_same_in_float32(hints.missing).repeat(n_columns, 1))
    return SourceModel(
        library="XGBoost",
        trees=trees,
        start=start,
        link=link,
        task=task,
        n_columns=n_columns,
        names=names,
        levels=levels,
        rules=rules,
    )


def _start(base_score: str, link: LinkName) -> Array:
    """Return the starting scores. XGBoost stores them as predictions, and converts in float32."""
    base = np.array(base_score.strip("[]").split(","), np.float32)
    with np.errstate(all="ignore"):
        if link == "logistic":
            base = -np.log(1 / base.clip(_LEAST_BASE_SCORE, 1 - _LEAST_BASE_SCORE) - 1)
        return np.asarray(np.log(base) if link == "exp" else base, np.float64)


def _same_in_float32(number: float) -> Array:
    """Return the least and the greatest double that round to the same float32, shape (2, 1)."""
    single = np.array([number], np.float32)
    return np.array([-for_float64(-single), for_float64(single)])


def _levels(encoded: Mapping[str, Any], given: list[Any] | None, column: Any) -> list[Any]:
    """Return a column's levels as they are stored or, if those are garbled, as the user gave."""
    if "offsets" not in encoded:
        return [int(level) for level in encoded["values"]]
    content, offsets = np.asarray(encoded["values"]).astype(np.uint8).tobytes(), encoded["offsets"]
    if content.isascii():
        return [content[start:stop].decode() for start, stop in pairwise(offsets)]
    # XGBoost counts the characters of each level but keeps that many bytes, which loses the last.
    texts = list(map(str, given or ()))
    if given and len(given) == len(offsets) - 1 and "".join(texts).encode().startswith(content):
        return given
    raise InputError(
        f"XGBoost does not keep levels that are not ASCII, as in column {column!r}. {NEEDS_EXAMPLE}"
    )


def _read_trees(model: Mapping[str, Any], weights: Any, width: int) -> list[SourceTree]:
    documents, sizes = model["trees"], model["gbtree_model_param"]
    if len(documents) != int(sizes["num_trees"]):
        raise ValueError("some trees are missing")
    numbers = np.arange(len(documents))
    if "iteration_indptr" in model:
        rounds = np.searchsorted(model["iteration_indptr"], numbers, "right") - 1
    else:
        rounds = numbers // (width * int(sizes.get("num_parallel_tree", 1)))
    weights = np.ones(len(documents)) if weights is None else np.asarray(weights, np.float32)
    return [
        SourceTree(_read_tree(document), int(round), int(column), float(weight))
        for document, round, column, weight in zip(
            documents, rounds, model["tree_info"], weights, strict=True
        )
    ]


def _read_tree(tree: Mapping[str, Any]) -> Tree:
    def integers(name: str) -> Array:
        return np.array(tree.get(name, ()), np.int64)

    left, right, missing_left = map(integers, ("left_children", "right_children", "default_left"))
    values = conditions = np.asarray(tree["split_conditions"], np.float32)
    if (width := int(tree["tree_param"].get("size_leaf_vector", 1))) > 1:
        if "leaf_weights" in tree:  # A leaf's right child is then its position among the leaves.
            by_leaf = np.asarray(tree["leaf_weights"], np.float32).reshape(-1, width)
            values = by_leaf[np.where(left < 0, right, 0)]
        else:
            values = np.asarray(tree["base_weights"], np.float32).reshape(-1, width)
    nodes, levels = integers("categories_nodes"), integers("categories")
    spans = zip(nodes, integers("categories_segments"), integers("categories_sizes"), strict=True)
    sets = {int(node): levels[start : start + size] for node, start, size in spans}
    if sum(map(len, sets.values())) > len(levels):
        raise ValueError("the sets of categories overlap")
    is_swapped = nodes[left[nodes] >= 0]  # Our sets hold the levels that go left.
    left[is_swapped], right[is_swapped] = right[is_swapped], left[is_swapped]
    missing_left[is_swapped] ^= 1
    # Before XGBoost 3.2, a tree with several outputs does not keep its Hessians.
    weights = np.asarray(tree.get("sum_hessian", np.full(len(left), np.nan)), np.float32)
    threshold = below_for_float64(conditions)
    return LinkedNodes(
        left, right, integers("split_indices"), threshold, missing_left, values, weights, sets
    ).to_tree()
