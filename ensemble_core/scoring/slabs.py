"""Showing a sparse matrix to a scorer as dense rows, a slab at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import int64, pointer
from ensemble_core.runtime.jit import kernel

SLAB_CELLS = 1 << 19


def add_by_slabs(
    add: Callable[[Array, Array], None], source: Any, places: Array, rows: slice, totals: Array
) -> None:
    """Call `add(matrix, totals)` for some rows of a CSR matrix, with its columns at `places`.

    Only entries are written to the slab and wiped again, so empty cells cost nothing.
    """
    width = int(places.max()) + 1
    size = min(max(SLAB_CELLS // width, 8), rows.stop - rows.start)
    slab = np.zeros((size, width), np.float32 if source.dtype == np.float32 else np.float64)
    for start in range(rows.start, rows.stop, size):
        stop = min(start + size, rows.stop)
        entries = slice(source.indptr[start], source.indptr[stop])
        starts = np.subtract(source.indptr[start : stop + 1], entries.start, dtype=np.int64)
        cells, values = places[source.indices[entries]], source.data[entries].astype(slab.dtype)
        _spread(starts, cells, values, slab)
        add(slab[: stop - start], totals[start:stop])
        slab.reshape(-1)[cells] = 0


@kernel
def _spread(starts: Array, cells: Array, values: Array, slab: Array) -> None:
    """Add entries to the slab, and turn their columns into their positions in it."""
    flat, columns, entries = pointer(slab, 0), pointer(cells, 0), pointer(values, 0)
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            columns[entry] = cell = row * slab.shape[1] + int64(columns[entry])
            flat[cell] += entries[entry]
