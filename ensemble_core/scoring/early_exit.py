"""Finding the rows whose winning class the remaining members could still change."""

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.jit import kernel


def undecided(scores: Array, least: Array, most: Array) -> Array:
    """Return the positions of the rows of `scores` (n_rows, width) whose class is still open.

    The remaining members add between `least` and `most` to each column. With one column, its
    sign is the class.
    """
    rows = np.empty(len(scores) + 1, np.intp)
    return rows[: _find_undecided(np.ascontiguousarray(scores), least, most, rows)]


@kernel
def _find_undecided(scores: Array, least: Array, most: Array, rows: Array) -> int:
    n_open, width = 0, scores.shape[1]
    for row in range(len(scores)):
        leader = 0
        for column in range(1, width):
            leader = column if scores[row, column] > scores[row, leader] else leader
        floor = scores[row, leader] + least[leader]
        is_open = width == 1 and floor <= 0 <= scores[row, 0] + most[0]
        for column in range(width):
            is_open |= column != leader and scores[row, column] + most[column] >= floor
        rows[n_open] = row
        n_open += is_open
    return n_open
