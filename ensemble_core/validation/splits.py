"""Holding rows back from training."""

from numbers import Integral
from typing import Any

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.imports import deferred, if_imported

model_selection = deferred("sklearn.model_selection")

Split = tuple[Array, Array]


def hold_back(data: Dataset, fraction: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the sorted positions of rows to train on and of rows held back.

    Groups stay whole. Without groups each class gives up the same share, and keeps at least
    one row. With too little data, nothing is held back.
    """
    if data.groups is not None:
        names, unit_of_row = np.unique(data.groups, return_inverse=True)
        is_held = _draw(len(names), fraction, rng)[unit_of_row]
    elif data.classes is not None:
        is_held = np.zeros(data.n_rows, bool)
        by_class = np.argsort(data.y, kind="stable")
        for rows in np.split(by_class, np.cumsum(np.bincount(data.y))[:-1]):
            is_held[rows] = _draw(len(rows), fraction, rng)
    else:
        is_held = _draw(data.n_rows, fraction, rng)
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _draw(n_units: int, fraction: float, rng: np.random.Generator) -> Array:
    n_held = min(max(round(fraction * n_units), 1), n_units - 1)
    return rng.permutation(n_units) < n_held


def deal_folds(
    n_rows: int, n_folds: int, strata: Array | None, groups: Array | None, rng: np.random.Generator
) -> Array:
    """Return a random fold for each row, with groups whole and each stratum dealt evenly."""
    unit_of_row = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    order = rng.permutation(unit_of_row.max() + 1)
    if strata is not None:
        stratum_of_unit = np.empty_like(order)
        stratum_of_unit[unit_of_row] = strata
        order = order[np.argsort(stratum_of_unit[order], kind="stable")]
    fold_of_unit = np.empty_like(order)
    fold_of_unit[order] = np.arange(len(order)) % n_folds
    return np.asarray(fold_of_unit[unit_of_row])


def make_splits(cv: Any, data: Dataset, shuffle: bool, rng: np.random.Generator) -> list[Split]:
    """Return the rows to train on and to predict in each fold, as positions in `data`.

    `cv` is a number of folds, a scikit-learn splitter, or pairs of positions in the user's input.
    """
    if isinstance(cv, if_imported("sklearn.model_selection", "PredefinedSplit")):
        cv = list(cv.split())
    if isinstance(cv, Integral):
        splits = _k_fold(int(cv), data, shuffle, rng)
    elif hasattr(cv, "split"):
        try:
            splits = list(cv.split(data.table.source, data.labels, data.groups))
        except ValueError as error:
            raise InputError(f"cv={cv!r} cannot split these rows: {error}") from None
    else:
        splits = [(_among(train, data), _among(test, data)) for train, test in cv]
    splits = [(train, test) for train, test in splits if len(test)]
    if not splits or not all(len(train) for train, _ in splits):
        raise InputError("cv must give at least one fold, with rows on both of its sides.")
    units, what = (np.arange(data.n_rows), "row") if data.groups is None else (data.groups, "group")
    if any(np.isin(units[test], units[train]).any() for train, test in splits):
        raise InputError(
            f"cv puts a {what} on both sides of a fold, which would leak its target. Give a "
            f"number of folds, or a splitter that keeps each {what} on one side."
        )
    return splits


def _k_fold(n_folds: int, data: Dataset, shuffle: bool, rng: np.random.Generator) -> list[Split]:
    n_units = data.n_rows if data.groups is None else len(np.unique(data.groups))
    if n_units < 2:
        what = "sample" if data.groups is None else "group"
        raise InputError(f"Out-of-fold predictions need two rows or groups, not 1 {what}.")
    n_folds = min(n_folds, n_units)
    if shuffle or data.groups is not None:
        strata = None if data.classes is None else data.y
        folds = deal_folds(data.n_rows, n_folds, strata, data.groups, rng)
        return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]
    can_stratify = data.classes is not None and np.bincount(data.y).max() >= n_folds
    splitter = model_selection.StratifiedKFold if can_stratify else model_selection.KFold
    return list(splitter(n_folds).split(data.y, data.y))


def _among(positions: Any, data: Dataset) -> Array:
    """Translate positions in the user's input, from which `data` may have dropped rows."""
    positions = np.asarray(positions)
    positions = np.flatnonzero(positions) if positions.dtype == bool else positions.astype(np.intp)
    if data.kept is not None:
        return np.flatnonzero(np.isin(data.kept, positions))
    if ((positions < 0) | (positions >= data.n_rows)).any():
        raise InputError(f"cv names rows outside the {data.n_rows:,} that X has.")
    return np.asarray(positions)
