"""Putting a node's category levels in an order along which the best cut can be found."""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, pointer
from ensemble_core.runtime.jit import subroutine
from ensemble_core.trees.workspace import Rules

_FEW = 40  # Up to here, insertion sort beats radix sort.
_BIN_BITS = 16
SORT_SPACE = 256  # Beyond twice the number of keys.


@subroutine
def sort_keys(keys: Array, n_keys: int, low_bit: int, high_bit: int) -> None:
    """Sort non-negative keys by some of their bits, an even number of bytes' worth.

    The keys must already be in order by their lower bits, and be followed by scratch space.
    """
    if n_keys <= _FEW:
        for index in range(1, n_keys):
            key, place = keys[index], index
            while place > 0 and keys[place - 1] > key:
                keys[place] = keys[place - 1]
                place -= 1
            keys[place] = key
        return
    source, target, places = keys, pointer(keys, n_keys), pointer(keys, 2 * n_keys)
    for shift in range(low_bit, high_bit, 8):
        for byte in range(256):
            places[byte] = 0
        for index in range(n_keys):
            places[source[index] >> shift & 255] += 1
        start = 0
        for byte in range(256):
            places[byte], start = start, start + places[byte]
        for index in range(n_keys):
            byte = source[index] >> shift & 255
            target[places[byte]] = source[index]
            places[byte] += 1
        source, target = target, source


@subroutine
def order_levels(
    rules: Rules, cells: Array, totals: Array, order: Array, n_listed: int, keys: Array
) -> None:
    """Sort the listed bins by their smoothed G / H, in the lane of the node's largest class."""
    width, lane = rules.width, 0
    for label in range(width):
        lane = label if totals[label] > totals[lane] else lane
    mean = totals[lane] / (totals[width] >> rules.count_bits)
    for index in range(n_listed):
        lanes = pointer(cells, order[index] * (width + 1))
        h = float(lanes[width] >> rules.count_bits)
        bits = bits_of((lanes[lane] - mean * h) / (h + rules.level_smoothing)) >> 32
        rank = ~bits if bits < 0 else bits + (1 << 31)  # Unsigned, and ordered as the floats.
        keys[index] = rank << _BIN_BITS | order[index]
    sort_keys(keys, n_listed, _BIN_BITS, _BIN_BITS + 32)
    for index in range(n_listed):
        order[index] = keys[index] & ((1 << _BIN_BITS) - 1)
