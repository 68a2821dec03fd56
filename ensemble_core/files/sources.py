"""Turning a path, an iterator or a Dask collection given to `fit` into repeatable batches."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ensemble_core.data import batches
from ensemble_core.data.backends import explain_disk_errors, scratch_file
from ensemble_core.data.batches import Batch, checked_batches, is_stream, with_whole_groups
from ensemble_core.data.dask_input import ROLES, compute_by_partition, is_named
from ensemble_core.data.inputs import from_table, is_dask
from ensemble_core.data.targets import Task
from ensemble_core.files.options import ColumnRoles, ReadOptions
from ensemble_core.files.parquet import ParquetFiles
from ensemble_core.files.reader import is_parquet
from ensemble_core.files.training import TrainingFile
from ensemble_core.runtime.errors import InputError


@contextmanager
def open_batches(
    given: Batch, task: Task, whole_groups: bool = False
) -> Iterator[Callable[[], Iterator[Batch]]]:
    """Yield a function that goes through the checked rows, each time in the same batches.

    Parquet is read again. Other streams are copied to a scratch file on the first pass. With
    `whole_groups`, a group whose rows are adjacent is never divided between two batches.
    """
    with _open_batches(given, task, whole_groups) as read:
        yield (lambda: with_whole_groups(read())) if whole_groups else read


@contextmanager
def _open_batches(
    given: Batch, task: Task, whole_groups: bool
) -> Iterator[Callable[[], Iterator[Batch]]]:
    if is_dask(given.X):
        given = Batch(compute_by_partition(given))
    if not is_stream(given.X):
        whole = given.checked(task)
        whole = whole.by_group() if whole and whole_groups else whole
        yield lambda: whole.cut() if whole else iter(())
        return
    for role, part in zip(ROLES, given[1:], strict=True):
        if not (part is None or is_named(part)):
            raise InputError(f"With a file or batches, {role} must be the name of a column.")
    source = given.X
    if isinstance(source, str | PathLike):
        path = Path(source)
        if not path.exists():
            raise InputError(f"There is no file or folder {str(path)!r}.")
        if is_parquet(path):
            yield lambda: checked_batches(_read_parquet(path), given, task)
            return
        if given.y is None:
            raise InputError("Fitting requires y to be passed: give the name of its column.")
        targets = given.y if isinstance(given.y, str) else list(given.y)
        roles = ColumnRoles(targets, task, weight=given.weight, group=given.groups)
        source = TrainingFile(path, roles, ReadOptions(), like_pandas=True).batches()
    unread, offsets = checked_batches(source, given, task), list[int]()
    with scratch_file() as file:
        yield lambda: _replay_and_copy(unread, file, offsets)


def _replay_and_copy(
    unread: Iterator[Batch], file: IO[bytes], offsets: list[int]
) -> Iterator[Batch]:
    for offset in offsets:
        file.seek(offset)
        yield pickle.load(file)  # No other process can open this file.
    for batch in unread:
        with explain_disk_errors():
            offsets.append(file.tell())
            pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
        yield batch


def _read_parquet(path: Path) -> Iterator[Any]:
    """Yield the columns with their stored types. What any text means is decided later."""
    try:
        files = ParquetFiles(path)
        names = [name for name in files.names if name not in files.index]
        for batch in files.batches(names, batches.BATCH_CELLS):
            yield from_table(batch, split_blocks=True)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
