"""Binning batches into a `Dataset` that keeps nothing but their bins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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
from ensemble_core.runtime.keyed import uniform

MAX_HELD_CELLS = 1 << 24  # Held-back rows keep their values, in memory.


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


@dataclass(frozen=True)
class Intake:
    """Says which rows are trained on, and with what weight. It is the same for every worker.

    Attributes:
        class_factors: What each class's weights are multiplied by, if anything.
        held_share: The chance that a row, or a group, is held back.
    """

    layout: Layout
    class_factors: Array | None
    held_share: float
    seed: int

    @classmethod
    def plan(cls, layout: Layout, class_weight: Any, held_share: float, seed: int) -> "Intake":
        factors = None
        if layout.classes is not None and class_weight is not None:
            per_class = one_row_per_class(layout)
            factors = (
                np.asarray(per_class.with_class_weight(class_weight).weight) / per_class.weight
            )
        most = MAX_HELD_CELLS / (layout.n_rows * layout.schema.n_columns)
        return cls(layout, factors, min(held_share, most), seed)

    def take_in(
        self, pieces: Iterable[Piece], n_rows: int, home: Home
    ) -> tuple[Dataset, Dataset | None]:
        """Return the rows to train on and the rows held back, from `n_rows` rows in pieces.

        The second is None if no worker holds any back.
        """
        layout, schema = self.layout, self.layout.schema
        bins = Bins.empty(n_rows, layout.marks, home)
        y = home.empty(n_rows, np.float64 if layout.classes is None else np.int32)
        is_weighted = layout.has_weights or self.class_factors is not None
        weight = home.empty(n_rows, np.float64) if is_weighted else None
        held, counts, start = [], dict[int, int](), 0
        for piece in pieces:
            batch, held_batch = self._divide(piece)
            held += [held_batch] if len(held_batch.y) else []
            stop = start + len(batch.y)
            if stop > n_rows:
                raise InputError("The table changed while it was being read.")
            if stop > start:
                bins.fill(schema.encode(batch.X), start)
                y[start:stop] = batch.y
                if weight is not None:
                    weight[start:stop] = batch.weight
            counts[piece.number], start = counts.get(piece.number, 0) + stop - start, stop
        home.settle(counts)
        table = BinnedTable(bins.cut_to(start), schema, layout.max_bins)
        data = Dataset(table, y[:start], layout.classes, None if weight is None else weight[:start])
        if not home.count(start):
            raise InputError("No row is left to learn from. Lower validation_fraction.")
        if not any(home.share(bool(held))):
            return data, None
        if not held:
            no_rows = Table(np.empty((0, schema.n_columns)), schema)
            return data, Dataset(no_rows, np.empty(0, y.dtype), layout.classes)
        rest = join_batches(held)
        return data, Dataset(Table(rest.X, schema), rest.y, layout.classes, rest.weight)

    def _divide(self, piece: Piece) -> tuple[Batch, Batch]:
        layout, (X, y, weight, groups) = self.layout, piece.batch
        if weight is not None:
            weight = weight * weight_lift(layout.total_weight, layout.n_rows)
        is_held = np.zeros(len(y), bool)
        if self.held_share:
            keys = piece.first + np.arange(len(y)) if groups is None else _group_keys(groups)
            is_held = uniform(keys, self.seed) < self.held_share
        if layout.classes is not None:
            y = pd.Index(layout.classes).get_indexer(y).astype(np.int32)
            if self.held_share and groups is None:  # A rare class must not be held back whole.
                is_held &= (layout.labels["rows"].to_numpy() * self.held_share >= 1)[y]
            if self.class_factors is not None:
                weight = self.class_factors[y] * (1.0 if weight is None else weight)
        batch = Batch(layout.schema.align(X, "the model"), y, weight)
        counts = np.ones(len(y), bool) if weight is None else weight > 0
        is_kept = counts & ~is_held
        kept = batch if is_kept.all() else batch.take(np.flatnonzero(is_kept))
        return kept, batch.take(np.flatnonzero(counts & is_held))


def _group_keys(groups: Array) -> Array:
    # One batch may hold as floats the groups that another holds as integers.
    is_number = groups.dtype.kind in "biuf"
    return np.asarray(pd.util.hash_array(groups.astype(np.float64 if is_number else object)))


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
