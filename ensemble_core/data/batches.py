"""Checking a table that arrives a batch at a time, and evening out the sizes of its batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_core.data.dask_input import ColumnNames, is_named
from ensemble_core.data.inputs import as_two_dimensional
from ensemble_core.data.table import take_rows
from ensemble_core.data.targets import (
    Task,
    align_to_rows,
    check_groups,
    check_target,
    check_weight,
    has_index,
    names_of_targets,
    task_and_names,
)
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError, suggestion

BATCH_CELLS = 1 << 21


class Batch(NamedTuple):
    """Some rows. Until `checked` is called, every field but X may name columns of X.

    Once checked, several targets or labels are a DataFrame, which keeps their names.
    """

    X: Any
    y: Any = None
    weight: Any = None
    groups: Any = None

    def with_target_names(self) -> Self:
        """Return the same, with a y that lists columns of X told apart from a list of labels."""
        y, known = self.y, getattr(self.X, "columns", ())
        if not (isinstance(y, list | tuple) and y and all(isinstance(name, str) for name in y)):
            return self
        are_columns = len(set(y)) == len(y) < len(known) and any(name in known for name in y)
        if not (is_stream(self.X) or are_columns):
            return self
        return self._replace(y=ColumnNames(y) if len(y) > 1 else y[0])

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
        task, names = task_and_names(y, task)
        y = check_target(y, n_rows, task, names)
        batch = type(self)(X, pd.DataFrame(y, columns=names) if names else y, weight, groups)
        return batch if weight is None or weight.all() else batch.take(np.flatnonzero(weight))

    def take(self, rows: Any) -> Self:
        return type(self)(*(None if part is None else take_rows(part, rows) for part in self))

    @property
    def n_cells(self) -> int:
        return int(np.prod(self.X.shape))

    def by_group(self) -> Self:
        """Return the rows with those of each group adjacent, and otherwise in the same order."""
        if self.groups is None:
            return self
        codes = pd.factorize(self.groups)[0]
        is_adjacent = (codes[1:] >= codes[:-1]).all()
        return self if is_adjacent else self.take(np.argsort(codes, kind="stable"))

    def cut(self) -> Iterator[Self]:
        """Yield the rows in dense batches of bounded size."""
        n_rows = self.X.shape[0]
        step = -(-n_rows // max(1, self.n_cells // BATCH_CELLS))
        for start in range(0, n_rows, step):
            batch = self if step == n_rows else self.take(slice(start, start + step))
            yield batch._replace(X=batch.X.toarray()) if sparse.issparse(batch.X) else batch


def split_named_columns(X: Any, parts: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Replace the parts that are column names by those columns, and drop them from X."""
    keys = [[p] if isinstance(p, str) else list(p) for p in parts if is_named(p)]
    names, known = [name for key in keys for name in key], getattr(X, "columns", ())
    for name in set(names).difference(known):
        raise InputError(f"There is no column {name!r}. {suggestion(name, known)}")
    parts = [X[p if isinstance(p, str) else list(p)] if is_named(p) else p for p in parts]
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
    kinds = (None if part is None else np.asarray(part[:1]).dtype.kind for part in batch[1:])
    return [columns, names_of_targets(batch.y), *kinds]


def join_batches(batches: list[Batch]) -> Batch:
    """Return the rows of several batches as one."""

    def join(parts: tuple[Any, ...]) -> Any:
        if parts[0] is None or len(parts) == 1:
            return parts[0]
        return pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)

    return Batch(*map(join, zip(*batches, strict=True)))


def with_whole_groups(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the batches, each joined by the rows of its last group that begin the next ones."""
    last_group: list[Batch] = []
    waiting: Batch | None = None
    for batch in map(Batch.by_group, batches):
        if batch.groups is None:
            yield batch
            continue
        if waiting is not None:
            n_continued = n_rows_of_first_group(batch, group_keys(waiting.groups[-1:])[0])
            last_group += [batch.take(slice(n_continued))] if n_continued else []
            if n_continued == len(batch.y):
                continue
            yield join_batches([waiting, *last_group])
            batch, last_group = batch.take(slice(n_continued, None)), []
        waiting = batch
    if waiting is not None:
        yield join_batches([waiting, *last_group])


def n_rows_of_first_group(batch: Batch, key: int) -> int:
    """Return how many rows a batch begins with that are in the group of some key."""
    is_other = group_keys(batch.groups) != key
    return int(is_other.argmax()) if is_other.any() else len(is_other)


def group_keys(groups: Array) -> Array:
    """Return a hash of each row's group, which is the same in every batch and on every worker."""
    # One batch may hold as floats the groups that another holds as integers.
    if groups.dtype.kind not in "biuf":
        return np.asarray(pd.util.hash_array(groups.astype(object)))
    keys: Array = pd.util.hash_array(groups.astype(float))
    if groups.dtype.kind in "iu":  # As floats, neighbouring long ids would be equal.
        is_long = (groups > 2**53) | (groups.astype(float) < -(2.0**53))
        keys[is_long] = pd.util.hash_array(groups[is_long].astype(np.int64))
    return keys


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
