"""Per-row arrays in memory-mapped files, for tables that are larger than memory."""

import mmap
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import IO, Any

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
    """Hands out arrays in scratch files. A file goes when its last array and this home have."""

    is_bounded = True

    def __init__(self) -> None:
        self._rest = memoryview(b"")
        self._idle: dict[int, list[memoryview]] = defaultdict(list)
        self._lock = Lock()

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        count = int(np.prod(shape))
        size = (count * np.dtype(dtype).itemsize // ALIGNMENT + 1) * ALIGNMENT
        with self._lock:
            idle = self._idle[size]
            block = idle.pop() if idle else self._carve(size)
        array = np.frombuffer(block, dtype, count)
        weakref.finalize(array, idle.append, block)  # Each round asks for the same sizes again.
        return array.reshape(shape)

    def new_state(self) -> dict[str, Any]:
        return _MappedState(self)

    def close(self) -> None:
        """Let go of the room that no array uses."""
        self._rest = memoryview(b"")
        for idle in self._idle.values():
            idle.clear()
        self._idle.clear()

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


class _MappedState(dict[str, Any]):
    """Moves the arrays that are put in it, alone or in a tuple, to the home's files."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def __setitem__(self, key: str, value: Any) -> None:
        is_many = type(value) is tuple
        super().__setitem__(key, tuple(map(self._move, value)) if is_many else self._move(value))

    def update(self, *others: Any, **named: Any) -> None:
        for key, value in dict(*others, **named).items():
            self[key] = value

    def _move(self, value: Any) -> Any:
        if type(value) is not np.ndarray or value.dtype.hasobject:
            return value
        is_by_column = value.flags.f_contiguous
        moved = self._home.empty(value.shape[::-1] if is_by_column else value.shape, value.dtype)
        moved = moved.T if is_by_column else moved
        moved[...] = value
        return moved
