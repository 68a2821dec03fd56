"""Small numerical routines that several layers share.

The inline functions let a kernel's loop vectorise, which a call to the C library would prevent.
The row-wise functions replace NumPy reductions over a few classes, whose short loops are slow.
"""

import math

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, choose, float_of, multiply_add
from ensemble_core.runtime.jit import inline, kernel

_ROUNDER = 1.5 * 2.0**52  # Adding this leaves the nearest integer in a float's low bits.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@inline
def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate a polynomial with an even number of coefficients, highest power first.

    The odd and even powers are summed separately, so that the processor can overlap them.
    """
    odd, even, square = coefficients[0], coefficients[1], x * x
    for index in range(2, len(coefficients), 2):
        odd = multiply_add(odd, square, coefficients[index])
        even = multiply_add(even, square, coefficients[index + 1])
    return multiply_add(odd, x, even)


@inline
def exp(x: float) -> float:
    """Return e**x to 15 digits. `x` is first clipped to the range from -700 to 700."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    series = polynomial(_SERIES, x - power * _LN2_HIGH - power * _LN2_LOW)
    return series * float_of((bits_of(shifted) + 1023 & 0x7FF) << 52)


@inline
def count_less(ascending: Array, size: int, value: float) -> int:
    """Count the numbers that are below a value, by a binary search without branches."""
    start = 0
    while size > 1:
        half = size >> 1
        start = choose(ascending[start + half - 1] < value, start + half, start)
        size -= half
    return start + int(size > 0 and ascending[start] < value)


def shares(totals: Array) -> Array:
    """Divide each row by its sum, in place if possible. A row of zeros becomes uniform."""
    totals = np.ascontiguousarray(totals, np.float64)
    _divide_rows(totals)
    return totals


def row_argmax(totals: Array) -> Array:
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


def cohen_kappa(votes: Array, n_classes: int, weight: Array) -> Array:
    """Return Cohen's kappa for each pair of members.

    Parameters
    ----------
    votes : int array of shape (n_members, n_rows)
        Class indices, or -1 where a member did not vote.
    n_classes : int
        The number of classes.
    weight : array of shape (n_rows,)
        The weight of each row.

    Returns
    -------
    array of shape (n_members, n_members)
        Each pair is compared on the rows where both voted, and gets NaN if there are none.
    """
    present = (votes >= 0) * weight
    shared = present @ (votes >= 0).T
    observed, by_chance = np.zeros((2, *shared.shape))
    for k in range(n_classes):
        chose = (votes == k).astype(np.float64)
        observed += (chose * weight) @ chose.T
        share = chose @ present.T
        by_chance += share * share.T
    with np.errstate(invalid="ignore", divide="ignore"):
        observed, by_chance = observed / shared, by_chance / shared**2
        return np.where(by_chance > 1 - 1e-12, 1.0, (observed - by_chance) / (1 - by_chance))
