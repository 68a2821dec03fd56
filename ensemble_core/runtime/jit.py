"""Numba's options, set once."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, and pays for no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def _digest(folder: Path) -> str:
    shared = [Path(__file__).with_name(name) for name in ("intrinsics.py", "mathematics.py")]
    sources = (path.read_bytes() for path in [*sorted(folder.glob("*.py")), *shared])
    compiled = [text for text in sources if b"runtime.jit import" in text or b"@inline" in text]
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile a function on first use, cache it on disk and run it without the GIL.

    A kernel cannot allocate arrays: its caller passes them in. It may call `inline` functions
    of its own folder.
    """
    # Numba notices edits to a kernel's own file only. It names cache files after
    # __qualname__, so a digest there extends that to the files of the kernel's callees.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    try:
        return cast(Function, njit(nogil=True, cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable, so every process compiles for itself.
        return cast(Function, njit(nogil=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Let kernels call a function, at no cost per call. From Python it stays as it is."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Like `inline`, for a large function that is called seldom: it compiles sooner."""
    return cast(Function, register_jitable(**_OPTIONS)(function))
