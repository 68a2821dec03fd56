"""Fitting members fold by fold, for their out-of-fold outputs."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ensemble_core.data.dataset import Dataset
from ensemble_core.ensembles.held_out.answers import Answers
from ensemble_core.ensembles.members import fit_member, is_frozen, one_hot
from ensemble_core.ensembles.workers import train_members
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.deadline import seconds_left, time_limit
from ensemble_core.runtime.numerics import row_argmax
from ensemble_core.runtime.threads import n_threads
from ensemble_core.validation.splits import Split

TIME_SHARE = 0.4  # Of the time that is left, what a member may take if others are waiting.


class Seat(NamedTuple):
    """An unfitted member, the positions of its columns (None for all), and its seed."""

    name: str
    learner: Any
    columns: Array | None
    seed: tuple[int, ...]


@dataclass
class Trained:
    """What became of a seat.

    Attributes:
        whole: Its model of all rows, if one was asked for.
        by_fold: Otherwise its model of each fold.
        answers: Its outputs on each fold's held-out rows.
    """

    whole: Any = None
    by_fold: list[Any] = field(default_factory=list)
    answers: list[Answers] = field(default_factory=list)


class _Sides:
    """Lets the members in one process share a fold's rows, bins and encodings."""

    def __init__(self, data: Dataset, splits: Sequence[Split]) -> None:
        self._arguments = data, splits
        self.of = lru_cache(n_threads() + 1)(lambda fold: tuple(map(data.take, splits[fold])))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


def train_seats(
    seats: Sequence[Seat], data: Dataset, splits: Sequence[Split], refitted: Collection[str]
) -> dict[str, Trained]:
    """Fit each seat on each split, and the `refitted` ones on all rows, all side by side.

    Under a time limit they take turns instead, and those that it does not reach are left out.
    """
    sides = _Sides(data, splits)
    if seconds_left() == math.inf:
        return _train(seats, data, sides, len(splits), refitted, math.inf, math.inf)
    trained: dict[str, Trained] = {}
    for seat in seats:
        share = 1 if seat is seats[-1] else TIME_SHARE
        n_waves = math.ceil(max(len(splits) + (seat.name in refitted), 1) / n_threads())
        last_start = time.time() + seconds_left() if trained else math.inf
        each = share * seconds_left() / n_waves
        trained |= _train([seat], data, sides, len(splits), refitted, each, last_start)
    return trained


def _train(
    seats: Sequence[Seat],
    data: Dataset,
    sides: _Sides,
    n_folds: int,
    refitted: Collection[str],
    seconds_each: float,
    last_start: float,
) -> dict[str, Trained]:
    """Return the trained seats, or none if a fit would have to begin after `last_start`."""

    def train(job: tuple[Seat, int]) -> tuple[Any, Answers | None] | None:
        if time.time() > last_start:
            return None
        seat, fold = job
        rows = data if fold < 0 else sides.of(fold)[0]
        rng = np.random.default_rng([*seat.seed, fold + 1])
        try:
            with time_limit(seconds_each):
                model = fit_member(seat.learner, rows.select(seat.columns), rng, as_given=True)
            answers = None
            if fold >= 0:
                table = sides.of(fold)[1].select(seat.columns).table
                answers = Answers.ask(model, table, data.classes, labels_only=False)
        except Exception as error:
            error.add_note(f"This happened in the member {seat.name!r}.")
            raise
        return (None if fold >= 0 and seat.name in refitted else model), answers

    jobs = [(seat, -1) for seat in seats if seat.name in refitted or is_frozen(seat.learner)]
    jobs += [(seat, fold) for fold in range(n_folds) for seat in seats]
    results = [result for result in train_members(train, jobs) if result is not None]
    if len(results) < len(jobs):
        return {}
    trained = {seat.name: Trained() for seat in seats}
    for (seat, _), (model, answers) in zip(jobs, results, strict=True):
        if answers is None:
            trained[seat.name].whole = model
        else:
            trained[seat.name].by_fold.append(model)
            trained[seat.name].answers.append(answers)
    return trained


def held_rows(splits: Sequence[Split]) -> tuple[Array, Array]:
    """Return the rows that are ever held out, and the first fold in which each is."""
    rows, first = np.unique(np.concatenate([test for _, test in splits]), return_index=True)
    return rows, np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])[first]


def join_folds(pieces: Sequence[Answers], splits: Sequence[Split], n_classes: int) -> Answers:
    """Put one member's answers in the order of `held_rows`, averaging where a row recurs."""
    # A fold with a single class has a constant model, which need not give what the others give.
    kinds = {piece.kind for piece in pieces}
    kind = next(kind for kind in ("value", "label", "score", "proba") if kind in kinds)
    _, place, counts = np.unique(
        np.concatenate([test for _, test in splits]), return_inverse=True, return_counts=True
    )

    def mean(parts: list[Array]) -> Array:
        values = np.concatenate(parts)
        total = np.zeros((len(counts), *values.shape[1:]))
        if len(place) == len(counts):
            total[place] = values
            return total
        np.add.at(total, place, values)
        return np.asarray((total.T / counts).T)

    def vote() -> Array:
        return row_argmax(mean([one_hot(p.as_kind("label", n_classes), n_classes) for p in pieces]))

    if kind == "label":
        return Answers("label", vote())
    has_own_votes = any(piece.votes is not None for piece in pieces)
    values = mean([piece.values for piece in pieces])
    return Answers(kind, values, vote() if has_own_votes else None)
