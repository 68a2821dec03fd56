"""One thread pool for the process, and a budget that nested ensembles share."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from queue import SimpleQueue
from threading import Lock, Thread
from time import thread_time
from typing import Any, TypeVar

from joblib import cpu_count
from sklearn import get_config, set_config

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = 256
_budget: ContextVar[int | None] = ContextVar("thread_budget", default=None)


class Job:
    """A call that a pool thread will make, unless `finish` withdraws it first."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._call: Callable[[], Any] | None = partial(copy_context().run, function, *arguments)
        self._config = get_config()  # Scikit-learn's configuration is per thread.
        self._running = Lock()
        self._error: BaseException | None = None

    def run(self) -> None:
        with self._running:
            call, self._call = self._call, None
            try:
                if call is not None:
                    if self._config != get_config():
                        set_config(**self._config)
                    call()
            except BaseException as error:
                self._error = error

    def finish(self) -> None:
        """Withdraw the call if it has not begun; otherwise wait for it, and raise its error."""
        with self._running:
            self._call = None
        if self._error is not None:
            raise self._error


class _ThreadPool:
    """A pool that starts threads on demand. `concurrent.futures` would slow a small tree by 10%."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._idle: list[None] = []  # One entry per idle thread; append and pop are atomic.

    def submit(self, job: Job) -> None:
        try:
            self._idle.pop()
        except IndexError:
            Thread(target=self._serve, name="ensemble", daemon=True).start()
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get().run()
            self._idle.append(None)


_pool = cache(_ThreadPool)


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def _usable_cores() -> int:
    # joblib tells its workers their share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(cpu_count())
    return min(cores, int(share)) if share.isdigit() and int(share) else cores


def n_threads() -> int:
    """Return how many threads the running code may keep busy."""
    return _budget.get() or _usable_cores()


@contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Apply an `n_jobs` parameter. It can lower an enclosing limit, but never raise it."""
    wanted = n_threads()
    if n_jobs:
        asked = n_jobs if n_jobs > 0 else max(1, _usable_cores() + 1 + n_jobs)
        wanted = min(asked, _budget.get() or MAX_THREADS)
    token = _budget.set(wanted)
    try:
        yield
    finally:
        _budget.reset(token)


def start(function: Callable[..., Any], *arguments: Any) -> Job:
    """Run a function on another thread, in the caller's context and scikit-learn configuration."""
    _pool().submit(job := Job(function, arguments))
    return job


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], least_seconds: float = 0.0
) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on the available threads.

    Nested calls divide the threads among themselves. A helper thread stops taking items if they
    average less than `least_seconds` of its time each, since threads then gain nothing.
    """
    n_workers = min(n_threads(), len(items))
    if n_workers <= 1:
        return [function(item) for item in items]
    share = n_threads() // n_workers
    results: list[Any] = [None] * len(items)
    pending = iter(range(len(items)))  # next() on a range iterator is atomic.

    def work(least_seconds: float) -> None:
        token = _budget.set(share)
        try:
            began = thread_time() if least_seconds else 0.0
            for n_done, index in enumerate(pending, start=1):
                results[index] = function(items[index])
                # Ignore a clock that has not moved: on Windows it ticks only every 15.6 ms.
                if least_seconds and 0 < thread_time() - began < n_done * least_seconds:
                    return
        except BaseException:
            for _ in pending:  # After an error or Ctrl-C, leave the others nothing to start.
                pass
            raise
        finally:
            _budget.reset(token)

    helpers = [start(work, least_seconds) for _ in range(n_workers - 1)]
    work(0.0)
    for helper in helpers:
        helper.finish()
    return results


def even_slices(length: int, n_slices: int) -> list[slice]:
    """Cut `range(length)` into consecutive slices of nearly equal size."""
    return [slice(i * length // n_slices, (i + 1) * length // n_slices) for i in range(n_slices)]
