"""Arrays in the model file. Those of one attribute share an entry, however many there are."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from ensemble_core.runtime.arrays import Array
from ensemble_core.storage.archive import Entries

MIN_CODED = 4096  # Shorter pools are not worth a second entry.
MAX_DISTINCT = 2**16
MAX_EMPTY_EXTENT = 2**20  # An array without elements could claim any number of rows for free.


class PoolWriter:
    """Collects arrays.

    Attributes:
        table: For each array, its pool's number and then its shape.
    """

    def __init__(self) -> None:
        self.table: list[tuple[int, ...]] = []
        self._pools: dict[tuple[Any, np.dtype[Any]], tuple[int, list[Array]]] = {}

    def add(self, array: Array, attribute: str) -> int:
        """Return the array's number."""
        key = attribute, array.dtype
        if key not in self._pools:
            self._pools[key] = len(self._pools), []
        number, arrays = self._pools[key]
        arrays.append(array.ravel())
        self.table.append((number, *array.shape))
        return len(self.table) - 1

    def entries(self) -> Entries:
        """Return the pools as .npy files."""
        entries = {}
        for (_, dtype), (number, arrays) in self._pools.items():
            # Zeros, so that the padding of records does not carry stray memory into the file.
            pool = np.concatenate(arrays, out=np.zeros(sum(map(len, arrays)), dtype))
            for name, array in _coded(pool).items():
                npy.write_array(buffer := io.BytesIO(), array, (1, 0), allow_pickle=False)
                entries[f"arrays/{number}.{name}.npy"] = buffer.getvalue()
        return entries


def _coded(pool: Array) -> dict[str, Array]:
    """Return a pool as it is, or as its distinct values and short codes if it has few of them.

    Thresholds, features and pure leaves repeat a lot, and this is far quicker than deflating them.
    """
    if len(pool) >= MIN_CODED and pool.dtype.kind in "iuf" and pool.itemsize in (4, 8):
        bits = pool.view(f"u{pool.itemsize}")
        if len(pd.unique(bits[:: 1 + len(bits) // (4 * MAX_DISTINCT)])) <= MAX_DISTINCT:
            codes, distinct = pd.factorize(bits, size_hint=MAX_DISTINCT)
            if len(distinct) <= min(MAX_DISTINCT, len(pool) // 4):
                codes = codes.astype(np.min_scalar_type(len(distinct) - 1))
                return {"values": distinct.view(pool.dtype), "codes": codes}
    return {"values": pool}


def read_arrays(table: list[Any], entries: Entries) -> list[Array]:
    """Return the arrays of `PoolWriter.table`. Each takes the next elements of its pool."""
    pools = {number: _read_pool(entries, number) for number in {row[0] for row in table}}
    starts = dict.fromkeys(pools, 0)
    arrays = []
    for number, *shape in table:
        start, size = starts[number], math.prod(checked_shape(shape))
        arrays.append(pools[number][start : start + size].reshape(shape))
        starts[number] += size
    return arrays


def checked_shape(shape: Sequence[int]) -> Sequence[int]:
    """Refuse a shape that `reshape` would accept without the elements to back it."""
    is_plain = len(shape) <= 32 and all(type(n) is int and n >= 0 for n in shape)
    if not is_plain or (0 in shape and math.prod(filter(None, shape)) > MAX_EMPTY_EXTENT):
        raise ValueError("an array has an impossible shape")
    return shape


def _read_pool(entries: Entries, number: int) -> Array:
    values = _read_npy(entries[f"arrays/{number}.values.npy"])
    if (codes := entries.get(f"arrays/{number}.codes.npy")) is None:
        return values.copy()
    if values.itemsize > 8:
        raise ValueError("a coded array has wide elements")
    return values[_read_npy(codes)]


def _read_npy(content: bytes) -> Array:
    """Read a flat array. `np.load` would first allocate whatever size its header claims."""
    buffer = io.BytesIO(content)
    npy.read_magic(buffer)
    shape, _, dtype = npy.read_array_header_1_0(buffer)
    array: Array = np.frombuffer(content, dtype, offset=buffer.tell())  # Refuses object arrays.
    if array.shape != shape or (not array.size and dtype.itemsize > MAX_EMPTY_EXTENT):
        raise ValueError("an array's size differs from its header")
    return array
