"""Binning batches into a `Dataset` that keeps nothing but their bins."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ensemble_core.data.batches import Batch, join_batches
from ensemble_core.data.binning import Bins
from ensemble_core.data.dataset import Dataset, weight_lift
from ensemble_core.data.home import Home
from ensemble_core.data.schema import Schema
from ensemble_core.data.survey import Layout
from ensemble_core.data.table import Table
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

TRAIN, STOP, SCORE, SKIP = range(4)  # What a row is for. STOP rows settle what is left open.


class Piece(NamedTuple):
    """A checked batch, the number of the partition it is from, and its first row's index."""

    batch: Batch
    number: int
    first: int


def numbered(batches: Iterable[Batch], number: int = 0, first: int = 0) -> Iterator[Piece]:
    """Yield the consecutive batches of one partition as pieces."""
    for batch in batches:
        yield Piece(batch, number, first)
        first += len(batch.y)


def one_row_per_class(layout: Layout) -> Dataset:
    """Return a stand-in for the table, with its columns and each class's total weight."""
    totals = np.ones(1) if layout.labels is None else layout.labels["weight"].to_numpy(float)
    table = Table(np.empty((len(totals), layout.schema.n_columns)), layout.schema)
    return Dataset(table, np.arange(len(totals)), layout.classes, totals)


Sides = Callable[[Piece, Array, Array], Array]


def take_in(
    layout: Layout,
    class_weight: Any,
    sides: Sides | None,
    pieces: Iterable[Piece],
    n_rows: int,
    home: Home,
) -> tuple[Dataset, Dataset | None, Dataset | None]:
    """Return the rows to train on, to stop on and to score, from `n_rows` rows in pieces.

    `sides` says what each row is for, given its encoded features and target. The last two results
    are None if no worker has such rows.
    """
    schema, factors = layout.schema, _class_factors(layout, class_weight)
    bins = Bins.empty(n_rows, layout.marks, home)
    y = home.empty(n_rows, np.float64 if layout.classes is None else np.int32)
    weight = home.empty(n_rows, np.float64) if layout.has_weights or factors is not None else None
    held: dict[int, list[Batch]] = {STOP: [], SCORE: []}
    counts, start = dict[int, int](), 0
    for piece in pieces:
        batch = _encoded(piece.batch, layout, factors)
        side = np.full(len(batch.y), TRAIN) if sides is None else sides(piece, batch.X, batch.y)
        side = side if batch.weight is None else np.where(batch.weight > 0, side, SKIP)
        for wanted, batches in held.items():
            batches += [batch.take(np.flatnonzero(side == wanted))] * (wanted in side)
        batch = batch if (side == TRAIN).all() else batch.take(np.flatnonzero(side == TRAIN))
        stop = start + len(batch.y)
        if stop > n_rows:
            raise InputError("The table changed while it was being read.")
        if stop > start:
            bins.fill(batch.X, start)
            y[start:stop] = batch.y
            if weight is not None:
                weight[start:stop] = batch.weight
        counts[piece.number], start = counts.get(piece.number, 0) + stop - start, stop
    home.settle(counts)
    if not home.count(start):
        raise InputError("No row is left to learn from. Lower validation_fraction.")

    def joined(batches: list[Batch]) -> Dataset | None:
        if not any(home.share(bool(batches))):
            return None
        rows = join_batches(
            batches or [Batch(np.empty((0, schema.n_columns)), np.empty(0, y.dtype))]
        )
        return Dataset(Table.encoded(rows.X, schema), rows.y, layout.classes, rows.weight)

    table = BinnedTable(bins.cut_to(start), schema, layout.max_bins)
    data = Dataset(table, y[:start], layout.classes, None if weight is None else weight[:start])
    return data, joined(held[STOP]), joined(held[SCORE])


def _class_factors(layout: Layout, class_weight: Any) -> Array | None:
    if layout.classes is None or class_weight is None:
        return None
    per_class = one_row_per_class(layout)
    return np.asarray(
        np.asarray(per_class.with_class_weight(class_weight).weight) / per_class.weight
    )


def _encoded(batch: Batch, layout: Layout, class_factors: Array | None) -> Batch:
    X, y, weight, _ = batch
    if weight is not None:
        weight = weight * weight_lift(layout.total_weight, layout.n_rows)
    if layout.classes is not None:
        y = pd.Index(layout.classes).get_indexer(y).astype(np.int32)
        if class_factors is not None:
            weight = class_factors[y] * (1.0 if weight is None else weight)
    return Batch(layout.schema.encode(layout.schema.align(X, "the model")), y, weight)


class BinnedTable(Table):
    """A table of which only the bins were kept."""

    def __init__(self, bins: Bins, schema: Schema, max_bins: int) -> None:
        super().__init__(bins.by_row, schema)
        self.home, self._prepared["bins", max_bins] = bins.home, bins

    @property
    def source(self) -> Any:
        raise InputError(
            "Out of core and on a cluster only the bins of the columns are kept, but these "
            "settings need their values. Fit a table in memory, or change the learner's settings."
        )
