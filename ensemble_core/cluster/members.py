"""Member-parallel work: one job, sent once to each worker, and called for many items."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any
from uuid import uuid4

from sklearn import config_context, get_config

from ensemble_core.cluster.tasks import (
    WorkerLost,
    on_this_worker,
    persevere,
    require_workers,
    results,
    send,
)
from ensemble_core.runtime.parcel import Parcel
from ensemble_core.runtime.threads import thread_limit

AHEAD = 2  # Items in flight for each thread of the cluster, when they come from a stream.


def map_on_workers(
    client: Any, job: Callable[[Any], Any], items: Sequence[Any], advance: Callable[[], None]
) -> list[Any]:
    """Return `[job(item) for item in items]`. Dask repeats the items of a worker that is lost."""

    def attempt() -> list[Any]:
        sent = _send(client, job)
        futures = [_submit(client, sent, item) for item in items]
        try:
            return [answer.open() for answer in results(client, futures, advance=advance)]
        finally:
            client.cancel([*futures, sent])

    return persevere(attempt)


def stream_on_workers(
    client: Any, job: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """Like `map_on_workers`, for more items than fit in memory."""
    source, waiting, futures = iter(items), deque[Any](), deque[Any]()
    sent, most = None, 0

    def next_answer() -> list[Any]:
        """Keep the workers busy, and return the oldest item's answer; nothing at the end."""
        nonlocal sent, most
        try:
            if sent is None:
                sent, most = _send(client, job), AHEAD * sum(client.nthreads().values())
            waiting.extend(islice(source, max(most + 1 - len(waiting), 0)))
            futures.extend([_submit(client, sent, item) for item in list(waiting)[len(futures) :]])
            return results(client, list(islice(futures, 1)))
        except WorkerLost:  # The job may have gone with the worker, so all is sent again.
            sent = None
            futures.clear()
            raise

    while answers := persevere(next_answer):
        waiting.popleft()
        futures.popleft()
        yield answers[0].open()


def _send(client: Any, job: Callable[[Any], Any]) -> Any:
    require_workers(client)
    return send(client, Parcel((job, get_config())))


def _submit(client: Any, sent: Any, item: Any) -> Any:
    try:
        return client.submit(_call, sent, Parcel(item), key=f"ensemble-member-{uuid4().hex}")
    except CancelledError:
        raise WorkerLost("The model was lost with its worker.") from None


def _call(job: Parcel, item: Parcel) -> Parcel:
    # Dask runs as many tasks as the worker has threads, so each keeps to one.
    with on_this_worker(), thread_limit(1):
        function, config = job.open()
        with config_context(**config):
            return Parcel(function(item.open()))
