"""The last pass over a table that is never in memory whole, which keeps only its bins."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ensemble_core.data.backends import Backend
from ensemble_core.data.batches import Batch, LocatedBatch, group_keys, join_batches, prefix_errors
from ensemble_core.data.binning import Bins
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.offsets import OffsetColumns
from ensemble_core.data.schema import Schema
from ensemble_core.data.table import Table
from ensemble_core.data.table_statistics import TableSummary, one_row_per_class
from ensemble_core.data.targets import weight_lift
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

# What a row is used for: training, early stopping and tuning, the final score, or nothing.
TRAIN, STOP, SCORE, SKIP = range(4)


AssignRows = Callable[[LocatedBatch, Array, Array], Array]


def bin_batches(
    summary: TableSummary,
    class_weight: Any,
    assign: AssignRows | None,
    located_batches: Iterable[LocatedBatch],
    n_rows: int,
    backend: Backend,
    offsets: OffsetColumns | None = None,
    whole_groups: bool = False,
) -> tuple[Dataset, Dataset | None, Dataset | None]:
    """Bin `n_rows` rows, and return the datasets to train on, to stop on and to score.

    `assign` gives each row's use, such as TRAIN, from its batch, encoded features and target. The
    last two results are None if no worker has such rows. With `whole_groups`, the rows to train on
    keep their groups, whose rows must be adjacent.
    """
    schema, factors = summary.schema, _class_factors(summary, class_weight)
    bins = Bins.empty(n_rows, summary.bin_edges, backend)
    target = summary.target
    y = backend.empty(
        (*target.shape, n_rows), np.float64 if summary.classes is None else np.int32
    ).T
    offset = None if offsets is None else backend.empty(n_rows, np.float64)
    groups = backend.empty(n_rows, np.int64) if whole_groups else None
    runs: list[_Runs] = []
    weight = (
        backend.empty(n_rows, np.float64) if summary.has_weights or factors is not None else None
    )
    held: dict[int, list[Batch]] = {STOP: [], SCORE: []}
    counts, start = dict[int, int](), 0
    for located in located_batches:
        batch = _encode_batch(located.batch, summary, factors)
        if whole_groups:
            runs.append(_Runs.of(batch.groups, located, runs[-1] if runs else None))
        if offsets is not None:  # All rows are checked here, where their places are known.
            with prefix_errors(f"the batch that starts at row {located.first_row:,}"):
                values = offsets.values(Table.encoded(batch.X, schema))
        use = np.full(len(batch.y), TRAIN) if assign is None else assign(located, batch.X, batch.y)
        use = use if batch.weight is None else np.where(batch.weight > 0, use, SKIP)
        for wanted, batches in held.items():
            if wanted in use:
                batches.append(batch.take(np.flatnonzero(use == wanted)))
        batch = batch if (use == TRAIN).all() else batch.take(np.flatnonzero(use == TRAIN))
        stop = start + len(batch.y)
        if stop > n_rows:
            raise InputError("The table changed while it was being read.")
        if stop > start:
            bins.fill(batch.X, start)
            y[start:stop] = batch.y
            if weight is not None:
                weight[start:stop] = batch.weight
            if offset is not None:
                offset[start:stop] = values[use == TRAIN]
            if groups is not None:
                groups[start:stop] = batch.groups
        counts[located.partition], start = counts.get(located.partition, 0) + stop - start, stop
    if whole_groups:
        _refuse_divided_groups(runs, backend)
    backend.set_partition_sizes(counts)
    if not backend.total_rows(start):
        raise InputError("No row is left to learn from. Lower validation_fraction.")

    def joined(batches: list[Batch]) -> Dataset | None:
        if not any(backend.all_gather(bool(batches))):
            return None
        no_groups = np.empty(0, np.int64) if target.has_groups else None
        nothing = Batch(np.empty((0, schema.n_columns)), y[:0].copy(), None, no_groups)
        X, y_held, *others = join_batches(batches or [nothing])
        return target.dataset(Table.encoded(X, schema), y_held, summary.classes, *others)

    table = BinnedTable(bins.truncate(start), schema, summary.max_bins)
    weight, groups, offset = (None if a is None else a[:start] for a in (weight, groups, offset))
    data = target.dataset(table, y[:start], summary.classes, weight, groups)
    return replace(data, offset=offset), joined(held[STOP]), joined(held[SCORE])


class _Runs(NamedTuple):
    """The key and the name of each run of rows in a batch that share a group."""

    keys: Array
    names: Array
    last_key: int
    partition: int

    @classmethod
    def of(cls, keys: Array, located: LocatedBatch, previous: Self | None) -> Self:
        goes_on = previous is not None and previous[2:] == (keys[0], located.partition)
        starts = np.flatnonzero(np.append(not goes_on, keys[1:] != keys[:-1]))
        return cls(keys[starts], located.batch.groups[starts], keys[-1], located.partition)


def _refuse_divided_groups(runs: list[_Runs], backend: Backend) -> None:
    everywhere = np.sort(np.concatenate(backend.all_gather(np.concatenate([r.keys for r in runs]))))
    if len(repeated := everywhere[1:][everywhere[1:] == everywhere[:-1]]):
        names = [name for run in runs for name in run.names[run.keys == repeated[0]].tolist()]
        name = next(found[0] for found in backend.all_gather(names[:1]) if found)
        raise InputError(
            f"The rows of the group or query {name!r} are not adjacent, and a table that is read "
            "in parts cannot be sorted. Sort it by the group column or, for a Dask DataFrame, "
            "call .shuffle(on=that_column)."
        )


def _class_factors(summary: TableSummary, class_weight: Any) -> Array | None:
    if summary.classes is None or class_weight is None:
        return None
    per_class = one_row_per_class(summary)
    return np.asarray(
        np.asarray(per_class.with_class_weight(class_weight).weight) / per_class.weight
    )


def _encode_batch(batch: Batch, summary: TableSummary, class_factors: Array | None) -> Batch:
    X, y, weight, groups = batch
    y, groups = np.asarray(y), None if groups is None else group_keys(groups).view(np.int64)
    if weight is not None:
        weight = weight * weight_lift(summary.total_weight, summary.n_rows)
    if summary.classes is not None:
        y = pd.Index(summary.classes).get_indexer(y).astype(np.int32)
        if class_factors is not None:
            weight = class_factors[y] * (1.0 if weight is None else weight)
    return Batch(summary.schema.encode(summary.schema.align(X, "the model")), y, weight, groups)


class BinnedTable(Table):
    """A table of which only the bins were kept."""

    def __init__(self, bins: Bins, schema: Schema, max_bins: int) -> None:
        super().__init__(bins.by_row, schema)
        self.backend, self._prepared["bins", max_bins] = bins.backend, bins

    @property
    def source(self) -> Any:
        raise InputError(
            "Out of core and on a cluster only the bins of the columns are kept, but these "
            "settings need their values. Fit a table in memory, or change the learner's settings."
        )
