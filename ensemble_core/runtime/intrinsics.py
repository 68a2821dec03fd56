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

from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.lowering import I8, I32, I64, address, compiled_as

Arrays = TypeVar("Arrays", bound=tuple[Any, ...])

# Widens a narrow integer, which int() does not in numba.
int64 = cast(Callable[[Any], int], np.int64)

STACK_WORDS = 2048
_atomic = Lock()


def _emit_pointer(builder: Any, array: Any, offset: Any) -> Any:
    data_field = 4  # Of numba's array struct.
    is_array = not isinstance(array.type, ir.PointerType)
    return builder.gep(builder.extract_value(array, data_field) if is_array else array, [offset])


@compiled_as(_emit_pointer, lambda array, offset: types.CPointer(array.dtype))
def pointer(array: Array, offset: int) -> Array:
    """Return a flat view of a contiguous array, or of another pointer, from `offset` on.

    Compiled, it has no length and no negative indices, whose check keeps loops scalar.
    """
    return array.reshape(-1)[offset:]


def _emit_pointers(builder: Any, arrays: Any) -> Any:
    fields = cgutils.unpack_tuple(builder, arrays)
    return cgutils.pack_struct(builder, [_emit_pointer(builder, a, I64(0)) for a in fields])


def _pointers_type(arrays: Any) -> Any:
    return types.NamedTuple([types.CPointer(a.dtype) for a in arrays], arrays.instance_class)


@compiled_as(_emit_pointers, _pointers_type)
def pointers(arrays: Arrays) -> Arrays:
    """Turn a named tuple of arrays, not all of one type, into one of pointers."""
    return type(arrays)(*(pointer(array, 0) for array in arrays))


@compiled_as(
    lambda builder: cgutils.alloca_once(builder, I64, STACK_WORDS), types.CPointer(types.int64)
)
def stack_words() -> Array:
    """Return scratch that lasts until the kernel returns, and costs its caller no allocation."""
    return np.empty(STACK_WORDS, np.int64)


@compiled_as(lambda builder, value: builder.bitcast(value, I64), types.int64)
def bits_of(value: float) -> int:
    """Return a float64's bits. Non-negative ones sort alike, and an integer maximum vectorises."""
    return int(np.float64(value).view(np.int64))


@compiled_as(lambda builder, bits: builder.bitcast(bits, ir.DoubleType()), types.float64)
def float_of(bits: int) -> float:
    """Undo `bits_of`."""
    return float(np.int64(bits).view(np.float64))


def _emit_multiply_add(builder: Any, *operands: Any) -> Any:
    prototype = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
    fused = cgutils.get_or_insert_function(builder.module, prototype, "llvm.fmuladd.f64")
    return builder.call(fused, operands)


@compiled_as(_emit_multiply_add, types.float64)
def multiply_add(first: float, second: float, third: float) -> float:
    """Return `first * second + third` of float64, in one instruction where there is one."""
    return first * second + third


def _emit_choose(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    chosen = builder.select(condition, yes, no)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@compiled_as(_emit_choose, types.int64)
def choose(condition: bool, yes: int, no: int) -> int:
    """Pick one of two int64 without a branch, where a processor could not predict one."""
    return yes if condition else no


def _emit_prefetch(builder: Any, base: Any, index: Any) -> None:
    place = address(builder, base, index, I8)
    prototype = ir.FunctionType(ir.VoidType(), [place.type, I32, I32, I32])
    hint = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    builder.call(hint, [place, I32(0), I32(3), I32(1)])  # Read, keep, data cache.


@compiled_as(_emit_prefetch)
def prefetch(base: Array, index: int) -> None:
    """Hint that `base[index]` will be read soon. Never faults."""


@compiled_as(lambda builder, mask: builder.cttz(mask, cgutils.true_bit), types.int64)
def lowest_bit(mask: int) -> int:
    """Return the position of the lowest set bit of a non-zero mask."""
    return (mask & -mask).bit_length() - 1


@compiled_as(lambda builder, mask: builder.ctpop(mask), types.int64)
def count_ones(mask: int) -> int:
    """Count the set bits."""
    return int(mask).bit_count()


def _emit_atomic(operation: str) -> Callable[..., Any]:
    return lambda builder, cells, index, value: builder.atomic_rmw(
        operation, builder.gep(cells, [index]), value, "seq_cst"
    )


@compiled_as(_emit_atomic("max"), types.int64)
def atomic_max(cells: Array, index: int, value: int) -> int:
    """Raise an int64 that threads share to at least `value`; return what it was."""
    with _atomic:
        before = int(cells[index])
        cells[index] = max(before, value)
    return before


@compiled_as(_emit_atomic("add"), types.int64)
def atomic_add(cells: Array, index: int, value: int) -> int:
    """Add to an int64 that threads share; return what it was."""
    with _atomic:
        before = int(cells[index])
        cells[index] = before + value
    return before


def _emit_atomic_load(builder: Any, cells: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(cells, [index]), "seq_cst", 8)


@compiled_as(_emit_atomic_load, types.int64)
def atomic_load(cells: Array, index: int) -> int:
    """Read an int64 that threads share, and see all that its writer wrote before it."""
    return int(cells[index])


def _emit_yield(builder: Any) -> None:
    name = "SwitchToThread" if os.name == "nt" else "sched_yield"
    builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(I32, []), name), [])


@compiled_as(_emit_yield)
def yield_core() -> None:
    """Let another thread have this core, if one is waiting."""
    time.sleep(0)
