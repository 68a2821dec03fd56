"""The array type used in annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_FEW = 1024  # For fewer values, finding the address costs more than alignment saves.


def read_only(array: Array) -> Array:
    """Return a read-only view, so that a kernel is compiled once for all inputs of a dtype."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(size: int, dtype: type) -> Array:
    """Return an empty flat array. A large one starts on a cache line, which suits vectors."""
    if size < _FEW:
        return np.empty(size, dtype)
    itemsize = np.dtype(dtype).itemsize
    raw: Array = np.empty(size + 64 // itemsize, dtype)
    return raw[-raw.ctypes.data % 64 // itemsize :][:size]
