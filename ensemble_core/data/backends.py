"""Where the rows of a fit live, and how their sums travel.

Threads, memory-mapped files and cluster workers differ in nothing else. On a cluster every
worker runs the same code on its own rows, so all must make these calls in the same order.

Per-row arrays in memory-mapped files, for tables that are larger than memory.
"""

import gc
import mmap
import os
import tempfile
import traceback
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Lock
from typing import IO, Any, Self, TypeVar

import numpy as np

from ensemble_core.runtime.arrays import Array, aligned_empty
from ensemble_core.runtime.errors import InputError
from ensemble_core.runtime.threads import even_slices, parallel_map

Item = TypeVar("Item")
Result = TypeVar("Result")
# A shard's arrays fit in cache. The size must not depend on the threads, or float sums would.
SHARD_ROWS = 65_536

FILE_BYTES = 32 << 20  # Smaller arrays share a file, because a process may open only so many.
ALIGNMENT = 64


class Backend:
    """The memory of this process, which holds all rows. Subclasses are the other homes.

    Attributes:
        limits_memory: Whether the rows may be too many for one process's memory.
        is_distributed: Whether other processes hold other rows of the same fit.
        is_first_worker: Whether this is the process that does what only one should.
    """

    limits_memory = False
    is_distributed = False
    is_first_worker = True

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        """Return room for a per-row array. A large one starts on a cache line."""
        size = shape if isinstance(shape, int) else int(np.prod(shape))
        return aligned_empty(size, dtype).reshape(shape)

    def store_state(self, state: dict[str, Any], n_rows: int) -> None:
        """Take over the per-row arrays that a scheme keeps with a shard."""

    def set_partition_sizes(self, pieces: dict[int, int]) -> None:
        """Learn how many rows each piece of the table, by its number, has brought here."""

    def total_rows(self, n_rows: int) -> int:
        """Return the number of rows in all, given the number here."""
        return n_rows

    def shards(self, n_rows: int) -> list[tuple[int, slice]]:
        """Return, for each shard here, its first row's index among all rows and its span here."""
        # An even number keeps two threads equally busy.
        n_shards = min(n_rows, 1) if n_rows <= SHARD_ROWS else 2 * -(-n_rows // (2 * SHARD_ROWS))
        return [(span.start, span) for span in even_slices(n_rows, n_shards)]

    def gather_shards(self, results: list[Result]) -> list[Result]:
        """Given a small result for each shard here, return those of all shards in row order."""
        return results

    def all_gather(self, value: Result) -> list[Result]:
        """Return every process's value."""
        return [value]

    def add_across_workers(self, sums: list[Array]) -> None:
        """Add other processes' sums to these: to the first row of each int64 array, in place."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Like `parallel_map`, for work that makes the calls above."""
        return parallel_map(function, items)


IN_MEMORY = Backend()


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Yield a file that the system removes when it is closed, even if this process is killed."""
    with explain_disk_errors():
        file = tempfile.TemporaryFile(prefix="ensemble-")  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # What is still unwritten is no longer wanted.
            file.close()


@contextmanager
def explain_disk_errors() -> Iterator[None]:
    """Explain a failure to write a scratch file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write the scratch files of this fit in {tempfile.gettempdir()}: "
            f"{error.strerror}. Free some space there, or set TMPDIR to a folder on a larger disk."
        ) from None


class MappedBackend(Backend):
    """A context manager that hands out arrays in scratch files."""

    limits_memory = True

    def __init__(self) -> None:
        self._rest, self._is_open = memoryview(b""), True
        self._idle: dict[int, list[memoryview]] = defaultdict(list)
        self._lock = Lock()

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        count = int(np.prod(shape))
        size = (count * np.dtype(dtype).itemsize // ALIGNMENT + 1) * ALIGNMENT
        with self._lock:
            block = self._idle[size].pop() if self._idle[size] else self._carve(size)
        array = np.frombuffer(block, dtype, count)
        weakref.finalize(array, self._take_back, block)  # Each round asks for the same sizes again.
        return array.reshape(shape)

    def store_state(self, state: dict[str, Any], n_rows: int) -> None:
        for key, value in state.items():
            if type(value) is tuple:
                state[key] = tuple(self._moved(item, n_rows) for item in value)
            else:
                state[key] = self._moved(value, n_rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        """Let go of the files. A kept traceback, as in a notebook, must not hold on to them."""
        traceback.clear_frames(trace)
        self._rest, self._is_open = memoryview(b""), False
        self._idle.clear()
        gc.collect()

    def _take_back(self, block: memoryview) -> None:
        if self._is_open:
            self._idle[len(block)].append(block)

    def _moved(self, value: Any, n_rows: int) -> Any:
        if type(value) is not np.ndarray or value.shape[:1] != (n_rows,) or value.dtype.hasobject:
            return value
        if isinstance(getattr(value.base, "base", None), memoryview):  # It is here already.
            return value
        is_by_column = value.flags.f_contiguous
        moved = self.empty(value.shape[::-1] if is_by_column else value.shape, value.dtype)
        moved = moved.T if is_by_column else moved
        moved[...] = value
        return moved

    def _carve(self, size: int) -> memoryview:
        if size >= FILE_BYTES:
            return _map_new_file(size)
        if size > len(self._rest):
            self._rest = _map_new_file(FILE_BYTES)
        block, self._rest = self._rest[:size], self._rest[size:]
        return block


def _map_new_file(size: int) -> memoryview:
    # The room is claimed now: a full disk would otherwise kill the process at the first write.
    with explain_disk_errors(), scratch_file() as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            while file.tell() < size:
                file.write(bytes(min(FILE_BYTES, size - file.tell())))
            file.flush()
        return memoryview(mmap.mmap(file.fileno(), size))
