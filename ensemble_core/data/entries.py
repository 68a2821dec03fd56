"""Tables in which most cells are in their column's commonest bin, however they were given."""

from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import int64, pointer
from ensemble_core.runtime.jit import kernel

SAMPLE_ROWS = 64
MAX_SHARE = 0.2  # Of uncommon cells. Above it, listing them is no faster than reading all.
MIN_COLUMNS = 16


class Entries(NamedTuple):
    """The cells that are not in their column's common bin.

    A histogram need add up only these: the common bin holds whatever is left of the node.

    Attributes:
        common: Each column's common bin; empty if the entries are not listed.
        row_starts: Where each row's entries begin in `cells`, and where they end.
        cells: Their places in a histogram of all columns; int32.
        column_starts: The same for each column's in `rows` and `bins`, which only a table that
            is kept as nothing but its entries has.
        rows: Ascending within a column; int32.
        bins: The bin of each; uint16.
    """

    common: Array = np.empty(0, np.int64)
    row_starts: Array = np.empty(0, np.int64)
    cells: Array = np.empty(0, np.int32)
    column_starts: Array = np.empty(0, np.int64)
    rows: Array = np.empty(0, np.int32)
    bins: Array = np.empty(0, np.uint16)


DENSE = Entries()


def list_entries(by_row: Array, bin_starts: Array) -> Entries:
    """Return the uncommon cells of binned rows if they are few, and otherwise `DENSE`."""
    if by_row.shape[1] < MIN_COLUMNS or len(by_row) < SAMPLE_ROWS:
        return DENSE
    sample = np.sort(by_row[:: len(by_row) // SAMPLE_ROWS], axis=0)
    common = sample[len(sample) // 2]  # A bin that holds most of a column holds its median.
    if np.mean(sample != common) > MAX_SHARE:
        return DENSE
    starts = np.empty(len(by_row) + 1, np.int64)
    cells = np.empty(int(1.5 * MAX_SHARE * by_row.size) + by_row.shape[1], np.int32)
    if not _list_cells(by_row, common, bin_starts, starts, cells):
        return DENSE
    return Entries(common.astype(np.int64), starts, cells[: starts[-1]])


@kernel
def _list_cells(
    by_row: Array, common: Array, bin_starts: Array, starts: Array, cells: Array
) -> bool:
    """Return False if `cells` runs out of room."""
    (n_rows, n_columns), n_listed = by_row.shape, 0
    usual, offsets, listed = pointer(common, 0), pointer(bin_starts, 0), pointer(cells, 0)
    for row in range(n_rows):
        if n_listed + n_columns > len(cells):
            return False
        starts[row], bins = n_listed, pointer(by_row, row * n_columns)
        for column in range(n_columns):
            listed[n_listed] = offsets[column] + int64(bins[column])
            n_listed += int(bins[column] != usual[column])
    starts[n_rows] = n_listed
    return True
