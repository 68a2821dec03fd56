"""Direct connections between the workers of one fit, over Dask's ports and encryption.

Only this module uses the private parts of a Dask worker: its message handlers, event loop,
connection settings and state.
"""

import asyncio
from concurrent.futures import CancelledError
from typing import Any

from distributed import get_worker
from distributed.comm import connect
from distributed.protocol import to_serialize

from ensemble_core.cluster.tasks import WorkerLost


class WorkerCommunicator:
    """One worker's connections. Its task calls the methods, and its event loop does the I/O.

    Parameters
    ----------
    worker : distributed.Worker
        The worker that this code runs on.
    key : str
        A unique name for the fit. The worker has a message handler of this name while it lasts.
    addresses : list of str
        The addresses of all workers of the fit, by rank.
    timeout : float
        How many seconds to wait for another worker.
    """

    def __init__(self, worker: Any, key: str, addresses: list[str], timeout: float) -> None:
        self.addresses, self.rank = addresses, addresses.index(worker.address)
        self._worker, self._key, self._timeout = worker, key, timeout
        self._loop = worker.loop.asyncio_loop
        self.n_threads: int = worker.state.nthreads
        self._comms: dict[int, asyncio.Future[Any]] = {}
        self._latest: asyncio.Task[Any] | None = None
        self._closed = asyncio.Event()

    @staticmethod
    def open(key: str, addresses: list[str], timeout: float) -> None:
        """Let the other workers connect. All must have done this before any goes on."""
        worker = get_worker()
        worker.handlers[key] = WorkerCommunicator(worker, key, addresses, timeout)._accept

    @staticmethod
    def find(key: str) -> "WorkerCommunicator":
        """Return what `open` made in this worker."""
        if key not in (worker := get_worker()).handlers:
            raise WorkerLost(f"The worker {worker.address} was restarted.")
        communicator: WorkerCommunicator = worker.handlers[key].__self__
        return communicator

    @staticmethod
    def close(key: str) -> None:
        """Disconnect, which makes the fit's task on this worker fail at its next exchange."""
        worker = get_worker()
        if handler := worker.handlers.pop(key, None):
            worker.loop.add_callback(handler.__self__._disconnect)

    def swap(self, other: int, message: Any, *, sends: bool = True, gets: bool = True) -> Any:
        """Send an array to another worker, and return the one that it sends."""
        work = self._swap(other, message, sends, gets)
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result(self._timeout)
        except TimeoutError:
            cause = f"did not answer within {self._timeout:g} s (the Dask setting ensemble.timeout)"
        except (OSError, CancelledError):
            cause = "broke off"
        raise WorkerLost(f"The worker {self.addresses[other]} {cause}.")

    async def _swap(self, other: int, message: Any, sends: bool, gets: bool) -> Any:
        if self._closed.is_set():
            raise ConnectionAbortedError
        self._latest = asyncio.current_task()
        if other < self.rank and other not in self._comms:
            comm = await connect(self.addresses[other], **self._worker.connection_args)
            self._comm(other).set_result(comm)
            await comm.write({"op": self._key, "rank": self.rank, "reply": False})
            await (
                comm.read()
            )  # Wait until the other worker's server has handed over the connection.
        comm = await self._comm(other)
        if sends:
            await comm.write([to_serialize(message)])
        return (await comm.read())[0] if gets else None

    async def _accept(self, comm: Any, rank: int) -> None:
        await comm.write("linked")
        self._comm(rank).set_result(comm)
        await self._closed.wait()
        await comm.close()

    def _comm(self, other: int) -> "asyncio.Future[Any]":
        if other not in self._comms:
            self._comms[other] = self._loop.create_future()
        return self._comms[other]

    async def _disconnect(self) -> None:
        self._closed.set()
        if self._latest is not None:
            self._latest.cancel()
        for other, future in list(self._comms.items()):
            if other < self.rank and future.done() and not future.cancelled():
                await future.result().close()
