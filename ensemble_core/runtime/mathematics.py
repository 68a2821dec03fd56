"""Functions for kernels that, unlike calls to the C library, let a loop vectorise."""

import math

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, choose, float_of, multiply_add
from ensemble_core.runtime.jit import inline

_ROUNDER = 1.5 * 2.0**52  # Adding this leaves the nearest integer in a float's low bits.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


@inline
def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate an even number of coefficients, highest power first, in two short chains."""
    odd, even, square = coefficients[0], coefficients[1], x * x
    for index in range(2, len(coefficients), 2):
        odd = multiply_add(odd, square, coefficients[index])
        even = multiply_add(even, square, coefficients[index + 1])
    return multiply_add(odd, x, even)


@inline
def exp(x: float) -> float:
    """Return e**x to 15 digits, with x held within -700 and 700."""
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
