"""Showing a sparse matrix to a scorer as dense rows, a slab at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import pointer
from ensemble_core.runtime.jit import kernel

SLAB_CELLS = 1 << 18


def add_by_slabs(
    add: Callable[[Array, Array], None], source: Any, places: Array, rows: slice, totals: Array
) -> None:
    """Call `add(matrix, totals)` for some rows of a CSR matrix, with its columns at `places`.

    A column whose place is -1 is left out. Only entries are written to the slab and wiped
    again, so empty cells cost nothing.
    """
    width = int(places.max()) + 1
    size = min(max(SLAB_CELLS // width, 8), rows.stop - rows.start)
    slab = np.zeros((size, width), np.float32 if source.dtype == np.float32 else np.float64)
    for start in range(rows.start, rows.stop, size):
        stop = min(start + size, rows.stop)
        own = slice(source.indptr[start], source.indptr[stop])
        starts = np.subtract(source.indptr[start : stop + 1], own.start, dtype=np.int64)
        columns = np.require(source.indices[own], np.int32, ["C", "W"])
        entries = starts, columns, np.require(source.data[own], slab.dtype, ["C", "W"]), places
        _spread(*entries, slab, False)
        add(slab[: stop - start], totals[start:stop])
        _spread(*entries, slab, True)


@kernel
def _spread(
    starts: Array, columns: Array, values: Array, places: Array, slab: Array, wipes: bool
) -> None:
    for row in range(len(starts) - 1):
        cells = pointer(slab, row * slab.shape[1])
        for entry in range(max(starts[row], 0), min(starts[row + 1], len(values))):
            place = places[columns[entry]] if 0 <= columns[entry] < len(places) else -1
            if place >= 0:
                cells[place] = 0 if wipes else cells[place] + values[entry]
