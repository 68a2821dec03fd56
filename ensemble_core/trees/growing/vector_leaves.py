"""Trees with several outputs: the channels that the split search reads, and the leaf values.

The search wants the split with the largest sum over outputs of `importance * G**2 / H`. Two
approximations keep a histogram's cell small however many outputs there are.

* All outputs share one channel H. Each output's Hessians are scaled to the same total, and their
  mean is taken. This is exact if the Hessians of different outputs are proportional.
* If there are more outputs than channels G, each tree deals the outputs out to the channels at
  random, with random signs. The expected score of every split is unchanged. This is a count
  sketch; see Iosipoi and Vakhrushev (2022), "SketchBoost: fast gradient boosted decision tree for
  multioutput problems".

Neither affects the leaf values, which come from each output's sums over the rows of the leaf.
"""

import math
from typing import NamedTuple

import numpy as np

from ensemble_core.data.backends import Backend
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.intrinsics import bits_of, float_of, int64, pointer
from ensemble_core.runtime.jit import inline, kernel
from ensemble_core.runtime.threads import parallel_map
from ensemble_core.trees.growing.fixed_point import (
    HALF_BITS,
    MAGNITUDE,
    TINY,
    FixedPointUnits,
    fixed_point_scale,
    full_units,
    rounded,
    words_per_row,
)
from ensemble_core.trees.growing.workspace import SUM_BITS, TILE_BITS, TreeParameters, Workspace

TYPICAL_BITS = 6  # What a typical row must keep when packed. Only the choice of splits is affected.
TILE_ROWS = 512  # The rows whose channels are added up at a time, so that they stay in cache.


class OutputSizes(NamedTuple):
    """Like `Magnitudes`, for each output. If all have the same Hessian, its arrays have size 1."""

    top_g: Array
    g_exponents: Array
    n_g: Array
    top_h: Array
    total_h: Array

    @classmethod
    def merged(cls, parts: list["OutputSizes"]) -> "OutputSizes":
        top_g, g_exponents, n_g, top_h, total_h = map(np.array, zip(*parts, strict=True))
        # Rounded to float32's digits, the totals do not depend on how the rows were sharded.
        digits, exponents = np.frexp(total_h.sum(0))
        total = np.ldexp(digits.astype(np.float32).astype(np.float64), exponents)
        return cls(top_g.max(0), g_exponents.sum(0), n_g.sum(0), top_h.max(0), total)


class Mixture(NamedTuple):
    """How one tree's channels are made from the outputs."""

    channels: Array  # The channel that each output's gradient is added to,
    g_factors: Array  # and what it is multiplied by.
    h_factors: Array


def mix_outputs(
    sizes: OutputSizes,
    importance: Array | None,
    n_channels: int,
    l2: float,
    rng: np.random.Generator,
) -> Mixture:
    """Choose the factors for which a channel's G**2 / H is an output's, times its importance."""
    n_outputs, totals = len(sizes.top_g), sizes.total_h + l2
    # An output whose Hessians have all but vanished would otherwise be scaled up without limit.
    ratios = totals.mean() / np.maximum(totals, max(totals.max() * 1e-200, TINY))
    factors = np.sqrt(ratios * (np.ones(n_outputs) if importance is None else importance))
    channels = np.arange(n_outputs)
    if n_outputs > n_channels:
        channels = rng.permutation(n_outputs) % n_channels
        factors *= rng.choice([-1.0, 1.0], n_outputs)
    return Mixture(channels, factors, ratios / len(ratios))


def vector_units(
    sizes: OutputSizes, mixture: Mixture, n_rows: int, count_bits: int, may_pack: bool
) -> FixedPointUnits:
    """Return units in which two channels fit a word or, if those are too coarse, the finest."""
    g_factors = np.abs(mixture.g_factors)
    top_g = np.bincount(mixture.channels, g_factors * sizes.top_g).max()
    top_h, total_h = ((mixture.h_factors * h).sum() for h in (sizes.top_h, sizes.total_h))
    if may_pack and not count_bits:
        g_scale, h_scale = (
            fixed_point_scale(top, HALF_BITS - 1 - TILE_BITS) for top in (top_g, top_h)
        )
        exponents = sizes.g_exponents + sizes.n_g * (np.frexp(g_factors * g_scale)[1] - 1024)
        if (
            exponents.sum() >= TYPICAL_BITS * sizes.n_g.sum()
            and total_h * h_scale >= n_rows << TYPICAL_BITS
        ):
            return FixedPointUnits(g_scale, h_scale, HALF_BITS)
    return full_units(top_g, top_h, n_rows, count_bits, False)


class VectorRows:
    """Holds the gradients and Hessians of each shard, from loading until the leaves are set."""

    def __init__(self, backend: Backend, n_rows: int, sign: float) -> None:
        self._backend, self._n_rows, self._sign = backend, n_rows, sign
        self._shards: dict[int, tuple[Array, Array, Array]] = {}

    def load(self, start: int, gradient: Array, hessian: Array, weight: Array) -> OutputSizes:
        """Keep the rows from `start` on. Both tables have a row for each output."""
        top_g, (g_exponents, n_g) = np.empty(len(gradient)), np.empty((2, len(gradient)), np.int64)
        sizes = OutputSizes(top_g, g_exponents, n_g, *np.empty((2, len(hessian))))
        _measure(gradient, hessian, weight, sizes, np.empty(TILE_ROWS))
        kept = {"gradient": gradient.T, "hessian": hessian.T}
        self._backend.store_state(kept, gradient.shape[1])
        self._shards[start] = kept["gradient"].T, kept["hessian"].T, weight
        return sizes

    def write_channels(self, mixture: Mixture, params: TreeParameters, work: Workspace) -> None:
        """Write each row's channels to the workspace, in fixed point."""
        n_words = words_per_row(params)
        target = work.pairs.reshape(-1)[: params.n_rows * n_words].reshape(-1, n_words)
        g_factors = mixture.g_factors * params.g_scale * self._sign
        scaled = mixture.channels, g_factors, mixture.h_factors * params.h_scale

        def write(start: int) -> None:
            scratch = np.empty((params.width + 1, TILE_ROWS + 8))
            _write_channels(
                *self._shards[start],
                *scaled,
                params.count_bits,
                target[start:],
                scratch,
                np.empty(scratch.shape, np.int64),
            )

        parallel_map(write, list(self._shards))

    def leaf_values(
        self, sizes: OutputSizes, leaves: Array, n_leaves: int, l1: float, l2: float
    ) -> Array:
        """Return each output's Newton step in each leaf, and let go of the rows."""
        shards, self._shards = list(self._shards.items()), {}
        bits, n_outputs = SUM_BITS - self._n_rows.bit_length(), len(sizes.top_g)
        scales = np.array([fixed_point_scale(top, bits) for top in (*sizes.top_g, *sizes.top_h)])
        sums = np.zeros((max(len(shards), 1), len(scales), n_leaves), np.int64)

        def add(index: int) -> None:
            start, shard = shards[index]
            scratch = np.empty(TILE_ROWS, np.int64)
            _sum_by_leaf(*shard, scales, leaves[start:], sums[index], scratch)

        parallel_map(add, range(len(shards)))
        self._backend.add_across_workers([sums.reshape(len(sums), -1)])
        totals = sums.sum(axis=0).T / scales
        g, h = self._sign * totals[:, :n_outputs], totals[:, n_outputs:] + l2
        values = np.zeros(g.shape)
        np.divide(g - g.clip(-l1, l1), h, out=values, where=h > 0)
        return values


@inline
def _weight_of(weight: Array, row: int) -> float:
    return float(pointer(weight, 0)[row]) if len(weight) else 1.0


@inline
def _weighted_hessian(hessian: float, weight: float) -> float:
    """A Hessian below 0 counts as 0, but every row that has a weight keeps some H."""
    return max(hessian * weight, TINY * (weight > 0))


@kernel
def _measure(
    gradient: Array,
    hessian: Array,
    weight: Array,
    sizes: OutputSizes,
    scratch: Array,
) -> None:
    n_rows, lanes = gradient.shape[1], pointer(scratch, 0)
    top_g, g_exponents, n_g, top_h, total_h = sizes
    for output in range(len(gradient)):
        values, top, exponents, count = pointer(gradient, output * n_rows), 0, 0, 0
        for row in range(n_rows):
            g = bits_of(values[row] * _weight_of(weight, row)) & MAGNITUDE
            top, exponents, count = max(top, g), exponents + (g >> 52), count + int(g != 0)
        top_g[output], g_exponents[output], n_g[output] = float_of(top), exponents, count
    for output in range(len(hessian)):
        values, top = pointer(hessian, output * n_rows), 0
        for lane in range(TILE_ROWS):  # One running total would not vectorise.
            lanes[lane] = 0.0
        for start in range(0, n_rows, TILE_ROWS):
            for lane in range(min(TILE_ROWS, n_rows - start)):
                h = _weighted_hessian(values[start + lane], _weight_of(weight, start + lane))
                lanes[lane] += h
                top = max(top, bits_of(h) & MAGNITUDE)
        top_h[output], total_h[output] = float_of(top), 0.0
        for lane in range(TILE_ROWS):
            total_h[output] += lanes[lane]


@kernel
def _write_channels(
    gradient: Array,
    hessian: Array,
    weight: Array,
    channels: Array,
    g_factors: Array,
    h_factors: Array,
    count_bits: int,
    target: Array,
    scratch: Array,
    fixed_tile: Array,
) -> None:
    """Write a row of `target` for each row. It is packed if it has only half as many words."""
    n_rows, (n_channels, stride), n_words = gradient.shape[1], scratch.shape, target.shape[1]
    for start in range(0, n_rows, TILE_ROWS):
        size, tile = min(TILE_ROWS, n_rows - start), pointer(scratch, 0)
        for cell in range(n_channels * stride):
            tile[cell] = 0.0
        for output in range(len(gradient)):
            values, factor = pointer(gradient, output * n_rows + start), g_factors[output]
            mixed = pointer(tile, channels[output] * stride)
            for row in range(size):
                mixed[row] += values[row] * factor
        mixed = pointer(tile, (n_channels - 1) * stride)
        for output in range(len(hessian)):
            values, factor = pointer(hessian, output * n_rows + start), h_factors[output]
            for row in range(size):
                mixed[row] += max(values[row], 0.0) * factor
        for channel in range(n_channels):
            mixed, integers = pointer(tile, channel * stride), pointer(fixed_tile, channel * stride)
            for row in range(size):
                factor = _weight_of(weight, start + row)
                fixed, counts = rounded(mixed[row] * factor), int(factor > 0)
                if channel == n_channels - 1:
                    fixed = max(fixed, counts) << count_bits | min(counts, count_bits)
                integers[row] = fixed
        for word in range(n_words):
            words = pointer(target, start * n_words + word)
            if n_words == n_channels:
                for row in range(size):
                    words[row * n_words] = pointer(fixed_tile, word * stride)[row]
                continue
            high = pointer(fixed_tile, 2 * word * stride)
            for row in range(size):
                words[row * n_words] = (high[row] << HALF_BITS) + high[stride + row]


@kernel
def _sum_by_leaf(
    gradient: Array,
    hessian: Array,
    weight: Array,
    scales: Array,
    leaves: Array,
    sums: Array,
    scratch: Array,
) -> None:
    """Add up the gradients and then the Hessians in fixed point, with a row of `sums` for each."""
    (n_outputs, n_rows), fixed = gradient.shape, pointer(scratch, 0)
    for index in range(len(scales)):
        totals, scale = pointer(sums, index * sums.shape[1]), scales[index]
        least = -math.inf if index < n_outputs else 0.0
        for start in range(0, n_rows, TILE_ROWS):
            size, leaf = min(TILE_ROWS, n_rows - start), pointer(leaves, start)
            if index < n_outputs:
                values = pointer(gradient, index * n_rows + start)
            else:
                values = pointer(hessian, (index - n_outputs) * n_rows + start)
            for row in range(size):
                fixed[row] = rounded(
                    max(values[row], least) * _weight_of(weight, start + row) * scale
                )
            for row in range(size):
                totals[int64(leaf[row])] += fixed[row]
