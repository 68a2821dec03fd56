"""Member-parallel work: one job, sent once to each worker, and called for many items."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from uuid import uuid4

from sklearn import config_context, get_config

from ensemble_core.cluster.tasks import on_this_worker, persevere, require_workers, results, send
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
    sent, waiting = _send(client, job), deque[Any]()
    most = AHEAD * sum(client.nthreads().values())
    for item in items:
        waiting.append(_submit(client, sent, item))
        if len(waiting) > most:
            yield results(client, [waiting.popleft()])[0].open()
    while waiting:
        yield results(client, [waiting.popleft()])[0].open()


def _send(client: Any, job: Callable[[Any], Any]) -> Any:
    require_workers(client)
    return send(client, Parcel((job, get_config())))


def _submit(client: Any, sent: Any, item: Any) -> Any:
    return client.submit(_call, sent, Parcel(item), key=f"ensemble-member-{uuid4().hex}")


def _call(job: Parcel, item: Parcel) -> Parcel:
    # Dask runs as many tasks as the worker has threads, so each keeps to one.
    with on_this_worker(), thread_limit(1):
        function, config = job.open()
        with config_context(**config):
            return Parcel(function(item.open()))
