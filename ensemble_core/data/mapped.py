"""Per-row arrays in memory-mapped files, for tables that are larger than memory."""

import gc
import mmap
import os
import tempfile
import traceback
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import IO, Any, Self

import numpy as np

from ensemble_core.data.home import Home
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError

FILE_BYTES = 32 << 20  # Smaller arrays share a file, because a process may open only so many.
ALIGNMENT = 64


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Yield a file that the system removes when it is closed, even if this process is killed."""
    with needing_disk():
        file = tempfile.TemporaryFile(prefix="ensemble-")  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # What is still unwritten is no longer wanted.
            file.close()


@contextmanager
def needing_disk() -> Iterator[None]:
    """Explain a failure to write a scratch file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write the scratch files of this fit in {tempfile.gettempdir()}: "
            f"{error.strerror}. Free some space there, or set TMPDIR to a folder on a larger disk."
        ) from None


class MappedHome(Home):
    """A context manager that hands out arrays in scratch files."""

    is_bounded = True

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

    def store(self, state: dict[str, Any], n_rows: int) -> None:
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
    with needing_disk(), scratch_file() as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            while file.tell() < size:
                file.write(bytes(min(FILE_BYTES, size - file.tell())))
            file.flush()
        return memoryview(mmap.mmap(file.fileno(), size))
