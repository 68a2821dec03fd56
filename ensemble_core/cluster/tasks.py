"""Sending work to workers, and waiting for it without hanging."""

import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import KilledWorker, get_worker, wait

from ensemble_core.cluster.session import ClusterError

POLL_SECONDS = 0.25
N_ATTEMPTS = 4

Result = TypeVar("Result")


class WorkerLost(ClusterError):
    """A worker died or fell silent. The work may succeed if it is started again."""


def patience() -> float:
    """Return how many seconds to wait for a silent worker, or for a first one."""
    return float(parse_timedelta(dask.config.get("ensemble.timeout", "5 minutes")))


def persevere(attempt: Callable[[], Result]) -> Result:
    """Return `attempt()`, calling it again if a worker is lost."""
    for _ in range(N_ATTEMPTS - 1):
        try:
            return attempt()
        except WorkerLost as error:
            warnings.warn(f"{error} The work starts again.", stacklevel=2)
    return attempt()


@contextmanager
def on_this_worker() -> Iterator[None]:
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
        with _wanting_a_worker(client):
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
            pass  # Explained below.
        except TimeoutError:
            present = client.nthreads()
            if gone := set(needed) - set(present):
                raise WorkerLost(f"The worker {min(gone)} left the cluster.") from None
            last_seen = time.monotonic() if present else last_seen
            if time.monotonic() - last_seen > patience():
                raise ClusterError(_no_workers(client)) from None
        for future in [future for future in pending if future.done()]:
            _raise_its_error(future)
            pending.remove(future)
            advance()


def _raise_its_error(future: Any) -> None:
    if future.cancelled():
        raise WorkerLost("Data that Dask cannot compute again was lost with its worker.")
    if future.status == "error":
        if isinstance(error := future.exception(), KilledWorker):
            raise ClusterError(f"{error} It may have run out of memory.")
        future.result()


def require_workers(client: Any) -> None:
    """Wait for a first worker."""
    try:
        with _wanting_a_worker(client):
            client.wait_for_workers(1, patience())
    except TimeoutError:
        raise ClusterError(_no_workers(client)) from None


@contextmanager
def _wanting_a_worker(client: Any) -> Iterator[None]:
    """Leave a task waiting that none can run. An adaptive cluster keeps no worker without one."""
    request = client.submit(bool, resources={"ensemble-request": 1}, pure=False)
    try:
        yield
    finally:
        request.release()


def _no_workers(client: Any) -> str:
    return (
        f"The cluster has had no worker for {patience():g} s. Start some with "
        f"`dask worker {client.scheduler.address}`."
    )
