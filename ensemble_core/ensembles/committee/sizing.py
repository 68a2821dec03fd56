"""Fitting a committee to the size of its table: who takes part, and on how many folds."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.held_out.folds import N_FOLDS
from ensemble_core.runtime.errors import InputError
from ensemble_core.validation.splits import Split, hold_back, make_splits

Bound = Literal[
    "min_rows",
    "max_rows",
    "min_cells",
    "max_cells",
    "min_classes",
    "max_classes",
    "min_levels",
    "max_levels",
]
Limits = dict[str, dict[Bound, int]] | None

TEN_FOLD_ROWS = 1_000
ENOUGH_HELD_ROWS = 10_000  # For a combiner to learn from.
MAX_HELD_ROWS = 50_000
NEARLY_ALL = 0.88  # A model of this share of the rows is about as good as one of all.


def within_limits(members: Mapping[str, Any], limits: Limits, data: Dataset) -> dict[str, Any]:
    """Return the members whose limits allow this table."""
    schema = data.table.schema
    sizes = {
        "rows": data.n_rows,
        "cells": data.n_rows * schema.n_columns,
        "classes": data.n_classes,
        "levels": int(schema.n_levels.max()),
    }

    def allows(bound: str, limit: int) -> bool:
        side, measure = bound.split("_")
        return sizes[measure] >= limit if side == "min" else sizes[measure] <= limit

    allowed = {
        name: member
        for name, member in members.items()
        if all(allows(*limit) for limit in (limits or {}).get(name, {}).items())
    }
    if not allowed:
        found = ", ".join(f"{size:,} {measure}" for measure, size in sizes.items())
        raise InputError(f"limits leaves no member for a table of {found}; widen one of them.")
    return allowed


def check_cv(cv: Any) -> None:
    """Refuse what is none of the forms of `cv`."""
    if isinstance(cv, Integral):
        is_valid = int(cv) >= 2
    elif isinstance(cv, list | tuple):
        is_valid = all(isinstance(split, list | tuple) and len(split) == 2 for split in cv)
    else:
        is_valid = (
            cv is None or (isinstance(cv, str) and cv == "auto") or hasattr(cv, "get_n_splits")
        )
    if not is_valid:
        raise InputError(
            "cv must be a number of folds (2 or more), 'auto', a scikit-learn splitter or a "
            f"list of (train, test) pairs, not {cv!r}."
        )


def choose_splits(
    cv: Any, shuffle: bool | None, data: Dataset, rng: np.random.Generator
) -> list[Split]:
    """Return the folds that a committee's parameters ask for."""
    is_auto = isinstance(cv, str)
    shuffle = (cv is None or is_auto) if shuffle is None else shuffle
    if is_auto:
        return sized_splits(data, shuffle, rng)
    return make_splits(N_FOLDS if cv is None else cv, data, shuffle, rng)


def sized_splits(data: Dataset, shuffle: bool, rng: np.random.Generator) -> list[Split]:
    """Return what `cv="auto"` means: ten folds or five, and only as many of them as are needed."""
    n_folds = 10 if data.n_rows <= TEN_FOLD_ROWS else N_FOLDS
    if data.n_rows > n_folds * MAX_HELD_ROWS:
        train, held = hold_back(data, MAX_HELD_ROWS / data.n_rows, rng)
        if len(held):
            return [(train, held)]
    splits = make_splits(n_folds, data, shuffle, rng)
    n_held = np.cumsum([len(held) for _, held in splits])
    return splits[: 1 + n_held.searchsorted(ENOUGH_HELD_ROWS)]


def needs_refit(refit: bool | Literal["auto"], n_rows: int, splits: Sequence[Split]) -> bool:
    """Return whether members are fitted again on all rows."""
    if refit != "auto":
        return refit
    return not splits or min(len(train) for train, _ in splits) < NEARLY_ALL * n_rows
