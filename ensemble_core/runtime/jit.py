"""Numba's options, set once."""

import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event
from numba.extending import is_jitted, register_jitable

from ensemble_core.runtime.kernel_cache import OPTIONS, cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])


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


def kernel(function: Function) -> Function:
    """Compile a function on first use, cache it on disk and run it without the GIL.

    A kernel cannot allocate arrays: its caller passes them in. It may call `inline` functions
    of any module, and is compiled again when one of them, or a constant that they read, changes.
    """
    compiled = njit(nogil=True, **OPTIONS)(function)
    if is_jitted(compiled):  # NUMBA_DISABLE_JIT leaves the function as it is.
        cache_on_disk(compiled)
    _notice.kernels.add(compiled)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Let kernels call a function, at no cost per call. From Python it stays as it is."""
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Like `inline`, for a large function that is called seldom: it compiles sooner."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def pasted(function: Function) -> Function:
    """Like `inline`, for one that calls much code from one place.

    Numba compiles a function together with all that it calls, so each level of calls compiles
    that code once more. This one is pasted into its caller before it is compiled.
    """
    return cast(Function, njit(inline="always", **OPTIONS)(function))
