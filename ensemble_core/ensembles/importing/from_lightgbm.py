"""Reading LightGBM's models, from the text that it saves.

LightGBM compares doubles, and sends a value left if it is at most the threshold. It sends the
listed categories left, and anything else right.
"""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from ensemble_core.data.reading_rules import ReadingRules
from ensemble_core.data.targets import Task
from ensemble_core.ensembles.importing.lightgbm_categories import columns_of_levels
from ensemble_core.ensembles.importing.links import LinkName
from ensemble_core.ensembles.importing.source import (
    MAX_COLUMNS,
    MAX_OUTPUTS,
    Hints,
    SourceModel,
    SourceTree,
    checked_count,
    link_and_task,
    unsupported,
)
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.trees.conversion import LinkedNodes
from ensemble_core.trees.tree import Tree

_OBJECTIVES: dict[tuple[LinkName, Task], str] = {
    ("identity", "regression"): "regression regression_l1 huber fair quantile mape custom",
    ("exp", "regression"): "poisson gamma tweedie",
    ("logistic", "regression"): "cross_entropy",
    ("softplus", "regression"): "cross_entropy_lambda",
    ("logistic", "classification"): "binary",
    ("softmax", "classification"): "multiclass",
    ("one_vs_rest", "classification"): "multiclassova",
    ("identity", "ranking"): "lambdarank rank_xendcg",
}
_ZERO = float(np.float32(1e-35))  # LightGBM reads any number up to this size as 0.
_IS_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # The low bits of a split's `decision_type`.
_ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2  # The values of its next two bits.


def read_object(model: Any, hints: Hints) -> SourceModel:
    """Read a `Booster`, or one of the estimators of scikit-learn's kind."""
    is_wrapper = hasattr(model, "get_params")
    booster = model.booster_ if is_wrapper else model
    source = read_text(booster.model_to_string(), hints)  # Like `predict`, up to the best round.
    source.predict = booster.predict
    if is_wrapper:
        task: Task = "ranking" if source.task == "ranking" else "regression"
        source.wrapped_by(model, "classification" if hasattr(model, "predict_proba") else task)
    return source


def read_text(text: str, hints: Hints) -> SourceModel:
    """Read a saved file."""
    body, _, footer = text.replace("\r\n", "\n").partition("\nend of trees\n")
    header, *blocks = map(_fields, body.split("\nTree="))
    # The levels of pandas categories come last, so a file that is cut short could lack just them.
    is_whole = re.search(r"\nend of parameters\s*(\Z|\n\w+:)", footer) or header["version"] == "v2"
    if not (footer and is_whole):
        raise ValueError("it ends too early")
    if "tree_sizes" in header and len(header["tree_sizes"].split()) != len(blocks):
        raise ValueError("some trees are missing")
    objective, *settings = header.get("objective", "custom").split()
    link, task = link_and_task(_OBJECTIVES, objective)
    n_columns = checked_count(int(header["max_feature_idx"]) + 1, "columns", MAX_COLUMNS)
    width = checked_count(header["num_tree_per_iteration"], "outputs", MAX_OUTPUTS)

    splits = [_Splits(block) for block in blocks]
    weight = width / max(len(blocks), 1) if "average_output" in header else 1.0
    trees = [SourceTree(one.tree(), *divmod(i, width), weight) for i, one in enumerate(splits)]
    names, ranges = header["feature_names"].split(" "), header["feature_infos"].split(" ")
    if not len(names) == len(ranges) == n_columns:
        raise ValueError("it names too few or too many columns")
    is_code = np.array([text != "none" and text[0] != "[" for text in ranges])
    levels = _levels(footer, ranges, hints)
    rules = ReadingRules(
        missing_ranges=_missing_ranges(splits, names),
        is_code=is_code if is_code.any() else None,
        least_code=float(np.nextafter(-1, 0)),  # A number is cut to an integer first.
        arrays_hold_codes=True,
        rounds_integers=True,
        joins_words=True,
    )
    return SourceModel(
        library="LightGBM",
        trees=trees,
        start=np.zeros(width),
        link="signed_square" if "sqrt" in settings and link == "identity" else link,
        slope=float(dict(pair.partition(":")[::2] for pair in settings).get("sigmoid", 1)),
        task=task,
        n_columns=n_columns,
        names=None if names == [f"Column_{i}" for i in range(n_columns)] else names,
        levels=levels,
        ranked={position for position in levels if ranges[position][0] == "["},
        rules=rules,
        is_averaged="average_output" in header,
    )


def _levels(footer: str, ranges: list[str], hints: Hints) -> dict[int, list[Any]]:
    """Return the levels of pandas categories. The user's table only says where they belong."""
    stored = re.search(r"^pandas_categorical:(.*)", footer, re.MULTILINE)
    lists = (json.loads(stored[1]) if stored else None) or []
    if hints.categories is None:
        found = re.search(r"^\[categorical_feature: ([\d,]+)\]", footer, re.MULTILINE)
        return columns_of_levels(lists, ranges, set(map(int, found[1].split(",") if found else ())))
    if len(hints.categories) != len(lists) or max(hints.categories) >= len(ranges):
        raise InputError(
            f"It was fitted on {len(ranges)} columns, of which {len(lists)} were pandas "
            "categories. Give columns with the dtypes of training, or just their names."
        )
    return dict(zip(hints.categories, lists, strict=True))


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


class _Splits:
    """The splits of one tree."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        if fields.get("is_linear", "0") != "0":
            raise unsupported("setting", "linear_tree")
        self._fields = fields
        self.feature, kind = self._read("split_feature"), self._read("decision_type")
        self.is_set, self.missing_type = kind & _IS_CATEGORICAL > 0, kind >> 2 & 3
        self.threshold = self._read("threshold", float)
        # The numbers that are read as 0 must all go the way of 0.
        self.threshold[~self.is_set & (self.threshold >= 0) & (self.threshold < _ZERO)] = _ZERO
        self.threshold[(self.threshold < 0) & (self.threshold >= -_ZERO)] = np.nextafter(-_ZERO, -1)
        # A split that knows no missing values reads NaN as 0.
        goes_left = np.where(self.missing_type > 0, kind & _DEFAULT_LEFT > 0, self.threshold >= 0)
        self.missing_left = goes_left & ~self.is_set

    def _read(self, name: str, dtype: type = np.int64) -> Array:
        return np.array(self._fields.get(name, "").split(), dtype)

    def tree(self) -> Tree:
        """Return the tree. LightGBM numbers its leaves apart, and here they follow the splits."""
        values, n_splits = self._read("leaf_value", float), len(self.feature)
        if not len(values) == int(self._fields["num_leaves"]) == n_splits + 1:
            raise ValueError("a tree has too few or too many leaves")

        def of_splits(array: Array, at_leaves: int = 0) -> Array:
            return np.append(array, np.full(len(values), at_leaves))

        def of_leaves(array: Array) -> Array:
            return np.append(np.zeros(n_splits), array)

        children = self._read("left_child"), self._read("right_child")
        left, right = (of_splits(np.where(c < 0, n_splits + ~c, c), -1) for c in children)
        counts = self._read("leaf_count") if n_splits else np.ones(1)
        tests = map(of_splits, (self.feature, self.threshold, self.missing_left))
        feature, threshold, missing_left = tests
        return LinkedNodes(
            left,
            right,
            feature,
            threshold,
            missing_left,
            of_leaves(values),
            of_leaves(counts),
            self._sets(),
        ).to_tree()

    def _sets(self) -> dict[int, Array]:
        """Return the codes that each categorical split sends left. They are stored as bits."""
        words, starts = self._read("cat_threshold").astype("<u4"), self._read("cat_boundaries")
        nodes = np.flatnonzero(self.is_set)
        numbers = self.threshold[nodes].tolist()
        if (np.diff(starts, prepend=0) < 0).any() or len(set(numbers)) < len(numbers):
            raise ValueError("the sets of categories overlap")
        sets = {
            number: np.unpackbits(words[start:stop].view("u1"), bitorder="little").nonzero()[0]
            for number, (start, stop) in enumerate(pairwise(starts))
        }
        return {int(node): sets[number] for node, number in zip(nodes, numbers, strict=True)}


def _missing_ranges(trees: list[_Splits], names: list[str]) -> Array | None:
    """Return the numbers that mean missing in the columns that were fitted with zero_as_missing."""
    is_missing, is_number = np.zeros((2, len(names)), bool)
    for tree in trees:
        is_missing[tree.feature[~tree.is_set & (tree.missing_type == _ZERO_IS_MISSING)]] = True
        tells_apart = ~tree.is_set & (tree.missing_left != (tree.threshold >= 0))
        is_number[tree.feature[tells_apart & (tree.missing_type == _NAN_IS_MISSING)]] = True
    for position in np.flatnonzero(is_missing & is_number):
        raise InputError(
            f"Only some of its trees were fitted with zero_as_missing in column "
            f"{names[position]!r}, which cannot be reproduced."
        )
    return np.where(is_missing, [[-_ZERO], [_ZERO]], np.nan) if is_missing.any() else None
