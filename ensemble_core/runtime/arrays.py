"""The array type used in annotations, and a few helpers for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
_MIN_ALIGNED_SIZE = 1024  # Aligning a smaller array costs more than it saves.


def read_only(array: Array) -> Array:
    """Return a read-only view, so that a kernel is compiled once for all inputs of a dtype."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_empty(size: int, dtype: type) -> Array:
    """Return an empty flat array. A large one starts on a cache line, which suits vectors."""
    if size < _MIN_ALIGNED_SIZE:
        return np.empty(size, dtype)
    itemsize = np.dtype(dtype).itemsize
    raw: Array = np.empty(size + 64 // itemsize, dtype)
    return raw[-raw.ctypes.data % 64 // itemsize :][:size]


def order_by_column(values: Array, columns: Array, n_columns: int) -> tuple[Array, Array]:
    """Return the order of entries by column and then by value, and where each column starts."""
    order = np.argsort(values)
    # Changing a matrix's format is a stable counting sort, many times faster than `lexsort`.
    by_column = sparse.csr_array((order, columns[order], [0, len(order)]), (1, n_columns)).tocsc()
    return by_column.data, by_column.indptr.astype(np.intp)


def keyed_uniform(keys: Array, *seed: int) -> Array:
    """Return a random number in [0, 1) for each integer key, using the SplitMix64 generator.

    The number depends only on the key and the seed, so every thread and worker gets the same one.
    """
    state = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return np.asarray((state >> np.uint64(11)) * 2.0**-53)
