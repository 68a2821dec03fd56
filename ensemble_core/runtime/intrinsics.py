"""The few machine operations that numba lacks, in portable LLVM.

Each is a Python function, which says what it does and runs when the JIT is off, with the
code to emit for it just above.
"""

import os
import time
from collections.abc import Callable
from threading import Lock
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.jit import Function

Arrays = TypeVar("Arrays", bound=tuple[Any, ...])

# Widens a narrow integer, which int() does not in numba.
int64 = cast(Callable[[Any], int], np.int64)

STACK_WORDS = 2048
N_LANES = 256  # LLVM cuts a vector of this many bytes into real registers.
_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES = ir.VectorType(_I8, N_LANES)
_atomic = Lock()


class _LanesType(types.Type):  # type: ignore[misc]
    """N_LANES bytes that a loop keeps in registers."""


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BYTES))


def _compiled_as(
    emit: Callable[..., Any], result: Any = types.void
) -> Callable[[Function], Function]:
    """Make kernels replace a call of the decorated function by what `emit` builds."""

    def register(function: Function) -> Function:
        def typer(*arguments: Any) -> Any:
            return result if isinstance(result, types.Type) else result(*arguments)

        typer.__wrapped__ = function  # type: ignore[attr-defined]
        type_callable(function)(lambda context: typer)

        @lower_builtin(function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.void else value

        return function

    return register


def _at(builder: Any, base: Any, index: Any, element: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), element.as_pointer())


def _spread(builder: Any, scalar: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, _I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, width)(None))


def _emit_pointer(builder: Any, array: Any, offset: Any) -> Any:
    data_field = 4  # Of numba's array struct.
    is_array = not isinstance(array.type, ir.PointerType)
    return builder.gep(builder.extract_value(array, data_field) if is_array else array, [offset])


@_compiled_as(_emit_pointer, lambda array, offset: types.CPointer(array.dtype))
def pointer(array: Array, offset: int) -> Array:
    """Return a flat view of a contiguous array, or of another pointer, from `offset` on.

    Compiled, it has no length and no negative indices, whose check keeps loops scalar.
    """
    return array.reshape(-1)[offset:]


def _emit_pointers(builder: Any, arrays: Any) -> Any:
    fields = cgutils.unpack_tuple(builder, arrays)
    return cgutils.pack_struct(builder, [_emit_pointer(builder, a, _I64(0)) for a in fields])


def _pointers_type(arrays: Any) -> Any:
    return types.NamedTuple([types.CPointer(a.dtype) for a in arrays], arrays.instance_class)


@_compiled_as(_emit_pointers, _pointers_type)
def pointers(arrays: Arrays) -> Arrays:
    """Turn a named tuple of arrays, not all of one type, into one of pointers."""
    return type(arrays)(*(pointer(array, 0) for array in arrays))


@_compiled_as(
    lambda builder: cgutils.alloca_once(builder, _I64, STACK_WORDS), types.CPointer(types.int64)
)
def stack_words() -> Array:
    """Return scratch that lasts until the kernel returns, and costs its caller no allocation."""
    return np.empty(STACK_WORDS, np.int64)


@_compiled_as(lambda builder, value: builder.bitcast(value, _I64), types.int64)
def bits_of(value: float) -> int:
    """Return a float64's bits. Non-negative ones sort alike, and an integer maximum vectorises."""
    return int(np.float64(value).view(np.int64))


@_compiled_as(lambda builder, bits: builder.bitcast(bits, ir.DoubleType()), types.float64)
def float_of(bits: int) -> float:
    """Undo `bits_of`."""
    return float(np.int64(bits).view(np.float64))


def _emit_multiply_add(builder: Any, *operands: Any) -> Any:
    prototype = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
    fused = cgutils.get_or_insert_function(builder.module, prototype, "llvm.fmuladd.f64")
    return builder.call(fused, operands)


@_compiled_as(_emit_multiply_add, types.float64)
def multiply_add(first: float, second: float, third: float) -> float:
    """Return `first * second + third` of float64, in one instruction where there is one."""
    return first * second + third


def _emit_add_pair(builder: Any, cells: Any, index: Any, first: Any, second: Any) -> None:
    pair_type = ir.VectorType(_I64, 2)
    pair = builder.insert_element(pair_type(None), first, _I32(0))
    pair = builder.insert_element(pair, second, _I32(1))
    address = _at(builder, cells, index, pair_type)
    builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)


@_compiled_as(_emit_add_pair)
def add_pair(cells: Array, index: int, first: int, second: int) -> None:
    """Add to two neighbouring int64 with one load, one add and one store."""
    cells[index] += first
    cells[index + 1] += second


def _emit_prefetch(builder: Any, base: Any, index: Any) -> None:
    address = _at(builder, base, index, _I8)
    prototype = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    hint = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    builder.call(hint, [address, _I32(0), _I32(3), _I32(1)])  # Read, keep, data cache.


@_compiled_as(_emit_prefetch)
def prefetch(base: Array, index: int) -> None:
    """Hint that `base[index]` will be read soon. Never faults."""


def _emit_take_flags(builder: Any, flags: Any, start: Any) -> Any:
    vector_type = ir.VectorType(_I8, 64)
    address = _at(builder, flags, start, vector_type)
    is_set = builder.icmp_unsigned("!=", builder.load(address, align=1), vector_type(None))
    builder.store(vector_type(None), address, align=1)
    return builder.bitcast(is_set, _I64)


@_compiled_as(_emit_take_flags, types.int64)
def take_flags(flags: Array, start: int) -> int:
    """Zero 64 bytes, and return a mask whose bit i says whether byte i was set."""
    mask = sum(1 << int(bit) for bit in np.flatnonzero(flags[start : start + 64]))
    flags[start : start + 64] = 0
    return mask


@_compiled_as(lambda builder, mask: builder.cttz(mask, cgutils.true_bit), types.int64)
def lowest_bit(mask: int) -> int:
    """Return the position of the lowest set bit of a non-zero mask."""
    return (mask & -mask).bit_length() - 1


@_compiled_as(lambda builder, mask: builder.ctpop(mask), types.int64)
def count_ones(mask: int) -> int:
    """Count the set bits."""
    return int(mask).bit_count()


def _emit_permute(builder: Any, source: Any, order: Any, first: Any, second: Any) -> None:
    eight = ir.VectorType(_I32, 8)
    values, result = builder.load(_at(builder, source, _I64(0), eight), align=4), eight(None)
    places = builder.lshr(_spread(builder, order, 8), eight([3 * index for index in range(8)]))
    places = builder.and_(places, eight([7] * 8))
    for index in map(_I32, range(8)):  # LLVM makes this one instruction where there is one.
        value = builder.extract_element(values, builder.extract_element(places, index))
        result = builder.insert_element(result, value, index)
    for target in first, second:
        builder.store(result, _at(builder, target, _I64(0), eight), align=4)


@_compiled_as(_emit_permute)
def permute_eight(source: Array, order: int, first: Array, second: Array) -> None:
    """Write eight int32 to two places, in the order of an int32's octal digits, lowest first."""
    first[:8] = second[:8] = source[order >> 3 * np.arange(8) & 7]


def _emit_count_below(builder: Any, edges: Any, start: Any, value: Any) -> Any:
    sixteen = builder.load(_at(builder, edges, start, ir.VectorType(value.type, 16)), align=4)
    is_below = builder.fcmp_ordered("<", sixteen, _spread(builder, value, 16))
    return builder.ctpop(builder.zext(builder.bitcast(is_below, ir.IntType(16)), _I64))


@_compiled_as(_emit_count_below, types.int64)
def count_below(edges: Array, start: int, value: float) -> int:
    """Count how many of 16 edges are below a value of their own type."""
    return int((edges[start : start + 16] < value).sum())


@_compiled_as(
    lambda builder, word: builder.bitcast(
        _spread(builder, builder.trunc(word, _I32), N_LANES // 4), _BYTES
    ),
    _LANES,
)
def spread_lanes(word: int) -> Array:
    """Fill all lanes from a uint32 of four equal bytes, which loads faster than one byte."""
    return np.full(N_LANES // 4, word, np.uint32).view(np.uint8)


@_compiled_as(
    lambda builder, source: builder.load(_at(builder, source, _I64(0), _BYTES), align=1), _LANES
)
def load_lanes(source: Array) -> Array:
    """Read N_LANES bytes."""
    return source[:N_LANES].copy()


@_compiled_as(lambda builder, first, second: builder.and_(first, second), _LANES)
def and_lanes(first: Array, second: Array) -> Array:
    """Return the bitwise and."""
    return np.asarray(first & second)


def _emit_where(comparison: str) -> Callable[..., Any]:
    return lambda builder, first, second, yes, no: builder.select(
        builder.icmp_signed(comparison, first, second), yes, no
    )


@_compiled_as(_emit_where(">"), _LANES)
def where_above(first: Array, second: Array, yes: Array, no: Array) -> Array:
    """Choose lane by lane, comparing the bytes as signed."""
    return np.where(first.view(np.int8) > second.view(np.int8), yes, no)


@_compiled_as(_emit_where("=="), _LANES)
def where_equal(first: Array, second: Array, yes: Array, no: Array) -> Array:
    """Choose lane by lane."""
    return np.where(first == second, yes, no)


def _emit_store_lanes(builder: Any, target: Any, start: Any, lanes: Any) -> None:
    builder.store(lanes, _at(builder, target, start, _BYTES), align=1)


@_compiled_as(_emit_store_lanes)
def store_lanes(target: Array, start: int, lanes: Array) -> None:
    """Write lanes to memory."""
    target[start : start + N_LANES] = lanes


def _emit_atomic(operation: str) -> Callable[..., Any]:
    return lambda builder, cells, index, value: builder.atomic_rmw(
        operation, builder.gep(cells, [index]), value, "seq_cst"
    )


@_compiled_as(_emit_atomic("max"), types.int64)
def atomic_max(cells: Array, index: int, value: int) -> int:
    """Raise an int64 that threads share to at least `value`; return what it was."""
    with _atomic:
        before = int(cells[index])
        cells[index] = max(before, value)
    return before


@_compiled_as(_emit_atomic("add"), types.int64)
def atomic_add(cells: Array, index: int, value: int) -> int:
    """Add to an int64 that threads share; return what it was."""
    with _atomic:
        before = int(cells[index])
        cells[index] = before + value
    return before


def _emit_atomic_load(builder: Any, cells: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(cells, [index]), "seq_cst", 8)


@_compiled_as(_emit_atomic_load, types.int64)
def atomic_load(cells: Array, index: int) -> int:
    """Read an int64 that threads share, and see all that its writer wrote before it."""
    return int(cells[index])


def _emit_yield(builder: Any) -> None:
    name = "SwitchToThread" if os.name == "nt" else "sched_yield"
    builder.call(
        cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, []), name), []
    )


@_compiled_as(_emit_yield)
def yield_core() -> None:
    """Let another thread have this core, if one is waiting."""
    time.sleep(0)
