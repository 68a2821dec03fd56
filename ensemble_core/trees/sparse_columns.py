"""Finding a node's rows among the entries of a sparse table's column.

A large node goes through the column's entries. A small one searches them for each of its rows.
"""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import int64, pointer
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.runtime.mathematics import count_less
from ensemble_core.trees.workspace import Work

SEARCH_COST = 12  # In entries that could be gone through instead.


@inline
def is_searched(work: Work, feature: int, span: Array) -> bool:
    n_entries = work.column_starts[feature + 1] - work.column_starts[feature]
    return bool(SEARCH_COST * (span[1] - span[0]) < n_entries)


@inline
def entry_from(work: Work, feature: int, row: int) -> int:
    """Return the column's first entry that is not in an earlier row."""
    first = work.column_starts[feature]
    n_entries = work.column_starts[feature + 1] - first
    return int64(first + count_less(pointer(work.entry_rows, first), n_entries, row))


@inline
def bin_of(work: Work, feature: int, row: int) -> int:
    entry = entry_from(work, feature, row)
    is_stored = entry < work.column_starts[feature + 1] and work.entry_rows[entry] == row
    return int64(work.entry_bins[entry] if is_stored else work.common_bin[feature])


@subroutine
def spread_column(work: Work, feature: int, span: Array) -> None:
    """Write the bins of a span's rows to `spread_bins`."""
    searches = is_searched(work, feature, span)
    for position in range(span[0], span[1]):
        row = int64(work.rows[position])
        work.spread_bins[row] = bin_of(work, feature, row) if searches else work.common_bin[feature]
    if not searches and span[0] < span[1]:
        # The rows are in order, up or down, and those beyond them may be another thread's.
        one, other = int64(work.rows[span[0]]), int64(work.rows[span[1] - 1])
        first = entry_from(work, feature, min(one, other))
        for entry in range(first, entry_from(work, feature, max(one, other) + 1)):
            work.spread_bins[work.entry_rows[entry]] = work.entry_bins[entry]
