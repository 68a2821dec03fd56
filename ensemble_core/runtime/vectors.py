"""Operations on short vectors, in portable LLVM, which cuts them to fit real registers.

As in `intrinsics`, each is a Python function that runs when the JIT is off.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.lowering import I8, I32, I64, Vector, address, compiled_as, spread

N_LANES = 256
_LANES, _FOUR, _SQUARES = Vector(I8, N_LANES), Vector(I64, 4), Vector(ir.DoubleType(), 8)
_BYTES = _LANES.llvm


def _emit_add_pair(builder: Any, cells: Any, index: Any, first: Any, second: Any) -> None:
    pair_type = ir.VectorType(I64, 2)
    pair = builder.insert_element(pair_type(None), first, I32(0))
    pair = builder.insert_element(pair, second, I32(1))
    place = address(builder, cells, index, pair_type)
    builder.store(builder.add(builder.load(place, align=8), pair), place, align=8)


@compiled_as(_emit_add_pair)
def add_pair(cells: Array, index: int, first: int, second: int) -> None:
    """Add to two neighbouring int64 with one load, one add and one store."""
    cells[index] += first
    cells[index + 1] += second


def _emit_take_flags(builder: Any, flags: Any, start: Any) -> Any:
    vector_type = ir.VectorType(I8, 64)
    place = address(builder, flags, start, vector_type)
    is_set = builder.icmp_unsigned("!=", builder.load(place, align=1), vector_type(None))
    builder.store(vector_type(None), place, align=1)
    return builder.bitcast(is_set, I64)


@compiled_as(_emit_take_flags, types.int64)
def take_flags(flags: Array, start: int) -> int:
    """Zero 64 bytes, and return a mask whose bit i says whether byte i was set."""
    mask = sum(1 << int(bit) for bit in np.flatnonzero(flags[start : start + 64]))
    flags[start : start + 64] = 0
    return mask


def _emit_permute(builder: Any, source: Any, order: Any, first: Any, second: Any) -> None:
    eight = ir.VectorType(I32, 8)
    values, result = builder.load(address(builder, source, I64(0), eight), align=4), eight(None)
    places = builder.lshr(spread(builder, order, 8), eight([3 * index for index in range(8)]))
    places = builder.and_(places, eight([7] * 8))
    for index in map(I32, range(8)):  # LLVM makes this one instruction where there is one.
        value = builder.extract_element(values, builder.extract_element(places, index))
        result = builder.insert_element(result, value, index)
    for target in first, second:
        builder.store(result, address(builder, target, I64(0), eight), align=4)


@compiled_as(_emit_permute)
def permute_eight(source: Array, order: int, first: Array, second: Array) -> None:
    """Write eight int32 to two places, in the order of an int32's octal digits, lowest first."""
    first[:8] = second[:8] = source[order >> 3 * np.arange(8) & 7]


def _emit_count_below(builder: Any, edges: Any, start: Any, value: Any) -> Any:
    sixteen = builder.load(address(builder, edges, start, ir.VectorType(value.type, 16)), align=4)
    is_below = builder.fcmp_ordered("<", sixteen, spread(builder, value, 16))
    return builder.ctpop(builder.zext(builder.bitcast(is_below, ir.IntType(16)), I64))


@compiled_as(_emit_count_below, types.int64)
def count_below(edges: Array, start: int, value: float) -> int:
    """Count how many of 16 edges are below a value of their own type."""
    return int((edges[start : start + 16] < value).sum())


@compiled_as(
    lambda builder, word: builder.bitcast(
        spread(builder, builder.trunc(word, I32), N_LANES // 4), _BYTES
    ),
    _LANES,
)
def spread_lanes(word: int) -> Array:
    """Fill all lanes from a uint32 of four equal bytes, which loads faster than one byte."""
    return np.full(N_LANES // 4, word, np.uint32).view(np.uint8)


@compiled_as(
    lambda builder, source: builder.load(address(builder, source, I64(0), _BYTES), align=1), _LANES
)
def load_lanes(source: Array) -> Array:
    """Read N_LANES bytes."""
    return source[:N_LANES].copy()


@compiled_as(lambda builder, first, second: builder.and_(first, second), _LANES)
def and_lanes(first: Array, second: Array) -> Array:
    """Return the bitwise and."""
    return np.asarray(first & second)


def _emit_where(comparison: str) -> Callable[..., Any]:
    return lambda builder, first, second, yes, no: builder.select(
        builder.icmp_signed(comparison, first, second), yes, no
    )


@compiled_as(_emit_where(">"), _LANES)
def where_above(first: Array, second: Array, yes: Array, no: Array) -> Array:
    """Choose lane by lane, comparing the bytes as signed."""
    return np.where(first.view(np.int8) > second.view(np.int8), yes, no)


@compiled_as(_emit_where("=="), _LANES)
def where_equal(first: Array, second: Array, yes: Array, no: Array) -> Array:
    """Choose lane by lane."""
    return np.where(first == second, yes, no)


def _emit_store_lanes(builder: Any, target: Any, start: Any, lanes: Any) -> None:
    builder.store(lanes, address(builder, target, start, _BYTES), align=1)


@compiled_as(_emit_store_lanes)
def store_lanes(target: Array, start: int, lanes: Array) -> None:
    """Write lanes to memory."""
    target[start : start + N_LANES] = lanes


def _emit_load_four(builder: Any, source: Any, start: Any) -> Any:
    return builder.load(address(builder, source, start, _FOUR.llvm), align=8)


@compiled_as(_emit_load_four, _FOUR)
def load_four(source: Array, start: int) -> Array:
    """Read four int64."""
    return source[start : start + 4].copy()


def _emit_store_four(builder: Any, target: Any, start: Any, four: Any) -> None:
    builder.store(four, address(builder, target, start, _FOUR.llvm), align=8)


@compiled_as(_emit_store_four)
def store_four(target: Array, start: int, four: Array) -> None:
    """Write four int64."""
    target[start : start + 4] = four


@compiled_as(lambda builder: _FOUR.llvm(None), _FOUR)
def four_zeros() -> Array:
    """Return four int64 of 0."""
    return np.zeros(4, np.int64)


@compiled_as(lambda builder, first, second: builder.add(first, second), _FOUR)
def add_fours(first: Array, second: Array) -> Array:
    """Add lane by lane."""
    return np.asarray(first + second)


@compiled_as(lambda builder: _SQUARES.llvm(None), _SQUARES)
def no_squares() -> Array:
    """Return eight floats of 0, for `add_squares`."""
    return np.zeros(8)


def _emit_add_squares(builder: Any, sums: Any, part: Any, whole: Any) -> Any:
    both = builder.shuffle_vector(
        part, builder.sub(whole, part), ir.VectorType(I32, 8)([*range(8)])
    )
    # Set in the mantissa of 2**52, an integer converts with instructions that all processors have.
    shifted = builder.bitcast(builder.or_(both, both.type([0x433 << 52] * 8)), sums.type)
    floats = builder.fsub(shifted, sums.type([2.0**52] * 8))
    return builder.fadd(sums, builder.fmul(floats, floats))


@compiled_as(_emit_add_squares, _SQUARES)
def add_squares(sums: Array, part: Array, whole: Array) -> Array:
    """Add the squares of four parts, and then of their rests. All are from 0 up to 2**52."""
    return np.asarray(sums + np.append(part, whole - part).astype(float) ** 2)


def _emit_half_sum(builder: Any, sums: Any, half: Any) -> Any:
    first = builder.mul(half, I64(4))
    a, b, c, d = (builder.extract_element(sums, builder.add(first, I64(i))) for i in range(4))
    return builder.fadd(builder.fadd(a, b), builder.fadd(c, d))


@compiled_as(_emit_half_sum, types.float64)
def half_sum(sums: Array, half: int) -> float:
    """Add up the first or the second four of eight floats."""
    a, b, c, d = sums[4 * half : 4 * half + 4]
    return float((a + b) + (c + d))
