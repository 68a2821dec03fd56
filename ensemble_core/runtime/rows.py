"""Row-wise work on (n_rows, n_classes) arrays, where NumPy's short inner loops are slow."""

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.jit import kernel


def shares(totals: Array) -> Array:
    """Divide each row by its sum, in place if possible. A row of zeros becomes uniform."""
    totals = np.ascontiguousarray(totals, np.float64)
    _divide_rows(totals)
    return totals


def winners(totals: Array) -> Array:
    """Return the column of each row's largest value; a tie goes to the first."""
    columns = np.empty(len(totals), np.intp)
    _find_winners(np.ascontiguousarray(totals, np.float64), columns)
    return columns


def add_votes(totals: Array, votes: Array, weight: float) -> None:
    """Add `weight` to each row's column `votes[row]`. A vote of -1 abstains."""
    _add_votes(totals, np.ascontiguousarray(votes, np.intp), float(weight))


@kernel
def _divide_rows(totals: Array) -> None:
    n_rows, width = totals.shape
    for row in range(n_rows):
        total = 0.0
        for column in range(width):
            total += totals[row, column]
        for column in range(width):
            totals[row, column] = totals[row, column] / total if total != 0 else 1 / width


@kernel
def _find_winners(totals: Array, columns: Array) -> None:
    for row in range(len(totals)):
        best, largest = 0, totals[row, 0]
        for column in range(1, totals.shape[1]):
            best = column if totals[row, column] > largest else best
            largest = max(largest, totals[row, column])
        columns[row] = best


@kernel
def _add_votes(totals: Array, votes: Array, weight: float) -> None:
    for row in range(min(len(totals), len(votes))):
        if 0 <= votes[row] < totals.shape[1]:
            totals[row, votes[row]] += weight
