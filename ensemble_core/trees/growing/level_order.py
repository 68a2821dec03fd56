"""Sorting a categorical feature's levels by their mean G / H, to cut them like bins."""

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import (
    bits_of,
    pointer,
)
from ensemble_core.runtime.jit import inline, subroutine
from ensemble_core.trees.growing.workspace import (
    TreeParameters,
)

_MAX_INSERTION_SORT = 40  # Up to here, insertion sort beats radix sort.
_BIN_BITS = 16


@subroutine
def sort_keys(keys: Array, n_keys: int, low_bit: int, high_bit: int) -> None:
    """Sort non-negative keys by a range of their bits, which must span an even number of bytes.

    The keys must already be in order by their lower bits, and be followed by scratch space.
    """
    if n_keys <= _MAX_INSERTION_SORT:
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


@inline
def _sorting_channel(
    params: TreeParameters, cells: Array, totals: Array, order: Array, n_listed: int
) -> int:
    """Return the node's largest class or, for vectors, the channel in which levels differ most."""
    width, best, top = params.width, 0, -1.0
    for channel in range(width if width > 1 else 0):
        size = 0.0 if params.has_vectors else float(totals[channel])
        mean = totals[channel] / (totals[width] >> params.count_bits)
        for index in range(n_listed if params.has_vectors else 0):
            cell = pointer(cells, order[index] * (width + 1))
            h = float(cell[width] >> params.count_bits)
            size += (cell[channel] - mean * h) ** 2 / (h + params.level_smoothing)
        if size > top:
            best, top = channel, size
    return best


@subroutine
def order_levels(
    params: TreeParameters, cells: Array, totals: Array, order: Array, n_listed: int, keys: Array
) -> None:
    """Sort the listed bins by their smoothed G / H in one channel."""
    width, channel = params.width, _sorting_channel(params, cells, totals, order, n_listed)
    mean = totals[channel] / (totals[width] >> params.count_bits)
    for index in range(n_listed):
        channels = pointer(cells, order[index] * (width + 1))
        h = float(channels[width] >> params.count_bits)
        bits = bits_of((channels[channel] - mean * h) / (h + params.level_smoothing)) >> 32
        rank = ~bits if bits < 0 else bits + (1 << 31)  # Unsigned, and ordered as the floats.
        keys[index] = rank << _BIN_BITS | order[index]
    sort_keys(keys, n_listed, _BIN_BITS, _BIN_BITS + 32)
    for index in range(n_listed):
        order[index] = keys[index] & ((1 << _BIN_BITS) - 1)
