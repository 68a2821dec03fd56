"""How fitted models are pickled: without their caches, and with their members in columns.

skops and joblib spend a long time on each object and array, and a model may have thousands of
trees. So like objects are stored attribute by attribute, and like arrays are joined into one.
"""

import copy
import math
from dataclasses import fields
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ensemble_core.contracts.learner import Learner
from ensemble_core.trees.tree import Tree

Column = tuple[str, Any]  # How some values are stored, and their stored form.
LEAST_PACKED = 10


def without_caches(model: Any) -> dict[str, Any]:
    """Return a dataclass's fields for pickling. Its compiled predictors are built again on use."""
    return {field.name: getattr(model, field.name) for field in fields(model)}


def packed(values: list[Any], by_attribute: bool = False) -> Column:
    """Return a list in the form that `unpacked` reads.

    Trees and learners are taken apart, and so are any like objects with `by_attribute`.
    """
    if len(values) < LEAST_PACKED:
        return "list", values
    first, kind = values[0], type(values[0])
    if all(value is first for value in values):
        return "same", (first, len(values))
    if any(type(value) is not kind for value in values):
        return "list", values
    if kind in (int, float) and (numbers := np.array(values)).dtype in (np.int64, np.float64):
        return "numbers", numbers
    if kind is np.ndarray and all(_is_like(array, first) for array in values):
        shapes = np.array([array.shape for array in values], np.int64)
        return "arrays", (np.concatenate([array.ravel() for array in values]), shapes)
    is_plain = by_attribute or issubclass(kind, Tree) or _is_plain_learner(kind)
    if not is_plain or any(vars(value).keys() != vars(first).keys() for value in values):
        return "list", values
    return "objects", (
        first,
        {name: packed([vars(v)[name] for v in values]) for name in vars(first)},
    )


def unpacked(column: Column) -> list[Any]:
    """Undo `packed`."""
    form, stored = column
    if form == "same":
        return [stored[0]] * int(stored[1])
    if form == "arrays":
        joined, shapes = stored[0], stored[1].tolist()
        parts = np.split(joined, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return [np.array(part).reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    if form == "objects":
        first, columns = stored
        rows = zip(*map(unpacked, columns.values()), strict=True)
        return [_copy_with(first, dict(zip(columns, row, strict=True))) for row in rows]
    return list(stored.tolist() if form == "numbers" else stored)


def _copy_with(original: Any, attributes: dict[str, Any]) -> Any:
    result = copy.copy(original)
    vars(result).update(attributes)
    return result


def _is_like(array: Any, first: Any) -> bool:
    return bool(array.flags.c_contiguous and (array.dtype, array.ndim) == (first.dtype, first.ndim))


def _is_plain_learner(kind: type) -> bool:
    """Return whether a class is a learner that is pickled as just its attributes."""
    methods = "__getstate__", "__reduce__", "__reduce_ex__"
    is_default = all(getattr(kind, name) is getattr(BaseEstimator, name) for name in methods)
    return is_default and issubclass(kind, Learner)
