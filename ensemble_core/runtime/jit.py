"""Numba's options, set once."""

import hashlib
import inspect
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime a kernel cannot allocate, and pays for no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SHARED = ("lowering", "intrinsics", "vectors", "mathematics")  # What any kernel may call.


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Says once why the program has gone quiet, if one of our kernels takes long to compile."""

    def __init__(self) -> None:
        self.kernels: set[Any] = set()
        self._patience = 1.0  # Seconds.
        self._since: float | None = None

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in self.kernels:
            self._since = time.monotonic()
        elif self._since and time.monotonic() - self._since > self._patience:
            self._patience = float("inf")
            logging.getLogger("ensemble_core").warning(
                "Compiling the kernels for this processor. They are cached for later runs."
            )

    def on_end(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in self.kernels:
            self._since = None


_notice = _CompileNotice()
event.register("numba:compile", _notice)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first setting up the compiler, which takes 0.2 s."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # For a kernel that calls ordinary numba functions.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


@cache
def _digest(folder: Path) -> str:
    shared = [Path(__file__).with_name(f"{name}.py") for name in _SHARED]
    sources = (path.read_bytes() for path in [*sorted(folder.glob("*.py")), *shared])
    compiled = [text for text in sources if b"runtime.jit import" in text or b"llvmlite" in text]
    return hashlib.sha256(b"".join(compiled)).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile a function on first use, cache it on disk and run it without the GIL.

    A kernel cannot allocate arrays: its caller passes them in. It may call `inline` functions
    of its own folder.
    """
    # Numba notices edits to a kernel's own file only. It names cache files after
    # __qualname__, so a digest there extends that to the files of the kernel's callees.
    function.__qualname__ += "_" + _digest(Path(inspect.getfile(function)).parent)
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable, so every process compiles for itself.
        compiled._cache = _Cache(function)
    _notice.kernels.add(compiled)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Let kernels call a function, at no cost per call. From Python it stays as it is."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Like `inline`, for a large function that is called seldom: it compiles sooner."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def pasted(function: Function) -> Function:
    """Like `inline`, for one that calls much code from one place.

    Numba compiles a function together with all that it calls, so each level of calls compiles
    that code once more. This one is pasted into its caller before it is compiled.
    """
    return cast(Function, njit(inline="always", **_OPTIONS)(function))
