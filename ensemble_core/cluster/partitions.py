"""Data-parallel work: the same job on every worker, each with the partitions that it holds."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any
from uuid import uuid4

import dask
from distributed import fire_and_forget, get_worker, secede

from ensemble_core.cluster.links import Links
from ensemble_core.cluster.peers import Peers
from ensemble_core.cluster.tasks import (
    POLL_SECONDS,
    on_this_worker,
    patience,
    persevere,
    require_workers,
    results,
    wait_for,
)
from ensemble_core.data.batches import Batch, blamed
from ensemble_core.data.dataset import Task
from ensemble_core.data.home import Home
from ensemble_core.data.lazy import partitions_of
from ensemble_core.data.streamed import Piece
from ensemble_core.data.survey import Layout, Survey, layout_of, merge_surveys
from ensemble_core.runtime.parcel import Parcel
from ensemble_core.runtime.threads import thread_limit

FAN_IN = 16  # How many surveys one task merges.

Job = Callable[[Iterable[Piece], int, Home], Any]


class Partitions:
    """The rows of Dask collections, computed and left where Dask put them."""

    def __init__(self, client: Any, given: Batch, task: Task) -> None:
        require_workers(client)
        self._client, self._task = client, task
        checked = [
            dask.delayed(_check, pure=False)(number, task, *parts)
            for number, parts in enumerate(partitions_of(given))
        ]
        self._batches = client.compute(checked)
        self._sizes: list[int] = []

    def survey(self, max_bins: int) -> Layout:
        """Look at every partition where it is, and merge what was seen in their order."""
        client, n_parts = self._client, len(self._batches)
        sizes = client.map(_size, self._batches)
        surveys = client.map(_survey, self._batches, [self._task] * n_parts, [max_bins] * n_parts)
        while len(surveys) > FAN_IN:
            groups = [surveys[i : i + FAN_IN] for i in range(0, len(surveys), FAN_IN)]
            surveys = [client.submit(merge_surveys, group) for group in groups]
        layout = client.submit(_layout, surveys)
        *self._sizes, found = results(client, [*sizes, layout])
        assert isinstance(found, Layout)
        return found

    def run(self, job: Job) -> Any:
        """Call `job(pieces, n_rows, home)` on all workers with rows; return the first's result.

        If a worker is lost, Dask computes its partitions again and the job starts afresh.
        """
        parcel = Parcel(job)
        return persevere(lambda: self._attempt(parcel))

    def _attempt(self, job: Parcel) -> Any:
        client, key = self._client, f"ensemble-fit-{uuid4().hex}"
        held = self._locate()
        addresses, firsts = list(held), list(accumulate(self._sizes, initial=0))

        def on(address: str, function: Any, *arguments: Any) -> Any:
            return client.submit(function, key, *arguments, workers=[address], pure=False)

        futures = [on(address, Links.open, addresses, patience()) for address in addresses]
        try:
            wait_for(client, futures, needed=addresses)
            futures = [
                on(address, _work, job, [[self._batches[n], n, firsts[n]] for n in numbers])
                for address, numbers in held.items()
            ]
            outcomes = results(client, futures, needed=addresses)
        finally:
            client.cancel(futures)
            for address in set(addresses) & set(client.nthreads()):
                fire_and_forget(on(address, Links.close))
        return outcomes[0].open()

    def _locate(self) -> dict[str, list[int]]:
        """Return the numbers of the partitions that each worker will use."""
        while True:
            wait_for(self._client, self._batches)
            if all((holders := self._client.who_has(self._batches)).values()):
                break
            time.sleep(POLL_SECONDS)  # The news of a lost partition is still on its way.
        held: dict[str, list[int]] = defaultdict(list)
        for number, (batch, size) in enumerate(zip(self._batches, self._sizes, strict=True)):
            if size:
                held[min(holders[batch.key], key=lambda a: len(held.get(a, ())))].append(number)
        return held


def _check(number: int, task: Task, *parts: Any) -> list[Batch]:
    with blamed(f"partition {number}"):
        batch = Batch(*parts).checked(task)
    return [] if batch is None else [batch]


def _size(batches: list[Batch]) -> int:
    return sum(len(batch.y) for batch in batches)


def _survey(batches: list[Batch], task: Task, max_bins: int) -> Survey | None:
    with thread_limit(1):
        return merge_surveys(Survey.of(b, task, max_bins) for whole in batches for b in whole.cut())


def _layout(surveys: list[Survey | None]) -> Layout:
    return layout_of(merge_surveys(surveys))


def _work(key: str, job: Parcel, partitions: list[Any]) -> Parcel:
    secede()  # Other tasks may run meanwhile, such as the one that hangs up.
    links = Links.find(key)
    n_rows = sum(_size(batches) for batches, _, _ in partitions)
    with on_this_worker(), thread_limit(get_worker().state.nthreads):
        result = job.open()(_pieces(partitions), n_rows, Peers(links))
        return Parcel(None if links.rank else result)


def _pieces(partitions: list[Any]) -> Iterator[Piece]:
    for (whole,), number, first in partitions:
        for batch in whole.cut():
            yield Piece(batch, number, first)
            first += len(batch.y)
