"""Running one job on every worker at once, each on the partitions of the table that it holds."""

import ctypes
import logging
import os
import platform
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle
from operator import attrgetter
from typing import Any, Self
from uuid import uuid4

import numpy as np
from dask.sizeof import sizeof
from distributed import secede, wait

from ensemble_core.cluster.backend import ClusterBackend
from ensemble_core.cluster.communicator import WorkerCommunicator
from ensemble_core.cluster.tasks import (
    WorkerLost,
    naming_this_worker,
    require_workers,
    results,
    send,
    wait_for,
    worker_timeout,
)
from ensemble_core.data.backends import Backend
from ensemble_core.data.batches import (
    Batch,
    LocatedBatch,
    group_keys,
    join_batches,
    locate_batches,
    n_rows_of_first_group,
    prefix_errors,
)
from ensemble_core.data.dask_input import is_named, partitions_of
from ensemble_core.data.table_statistics import (
    Formats,
    TableStatistics,
    TableSummary,
    merge_statistics,
    summarise,
)
from ensemble_core.data.targets import Task
from ensemble_core.runtime.lazy_pickle import LazyPickle
from ensemble_core.runtime.threads import thread_limit

CLOSING_SECONDS = 5
FAN_IN = 16  # How many partitions' statistics one task merges.
TRAFFIC = (
    "%(workers)d workers made %(exchanges)d exchanges; "
    "the first sent %(bytes)d bytes in %(messages)d messages."
)
logger = logging.getLogger("ensemble_core.cluster")
WorkerJob = Callable[[Iterable[LocatedBatch], int, Backend], Any]

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # Options of glibc's mallopt.
USUAL_MMAP_BYTES = 128 << 10
KEPT_BYTES = 32 << 20


@dataclass(frozen=True)
class Partition:
    """The checked rows of a partition; None if it has none."""

    batch: Batch | None

    @property
    def n_rows(self) -> int:
        return 0 if self.batch is None else len(self.batch.y)

    def cut(self) -> Iterator[Batch]:
        return iter(()) if self.batch is None else self.batch.cut()

    def __sizeof__(self) -> int:
        return int(sum(map(sizeof, self.batch or ())))


class Partitions:
    """A table's rows on the workers. Each task is pinned to its rows, so Dask never moves them.

    Any method may raise `WorkerLost`, and the object must then be made again.
    """

    def __init__(self, client: Any, placed: list[tuple[str, Any]], task: Task) -> None:
        self._client, self._placed, self._task = client, placed, task
        self._sizes: list[int] = []

    @classmethod
    def from_collections(cls, client: Any, given: Batch, task: Task, whole_groups: bool) -> Self:
        """Compute Dask collections, and leave their rows where Dask puts those of X.

        With `whole_groups`, a group that goes on into later partitions is joined where it begins.
        """
        require_workers(client)
        names = [part if is_named(part) else None for part in given]
        delayed = [None if is_named(p) else p for parts in partitions_of(given) for p in parts]
        flat = client.compute(delayed, optimize_graph=False)
        wait_for(client, tables := flat[:: len(given)])
        holders, load, placed = client.who_has(tables), Counter[str](), []
        for number, table in enumerate(tables):
            if not holders[table.key]:
                raise WorkerLost("A worker left the cluster.")
            load[address := min(holders[table.key], key=load.__getitem__)] += 1
            parts = flat[number * len(given) : (number + 1) * len(given)]
            # Wrapped, so that Dask cannot take the name of a column for that of a task.
            check = partial(_check_partition, number, task, names, whole_groups)
            placed.append((address, _submit(client, address, check, *parts)))
        return cls(client, _with_whole_groups(client, placed) if whole_groups else placed, task)

    @classmethod
    def from_batches(cls, client: Any, batches: Iterable[Batch], task: Task) -> Self:
        """Send checked batches to the workers in turn."""
        require_workers(client)
        turns = zip(batches, cycle(client.nthreads()), strict=False)
        placed = [(address, send(client, Partition(batch), address)) for batch, address in turns]
        return cls(client, placed, task)

    def summarise(self, max_bins: int) -> TableSummary:
        """Collect statistics where each partition is, and merge them in the order of the rows."""
        return summarise(partial(self._collect_statistics, max_bins))

    def _collect_statistics(self, max_bins: int, known: Formats | None) -> TableStatistics | None:
        client, collect = self._client, partial(_partition_statistics, self._task, max_bins, known)
        sizes = [
            _submit(client, address, attrgetter("n_rows"), rows) for address, rows in self._placed
        ]
        statistics = [_submit(client, address, collect, rows) for address, rows in self._placed]
        while len(statistics) > FAN_IN:
            groups = [statistics[i : i + FAN_IN] for i in range(0, len(statistics), FAN_IN)]
            statistics = [client.submit(merge_statistics, group) for group in groups]
        needed = {address for address, _ in self._placed}
        *self._sizes, found = results(
            client, [*sizes, client.submit(merge_statistics, statistics)], needed
        )
        assert found is None or isinstance(found, TableStatistics)
        return found

    def run(self, job: WorkerJob) -> Any:
        """Call `job(batches, n_rows, backend)` on all workers; return the first result."""
        client, key, pickled_job = self._client, f"ensemble-fit-{uuid4().hex}", LazyPickle(job)
        held, first = defaultdict(list), 0
        for number, ((address, rows), size) in enumerate(
            zip(self._placed, self._sizes, strict=True)
        ):
            if size:
                held[address].append([rows, number, first])
                first += size
        addresses = list(held)
        futures = [
            _submit(client, address, WorkerCommunicator.open, key, addresses, worker_timeout())
            for address in held
        ]
        try:
            wait_for(client, futures, addresses)
            futures = [
                _submit(client, address, _run_job, key, pickled_job, partitions)
                for address, partitions in held.items()
            ]
            result, traffic = results(client, futures, addresses)[0].open()
        finally:
            client.cancel(futures)
            left = held.keys() & client.nthreads().keys()
            closing = [_submit(client, address, WorkerCommunicator.close, key) for address in left]
            with suppress(TimeoutError):  # A frozen worker must not hold up the others.
                wait(closing, CLOSING_SECONDS)
        logger.info(TRAFFIC, {"workers": len(held), "messages": 0, "bytes": 0} | traffic)
        return result


def _submit(client: Any, address: str, function: Any, *arguments: Any) -> Any:
    return client.submit(function, *arguments, workers=[address], pure=False)


def _check_partition(
    number: int, task: Task, names: list[Any], by_group: bool, *parts: Any
) -> Partition:
    given = Batch(
        *(part if name is None else name for name, part in zip(names, parts, strict=True))
    )
    with prefix_errors(f"partition {number}"):
        batch = given.checked(task)
    return Partition(batch.by_group() if batch and by_group else batch)


def _with_whole_groups(client: Any, placed: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Move the rows with which a partition continues a group to the partition where it began."""
    asked = [_submit(client, address, _end_groups, rows) for address, rows in placed]
    n_given = dict[int, int]()
    received: dict[int, list[Any]] = defaultdict(list)
    receiver, open_key = 0, None
    for number, ends in enumerate(results(client, asked, {address for address, _ in placed})):
        if ends is None:
            continue
        first_key, n_first, last_key = ends
        if first_key == open_key:
            address, rows = placed[number]
            n_given[number] = n_first
            received[receiver].append(_submit(client, address, partial(_first_rows, n_first), rows))
        if last_key != open_key:
            receiver, open_key = number, last_key
    joined = list(placed)
    for number in n_given.keys() | received.keys():
        (address, rows), join = placed[number], partial(_rejoined, n_given.get(number, 0))
        joined[number] = address, _submit(client, address, join, rows, *received[number])
    return joined


def _end_groups(partition: Partition) -> tuple[int, int, int] | None:
    """Return the key of the first group, its number of rows, and the key of the last."""
    if (batch := partition.batch) is None or batch.groups is None:
        return None
    first, last = group_keys(batch.groups[[0, -1]])
    return int(first), n_rows_of_first_group(batch, first), int(last)


def _first_rows(n_rows: int, partition: Partition) -> Partition:
    return Partition(partition.batch and partition.batch.take(np.arange(n_rows)))


def _rejoined(n_given: int, partition: Partition, *received: Partition) -> Partition:
    if partition.batch is None or n_given == partition.n_rows:
        return Partition(None)
    rest = partition.batch.take(slice(n_given, None))
    return Partition(join_batches([rest, *(part.batch for part in received if part.batch)]))


def _partition_statistics(
    task: Task, max_bins: int, known: Formats | None, partition: Partition
) -> TableStatistics | None:
    with thread_limit(1):
        return merge_statistics(
            TableStatistics.of(batch, task, max_bins, known) for batch in partition.cut()
        )


def _run_job(key: str, job: LazyPickle, partitions: list[Any]) -> LazyPickle:
    secede()  # Let other tasks run meanwhile, such as the one that disconnects.
    communicator = WorkerCommunicator.find(key)
    n_rows = sum(partition.n_rows for partition, _, _ in partitions)
    batches = chain.from_iterable(locate_batches(rows.cut(), *place) for rows, *place in partitions)
    with naming_this_worker(), _reusing_memory(), thread_limit(communicator.n_threads):
        result = job.open()(batches, n_rows, backend := ClusterBackend(communicator))
        return LazyPickle(None if communicator.rank else (result, dict(backend.traffic)))


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Let the allocator reuse blocks, as it does outside Dask.

    Dask has glibc give every block over 128 KiB back to the system at once. Boosting frees and
    asks for such blocks on every shard, and would spend a quarter of its time on page faults.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(MMAP_THRESHOLD, KEPT_BYTES)
    mallopt(TRIM_THRESHOLD, 2 * KEPT_BYTES)
    try:
        yield
    finally:
        mallopt(MMAP_THRESHOLD, USUAL_MMAP_BYTES)
        mallopt(TRIM_THRESHOLD, int(trim))
