"""Checking the target, the weights and the groups, and matching them to the rows of X."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import type_of_target

from ensemble_core.data.inputs import is_dask_frame, unmasked
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed

# Users ask for "multilabel" as "classification", with a target of several columns.
Task = Literal["classification", "regression", "multilabel", "ranking", "survival"]
TASKS: tuple[Task, ...] = ("classification", "regression")  # Those of a part that does not say.
ALL_TASKS: tuple[Task, ...] = (*TASKS, "ranking", "survival")
LEAST_MEAN_WEIGHT = 0.25
MAX_INFERRED_CLASSES = 20  # A target with more different whole numbers is a quantity.
MIN_ROWS_PER_CLASS = 4  # On average.
_YES = re.compile(r"1([.,]0+)?|true|t|yes|y", re.IGNORECASE)
_NO = re.compile(r"0([.,]0+)?|false|f|no|n", re.IGNORECASE)


class Target(NamedTuple):
    """What a model is asked to predict, for a part to adapt to or refuse.

    Attributes
    ----------
    task
        "classification", "regression", "multilabel", "ranking" or "survival".
    n_classes
        0 unless the task is "classification".
    n_columns
        The number of numeric targets or of labels; otherwise 1.
    has_offset
        Whether an offset or an exposure is added to the score.
    has_exposure
        Whether an exposure is.
    chooses_rounds
        Whether held-out rows will choose the number of rounds.
    may_share_members
        Whether the learner can serve all classes with one member, and both the number of rounds
        and the learning rate are left to the scheme.
    """

    task: Task
    n_classes: int = 0
    n_columns: int = 1
    has_offset: bool = False
    has_exposure: bool = False
    chooses_rounds: bool = False
    may_share_members: bool = False


def infer_task(y: Any, predictions: Iterable[Any] = (), n_rows: int | None = None) -> Task:
    """Guess the task: regression, unless the values look like classes.

    Parameters
    ----------
    y : array-like or None
        The target, or just its distinct values.
    predictions : iterable of array-like, optional
        The outputs of some models for the same rows.
    n_rows : int, optional
        If given, more than two whole numbers are classes only if there are a few rows for each.
    """
    outputs = [np.asarray(values) for values in predictions]
    arrays = outputs if y is None else [*outputs, np.asarray(y)]
    if any(a.dtype.kind not in "iuf" or (a.ndim == 2 and a.shape[1] > 1) for a in arrays):
        return "classification"
    if all(map(are_whole, arrays)):
        limit = math.inf if n_rows is None else max(2, n_rows / MIN_ROWS_PER_CLASS)
        n_values = len(np.unique(np.concatenate([a.ravel() for a in arrays])))
        return "classification" if n_values <= min(limit, MAX_INFERRED_CLASSES) else "regression"
    is_binary = y is not None and len(np.unique(arrays[-1])) == 2
    are_probabilities = all(are_whole(a) or ((a >= 0) & (a <= 1)).all() for a in outputs)
    return "classification" if outputs and is_binary and are_probabilities else "regression"


def are_whole(values: Array) -> bool:
    """Return whether all values are finite whole numbers."""
    return bool(np.isfinite(values).all() and (np.floor(values) == values).all())


def align_by_index(X: Any, values: Any, name: str, owner: str = "X") -> Any:
    """Return values in the order of the rows of X, if both have the same index labels.

    Anything else is returned as it is, to be matched by position: an index with other labels, as
    after `reset_index`, says nothing about the order.
    """
    if not (has_index(X) and has_index(values)):
        return values
    order = label_order(X.index, values.index, name, owner)
    return values if order is None else values.iloc[order]


def has_index(value: Any) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame)


def shares_labels(X: Any, values: Any) -> bool:
    """Return whether both have an index, and that of X has every label of the other."""
    if not (has_index(X) and has_index(values)) or X.index.nlevels != values.index.nlevels:
        return False
    return bool(X.index.equals(values.index) or values.index.isin(X.index).all())


def label_order(rows: Any, labels: Any, name: str, owner: str = "X") -> Array | None:
    """Return where each label of `rows` is in `labels`, or None to match them by position."""
    if len(rows) != len(labels) or rows.nlevels != labels.nlevels or rows.equals(labels):
        return None
    if rows.is_unique and labels.is_unique:
        order: Array = labels.get_indexer(rows)
        if (order < 0).any() or (order == np.arange(len(order))).all():
            return None
        if not (_is_default_index(rows) or _is_default_index(labels)):
            return order
        reason = "one of the two is 0, 1, 2, ..., as after reset_index"
    elif _is_reordered_with_repeats(rows, labels):
        reason = "some labels are repeated"
    else:
        return None
    raise InputError(
        f"{owner} and {name} have the same index labels in different orders, and {reason}, so it "
        "is not clear which rows belong together. To match them by label, put them in one order "
        f"with .loc; to match them by position, pass {name}.to_numpy()."
    )


def _is_default_index(index: Any) -> bool:
    """Return whether an index is 0, 1, 2 and so on."""
    return bool(index.name is None and index.equals(pd.RangeIndex(len(index))))


def _is_reordered_with_repeats(rows: Any, labels: Any) -> bool:
    codes, _ = rows.append(labels).factorize(use_na_sentinel=False)
    first, second = codes[: len(rows)], codes[len(rows) :]
    return not np.array_equal(first, second) and np.array_equal(np.sort(first), np.sort(second))


def align_to_rows(X: Any, y: Any, weight: Any = None, groups: Any = None) -> tuple[Any, Any, Any]:
    """Return y, weights and groups in the order of the rows of X, and missing where masked."""
    if is_dask_frame(X) and any(
        has_index(values) or is_dask_frame(values) for values in (y, weight, groups)
    ):
        X = pd.DataFrame(index=X.index.compute())
    y, weight, groups = (
        values.compute() if is_dask_frame(values) else values for values in (y, weight, groups)
    )
    y = align_by_index(X, y, "y")
    # If X has no index or a different one, the index of y still labels the rows.
    weight, groups = (
        align_by_index(X, values, name)
        if shares_labels(X, values)
        else align_by_index(y, values, name, "y")
        for values, name in ((weight, "sample_weight"), (groups, "groups"))
    )
    return unmasked(y), unmasked(weight), unmasked(groups)


def weight_lift(total: float, n_rows: int) -> float:
    """Return the factor that raises a very small mean weight to 1.

    Penalties and minimum leaf weights assume that a row weighs about 1, so they would swamp
    weights that sum to 1. Other weights stay as given, as they do in other libraries.
    """
    # Round to float32, so that the order in which workers added their weights has no effect.
    lift = float(np.float32(n_rows / total))
    return lift if lift > 1 / LEAST_MEAN_WEIGHT else 1.0


def names_of_targets(y: Any) -> tuple[str, ...] | None:
    """Return the names of the columns of y, or their positions as text, if there are several."""
    shape: Any = y.shape if hasattr(y, "shape") else np.shape(y[:1] if isinstance(y, list) else ())
    if len(shape) != 2 or shape[1] < 2:
        return None
    return tuple(map(str, getattr(y, "columns", range(shape[1]))))


def check_target(y: Any, n_rows: int, task: Task, names: tuple[str, ...] | None = None) -> Array:
    """Return a label or a finite number for each row.

    With the `names` of several targets, and in survival, return a column for each.
    """
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if task == "survival":
        return _check_survival(y, n_rows)
    if names is not None:
        return (
            _check_labels(y, n_rows, names) if task == "multilabel" else _columns(y, n_rows, names)
        )
    y = _one_per_row(y, "y", n_rows)
    if (is_missing := pd.isna(y)).any():
        raise InputError(
            f"The target y is missing (NaN) in {is_missing.sum():,} rows, first in row "
            f"{is_missing.argmax()}. Drop those rows or fill them in."
        )
    if task != "classification":
        try:
            return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))
        except ValueError as error:
            raise InputError(f"A {task} target must be finite numbers: {error}") from None
    if y.dtype == object and pd.api.types.infer_dtype(y) != "string":
        y = pd.Series(y).infer_objects().to_numpy()
        if y.dtype == object:
            raise InputError("Unknown label type: y mixes kinds of value. Use text or numbers.")
    if y.dtype.kind == "f" and type_of_target(y, input_name="y") == "continuous":
        raise InputError("Unknown label type: y is continuous. Use a regressor, or class labels.")
    return np.asarray(y)


def _columns(y: Any, n_rows: int, names: tuple[str, ...], advice: str = "") -> Array:
    """Return finite numbers (n_rows, n_names), by column. Named columns may be in any order."""
    given = names_of_targets(y) or ("y",)
    if len(given) != len(names):
        raise InputError(f"y needs the {len(names)} columns {listed(names)}, but has {len(given)}.")
    frame = pd.DataFrame(
        y.toarray() if sparse.issparse(y) else y if has_index(y) else _as_array(y), copy=False
    )
    is_reordered = given != names and sorted(given) == sorted(names)
    columns = np.empty((len(names), n_rows))
    for k, name in enumerate(names):
        column = frame.iloc[:, given.index(name) if is_reordered else k]
        if column.dtype.kind == "M":
            raise InputError(
                f"The column {name!r} of y holds dates. For a duration, subtract each row's start."
            )
        try:
            columns[k] = check_target(_as_number(column), n_rows, "regression")
        except InputError as error:
            is_text = advice and column.dtype.kind == "O" and column.notna().all()
            problem = (
                f"It holds text, such as {listed(column.unique(), 3)}. {advice}"
                if is_text
                else error
            )
            raise InputError(f"In the column {name!r} of y: {problem}") from None
    return columns.T


def yes_or_no(value: Any) -> float | None:
    """Return 1 for a word that means yes, 0 for one that means no, and otherwise None."""
    text = str(value).strip()
    return 1.0 if _YES.fullmatch(text) else 0.0 if _NO.fullmatch(text) else None


def _as_number(column: Any) -> Any:
    """Return a column of yes and no as 1 and 0, and one of spans of time as days."""
    if column.dtype.kind not in "biufm":
        flags = {word: yes_or_no(word) for word in column.dropna().unique()[:MAX_INFERRED_CLASSES]}
        if None not in flags.values() and column.nunique() == len(flags):
            return column.astype(object).map(flags).astype(float)
    return in_days(column)


def in_days(values: Any) -> Any:
    """Return spans of time as numbers of days, and anything else as it is."""
    cells = pd.Series(np.ravel(values)).infer_objects()
    return (cells / pd.Timedelta(days=1)).to_numpy() if cells.dtype.kind == "m" else values


def _check_labels(y: Any, n_rows: int, names: tuple[str, ...]) -> Array:
    advice = "Several columns of y are labels, each 0 or 1. For other classes, fit a model to each."
    labels = _columns(y, n_rows, names, advice)
    for name, column in zip(names, labels.T, strict=True):
        if (is_bad := (column != 0) & (column != 1)).any():
            raise InputError(f"The column {name!r} of y has {column[is_bad][0]:g}. {advice}")
    return labels


def _check_survival(y: Any, n_rows: int) -> Array:
    fields = getattr(getattr(y, "dtype", None), "names", None)
    if fields and len(fields) == 2:  # In scikit-survival's array, the event comes first.
        y = np.column_stack([y[f] for f in sorted(fields, key=lambda f: y[f].dtype.kind == "b")])
    advice = "A survival target has two columns: the duration, then 1 for an event or 0 for none."
    if len(names := names_of_targets(y) or ()) != 2:
        raise InputError(f"{advice} This y has {len(names) or 1}.")
    duration, event = (target := _columns(y, n_rows, names, advice)).T
    if (is_bad := (event != 0) & (event != 1)).any():
        raise InputError(f"The event column {names[1]!r} has {event[is_bad][0]:g}. {advice}")
    if duration.min() < 0:
        raise InputError(
            f"The duration {names[0]!r} is negative in row {duration.argmin():,}: "
            f"{duration.min():g}. Correct that row, or drop it."
        )
    return target


def check_numbers(given: Any, name: str, wanted: str, is_valid: Callable[[Array], Array]) -> Array:
    """Return one or more numbers that a user passed to a method, as a one-dimensional array."""
    with suppress(ValueError, TypeError):
        values = np.atleast_1d(np.asarray(given, np.float64))
        if values.ndim == 1 and len(values) and is_valid(values).all():
            return values
    raise InputError(f"{name} must be a list of numbers {wanted}, not {given!r:.80}.")


def check_groups(groups: Any, n_rows: int) -> Array:
    """Return the number of each row's group."""
    codes, _ = pd.factorize(_one_per_row(groups, "groups", n_rows), sort=True)
    if (codes < 0).any():
        raise InputError(f"groups is missing in row {codes.argmin()}; every row needs one.")
    return np.asarray(codes)


def _as_array(values: Any) -> Array:
    if str(getattr(values, "dtype", "")).endswith("Int128"):  # Polars has it, and NumPy does not.
        values = values.to_list()
    return np.asarray(unmasked(values))


def _one_per_row(values: Any, name: str, n_rows: int) -> Array:
    given, values = values, _as_array(values)
    if isinstance(given, list | tuple) and values.dtype.kind == "U":
        cells = np.array(given, object)  # Among text, NumPy has turned NaN into "nan".
        values = cells if pd.isna(cells).any() else values
    if values.ndim != 1:
        if values.shape[1:] != (1,):
            raise InputError(
                f"{name} should be a 1d array with one value per row, but has shape {values.shape}."
            )
        values = column_or_1d(values, warn=True)
    if len(values) != n_rows:
        raise InputError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} and {len(values)}."
        )
    return np.asarray(values)


def check_weight(weight: Any, n_rows: int, name: str = "sample_weight") -> Array:
    """Return a finite weight per row; none is negative, and some are positive."""
    weight = np.asarray(_as_array(weight), np.float64)
    if weight.ndim > 1:
        raise InputError(f"{name} must have one number per row, but has shape {weight.shape}.")
    weight = _one_per_row(weight if weight.ndim else np.full(n_rows, weight), name, n_rows)
    if (is_bad := ~np.isfinite(weight) | (weight < 0)).any():
        raise InputError(
            f"{name} must be finite and not negative, but is {weight[is_bad][0]} at position "
            f"{is_bad.argmax()}."
        )
    if not weight.any():
        raise InputError(f"{name} is zero everywhere; at least one weight must be positive.")
    return np.array(weight)


def task_and_names(y: Any, task: Task) -> tuple[Task, tuple[str, ...] | None]:
    """Return the task, which several labels change, and the names of y's columns if several."""
    names = names_of_targets(y) if task in (*TASKS, "multilabel") else None
    return "multilabel" if names and task == "classification" else task, names
