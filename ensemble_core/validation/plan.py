"""The validation plan: how a fit's rows are split, so that held-out rows stand for new ones.

Everything that holds rows out asks a plan. A `Dataset` carries all that a plan is made from, so
members and nested ensembles inherit it with their rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.data.dask_input import compute_all
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.inputs import is_dask
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.runtime.imports import deferred, if_imported
from ensemble_core.validation.copies import find_copies
from ensemble_core.validation.metrics import MetricSpec, metric_for
from ensemble_core.validation.time_order import TimeSpec, later_blocks, with_timeline

model_selection = deferred("sklearn.model_selection")
csgraph = deferred("scipy.sparse.csgraph")

Split = tuple[Array, Array]  # The positions of the rows to train on, and of those held out.

GIVEN_ROWS = "the rows given"
N_FOLDS = 5
TIME_BLOCK, MOST_SCORED = 0.1, 0.5  # The shares of the rows in one fold in time, and in all.
ENOUGH_HELD_ROWS = 1_000  # One trial's score is too noisy with fewer, so several are averaged.
ROWS_PER_RARE_ROW = 5  # Rows of the commonest class beyond this many to one add little.
SMALL_TABLE_ROWS = 200  # Below this, the trials score every row.


class ValidationPlan:
    """Splits a dataset by its groups, the copies among its rows, its classes and its time order.

    Parameters
    ----------
    data : Dataset
        The training rows.
    validation : Dataset, optional
        The validation rows that the user gave, which take the place of splits.
    """

    def __init__(self, data: Dataset, validation: Dataset | None = None) -> None:
        self.data, self.validation = data, validation
        times = data.times
        self.times = times if times is not None and np.ptp(times) > 0 else None

    @cached_property
    def copies(self) -> Array | None:
        """A number for each row that only its copies share; None if there are hardly any."""
        return None if self.data.table.backend.limits_memory else find_copies(self.data)

    @cached_property
    def units(self) -> Array | None:
        """A number for each row, shared by those that must stay on one side; None if none must."""
        groups, copies = self.data.groups, self.copies
        if groups is None or copies is None:
            return copies if groups is None else groups
        size = groups.max() + copies.max() + 2
        links = sparse.coo_array(
            (np.ones(len(groups), bool), (groups, groups.max() + 1 + copies)), (size, size)
        )
        joined: Array = csgraph.connected_components(links, directed=False)[1][groups]
        # Equal rows that tie most groups together are common values rather than copies.
        is_tangled = np.bincount(joined).max() > max(
            len(groups) / 4, int(np.bincount(groups).max())
        )
        return groups if is_tangled else joined

    @property
    def n_distinct(self) -> int:
        """The number of rows, with copies counted once."""
        return self.data.n_rows if self.copies is None else int(self.copies.max()) + 1

    @property
    def is_plain(self) -> bool:
        """Whether any split of the rows would do, such as another library's own."""
        return self.times is None and self.units is None

    def describe(self, when_random: str = "random rows", *, in_time: bool = True) -> str:
        """Say in a few words which rows are scored."""
        has_groups, timeline = self.data.groups is not None, self.data.timeline
        has_copies = self.copies is not None and self.units is not self.data.groups
        is_later, column = in_time and self.times is not None, timeline and timeline.column
        return describe_split(when_random, is_later, column or None, has_groups, has_copies)

    def hold_back(self, fraction: float, rng: np.random.Generator) -> Split:
        """Return the sorted positions of rows to train on and of rows held back.

        Each class gives up the same share and keeps a row or, in time order, the last rows are
        held back: a fifth at least. With too little data, nothing is held back.
        """
        if self.times is not None and (splits := self._in_time(1, fraction, rng)):
            return splits[0]
        is_held = draw_held(self.data.n_rows, fraction, self._strata, self.units, rng)
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def folds(self, n_folds: int, rng: np.random.Generator) -> list[Split]:
        """Return the rows to train on and to predict in each fold.

        In time order, each fold predicts one block of the last rows from those before it.
        """
        share = min(n_folds * TIME_BLOCK, MOST_SCORED)
        if self.times is not None and (splits := self._in_time(n_folds, share, rng)):
            return splits
        n_folds = self._possible_folds(n_folds)
        folds = deal_folds(self.data.n_rows, n_folds, self._strata, self.units, rng)
        return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]

    def fold_of_rows(self, rng: np.random.Generator) -> Array:
        """Return a fold for every row. In time order, each fold follows the one before."""
        if self.times is None:
            return deal_folds(self.data.n_rows, N_FOLDS, self._strata, self.units, rng)
        blocks = later_blocks(self.times, N_FOLDS - 1, 1 - 1 / N_FOLDS)
        return np.asarray(sum(~is_earlier for is_earlier, _ in blocks))

    def trials(
        self, fraction: float, rng: np.random.Generator, enough: int = ENOUGH_HELD_ROWS
    ) -> list[tuple[Dataset, Dataset]]:
        """Return rows to train on and to score, for as many trial fits as score `enough` rows."""
        data, n_rows = self.data, self.data.n_rows
        if data.task == "ranking":  # Scores vary from query to query, however long those are.
            n_rows = min(n_rows, ROWS_PER_RARE_ROW * self._n_units)
        elif data.task == "survival":
            n_rows = min(n_rows, ROWS_PER_RARE_ROW * int(data.y[:, 1].sum()))
        elif self._strata is not None:
            n_rows = min(
                n_rows, ROWS_PER_RARE_ROW * (n_rows - int(np.bincount(self._strata).max()))
            )
        if data.n_rows < SMALL_TABLE_ROWS:
            fraction = max(fraction, 1 / N_FOLDS)
        n_trials = math.ceil(enough / (fraction * max(n_rows, 1)))
        n_trials = min(n_trials, N_FOLDS, round(1 / fraction))
        if self.times is not None:
            splits = self._in_time(n_trials, min(n_trials * fraction, MOST_SCORED), rng)
        elif n_trials > 1 and self._n_units > 1:
            splits = self.folds(round(1 / fraction), rng)[:n_trials]
        else:
            splits = []
        splits = splits or [self.hold_back(fraction, rng)]
        return [rows for split in splits if (rows := self.sides(split))]

    def sides(self, split: Split, *, rebin: bool = False) -> tuple[Dataset, Dataset] | None:
        """Return a split's rows to train on, and those of the others that can be scored."""
        data, (train, held) = self.data, split
        if data.classes is not None:  # No choice changes the loss on a class that was never seen.
            is_seen = np.bincount(data.y[train] + 1, minlength=data.n_classes + 1) > 0
            held = held[is_seen[data.y[held] + 1] & (data.y[held] >= 0)]
        return (data.take(train, rebin=rebin), data.take(held)) if len(held) else None

    def as_given(self, cv: Any) -> list[Split]:
        """Return the folds that `cv` means in scikit-learn, or refuse them if they would leak.

        It is a splitter, pairs of positions in the user's input or, if any split of the rows would
        do, a number of folds.
        """
        data = self.data
        if isinstance(cv, Integral):
            n_folds = self._possible_folds(int(cv))
            can_stratify = data.classes is not None and np.bincount(data.y).max() >= n_folds
            splitter = model_selection.StratifiedKFold if can_stratify else model_selection.KFold
            return list(splitter(n_folds).split(data.y, data.y))
        splits = [(train, test) for train, test in _pairs(cv, data) if len(test)]
        if not splits or not all(len(train) for train, _ in splits):
            raise InputError("cv must give at least one fold, with rows on both of its sides.")
        units, what = (
            (np.arange(data.n_rows), "row") if data.groups is None else (data.groups, "group")
        )
        if any(np.isin(units[test], units[train]).any() for train, test in splits):
            raise InputError(
                f"cv puts a {what} on both sides of a fold, which would leak its target. Give a "
                f"number of folds, or a splitter that keeps each {what} on one side."
            )
        if not hasattr(cv, "split") or (copies := self.copies) is None:
            return splits
        splits = [(train[~np.isin(copies[train], copies[test])], test) for train, test in splits]
        if not all(len(train) for train, _ in splits):
            raise InputError(
                "cv makes a fold that learns from nothing but copies of the rows that it scores. "
                "Give a number of folds, or drop the copies."
            )
        return splits

    def runs_forward(self, splits: Sequence[Split]) -> bool:
        """Return whether every fold learns from rows before those that it predicts."""
        times = np.arange(self.data.n_rows) if self.times is None else self.times
        return all(times[train].max() <= times[test].min() for train, test in splits)

    @property
    def _strata(self) -> Array | None:
        if self.data.task == "survival":  # Each side needs its share of the events.
            return self.data.y[:, 1].astype(np.intp)
        y = self.data.y  # Rows without a label have -1, and are a stratum too.
        return None if self.data.classes is None else y + 1 if y.min() < 0 else y

    @property
    def _n_units(self) -> int:
        return self.data.n_rows if self.units is None else len(np.unique(self.units))

    def _possible_folds(self, n_folds: int) -> int:
        if (n_units := self._n_units) < 2:
            what = "sample" if self.data.groups is None else "group"
            raise InputError(f"Out-of-fold predictions need two rows or groups, not 1 {what}.")
        return min(n_folds, n_units)

    def _in_time(self, n_blocks: int, share: float, rng: np.random.Generator) -> list[Split]:
        assert self.times is not None
        splits, units = [], self.units
        for is_train, is_held in later_blocks(self.times, n_blocks, share):
            if units is not None:
                shared = np.intersect1d(units[is_train], units[is_held])
                # Where most groups go on all the time, scoring them all would leave no others.
                if 2 * np.isin(units[is_train], shared).sum() > is_train.sum():
                    scored = rng.permutation(shared)[: max(len(shared) // 3, 1)]
                    is_held &= ~np.isin(units, np.setdiff1d(shared, scored))
                is_train &= ~np.isin(units, units[is_held])
            if is_train.any() and is_held.any():
                splits.append((np.flatnonzero(is_train), np.flatnonzero(is_held)))
        return splits


def describe_split(
    when_random: str, is_later: bool, column: str | None, has_groups: bool, has_copies: bool
) -> str:
    """Return the few words that say which rows are scored."""
    order = "in the order given" if column is None else f"by {column!r}"
    kind = f"later rows {order}" if is_later else when_random
    together = " and ".join(["groups"] * has_groups + ["copies"] * has_copies)
    return f"{kind}, {together} kept together" if together else kind


def hold_back(data: Dataset, fraction: float, rng: np.random.Generator) -> Split:
    """Return the sorted positions of rows to train on and of rows held back, by the plan."""
    return ValidationPlan(data).hold_back(fraction, rng)


def _pairs(cv: Any, data: Dataset) -> list[Split]:
    if isinstance(cv, if_imported("sklearn.model_selection", "PredefinedSplit")):
        cv = list(cv.split())
    if not hasattr(cv, "split"):
        return [(_among(train, data), _among(test, data)) for train, test in cv]
    try:
        return list(cv.split(data.table.source, data.labels, data.groups))
    except ValueError as error:
        raise InputError(f"cv={cv!r} cannot split these rows: {error}") from None


def _among(positions: Any, data: Dataset) -> Array:
    """Translate positions in the user's input, from which `data` may have dropped rows."""
    positions = np.asarray(positions)
    positions = np.flatnonzero(positions) if positions.dtype == bool else positions.astype(np.intp)
    if data.kept is not None:
        return np.flatnonzero(np.isin(data.kept, positions))
    if ((positions < 0) | (positions >= data.n_rows)).any():
        raise InputError(f"cv names rows outside the {data.n_rows:,} that X has.")
    return np.asarray(positions)


def draw_held(
    n_rows: int,
    fraction: float,
    strata: Array | None,
    units: Array | None,
    rng: np.random.Generator,
) -> Array:
    """Return the mask of the rows to hold back: a share of each stratum, but never all of it."""
    unit_of_row, n_units, of_unit = _units(n_rows, strata, units)
    is_held = np.zeros(n_units, bool)
    if of_unit is not None:
        by_stratum = np.argsort(of_unit, kind="stable")
        for stratum in np.split(by_stratum, np.cumsum(np.bincount(of_unit))[:-1]):
            is_held[stratum] = _draw(len(stratum), fraction, rng)
    if of_unit is None or (units is not None and not is_held.any()):
        is_held = _draw(n_units, fraction, rng)
    return np.asarray(is_held[unit_of_row])


def deal_folds(
    n_rows: int, n_folds: int, strata: Array | None, units: Array | None, rng: np.random.Generator
) -> Array:
    """Return a random fold for each row, with units whole and each stratum dealt evenly."""
    unit_of_row, n_units, of_unit = _units(n_rows, strata, units)
    order = rng.permutation(n_units)
    if of_unit is not None:
        order = order[np.argsort(of_unit[order], kind="stable")]
    fold_of_unit = np.empty_like(order)
    fold_of_unit[order] = np.arange(n_units) % n_folds
    return np.asarray(fold_of_unit[unit_of_row])


def _draw(n_units: int, fraction: float, rng: np.random.Generator) -> Array:
    n_held = min(max(round(fraction * n_units), 1), n_units - 1)
    return rng.permutation(n_units) < n_held


def _units(
    n_rows: int, strata: Array | None, units: Array | None
) -> tuple[Array | slice, int, Array | None]:
    """Return each row's unit, their number, and each unit's stratum: its rarest."""
    if units is None:
        return slice(None), n_rows, strata
    names, unit_of_row = np.unique(units, return_inverse=True)
    if strata is None:
        return unit_of_row, len(names), None
    rarity = np.bincount(strata).argsort(kind="stable").argsort()
    of_unit = np.full(len(names), len(rarity))
    np.minimum.at(of_unit, unit_of_row, rarity[strata])
    return unit_of_row, len(names), of_unit


class GivenRows(NamedTuple):
    """`X_val`, `y_val`, `sample_weight_val` and `groups_val`."""

    X: Any
    y: Any
    weight: Any
    groups: Any


def given_rows(X: Any, y: Any, weight: Any, groups: Any, training_groups: Any) -> GivenRows | None:
    """Return the validation arguments, if there are any, or refuse those that would leak."""
    if X is None and y is None:
        if weight is not None or groups is not None:
            raise InputError("sample_weight_val and groups_val need X_val and y_val.")
        return None
    if X is None or y is None:
        raise InputError("Give both X_val and y_val, or neither.")
    given = GivenRows(X, y, weight, groups)
    if any(map(is_dask, given)):
        given = GivenRows(*compute_all(*given))
    if groups is not None and training_groups is not None and not isinstance(training_groups, str):
        known, new = (pd.Series(np.ravel(side)) for side in (training_groups, given.groups))
        if len(shared := new[new.isin(known)].unique()):
            raise InputError(
                f"groups and groups_val share {listed(shared, 5)}, which would leak their targets "
                "into the validation. Keep each group on one side."
            )
    return given


def plan_validation(
    data: Dataset,
    given: GivenRows | None,
    *,
    time: TimeSpec,
    metric: MetricSpec,
    class_weight: Any,
    owner: str,
) -> ValidationPlan:
    """Return the plan for one fit, with an estimator's time, metric and class weights applied."""
    if data.classes is not None and len(data.classes) < 2:
        raise InputError(f"y has one class, {data.classes[0]}; a classifier needs two or more.")
    if data.task == "survival" and not data.y[:, 1].any():
        raise InputError(
            "y has no events: its second column is 0 in every row, so there is no risk to learn. "
            "Give 1 where the event happened, and 0 where the row was censored."
        )
    if data.task == "ranking":
        _check_queries(data, given)
    data = with_metric(with_timeline(data.with_lifted_weight(), time), metric)
    weighted = data.with_class_weight(class_weight)
    if given is None:
        return ValidationPlan(weighted.without_empty_rows())
    validation = data.held_out(given.X, given.y, owner, given.weight, given.groups)
    validation = replace(validation, metric=data.metric)
    if weighted is not data:  # "balanced" must give a class the weight that it has in training.
        after, before = (np.bincount(d.y, d.weight, d.n_classes) for d in (weighted, data))
        validation = validation.scaled((after / np.where(before, before, 1))[validation.y])
    return ValidationPlan(weighted.without_empty_rows(), validation.without_empty_rows())


def _check_queries(data: Dataset, given: GivenRows | None) -> None:
    if data.groups is None or (given is not None and given.groups is None):
        name = "groups" if data.groups is None else "groups_val"
        raise InputError(
            f"Ranking needs the query of each row, but there are no queries. Pass {name}=."
        )
    if data.n_rows > 1:
        order = np.argsort(data.groups, kind="stable")
        if not np.diff(data.y[order])[np.diff(data.groups[order]) == 0].any():
            raise InputError(
                "No query has two rows of different relevance, so there is no order to learn. "
                "Rows that are ranked against one another must have the same value in groups."
            )


def with_metric(data: Dataset, metric: MetricSpec) -> Dataset:
    """Return the rows with a metric. With None, they keep that of the enclosing ensemble."""
    return data if metric is None else replace(data, metric=metric_for(metric, data))
