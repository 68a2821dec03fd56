"""Converting each row's G and H to fixed point, in which their sums are exact.

Adding one word to a cell takes about two thirds of the time of adding two. So for a large table,
G and H are packed into one word, provided that both keep enough precision.
"""

import math
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    add_fours,
    bits_of,
    float_of,
    load_four,
    pointer,
    store_four,
)
from ensemble_core.runtime.jit import inline, kernel, subroutine
from ensemble_core.trees.growing.workspace import (
    SUM_BITS,
    TILE_BITS,
    TreeParameters,
    Workspace,
    row_span,
    shard_rows,
)

PACKED_BITS = 63 - 2 * TILE_BITS  # For a row's G and H together, with room to add up a tile.
HALF_BITS = 32  # For vectors, a packed word holds two channels.
TYPICAL_G_BITS = 7  # The bits of G that a typical row must keep when packed.
LEAST_H_BITS = 5  # The bits of H, plus its share of the L2 penalty, that every row must keep.
MAGNITUDE, _MANTISSA = (1 << 63) - 1, (1 << 52) - 1
TINY = 1e-300


class Magnitudes(NamedTuple):
    """How large the non-zero G and H of some rows are. The fixed-point units follow from this."""

    top_g: float
    top_h: float
    least_h: float
    h_digits: int  # The bitwise or of the mantissas of H.
    g_exponents: int  # The sum of the binary exponents of G, each biased by 1023.
    n_g: int


class FixedPointUnits(NamedTuple):
    """The factors that convert G and H to fixed point, and how the two are packed."""

    g_scale: float
    h_scale: float
    packed_bits: int = 0


@kernel
def load_rows(
    first: Array, second: Array, weight: Array, sign: float, pairs: Array
) -> tuple[float, float, float, int, int, int]:
    """Write weighted G and H to `pairs` as the bits of floats, and return their `Magnitudes`.

    G is `sign * first`, or a label, which is not weighted, if `sign` is 0. An empty `second` or
    `weight` stands for ones.
    """
    firsts, seconds, weights = pointer(first, 0), pointer(second, 0), pointer(weight, 0)
    channels, least_h = pointer(pairs, 0), MAGNITUDE
    top_g = top_h = h_digits = g_exponents = n_g = 0
    for row in range(len(pairs)):
        factor = weights[row] if len(weight) else 1.0
        g = bits_of(firsts[row] * (sign * factor if sign else 1.0))
        h = bits_of(max((seconds[row] if len(second) else 1.0) * factor, TINY * (factor > 0)))
        channels[2 * row], channels[2 * row + 1] = g, h
        g, h = g & MAGNITUDE, h & MAGNITUDE
        top_g, top_h, least_h = max(top_g, g), max(top_h, h), min(least_h, h - 1 & MAGNITUDE)
        h_digits, g_exponents, n_g = h_digits | h, g_exponents + (g >> 52), n_g + int(g != 0)
    least = float_of(least_h + 1) if top_h else math.inf
    return float_of(top_g), float_of(top_h), least, h_digits & _MANTISSA, g_exponents, n_g


def merge_magnitudes(parts: list[Magnitudes]) -> Magnitudes:
    """Combine the magnitudes of several shards. The result does not depend on the sharding."""
    if len(parts) == 1:
        return parts[0]
    top_g, top_h, least_h, h_digits, g_exponents, n_g = zip(*parts, strict=True)
    tops = np.max([top_g, top_h], axis=1).tolist()  # Unlike max(), it keeps a NaN.
    return Magnitudes(
        tops[0], tops[1], min(least_h), reduce(or_, h_digits), sum(g_exponents), sum(n_g)
    )


def full_units(
    top_g: float, top_h: float, n_rows: int, count_bits: int, has_labels: bool
) -> FixedPointUnits:
    """Return the finest units in which no sum overflows."""
    room = n_rows.bit_length()
    g_scale = 1.0 if has_labels else fixed_point_scale(top_g, SUM_BITS - room)
    return FixedPointUnits(g_scale, fixed_point_scale(top_h, min(SUM_BITS, 62 - count_bits) - room))


def packed_units(
    magnitudes: Magnitudes, n_rows: int, l2: float, has_labels: bool
) -> FixedPointUnits | None:
    """Return units in which a row fits one word, unless they are too coarse for these rows."""
    # Whole numbers, such as a bootstrap's counts, need few bits and leave the others to G.
    digits = magnitudes.h_digits | 1 << 52
    n_digits = 54 - (digits & -digits).bit_length()
    exact_bits = n_digits + math.frexp(magnitudes.top_h)[1] - math.frexp(magnitudes.least_h)[1]
    h_bits = min(exact_bits, PACKED_BITS // 2 + (not has_labels))
    h_scale = fixed_point_scale(magnitudes.top_h, h_bits)
    if h_bits < exact_bits and (magnitudes.least_h + l2 / n_rows) * h_scale < 2**LEAST_H_BITS:
        return None
    if has_labels:
        return FixedPointUnits(1.0, h_scale, h_bits + TILE_BITS)
    g_scale = fixed_point_scale(
        magnitudes.top_g, min(PACKED_BITS - h_bits, SUM_BITS - n_rows.bit_length())
    )
    typical_exponent = (
        magnitudes.g_exponents / magnitudes.n_g - 1023 if magnitudes.n_g else math.inf
    )
    if typical_exponent + math.log2(g_scale) < TYPICAL_G_BITS:
        return None
    return FixedPointUnits(g_scale, h_scale, h_bits + TILE_BITS)


def fixed_point_scale(top: float, bits: int) -> float:
    """Return the power of two that brings `top` just below `2**bits`."""
    return math.ldexp(1.0, min(bits - math.frexp(top)[1], 500))


@inline
def rounded(value: float) -> int:
    return bits_of(value + 1.5 * 2.0**52) - 0x4338000000000000


@inline
def _to_fixed_point(
    work: Workspace, params: TreeParameters, start: int, stop: int, is_packed: bool
) -> tuple[int, int, int]:
    """Turn loaded rows into fixed point. Return their G, their H and how many have a weight."""
    pairs, total_g, total_h, n_counted = work.pairs, 0, 0, 0
    for row in range(start, stop):
        g, counts = float_of(pairs[2 * row]), int(pairs[2 * row + 1] > 0)
        h = max(rounded(float_of(pairs[2 * row + 1]) * params.h_scale), counts)
        fixed_g = rounded(g * params.g_scale)
        if params.has_labels and params.width == 1:
            fixed_g = h if fixed_g else -h
        h = h << params.count_bits | min(counts, params.count_bits)
        if is_packed:
            work.words[row] = (fixed_g << params.packed_bits) + h
        else:
            pairs[2 * row], pairs[2 * row + 1] = fixed_g, h
        total_g, total_h, n_counted = total_g + fixed_g, total_h + h, n_counted + counts
        work.rows[row] = row
    return total_g, total_h, n_counted


@inline
def words_per_row(params: TreeParameters) -> int:
    """Return how many words each row has in `work.pairs`. The last one holds its H."""
    return (params.width + 1) >> (params.packed_bits > 0) if params.has_vectors else 2


@inline
def _total_vectors(
    work: Workspace, params: TreeParameters, start: int, stop: int, totals: Array
) -> int:
    """Total rows that are in fixed point already, and return how many have a weight."""
    n_words, n_counted = words_per_row(params), 0
    for channel in range(params.width + 1):
        totals[channel] = 0
    for row in range(start, stop):
        words = pointer(work.pairs, row * n_words)
        if params.packed_bits:
            add_halves(totals, words, n_words)
        else:
            add_vector(totals, words, n_words)
        n_counted += int(words[n_words - 1] != 0)
        work.rows[row] = row
    return n_counted


@inline
def add_vector(cell: Array, vector: Array, n_channels: int) -> None:
    """Add a row's channels, whose number is a multiple of four, to a cell."""
    for first in range(0, n_channels, 4):
        store_four(cell, first, add_fours(load_four(cell, first), load_four(vector, first)))


@inline
def add_halves(channels: Array, words: Array, n_words: int) -> None:
    """Unpack words that each hold two signed channels, and add them."""
    for word in range(n_words):
        high = (words[word] + (1 << HALF_BITS - 1)) >> HALF_BITS
        channels[2 * word] += high
        channels[2 * word + 1] += words[word] - (high << HALF_BITS)


@subroutine
def start_rows(work: Workspace, params: TreeParameters, shard: int, totals: Array) -> None:
    """Turn a shard's loaded rows into fixed point, total them and put them in the root."""
    start, stop = shard_rows(params, shard)
    if params.has_vectors:
        n_counted = _total_vectors(work, params, start, stop, totals)
    elif params.packed_bits:  # A literal argument makes numba compile a loop for each case.
        totals[0], totals[params.width], n_counted = _to_fixed_point(
            work, params, start, stop, True
        )
    else:
        totals[0], totals[params.width], n_counted = _to_fixed_point(
            work, params, start, stop, False
        )
    pairs, middle = work.pairs, start + n_counted
    if params.width > 1 and params.has_labels:
        for label in range(params.width):
            totals[label] = 0
        for row in range(start, stop):
            totals[pairs[2 * row]] += pairs[2 * row + 1] >> params.count_bits
    if middle < stop:
        front, back, n_words = start, middle, words_per_row(params)
        for row in range(start, stop):
            counts = int(pairs[(row + 1) * n_words - 1] != 0)
            work.rows[back + (front - back) * counts] = row
            front, back = front + counts, back + 1 - counts
    span = row_span(work, params, 0, 2 * shard)
    span[0], span[1], span[2], span[3] = start, middle, middle, stop
