"""Sending tasks to workers, waiting for them without hanging, and retrying if a worker is lost."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar
from uuid import uuid4

import dask
from dask.utils import parse_timedelta
from distributed import KilledWorker, get_worker, wait
from sklearn import config_context, get_config

from ensemble_core.cluster.session import ClusterError
from ensemble_core.runtime.lazy_pickle import LazyPickle
from ensemble_core.runtime.threads import thread_limit

POLL_SECONDS = 0.25
N_ATTEMPTS = 4
Result = TypeVar("Result")

ITEMS_PER_THREAD = (
    2  # Items in flight for each thread of the cluster, when they come from a stream.
)


class WorkerLost(ClusterError):
    """A worker died or stopped responding. The work may succeed if it is started again."""


def worker_timeout() -> float:
    """Return how many seconds to wait for a silent worker, or for a first one."""
    return float(parse_timedelta(dask.config.get("ensemble.timeout", "5 minutes")))


def retry_on_worker_loss(attempt: Callable[[], Result]) -> Result:
    """Return `attempt()`, calling it again if a worker is lost."""
    for _ in range(N_ATTEMPTS - 1):
        try:
            return attempt()
        except WorkerLost as error:
            warnings.warn(f"{error} The work starts again.", stacklevel=2)
    return attempt()


@contextmanager
def naming_this_worker() -> Iterator[None]:
    """Name the worker in the errors of a task."""
    address = get_worker().address
    try:
        yield
    except Exception as error:
        error.add_note(f"This happened on the worker {address}.")
        raise


def send(client: Any, data: Any, address: str | None = None) -> Any:
    """Put data on one worker or, without an address, on all; return its future."""
    options = {"workers": [address]} if address else {"broadcast": True}
    try:
        with _requesting_a_worker(client):
            return client.scatter([data], hash=False, **options)[0]
    except OSError as error:
        raise WorkerLost(f"Data could not be sent to a worker: {error}.") from None


def results(
    client: Any,
    futures: Sequence[Any],
    needed: Collection[str] = (),
    advance: Callable[[], None] = lambda: None,
) -> list[Any]:
    """Return the futures' results, raising the first error as soon as there is one."""
    wait_for(client, futures, needed, advance)
    try:
        return list(client.gather(list(futures)))
    except CancelledError:
        raise WorkerLost("A result was lost with its worker.") from None


def wait_for(
    client: Any,
    futures: Sequence[Any],
    needed: Collection[str] = (),
    advance: Callable[[], None] = lambda: None,
) -> None:
    """Wait until all futures are done. Raise `WorkerLost` if a `needed` worker leaves first."""
    pending, last_seen = set(futures), time.monotonic()
    while pending:
        try:
            wait(pending, POLL_SECONDS, "FIRST_COMPLETED")
        except CancelledError:
            pass  # `_raise_if_failed` gives a clearer error below.
        except TimeoutError:
            present = client.nthreads()
            if gone := set(needed) - set(present):
                raise WorkerLost(f"The worker {min(gone)} left the cluster.") from None
            last_seen = time.monotonic() if present else last_seen
            if time.monotonic() - last_seen > worker_timeout():
                raise ClusterError(_no_workers_message(client)) from None
        for future in [future for future in pending if future.done()]:
            _raise_if_failed(future)
            pending.remove(future)
            advance()


def _raise_if_failed(future: Any) -> None:
    if future.cancelled():
        raise WorkerLost("Data that Dask cannot compute again was lost with its worker.")
    if future.status == "error":
        if isinstance(error := future.exception(), KilledWorker):
            raise ClusterError(f"{error} It may have run out of memory.")
        future.result()


def require_workers(client: Any) -> None:
    """Wait for a first worker."""
    try:
        with _requesting_a_worker(client):
            client.wait_for_workers(1, worker_timeout())
    except TimeoutError:
        raise ClusterError(_no_workers_message(client)) from None


@contextmanager
def _requesting_a_worker(client: Any) -> Iterator[None]:
    """Keep an unrunnable task pending, because an idle adaptive cluster starts no worker."""
    request = client.submit(bool, resources={"ensemble-request": 1}, pure=False)
    try:
        yield
    finally:
        request.release()


def _no_workers_message(client: Any) -> str:
    return (
        f"The cluster has had no worker for {worker_timeout():g} s. Start some with "
        f"`dask worker {client.scheduler.address}`."
    )


def map_on_workers(
    client: Any, job: Callable[[Any], Any], items: Sequence[Any], advance: Callable[[], None]
) -> list[Any]:
    """Return `[job(item) for item in items]`. Dask repeats the items of a worker that is lost."""

    def attempt() -> list[Any]:
        sent = _broadcast_job(client, job)
        futures = [_submit_item(client, sent, item) for item in items]
        try:
            return [result.open() for result in results(client, futures, advance=advance)]
        finally:
            client.cancel([*futures, sent])

    return retry_on_worker_loss(attempt)


def stream_on_workers(
    client: Any, job: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """Like `map_on_workers`, for more items than fit in memory."""
    source, waiting, futures = iter(items), deque[Any](), deque[Any]()
    sent, max_in_flight = None, 0

    def next_result() -> list[Any]:
        """Keep the workers busy, and return a list of the oldest item's result, if any."""
        nonlocal sent, max_in_flight
        try:
            if sent is None:
                sent, max_in_flight = (
                    _broadcast_job(client, job),
                    ITEMS_PER_THREAD * sum(client.nthreads().values()),
                )
            waiting.extend(islice(source, max(max_in_flight + 1 - len(waiting), 0)))
            futures.extend(
                [_submit_item(client, sent, item) for item in list(waiting)[len(futures) :]]
            )
            return results(client, list(islice(futures, 1)))
        except WorkerLost:  # The job may have gone with the worker, so all is sent again.
            sent = None
            futures.clear()
            raise

    while finished := retry_on_worker_loss(next_result):
        waiting.popleft()
        futures.popleft()
        yield finished[0].open()


def _broadcast_job(client: Any, job: Callable[[Any], Any]) -> Any:
    require_workers(client)
    return send(client, LazyPickle((job, get_config())))


def _submit_item(client: Any, sent: Any, item: Any) -> Any:
    try:
        return client.submit(
            _run_item, sent, LazyPickle(item), key=f"ensemble-member-{uuid4().hex}"
        )
    except CancelledError:
        raise WorkerLost("The model was lost with its worker.") from None


def _run_item(job: LazyPickle, item: LazyPickle) -> LazyPickle:
    # Dask runs as many tasks as the worker has threads, so each task uses only one.
    with naming_this_worker(), thread_limit(1):
        function, config = job.open()
        with config_context(**config):
            return LazyPickle(function(item.open()))
