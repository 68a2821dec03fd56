"""Keeping a worker's freed memory for the length of a fit."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # Options of glibc's mallopt.
USUAL_MMAP_BYTES = 128 << 10
KEPT_BYTES = 32 << 20


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let the allocator reuse blocks, as it does outside Dask.

    Dask has glibc give every block over 128 KiB back to the system at once. Boosting frees and
    asks for such blocks on every shard, and would spend a quarter of its time on page faults.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(MMAP_THRESHOLD, KEPT_BYTES)
    mallopt(TRIM_THRESHOLD, 2 * KEPT_BYTES)
    try:
        yield
    finally:
        mallopt(MMAP_THRESHOLD, USUAL_MMAP_BYTES)
        mallopt(TRIM_THRESHOLD, int(trim))
