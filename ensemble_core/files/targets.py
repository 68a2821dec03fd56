"""The columns that are no features: the target, weights and groups."""

from typing import Any

import numpy as np
import pandas as pd

from ensemble_core.data.columns.cells import MISSING
from ensemble_core.data.columns.levels import Levels
from ensemble_core.data.dataset import Task
from ensemble_core.files.formulas import as_it_was
from ensemble_core.files.notation import with_one_spelling
from ensemble_core.files.options import Roles
from ensemble_core.files.reader import TableFile
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.notes import note

MAX_INFERRED_CLASSES = 20  # More whole numbers than this are a quantity.
MIN_ROWS_PER_CLASS = 4  # On average.
MAX_CLASSES = 1_000


def read_target(file: TableFile, frame: Any, name: str, roles: Roles) -> tuple[Any, Array, Task]:
    """Return the rows that have a target, that target, and the task."""
    column = frame[name]
    if roles.task == "regression":
        values = read_numbers(file, column, may_find_unit=True)
    else:
        values = _labels(file, column, may_be_quantity=roles.task is None)
    if roles.skip_unlabelled and (is_missing := values.isna()).any():
        note(f"Left out {is_missing.sum():,} rows without a target.")
        frame, values = frame[~is_missing], values[~is_missing]
    y = require_filled(values, "target", " or pass --skip-unlabelled")
    if not len(y):
        raise InputError(f"Column {name!r} is empty, so there is nothing to learn.")
    if y.dtype.kind == "f":
        _refuse(values, np.isinf(y), "a target must be finite")
    n_values = len(pd.unique(y))
    is_whole = y.dtype.kind in "iuf" and bool((y % 1 == 0).all())
    is_few = n_values <= max(2, min(MAX_INFERRED_CLASSES, len(y) / MIN_ROWS_PER_CLASS))
    is_quantity = values.dtype.kind in "iuf" and not (is_whole and is_few)
    if roles.task == "regression" or (roles.task is None and is_quantity):
        return frame, y, "regression"
    if n_values > min(MAX_CLASSES, max(MAX_INFERRED_CLASSES, len(y) / 2)):
        raise InputError(
            f"Column {name!r} has {n_values:,} different values in {len(y):,} rows, too many to "
            "be classes. Choose another --target or, for a quantity, pass --task regression."
        )
    if y.dtype.kind == "f":
        y = y.astype(np.int64) if is_whole else y.astype(str).astype(object)
    return frame, y, "classification"


def read_numbers(file: TableFile, column: Any, *, may_find_unit: bool = False) -> Any:
    """Return a column that was read as "text" as floats."""
    if pd.api.types.infer_dtype(column) in ("integer", "floating", "decimal", "boolean"):
        return column.astype("Float64").astype(float)
    values = file.notation.read(file.cells(column), "number", may_find_unit=may_find_unit)
    return pd.Series(values, column.index, name=column.name)


def read_classes(column: Any, classes: Array) -> Any:
    """Return each label's position among a model's classes, or NaN where it is missing."""
    levels = Levels(classes)
    codes = pd.Series(levels.encode(column), column.index, name=column.name)
    if codes.hasnans:
        codes[codes.isna()] = levels.encode(as_it_was(column[codes.isna()].astype("string")))
    is_unknown = codes.isna() & column.notna() & ~column.isin(MISSING)
    _refuse(column, is_unknown.to_numpy(), f"the model's classes are {listed(classes, 12)}")
    return codes


def read_weight(file: TableFile, column: Any) -> Array:
    """Return a column of weights."""
    values = read_numbers(file, column)
    weight = require_filled(values, "weight")
    _refuse(values, np.isinf(weight) | (weight < 0), "a weight must be finite and not negative")
    return weight


def require_filled(column: Any, role: str, alternative: str = "") -> Array:
    """Return the values of a column that every row needs."""
    refuse_gaps(column, role, alternative)
    return np.asarray(column.astype(object).infer_objects() if column.dtype.kind == "O" else column)


def refuse_gaps(column: Any, role: str, alternative: str = "") -> None:
    """Refuse a column that every row needs, if some lack it."""
    if (is_missing := column.isna()).any():
        raise InputError(
            f"The {role} {column.name!r} is missing in {is_missing.sum():,} of {len(column):,} "
            f"rows, first in {column.index.name} {is_missing.idxmax()}. Fill it in{alternative}."
        )


def _labels(file: TableFile, column: Any, may_be_quantity: bool) -> Any:
    """Return numbers where the column plainly holds them, else its text just as it stands."""
    if column.dtype.kind in "mM":
        raise InputError(f"The target {column.name!r} holds times; make them numbers or labels.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if pd.api.types.infer_dtype(column) != "string":
        return read_numbers(file, column) if column.dtype == object else column
    words = pd.Series(column.dropna().unique(), dtype="string")
    words = words[~words.isin(MISSING)]
    if not words.str.contains(r"\d").any():
        text = with_one_spelling(file.cells(column).without(frozenset("?")))
        return pd.Series(text.to_pandas().array, column.index, name=column.name)
    if len(words) < 2 or words.str.fullmatch(r"0\d+").any():
        return column.mask(column == "?")
    if words.str.fullmatch(r"[-+]?\d{1,15}([.,]0+)?").all():
        return read_numbers(file, column)
    is_short_list = len(words) <= MAX_INFERRED_CLASSES
    if may_be_quantity and not (is_short_list and words.str.contains("[^-+.,eE0-9]").any()):
        values = file.notation.infer(file.cells(column), remedy="--task classification")
        if values.dtype.kind == "f":
            return pd.Series(values, column.index, name=column.name)
    return column.mask(column == "?")


def _refuse(column: Any, is_bad: Array, rule: str) -> None:
    if is_bad.any():
        row = is_bad.argmax()
        place = f"{column.index.name} {column.index[row]}"
        raise InputError(f"Column {column.name!r} has {column.iloc[row]} in {place}, but {rule}.")
