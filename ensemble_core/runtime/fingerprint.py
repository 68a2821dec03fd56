"""A digest of everything that is compiled into a kernel.

Numba notices edits to a kernel's own file only, though it also compiles in the functions that
the kernel calls and the constants that they read, wherever those are defined.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir

_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_COVERED_BY_VERSIONS = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_PLAIN = int, float, complex, str, bytes, Enum, np.generic, np.dtype, np.ufunc, numba.types.Type


def fingerprint(function: Callable[..., Any]) -> str:
    """Return a digest of a function's code and of all that it refers to, in any module."""
    words = [*_VERSIONS, *_describe(function, (), set())]
    return hashlib.sha256("\n".join(words).encode(errors="replace")).hexdigest()


def _describe(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[str]:
    """Yield text that is the same in every process. `names` are what its user may look up."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, ir.Type):
        yield str(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, tuple | list):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        for item in value:
            yield from _describe(item, names, seen)
    elif isinstance(value, frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        yield from _describe(value.co_consts, names, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if _is_followed(value.__name__) and (value, names) not in seen:
            seen.add((value, names))
            yield from _describe([vars(value).get(name) for name in names], names, seen)
    elif isinstance(value, FunctionType):
        yield f"{value.__module__} {value.__name__}"
        if _is_followed(value.__module__) and value not in seen:
            seen.add(value)
            names = tuple(_names_in(value.__code__))
            yield from _describe(_parts_of(value, names), names, seen)
    elif numba.extending.is_jitted(value):
        yield from _describe(value.py_func, names, seen)
    elif isinstance(value, type):
        yield f"{value.__module__} {value.__name__} {getattr(value, '_fields', '')}"
    else:
        yield f"{type(value).__name__} {getattr(value, '__name__', '')}"


def _is_followed(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _COVERED_BY_VERSIONS


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _parts_of(function: FunctionType, names: tuple[str, ...]) -> list[Any]:
    parts = [function.__code__, function.__defaults__, *vars(function).values()]
    parts += [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Not assigned yet.
            parts.append(cell.cell_contents)
    return parts
