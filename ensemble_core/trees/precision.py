"""Taking in rows as floats, and choosing the fixed-point units of one tree's lanes.

Adding one word to a cell takes about two thirds of the time of adding two. So a large table's
two lanes are packed into one word, provided that each keeps enough digits there.
"""

import math
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, float_of, pointer
from ensemble_core.runtime.jit import kernel
from ensemble_core.trees.workspace import SUM_BITS, TILE_BITS

PACKED_BITS = 63 - 2 * TILE_BITS  # For a row's G and H together, with room to add up a tile.
TYPICAL_G_BITS = 7  # What a typical row must keep of G.
LEAST_H_BITS = 5  # What any node must keep of its H plus the L2 penalty, per row.
_MAGNITUDE, _MANTISSA = (1 << 63) - 1, (1 << 52) - 1
_TINY = 1e-300


class Sizes(NamedTuple):
    """How large some rows' G and H are. Those of 0 are left out."""

    top_g: float
    top_h: float
    least_h: float
    h_digits: int  # Has every bit that is set in any H's mantissa.
    g_exponents: int  # Their sum, each biased by 1023.
    n_g: int


class Units(NamedTuple):
    """What G and H are multiplied by, and how they are packed; see `Rules`."""

    g_scale: float
    h_scale: float
    packed_bits: int = 0


@kernel
def load_rows(
    first: Array, second: Array, weight: Array, sign: float, pairs: Array
) -> tuple[float, float, float, int, int, int]:
    """Write weighted G and H to `pairs` as the bits of floats, and return their `Sizes`.

    G is `sign * first`, or a label, which is not weighted, if `sign` is 0. An empty `second` or
    `weight` stands for ones.
    """
    firsts, seconds, weights = pointer(first, 0), pointer(second, 0), pointer(weight, 0)
    lanes, least_h = pointer(pairs, 0), _MAGNITUDE
    top_g = top_h = h_digits = g_exponents = n_g = 0
    for row in range(len(pairs)):
        factor = weights[row] if len(weight) else 1.0
        g = bits_of(firsts[row] * (sign * factor if sign else 1.0))
        h = bits_of(max((seconds[row] if len(second) else 1.0) * factor, _TINY * (factor > 0)))
        lanes[2 * row], lanes[2 * row + 1] = g, h
        g, h = g & _MAGNITUDE, h & _MAGNITUDE
        top_g, top_h, least_h = max(top_g, g), max(top_h, h), min(least_h, h - 1 & _MAGNITUDE)
        h_digits, g_exponents, n_g = h_digits | h, g_exponents + (g >> 52), n_g + int(g != 0)
    least = float_of(least_h + 1) if top_h else math.inf
    return float_of(top_g), float_of(top_h), least, h_digits & _MANTISSA, g_exponents, n_g


def merged(parts: list[Sizes]) -> Sizes:
    """Return the sizes of all rows, the same however they were cut."""
    if len(parts) == 1:
        return parts[0]
    top_g, top_h, least_h, h_digits, g_exponents, n_g = zip(*parts, strict=True)
    tops = np.max([top_g, top_h], axis=1).tolist()  # Unlike max(), it keeps a NaN.
    return Sizes(tops[0], tops[1], min(least_h), reduce(or_, h_digits), sum(g_exponents), sum(n_g))


def full_units(sizes: Sizes, n_rows: int, count_bits: int, has_labels: bool) -> Units:
    """Return the finest units in which no sum overflows."""
    room = n_rows.bit_length()
    g_scale = 1.0 if has_labels else _scale(sizes.top_g, SUM_BITS - room)
    return Units(g_scale, _scale(sizes.top_h, min(SUM_BITS, 62 - count_bits) - room))


def packed_units(sizes: Sizes, n_rows: int, l2: float, has_labels: bool) -> Units | None:
    """Return units in which a row fits one word, unless they are too coarse for these rows."""
    # Whole numbers, such as a bootstrap's counts, need few bits and leave the others to G.
    digits = sizes.h_digits | 1 << 52
    n_digits = 54 - (digits & -digits).bit_length()
    exact_bits = n_digits + math.frexp(sizes.top_h)[1] - math.frexp(sizes.least_h)[1]
    h_bits = min(exact_bits, PACKED_BITS // 2 + (not has_labels))
    h_scale = _scale(sizes.top_h, h_bits)
    if h_bits < exact_bits and (sizes.least_h + l2 / n_rows) * h_scale < 2**LEAST_H_BITS:
        return None
    if has_labels:
        return Units(1.0, h_scale, h_bits + TILE_BITS)
    g_scale = _scale(sizes.top_g, min(PACKED_BITS - h_bits, SUM_BITS - n_rows.bit_length()))
    typical_exponent = sizes.g_exponents / sizes.n_g - 1023 if sizes.n_g else math.inf
    if typical_exponent + math.log2(g_scale) < TYPICAL_G_BITS:
        return None
    return Units(g_scale, h_scale, h_bits + TILE_BITS)


def _scale(top: float, bits: int) -> float:
    """Return the power of two that brings `top` just below `2**bits`."""
    return math.ldexp(1.0, min(bits - math.frexp(top)[1], 500))
