"""Giving a Python function the LLVM code that kernels run in its place."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ensemble_core.runtime.jit import Function

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    """The type of some numbers that a loop keeps in registers."""

    def __init__(self, element: Any, count: int) -> None:
        super().__init__(f"Vector({element}, {count})")
        self.llvm = ir.VectorType(element, count)


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def compiled_as(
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

        # What a kernel's fingerprint must cover, since this code runs in the function's place.
        vars(function)["lowering"] = emit, result, compiled_as, Vector.__init__
        return function

    return register


def address(builder: Any, base: Any, index: Any, element: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), element.as_pointer())


def spread(builder: Any, scalar: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, width)(None))
