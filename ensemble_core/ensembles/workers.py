"""Running members side by side, each within its share of the cores."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from ensemble_core.cluster.session import current_client
from ensemble_core.ensembles.checkpoints.journal import Position, Section, saving_to
from ensemble_core.registry.lookup import RegistrySnapshot
from ensemble_core.runtime.progress import progress_steps
from ensemble_core.runtime.threads import n_threads, parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")

# A member that fits faster than this runs mostly Python, so threads would not help. With fewer
# members than this, the time of one says too little about the others.
LEAST_SECONDS, MANY_MEMBERS = 6e-4, 20

_blas_is_limited = Lock()


def train_or_restore(
    job: Callable[[Item], Result],
    items: Sequence[Item],
    saved: Section | None,
    name_of: Callable[[Item], Any],
    *,
    at_once: bool = False,
) -> list[Result]:
    """Like `train_members`, for the items whose results are not in a checkpoint. Save those.

    A result of None is not saved. With `at_once`, no result waits for others to share its file.
    """
    if saved is None:
        return train_members(job, items)
    journal, keys = saved.journal, [saved.key(name_of(item)) for item in items]
    results = [journal.take(key) for key in keys]
    missing = [position for position, result in enumerate(results) if result is None]

    def keep(position: int, result: Result, began: float) -> None:
        results[position] = result
        if result is not None:
            journal.add(keys[position], result, began, at_once=at_once)

    def train(position: int) -> None:
        began = time.monotonic()
        with saving_to(Position(journal, keys[position])):
            keep(position, job(items[position]), began)

    if (client := current_client()) is None:
        train_members(train, missing)
        return results
    from ensemble_core.cluster.tasks import stream_on_workers

    on_worker, began = partial(_run_on_worker, job, RegistrySnapshot()), time.monotonic()
    stream = stream_on_workers(client, on_worker, [items[position] for position in missing])
    with progress_steps("Fitting members", len(missing)) as advance:
        for position, result in zip(missing, stream, strict=True):
            keep(position, result, began)
            began = time.monotonic()
            advance()
    return results


def train_members(job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Like `map_members`, with a progress bar, and inside `on_cluster` on its workers."""

    def train(item: Item) -> Result:
        result = job(item)
        advance()
        return result

    with progress_steps("Fitting members", len(items)) as advance:
        if (client := current_client()) is None:
            return map_members(train, items)
        from ensemble_core.cluster.tasks import map_on_workers

        return map_on_workers(
            client, partial(_run_on_worker, job, RegistrySnapshot()), items, advance
        )


def _run_on_worker(job: Callable[[Item], Result], _: RegistrySnapshot, item: Item) -> Result:
    return map_members(job, [item])[0]


def map_members(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Like `parallel_map`, and holds BLAS and OpenMP to each worker's share of the threads."""
    blas, openmp = _native_pools(len(sys.modules))
    share = max(1, n_threads() // max(1, len(items)))
    # OpenMP keeps a limit for each thread, so the workers do not see the caller's.
    openmp_share = min([share, *(pool.num_threads for pool in openmp)])

    def limited(item: Item) -> Result:
        with _at_most(openmp, openmp_share):
            return function(item)

    with _blas_limit(blas, share):
        return parallel_map(limited, items, LEAST_SECONDS * (len(items) >= MANY_MEMBERS))


def native_threads() -> int:
    """Return the threads that another library may use: ours, unless OpenMP is held to fewer."""
    openmp = _native_pools(len(sys.modules))[1]
    return int(min([n_threads(), *(pool.num_threads for pool in openmp)]))


@contextmanager
def native_limit() -> Iterator[None]:
    """Hold BLAS and OpenMP to the threads that the running code may keep busy."""
    blas, openmp = _native_pools(len(sys.modules))
    with _blas_limit(blas, n_threads()), _at_most(openmp, n_threads()):
        yield


def one_blas_thread() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, for products too small to be worth waking more."""
    return _blas_limit(_native_pools(len(sys.modules))[0], 1)


@lru_cache(maxsize=1)
def _native_pools(n_modules: int) -> tuple[list[Any], list[Any]]:
    """Scan the loaded libraries, which is slow, only after something new was imported."""
    controller = ThreadpoolController()
    blas, openmp = (controller.select(user_api=api).lib_controllers for api in ("blas", "openmp"))
    return blas, openmp


@contextmanager
def _at_most(pools: list[Any], limit: int) -> Iterator[None]:
    """Lower the pools that have more threads. One that the user holds to fewer is left alone."""
    lowered = [(pool, before) for pool in pools if (before := pool.num_threads or 0) > limit]
    try:
        for pool, _ in lowered:
            pool.set_num_threads(limit)
        yield
    finally:
        for pool, before in lowered:
            pool.set_num_threads(before)


@contextmanager
def _blas_limit(blas: list[Any], share: int) -> Iterator[None]:
    # The limit is the whole process's. Were two callers to set it, the second would take the
    # first one's limit for the original, and put that back.
    if not _blas_is_limited.acquire(blocking=False):
        yield
        return
    try:
        with _at_most(blas, share):
            yield
    finally:
        _blas_is_limited.release()
