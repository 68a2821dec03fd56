"""Checking a table that arrives a batch at a time, and evening out the sizes of its batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.data.inputs import as_two_dimensional
from ensemble_core.data.table import take_rows
from ensemble_core.data.targets import (
    Task,
    align_to_rows,
    check_groups,
    check_target,
    check_weight,
    has_index,
)
from ensemble_core.runtime.errors import InputError, suggestion

BATCH_CELLS = 1 << 21


class Batch(NamedTuple):
    """Some rows. Until `checked` is called, every field but X may be the name of a column of X."""

    X: Any
    y: Any = None
    weight: Any = None
    groups: Any = None

    def checked(self, task: Task) -> Self | None:
        """Return the rows of positive weight, checked as any input is; None if there are none."""
        if not np.shape(self.X)[0]:
            return None
        X, parts = split_named_columns(as_two_dimensional(self.X), self[1:])
        y, weight, groups = align_to_rows(X if has_index(self.X) else None, *parts)
        n_rows = X.shape[0]
        if weight is not None and not np.any(np.asarray(weight)):
            return None
        weight = None if weight is None else check_weight(weight, n_rows)
        if groups is not None:
            check_groups(groups, n_rows)
            groups = np.asarray(groups).ravel()
        batch = type(self)(X, check_target(y, n_rows, task), weight, groups)
        return batch if weight is None or weight.all() else batch.take(np.flatnonzero(weight))

    def take(self, rows: Any) -> Self:
        return type(self)(*(None if part is None else take_rows(part, rows) for part in self))

    @property
    def n_cells(self) -> int:
        return int(np.prod(self.X.shape))

    def cut(self) -> Iterator[Self]:
        """Yield the rows in dense batches of bounded size."""
        n_rows = self.X.shape[0]
        step = -(-n_rows // max(1, self.n_cells // BATCH_CELLS))
        for start in range(0, n_rows, step):
            batch = self if step == n_rows else self.take(slice(start, start + step))
            yield batch._replace(X=batch.X.toarray()) if sparse.issparse(batch.X) else batch


def split_named_columns(X: Any, parts: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Replace the parts that are column names by those columns, and drop them from X."""
    names, known = [part for part in parts if isinstance(part, str)], getattr(X, "columns", ())
    for name in set(names).difference(known):
        raise InputError(f"There is no column {name!r}. {suggestion(name, known)}")
    parts = [X[part] if isinstance(part, str) else part for part in parts]
    return as_two_dimensional(X.drop(columns=names)) if names else X, parts


def is_stream(X: Any) -> bool:
    """Return whether `fit` was given a path or batches, rather than a table."""
    is_list_of_tables = isinstance(X, list) and bool(X) and _is_batch(X[0])
    return is_list_of_tables or isinstance(X, str | PathLike | Iterator)


def _is_batch(item: Any) -> bool:
    table = item[0] if isinstance(item, tuple) and item else item
    return len(getattr(table, "shape", ())) == 2


@contextmanager
def prefix_errors(place: str) -> Iterator[None]:
    """Name the batch or partition in an error, because its row numbers count from that start."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from None


def checked_batches(items: Iterable[Any], roles: Batch, task: Task) -> Iterator[Batch]:
    """Yield a user's tables, or tuples that start with one, as checked batches of even size."""
    return _join_small(_check_each(items, roles, task))


def _check_each(items: Iterable[Any], roles: Batch, task: Task) -> Iterator[Batch]:
    first = 0
    for item in items:
        parts = item if isinstance(item, tuple) else (item,)
        with prefix_errors(f"the batch that starts at row {first:,}"):
            if not _is_batch(item) or len(parts) > len(roles):
                raise InputError("A batch must be a table, (X, y) or (X, y, sample_weight).")
            batch = Batch(*parts, *roles[len(parts) :]).checked(task)
        first += parts[0].shape[0]
        yield from () if batch is None else batch.cut()


def _join_small(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Join small batches, because each costs some time per column."""
    waiting: list[Batch] = []
    n_cells = 0
    for batch in batches:
        if waiting and (
            2 * n_cells >= BATCH_CELLS or _column_types(batch) != _column_types(waiting[0])
        ):
            yield join_batches(waiting)
            waiting, n_cells = [], 0
        waiting.append(batch)
        n_cells += batch.n_cells
    if waiting:
        yield join_batches(waiting)


def _column_types(batch: Batch) -> list[Any]:
    X = batch.X
    columns = list(X.dtypes.items()) if isinstance(X, pd.DataFrame) else (X.shape[1], X.dtype)
    return [columns, *(None if part is None else part.dtype.kind for part in batch[1:])]


def join_batches(batches: list[Batch]) -> Batch:
    """Return the rows of several batches as one."""

    def join(parts: tuple[Any, ...]) -> Any:
        if parts[0] is None or len(parts) == 1:
            return parts[0]
        return pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)

    return Batch(*map(join, zip(*batches, strict=True)))


class LocatedBatch(NamedTuple):
    """A checked batch, with its partition and the index of its first row in the whole table."""

    batch: Batch
    partition: int
    first_row: int


def locate_batches(
    batches: Iterable[Batch], partition: int = 0, first_row: int = 0
) -> Iterator[LocatedBatch]:
    """Yield the consecutive batches of one partition, each with its location."""
    for batch in batches:
        yield LocatedBatch(batch, partition, first_row)
        first_row += len(batch.y)
